"""Hooks in layers of settings: which of another program's can be used, and where each was found."""

import os
import shlex
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from runtime.adapters.hooks.scripts import runs_code
from runtime.app.config.check import hook_problem
from runtime.app.config.layers import Layer, Tree
from runtime.schemas.hooks import HookGroup

USED = "command", "timeout", "async", "onFailure", "if", "outside"
"""The keys that are taken from a hook of Claude Code's. The others only say how that shows it."""
PROJECT = "${CLAUDE_PROJECT_DIR}"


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
                    kept.setdefault(event, []).append(_usable(event, group, hook))
                except ValueError as error:
                    problems.append(f"{event}: {str(error).rstrip('.')}.")
    hooks = {event: groups for event, groups in kept.items() if groups}
    return layer._replace(values=layer.values | {"hooks": hooks}), list(dict.fromkeys(problems))


def commands(layer: Layer) -> list[str]:
    """Returns the command of each hook that can run, in settings that have not been checked yet."""
    events = supported(layer)[0].values.get("hooks")
    groups = [group for each in events.values() for group in each] if isinstance(events, dict) else []
    return [group["hooks"][0]["command"] for group in groups]


def from_user(layer: Layer) -> Layer:
    """Marks the hooks of the user's own file. They belong to no project, so only scripts named in full are read."""
    return layer._replace(
        values=_rewritten(layer.values, lambda hook: _examined(hook, os.devnull) | {"origin": "user"})
    )


def from_project(layer: Layer, folder: str, scripts: Mapping[str, dict[str, str]]) -> Layer:
    """Marks the hooks of a project's file, each with its scripts as they were trusted."""

    def marked(hook: Tree) -> Tree:
        trusted = scripts.get(str(hook.get("command")), {})
        return _examined(hook, folder) | {"origin": "project", "folder": folder, "scripts": trusted}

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


def _examined(hook: Tree, folder: str) -> Tree:
    return hook | {"runs_code": True} if runs_code(str(hook.get("command")), folder) else hook


def _usable(event: str, group: Tree, hook: Any) -> Tree:
    """Returns a group of that one hook, or raises `ValueError`."""
    if not isinstance(hook, dict):
        raise ValueError("a hook must be an object")
    if hook.get("type", "command") != "command":
        raise ValueError(f"hooks of the type {hook['type']!r} are not supported")
    own = {key: value for key, value in (group | hook).items() if key in USED and value is not None}
    if "args" in hook:
        own["command"] = _shell_line([hook.get("command"), *msgspec.convert(hook["args"], list[str])])
    group = {"matcher": group.get("matcher") or "", "hooks": [own]}
    if isinstance(own.get("timeout"), str):
        own["timeout"] = float(own["timeout"])
    if problem := hook_problem(event, msgspec.convert(group, HookGroup)):
        raise ValueError(problem)
    return group


def _shell_line(words: list[Any]) -> str:
    """Returns the command for a program and its arguments, in which only the project's folder is expanded."""
    pieces = (word.split(PROJECT) for word in msgspec.convert(words, list[str]))
    return " ".join(f'"{PROJECT}"'.join(map(shlex.quote, each)) for each in pieces)


def _rewritten(values: Tree, change: Callable[[Tree], Tree]) -> Tree:
    """Applies a function to each hook. What has the wrong shape is left for the check of the settings to name."""

    def group_of(group: Any) -> Any:
        if not (isinstance(group, dict) and isinstance(group.get("hooks"), list)):
            return group
        return group | {"hooks": [change(hook) if isinstance(hook, dict) else hook for hook in group["hooks"]]}

    if not isinstance(events := values.get("hooks"), dict):
        return values
    hooks = {event: list(map(group_of, each)) if isinstance(each, list) else each for event, each in events.items()}
    return values | {"hooks": hooks}
