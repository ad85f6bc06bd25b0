"""A call of hooks: it is opened, and then answered, or dropped by an interrupt or with its process."""

from msgspec.structs import replace

from runtime.core.state import HookState, OpenAction, State
from runtime.core.transitions import actions
from runtime.schemas import events as ev
from runtime.schemas.actions import Action, Verdict
from runtime.schemas.hooks import HookAnswer

BLOCKED = "(a message that a hook blocked)"


def begin(state: State, call: ev.HooksCalled) -> State:
    """Opens a call. Those that only announce something are made once, whether or not an answer comes."""
    hooks = replace(state.hooks, calls=(*state.hooks.calls, call))
    match call.event:
        case "SessionStart" | "SubagentStart":
            hooks = replace(hooks, start="")
        case "Notification" if state.question:
            hooks = replace(hooks, notified=state.question.seq)
        case "SessionEnd":
            hooks = replace(hooks, ended=True)
    return replace(state, hooks=hooks)


def answer(state: State, event: ev.HooksAnswered) -> State:
    """Closes a call, and does as its hooks say. An answer to a call that was dropped changes nothing."""
    if (call := state.hooks.call(event.call)) is None:
        return state
    said, hooks = event.answer, replace(state.hooks, calls=tuple(c for c in state.hooks.calls if c is not call))
    if call.action or call.event in ("PreCompact", "Stop", "SubagentStop"):
        hooks = replace(hooks, passed=hooks.passed | {(call.event, call.action)})
    state = replace(state, hooks=hooks)
    if call.message and call.message == state.titled_by and said.decision == "deny":
        state = replace(state, title=BLOCKED, titled_by=0)
    if item := state.action(call.action):
        state = actions.put(state, _amended(item, call, said))
    if call.event in ("Stop", "SubagentStop"):
        if said.decision == "deny":
            return replace(state, finish=None, hooks=replace(hooks, stop_blocks=hooks.stop_blocks + 1))
    elif said.halt:
        return replace(actions.cancel(state, said.halt), limit=ev.LimitReached("hook", said.halt))
    return state


def follow(before: State, after: State, event: ev.Event) -> State:
    """Returns the state with what any other event means for hooks. Only a run that has some comes here."""
    hooks = after.hooks
    match event:
        case ev.ModelRequested(summarize=0):
            hooks = replace(hooks, passed=frozenset())
        case ev.ContextCompacted():
            hooks = replace(hooks, passed=hooks.passed - {("PreCompact", 0)}, start="compact")
        case ev.UserMessage():
            hooks = replace(hooks, stop_blocks=0)
        case ev.Interrupted() | ev.UserLeft():
            hooks = replace(hooks, calls=(), start="")
        case ev.RunForked() | ev.Rewound():
            hooks = replace(hooks, calls=(), start="fork" if isinstance(event, ev.RunForked) else hooks.start)
        case ev.RunResumed():
            passed = hooks.passed
            if before.foreign:  # what an untrusted log says has happened is not for this machine's hooks
                passed |= {(name, item.id) for item in after.actions for name in ("PostToolUse", "PostToolUseFailure")}
            start = "fork" if hooks.start == "fork" else "resume"
            hooks = HookState(passed=passed, start=start, stop_blocks=hooks.stop_blocks)
    return after if hooks is after.hooks else replace(after, hooks=hooks)


def _amended(item: OpenAction, call: ev.HooksCalled, said: HookAnswer) -> OpenAction:
    if item.outcome:
        return replace(item, outcome=replace(item.outcome, files=item.outcome.files | said.files))
    if said.decision:
        item = replace(item, verdict=None, hook_verdict=Verdict(said.decision, f"hook {call.event}", said.reason))
    if said.arguments is not None:
        item = replace(item, action=Action(item.action.tool, said.arguments), facts=None, verdict=None, checked=None)
    if item.answer and item.answer.allow and (said.arguments is not None or said.decision == "ask"):
        return replace(item, answer=None)  # a yes to the whole batch was given without seeing this
    return item
