"""Hooks in layers of settings: which of another program's can be used, and where each was found."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec

from runtime.app.config.check import hook_problem
from runtime.app.config.layers import Layer, Tree
from runtime.schemas.hooks import HookGroup

USED = "command", "timeout", "async", "onFailure", "outside"
UNSUPPORTED = "if", "args"
"""Keys that change when or what a hook runs, so that it cannot be taken without them."""


def supported(layer: Layer) -> tuple[Layer, list[str]]:
    """Returns Claude Code's settings with only the hooks that can run here, and why each other is left out."""
    events = layer.values.get("hooks")
    if not isinstance(events, dict):
        return layer, []
    kept: Tree = {}
    problems = []
    for event, groups in events.items():
        for group in groups if isinstance(groups, list) else [None]:
            if not (isinstance(group, dict) and isinstance(group.get("hooks"), list)):
                problems.append(f'{event} needs a list of objects, each with a list of "hooks".')
                continue
            for hook in group["hooks"]:
                try:
                    kept.setdefault(event, []).append(_usable(event, group.get("matcher") or "", hook))
                except ValueError as error:
                    problems.append(f"{event}: {str(error).rstrip('.')}.")
    hooks = {event: groups for event, groups in kept.items() if groups}
    return layer._replace(values=layer.values | {"hooks": hooks}), list(dict.fromkeys(problems))


def commands(values: Tree) -> Iterator[str]:
    """Yields the command of each hook in settings that have not been checked yet."""
    found: list[Tree] = []
    _rewritten(values, lambda hook: found.append(hook))
    yield from (hook["command"] for hook in found if isinstance(hook.get("command"), str))


def from_user(layer: Layer) -> Layer:
    """Marks the hooks of the user's own file."""
    return layer._replace(values=_rewritten(layer.values, lambda hook: hook | {"origin": "user"}))


def from_project(layer: Layer, folder: str, scripts: Mapping[str, dict[str, str]]) -> Layer:
    """Marks the hooks of a project's file, each with its scripts as they were trusted."""

    def marked(hook: Tree) -> Tree:
        return hook | {"origin": "project", "folder": folder, "scripts": scripts.get(str(hook.get("command")), {})}

    return layer._replace(values=_rewritten(layer.values, marked))


def without_found(values: Tree) -> Tree:
    """Returns logged settings without the hooks that came from files, since those are taken as they are today."""
    events = values.get("hooks")
    if not isinstance(events, dict):
        return values
    kept = {
        event: [group for group in groups if not any(hook.get("origin") for hook in group["hooks"])]
        for event, groups in events.items()
    }
    return values | {"hooks": {event: groups for event, groups in kept.items() if groups}}


def _usable(event: str, matcher: Any, hook: Any) -> Tree:
    """Returns a group of that one hook, or raises `ValueError`."""
    if not isinstance(hook, dict):
        raise ValueError("a hook must be an object")
    if hook.get("type", "command") != "command":
        raise ValueError(f"hooks of the type {hook['type']!r} are not supported")
    if key := next((key for key in UNSUPPORTED if key in hook), ""):
        raise ValueError(f"{key!r} is not supported")
    own = {key: hook[key] for key in USED if key in hook}
    group = {"matcher": matcher, "hooks": [own]}
    if problem := hook_problem(event, msgspec.convert(group, HookGroup)):
        raise ValueError(problem)
    return group


def _rewritten(values: Tree, change: Callable[[Tree], Tree | None]) -> Tree:
    """Applies a function to each hook. What has the wrong shape is left for the check of the settings to name."""

    def group_of(group: Any) -> Any:
        if not (isinstance(group, dict) and isinstance(group.get("hooks"), list)):
            return group
        return group | {"hooks": [change(hook) if isinstance(hook, dict) else hook for hook in group["hooks"]]}

    if not isinstance(events := values.get("hooks"), dict):
        return values
    hooks = {event: list(map(group_of, each)) if isinstance(each, list) else each for event, each in events.items()}
    return values | {"hooks": hooks}
