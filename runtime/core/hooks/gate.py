"""Puts hooks in front of the decisions that they are about, and weighs their word on an action."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from runtime.core.history import History
from runtime.core.hooks.matching import matching
from runtime.core.policies import Case
from runtime.core.state import OpenAction, State
from runtime.schemas import events as ev
from runtime.schemas.actions import Verdict
from runtime.schemas.hooks import HookEvent

MAX_STOP_BLOCKS = 8
NOTIFICATIONS = {"approval": "permission_prompt", "plan": "permission_prompt", "question": "elicitation_dialog"}


def gate(state: State, history: History, decision: ev.Decision | None) -> ev.Decision | None:
    """Returns the call of any hooks that come before a decision; nothing while they run; or else the decision."""
    if state.hooks.holding:
        return None
    for call in _moments(state, history, decision):
        if (call.event, call.action) not in state.hooks.passed and matching(state, call):
            return call
    return decision


def verdict(item: OpenAction, case: Case, confirm: Callable[[Case], Verdict]) -> Verdict:
    """Returns the policy's verdict, with what hooks said of the action. They can lift a question, never a denial."""
    own, said = confirm(case), item.hook_verdict
    if said is None or own.decision == "deny":
        return own
    said = replace(said, arguments=own.arguments)
    if said.decision != "allow":
        return said
    if own.decision == "allow" or item.action.arguments.get("outside"):  # only a person lets it leave the sandbox
        return own
    # A verdict names only one of its causes, so the policy is asked what is left once the mode asks nothing.
    config = case.setup.config
    binding = config.policy.deny + (config.policy.ask if said.rule == "hook PreToolUse" else ())
    config = replace(
        config, agent=replace(config.agent, mode="yolo"), policy=replace(config.policy, deny=binding, ask=())
    )
    setup = replace(case.setup, config=config, named=(*case.setup.named, "agent.mode"))
    return said if confirm(replace(case, setup=setup)).decision == "allow" else own


def _moments(state: State, history: History, decision: ev.Decision | None) -> Iterator[ev.HooksCalled]:
    """Yields the moments that lie between the state and the decision, in their order."""
    hooks, main = state.hooks, state.role != "subagent"
    agent, going_on = state.config.delegation.agent, not (state.interrupted or state.left)
    if hooks.start and going_on:
        if main:
            yield ev.HooksCalled("SessionStart", subject=hooks.start)
        elif hooks.start == "startup":
            yield ev.HooksCalled("SubagentStart", subject=agent)
    if main and going_on and (question := state.question) and question.seq != hooks.notified:
        yield ev.HooksCalled("Notification", subject=NOTIFICATIONS.get(question.kind, "idle_prompt"))

    item = state.action(getattr(decision, "action", 0))
    if item and item.by == "model" and (event := _about_action(item, decision, going_on)):
        yield ev.HooksCalled(event, item.id)

    match decision:
        case ev.PromptRendered() | ev.ModelRequested() | ev.ContextCompacted() if not state.request:
            if main and history.unscreened:
                yield ev.HooksCalled("UserPromptSubmit", message=history.unscreened[0].seq)
            if _compacts(decision):
                yield ev.HooksCalled("PreCompact", subject="manual" if state.compaction_due else "auto")
        case ev.RunStopped("done") | ev.UserAsked("finish") if state.finish and going_on:
            if hooks.stop_blocks < MAX_STOP_BLOCKS:
                yield ev.HooksCalled("Stop") if main else ev.HooksCalled("SubagentStop", subject=agent)
        case None if main and state.left and state.phase == "stopped" and not hooks.ended:
            yield ev.HooksCalled("SessionEnd")


def _compacts(decision: ev.Decision) -> bool:
    return isinstance(decision, ev.ContextCompacted) or (
        isinstance(decision, ev.ModelRequested) and decision.summarize > 0
    )


def _about_action(item: OpenAction, decision: ev.Decision | None, going_on: bool) -> HookEvent | None:
    match decision:
        case ev.ActionJudged():
            return "PreToolUse"
        case ev.UserAsked() if item.stage == "proposed":
            return "PermissionRequest"
        case ev.ObservationShown() if going_on and (outcome := item.outcome) and outcome.ended in ("", "timeout"):
            return "PostToolUseFailure" if outcome.error or outcome.code or outcome.ended else "PostToolUse"
    return None
