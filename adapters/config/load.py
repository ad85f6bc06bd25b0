"""The settings of a new run, and of a resumed one."""

import os
import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from runtime.adapters import folders
from runtime.adapters.config import layers as sources
from runtime.adapters.config.check import check_shapes, checked, flattened, takes_text
from runtime.adapters.config.layers import Layer, Tree
from runtime.adapters.config.trust import project_layer
from runtime.adapters.secrets import revealed
from runtime.errors import InputError
from runtime.schemas.config import Config

Spec = str | os.PathLike[str] | Tree | Layer
"""What `-c` takes, or settings as a dict."""


PLANNER = Layer("default", {"agents": {"planner": {
    "description": "Explores the code without changing it, and returns findings or a plan. Use it for a wide search.",
    "read_only": True,
    "tools": ["bash", "read_file", "grep", "glob", "read_output", "recall", "ask_user", "skill"],
}}})  # fmt: skip


class Loaded(NamedTuple):
    config: Config
    layers: list[Layer]
    notices: list[str]


def explicit(specs: Sequence[Spec]) -> list[Layer]:
    found = []
    for spec in specs:
        if isinstance(spec, str):
            key, _, text = spec.partition("=")
            # `agent.check=true` names a command, though it parses as JSON.
            plain = text and takes_text(key) and not isinstance(sources.parse_value(text), str)
            found += [Layer(f"-c {key}", sources.nested(key, text))] if plain else sources.from_spec(spec)
        elif isinstance(spec, Layer | dict):
            found.append(spec if isinstance(spec, Layer) else Layer("the arguments", spec))
        else:
            found += sources.from_spec(os.path.abspath(spec))
    return sources.translated([sources.shallow(layer) for layer in found])


def load(given: Sequence[Layer]) -> Loaded:
    standing, notices = _standing(given)
    return settle([*standing, *given], notices)


def reload(logged: Config, given: Sequence[Layer]) -> Loaded:
    """The logged settings, changed only by `given`. Today's deny rules are added, and secrets are read again."""
    recorded = flattened(msgspec.to_builtins(logged))
    standing, _ = _standing([Layer("log", {"environment": {"cwd": logged.environment.cwd}}), *given])
    check_shapes([*standing, *given])
    today = sources.merged([*standing, *given])
    additions = {"policy": {"deny": today.get("policy", {}).get("deny", [])}}
    providers = {"providers": today.get("providers", {})}  # so that `-m` can name one that is new
    layers = [Layer("config", providers), Layer("log", revealed(recorded, today)), Layer("config", additions)]
    return settle([*layers, *given])


def _standing(given: Sequence[Layer]) -> tuple[list[Layer], list[str]]:
    """The layers that hold without being asked for."""
    path = folders.user_config()
    user = sources.from_file(path) if path.exists() else Layer(str(path), {})
    projects = user.values.pop("projects", {})
    workspace = _workspace(sources.merged([user, *given]))
    own = projects.get(workspace, {}) if isinstance(projects, dict) else None
    if not isinstance(own, dict):
        raise InputError(f'projects (from {path}) must hold tables like [projects."{workspace}".policy].')
    below = [sources.defaults(), PLANNER, user]
    project, ignored = project_layer(workspace, sources.merged([*below, Layer("", own)]))
    notice = f"{project.source} is not trusted, so this is ignored: {', '.join(ignored)}. To accept it: runtime trust"
    layers = [*below, Layer(f"{path} [projects]", own), project]
    if model := os.environ.get("RUNTIME_MODEL"):
        layers.append(Layer("RUNTIME_MODEL", {"model": {"model_name": model}}))
    return layers, [notice] if ignored else []


def settle(layers: list[Layer], notices: Sequence[str] = ()) -> Loaded:
    """Exactly these layers, checked."""
    config = checked(layers)
    cwd = _workspace({"environment": {"cwd": config.environment.cwd}})
    if re.search("[\ud800-\udfff]", cwd):
        raise InputError(f"The workspace's path, {os.fsencode(cwd)!r}, is not UTF-8, so no log can hold it. Rename it.")
    return Loaded(replace(config, environment=replace(config.environment, cwd=cwd)), layers, list(notices))


def _workspace(tree: Tree) -> str:
    cwd = dict(sources.leaves(tree)).get("environment.cwd")
    try:
        return folders.real(os.path.expanduser(cwd if isinstance(cwd, str | PurePath) else ""))
    except ValueError as error:
        raise InputError(f"environment.cwd is no path: {error}.") from None
