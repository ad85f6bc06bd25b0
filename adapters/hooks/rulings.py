"""Turns what hooks said, in their own terms, into what the run does and what the model is told."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from runtime.adapters.hooks.answers import MAX_TEXT_CHARS, merged
from runtime.core.hooks import tools
from runtime.core.hooks.conditions import surely_holds
from runtime.core.hooks.gate import MAX_STOP_BLOCKS
from runtime.core.patch import too_deep
from runtime.core.replies.arguments import MAX_DEPTH, BadArgument, converted
from runtime.core.state import OpenAction, State
from runtime.core.text import clip
from runtime.schemas import events as ev
from runtime.schemas.hooks import AFTER_WORK, Hook, HookAnswer

NOT_A_PATCH = "it would change the edit of one file, which cannot be done within a patch. Use edit_file or write_file"


def about_use(answer: HookAnswer, hook: Hook, use: tools.ToolUse, workspace: str) -> HookAnswer:
    """Returns what counts of one hook's answer about a call: a yes within its `if`, and what its new input changes.

    Where a change cannot be applied, the old input must not run either.
    """
    if answer.decision == "allow" and not surely_holds(hook.condition, use, workspace):
        answer = replace(answer, decision="")
    if answer.arguments is None:
        return answer
    changed = {key: value for key, value in answer.arguments.items() if key not in use.input or use.input[key] != value}
    if changed and use.is_part:
        return replace(answer, decision="deny", reason=NOT_A_PATCH, arguments=None)
    return replace(answer, arguments=changed or None)


def for_all_parts(answers: Sequence[HookAnswer], item: OpenAction | None, state: State) -> HookAnswer:
    """Merges one hook's answers about the files of a patch. It allows the patch only if it allows each of them."""
    answer = merged(answers)
    parts = tools.parts(item.action, state.setup, done=False) if item else []
    if answer.decision == "allow" and sum(each.decision == "allow" for each in answers) < len(parts):
        return replace(answer, decision="")
    return answer


def worded(answer: HookAnswer, call: ev.HooksCalled, state: State) -> HookAnswer:
    """Returns the merged answer as it is logged."""
    event, item = call.event, state.action(call.action)
    told = [f"A {event} hook adds:\n{answer.context}"] if answer.context else []
    if item and answer.arguments is not None:
        answer = _with_arguments(answer, item, state)
        if answer.arguments is not None:
            now = clip(msgspec.json.encode(answer.arguments).decode(), MAX_TEXT_CHARS)
            told.append(f"A hook changed your call of {item.action.tool} to: {now}")
    reason = answer.reason or "it gave no reason"
    if event in ("Stop", "SubagentStop") and answer.halt:
        answer = replace(answer, decision="", halt="", notices=(*answer.notices, answer.halt))
    if answer.decision == "deny" and event in AFTER_WORK:
        told.append(f"{'' if item else 'You are not finished. '}A {event} hook objects: {reason}")
        last = not item and state.hooks.stop_blocks + 1 == MAX_STOP_BLOCKS
        limit = [f"That is {MAX_STOP_BLOCKS} times in a row, so the next answer will stand."] if last else []
        answer = replace(answer, notices=(*answer.notices, f"A {event} hook objects: {clip(reason, 500)}", *limit))
    elif answer.decision == "deny" and call.message:
        answer = replace(answer, halt=f"A hook blocked the message, so it was not sent: {reason}")
    elif answer.decision in ("deny", "ask"):
        verb = "blocks it" if answer.decision == "deny" else "asks"
        answer = replace(answer, reason=f"a hook {verb}: {reason.removesuffix('.')}")
    return replace(answer, context="\n\n".join(told))


def _with_arguments(answer: HookAnswer, item: OpenAction, state: State) -> HookAnswer:
    """Returns the answer with the action's whole new arguments, or a denial if the tool cannot take them."""
    tool = state.setup.tool(item.action.tool)
    if answer.decision == "deny" or tool is None:
        return replace(answer, arguments=None)
    try:
        if too_deep(answer.arguments, MAX_DEPTH):
            raise BadArgument("it is nested too deep.")
        given = tools.arguments_for(item.action, state.setup, answer.arguments or {})
        arguments = converted(given, tool.parameters, fill=not tool.converts)
    except BadArgument as error:
        reason = f"its updatedInput does not fit {tool.name}: {error}"
        return replace(answer, decision="deny", reason=reason, arguments=None)
    arguments = tool.defaults | arguments
    return replace(answer, arguments=None if arguments == item.action.arguments else arguments)
