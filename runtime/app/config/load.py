"""Loads the settings of a new run, and of a resumed one."""

import os
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from runtime.adapters import copies, folders
from runtime.adapters.secrets.settings import unmasked_settings
from runtime.app.config import hooks, sources
from runtime.app.config.agents import SUBAGENTS, agent_layers
from runtime.app.config.check import check_shapes, checked, flattened
from runtime.app.config.claude_rules import with_both_readings
from runtime.app.config.layers import ADDITIVE, Layer, Tree, leaves, merged, reverted
from runtime.app.config.project import project_layers, without_redefined_servers
from runtime.app.config.trust import TRUSTED, lapsed
from runtime.app.documents import Reader
from runtime.errors import InputError
from runtime.schemas.config import Config, InventoryItem, PolicyConfig

Spec = str | os.PathLike[str] | Tree | Layer
"""What `-c` takes, or settings as a dict."""
NAMED_TABLES = "mcp.", "providers.", "agents."


class Loaded(NamedTuple):
    """Checked settings, with the layers that they came from and any warnings."""

    config: Config
    layers: list[Layer]
    notices: list[str]
    dropped: tuple[str, ...] = ()
    """The logged settings that no longer hold."""
    inventory: tuple[InventoryItem, ...] = ()
    """The files that were read for a new run. A run that goes on keeps the items that it has."""

    def sources(self, logged: Mapping[str, str]) -> dict[str, str]:
        """Returns the layer that set each setting, given those that the log has so far.

        Deny and ask rules add up, so a rule of an earlier layer than the list's has an entry too: `policy.deny.RULE`.
        """
        found = {key: source for key, source in logged.items() if key not in self.dropped}
        named = [layer for layer in self.layers if layer.source not in ("default", "log", "config")]
        for layer in named:
            source = TRUSTED + layer.source if layer.trusted else layer.source
            found |= {key: source for key, value in leaves(layer.values) if value != {}}
        for table, key in sorted(ADDITIVE):
            giving = [layer for layer in named if key in layer.values.get(table, ())]
            for layer in reversed(giving[:-1]):
                found |= {f"{table}.{key}.{rule}": layer.source for rule in layer.values[table][key]}
        return found


def explicit(specs: Sequence[Spec]) -> list[Layer]:
    """Returns the layers for what `-c` or a program gave."""
    layers = [sources.shallow(_layer(spec)) for spec in specs]
    if not any(layer.mini for layer in layers):
        return layers
    from runtime.app.config.mini import translated

    return translated(layers)  # what a mini-swe-agent config means depends on the layers around it


def _layer(spec: Spec) -> Layer:
    if isinstance(spec, Layer):
        return spec
    if isinstance(spec, dict):
        return Layer("the arguments", spec)
    return sources.from_spec(spec if isinstance(spec, str) else os.path.abspath(spec))


def load(given: Sequence[Layer]) -> Loaded:
    """Returns a new run's settings: `given` over the defaults, the user's file and the project's."""
    base, inventory = _base_layers(given)
    notices = [item.problem for item in inventory if item.problem]
    return resolve([*base, *map(_without_found_hooks, given)], notices)._replace(inventory=tuple(inventory))


def reload(logged: Config, given: Sequence[Layer], origins: Mapping[str, str] | None = None) -> Loaded:
    """Returns the logged settings, changed only by `given`. `origins` is the log's `Setup.sources`.

    Today's deny and ask rules are added, and secrets and the hooks of files are read again. What came from a file that
    is no longer trusted is as it would be in a new run.
    """
    base, _ = _base_layers([Layer("log", {"environment": {"cwd": logged.environment.cwd}}), *given])
    today, dropped = merged([*base, *given]), lapsed(origins or {})
    # A server, a provider or a subagent goes as a whole, since the log also holds the defaults that filled it in.
    keys = {".".join(key.split(".")[:2]) if key.startswith(NAMED_TABLES) else key for key in dropped} | set(dropped)
    keys -= {key for key in keys if key.startswith("hooks.")}

    def current(values: Tree) -> Tree:
        return hooks.without_found(reverted(values, keys, merged(base)))

    recorded = unmasked_settings(current(flattened(msgspec.to_builtins(logged))), today)
    additions = {"policy": {kind: today.get("policy", {}).get(kind, []) for kind in ("deny", "ask")}}
    providers = {"providers": today.get("providers", {})}  # so that `-m` can name one that is new
    found = {"hooks": merged(base).get("hooks", {})}
    layers = [Layer("config", providers | found), Layer("log", recorded), Layer("config", additions)]
    layers += (layer._replace(values=current(layer.values)) if layer.source == "log" else layer for layer in given)
    notices = [
        f"{file} is no longer trusted, so this is dropped: {', '.join(key for key in dropped if dropped[key] == file)}."
        for file in dict.fromkeys(dropped.values())
    ]
    return resolve(layers, notices)._replace(dropped=tuple(dropped))


def _without_found_hooks(layer: Layer) -> Layer:
    return layer._replace(values=hooks.without_found(layer.values)) if layer.source == "log" else layer


def _base_layers(given: Sequence[Layer]) -> tuple[list[Layer], list[InventoryItem]]:
    """Returns the layers that always apply, and what became of each file."""
    path = folders.user_config()
    user, projects = sources.without_projects(sources.from_file(path) if path.exists() else Layer(str(path), {}))
    workspace = _workspace(dict(leaves(merged([user, *given]))).get("environment.cwd"))
    workspace = copies.checkout_of(workspace)  # a worktree has its checkout's settings, grants and trust
    layers = [sources.defaults(), SUBAGENTS]
    layers += map(hooks.from_user, (user, Layer(f"{path} [projects]", projects.get(workspace, {}))))
    project, inventory = project_layers(workspace, layers)
    layers += [without_redefined_servers(layer, [*layers, *project, *given]) for layer in project]
    reader = Reader(workspace, _read_rules([*layers, *given]))
    layers[2:2] = agent_layers(reader)  # so that any config file can adjust them
    inventory += reader.inventory
    if user.values:
        inventory.insert(0, InventoryItem("settings", path.name, str(path)))
    if model := os.environ.get("RUNTIME_MODEL"):
        layers.append(Layer("RUNTIME_MODEL", {"model": {"model_name": model}}))
    return layers, inventory


def _read_rules(layers: list[Layer]) -> PolicyConfig:
    """Returns the rules, which are needed before the rest of the settings are known."""
    check_shapes(layers)
    rules = (Layer(layer.source, {"policy": layer.values.get("policy", {})}) for layer in layers)
    return checked(list(map(with_both_readings, rules))).policy


def resolve(layers: list[Layer], notices: Sequence[str] = ()) -> Loaded:
    """Checks exactly these layers, and resolves the workspace's path."""
    layers = list(map(with_both_readings, layers))
    config = checked(layers)
    cwd = _workspace(config.environment.cwd)
    if sources.SURROGATE.search(cwd):
        raise InputError(f"The workspace's path, {os.fsencode(cwd)!r}, is not UTF-8, so no log can hold it. Rename it.")
    return Loaded(replace(config, environment=replace(config.environment, cwd=cwd)), layers, list(notices))


def _workspace(cwd: object) -> str:
    try:
        return folders.real(os.path.expanduser(cwd if isinstance(cwd, str | PurePath) else ""))
    except ValueError as error:
        raise InputError(f"environment.cwd is no path: {error}.") from None
