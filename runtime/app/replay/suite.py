"""Which agent a recording among the tests drives: a fixture's, or the recorded one under today's project files."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path, PurePath

from msgspec.structs import replace

from runtime.app.config import sources, trust
from runtime.app.config.agents import SUBAGENTS
from runtime.app.config.check import check_shapes, checked, flattened
from runtime.app.config.layers import ADDITIVE, Layer, Tree, leaves, merged, reverted
from runtime.app.config.load import NAMED_TABLES, Loaded, resolve
from runtime.app.policies import programs_policies
from runtime.app.replay.project import Checkout, is_personal, project_files, rule_layers, was_distrusted, whole_file
from runtime.app.replay.today import Today, programs_tools
from runtime.app.sessions.bare import bare_settings
from runtime.core import patch
from runtime.schemas.config import Setup


def nearest_config(above: Sequence[Path]) -> Path | None:
    """Returns the first `runtime.toml` in these folders."""
    return next(filter(os.path.isfile, (folder / trust.OWN for folder in above)), None)


def project_layers(above: Sequence[Path], first: Setup) -> list[Layer]:
    """Returns the settings of the project's files in these folders."""
    file, checkout = nearest_config(above), Checkout.among(above, first)
    others = checkout.layers() if checkout else rule_layers(file.parent) if file else []
    return [*others, *([whole_file(file, first)] if file else [])]


def recorded_agent(folders: Sequence[Path] | None, upgraded: bool = False) -> Today:
    """Returns the recorded agent, with the project's files in these folders in place of those that it had.

    With None, it keeps those that it had.
    """
    above = folders or []

    def settings(first: Setup) -> Loaded:
        files = project_files(first) if Checkout.among(above, first) else set()
        paths = {key: source.removeprefix(trust.TRUSTED) for key, source in first.sources.items()}
        dropped = {key for key, path in paths.items() if path in files or PurePath(path).name == trust.OWN}
        dropped = set() if folders is None else dropped
        today = project_layers(above, first) if dropped or not first.bare else []  # a bare agent reads what it names
        check_shapes(today)
        defaults = merged(bare_settings([]).layers if first.bare else [sources.defaults(), SUBAGENTS])
        stale = {key for key, _ in leaves(defaults) if key not in first.sources} if upgraded and first.sources else ()
        tables = {".".join(key.split(".")[:2]) for key in dropped if key.startswith(NAMED_TABLES)}
        logged = reverted(_logged(first), {*dropped, *tables, *stale}, defaults)
        logged["policy"] |= {key: _kept_rules(first, key, dropped, today) for _, key in ADDITIVE}
        logged["hooks"] = _hooks(first, "user", *([] if files or dropped else ["project"]), given_unless=dropped)
        stack = [Layer("log", logged), *today]
        config = checked(stack)
        if "environment.environment_class" not in dropped | dict(leaves(merged(today))).keys():
            was = first.config.environment
            place = replace(config.environment, environment_class=was.environment_class, options=was.options)
            config = replace(config, environment=place)
        return Loaded(config, stack, [], tuple(dropped))

    return Today(settings, upgraded=upgraded, folders=above)


def on_any_machine(today: Today) -> Today:
    """Returns a program's agent with the recorded user's personal settings and trust in place of this user's."""

    def settings(first: Setup) -> Loaded:
        if first.bare or not first.sources or (today.program and today.program.bare):
            return today.settings(first)
        kept = {key for key, source in first.sources.items() if is_personal(source, first)}
        personal = _only(flattened(patch.tree(first.config)), kept - {"environment.cwd"})
        rules = {key: _personal_rules(first, key) for _, key in ADDITIVE}
        personal |= {"policy": personal.get("policy", {}) | rules, "hooks": _hooks(first, "user")}
        stack = [sources.defaults(), SUBAGENTS, Layer("log", personal)]
        for layer in project_layers(today.folders, first):
            ignored = PurePath(layer.source).name == trust.OWN and was_distrusted(trust.OWN, first)
            stack.append(trust.permitted(layer._replace(trusted=False), merged(stack))[0] if ignored else layer)
        return resolve([*stack, *today.given])

    return Today(settings, today.program, today.given, folders=today.folders)


def blind_spots(first: Setup) -> list[str]:
    """Returns what `recorded_agent` cannot know of a recording's agent, in words for the user."""
    found = []
    if not first.sources:
        found.append("Its log does not say what runtime.toml set, so of deleted lines only deny and ask rules count.")
    own = [spec.name for spec in programs_tools(first, first.config)]
    own += (f"its choice of {kind} policy" for kind in programs_policies(first))
    own += ["its instructions"] if first.bare else []
    if own:
        found.append(f"Only a runtime_agent fixture can test what a program gave it: {', '.join(own)}.")
    return found


def _logged(first: Setup) -> Tree:
    """Returns the recorded settings without the environment's class, which decides nothing and may not be installed."""
    plain = replace(first.config.environment, environment_class="local", options={})
    return flattened(patch.tree(replace(first.config, environment=plain)))


def _only(tree: Tree, keys: Collection[str], prefix: str = "") -> Tree:
    """Returns the part of a tree that these dotted keys name."""
    found: Tree = {}
    for name, value in tree.items():
        if f"{prefix}{name}" in keys:
            found[name] = value
        elif isinstance(value, dict) and (inner := _only(value, keys, f"{prefix}{name}.")):
            found[name] = inner
    return found


def _rule_keys(first: Setup, kind: str) -> dict[str, str]:
    """Returns the key in `Setup.sources` of each recorded deny or ask rule."""
    keys = {rule: f"policy.{kind}.{rule}" for rule in getattr(first.config.policy, kind)}
    return {rule: key if key in first.sources else f"policy.{kind}" for rule, key in keys.items()}


def _personal_rules(first: Setup, kind: str) -> list[str]:
    return [rule for rule, key in _rule_keys(first, kind).items() if is_personal(first.sources.get(key, ""), first)]


def _kept_rules(first: Setup, kind: str, dropped: Collection[str], today: Sequence[Layer]) -> list[str]:
    """Returns the recorded deny or ask rules that today's files do not stand for.

    A file that the recording lacked stands for the rules of its flags, once it has such a list. The first release did
    not log where a rule came from, so there any file stands for all: that fails the safer way.
    """
    if not dropped and (kind in merged(today).get("policy", {}) or (today and not first.sources)):
        return _personal_rules(first, kind)
    return [rule for rule, key in _rule_keys(first, kind).items() if key not in dropped]


def _hooks(first: Setup, *origins: str, given_unless: Collection[str] | None = None) -> Tree:
    """Returns the recorded hooks of these origins; with `given_unless`, also those given outright under other keys."""

    def stays(event: str, hook: Tree) -> bool:
        if origin := hook.get("origin"):
            return origin in origins
        return given_unless is not None and (hook.get("type") == "function" or f"hooks.{event}" not in given_unless)

    kept = {
        event: [group for group in groups if all(stays(event, hook) for hook in group["hooks"])]
        for event, groups in patch.tree(first.config)["hooks"].items()
    }
    return {event: groups for event, groups in kept.items() if groups}
