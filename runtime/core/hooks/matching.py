"""Finds the hooks whose matchers cover a moment."""

import re

from runtime.core.hooks import tools
from runtime.core.hooks.conditions import may_hold
from runtime.core.hooks.tools import ToolUse
from runtime.core.state import State
from runtime.schemas import events as ev
from runtime.schemas.hooks import Hook

NAMES = re.compile(r"[\w|, -]+")
"""A matcher of only these characters is a list of exact names. Any other is a regex."""


def matching(state: State, call: ev.HooksCalled) -> list[tuple[Hook, list[ToolUse]]]:
    """Returns each hook of the moment once, with the tool uses that it is to be given, if there is an action."""
    found: dict[str, tuple[Hook, list[ToolUse]]] = {}
    for group in state.config.hooks.get(call.event, ()):
        uses = _uses(group.matcher, state, call)
        covered = not call.action and (not call.subject or covers(group.matcher, call.subject))
        for hook in group.hooks:
            meant = [use for use in uses if may_hold(hook.condition, use, state.setup.workspace)]
            if meant or (covered and not hook.condition):
                known = found.setdefault(hook.command, (hook, []))[1]
                known += [use for use in meant if use not in known]
    return list(found.values())


def covers(matcher: str, name: str, *aliases: str) -> bool:
    """Whether a matcher covers a name. Only a list of names goes by the aliases too."""
    if matcher in ("", "*"):
        return True
    if NAMES.fullmatch(matcher):
        return not {name, *aliases}.isdisjoint(re.split(r"[|, ]+", matcher))
    try:
        return re.search(matcher, name) is not None
    except re.error:  # settings are checked as they are loaded, but a log may come from anywhere
        return False


def _uses(matcher: str, state: State, call: ev.HooksCalled) -> list[ToolUse]:
    if (item := state.action(call.action)) is None:
        return []
    parts = tools.parts(item.action, state.setup, done=item.outcome is not None)
    if covered := [part for part in parts if covers(matcher, part.name, item.action.tool)]:
        named_alone = not (covers(matcher, "Edit") or covers(matcher, "Write"))
        return [tools.whole(item.action, state.setup)] if named_alone else covered
    use = tools.whole(item.action, state.setup)
    return [use] if covers(matcher, use.name, item.action.tool, tools.FORMER_NAMES.get(use.name, use.name)) else []
