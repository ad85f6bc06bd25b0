"""An action: proposed, running, ended, and closed once the model is shown the result.

On the way it may be paused for an answer, or lost with its process.
"""

from typing import Literal

from msgspec.structs import replace

from runtime.core.state import Finish, OpenAction, SnapshotDue, Stage, State
from runtime.core.transitions import require
from runtime.errors import IllegalEvent
from runtime.schemas import events as ev
from runtime.schemas.actions import Action, Outcome
from runtime.schemas.messages import Spend

STEERED = "The user sent a message before it started. Read that, and call it again if it is still wanted."


def add(state: State, by: Literal["user", "check"], action: Action) -> State:
    """Adds an action that is not the model's, ahead of those of the model's that have not started."""
    item = OpenAction(state.last_action + 1, action, by)
    waiting = (place for place, old in enumerate(state.actions) if old.by == "model" and old.stage == "proposed")
    place = next(waiting, len(state.actions))
    return replace(state, actions=(*state.actions[:place], item, *state.actions[place:]), last_action=item.id)


def observe(state: State, event: ev.FactsObserved) -> State:
    """Gives an action its facts."""
    item = state.action(event.action)  # it may have been skipped while the facts were gathered
    return put(state, replace(item, facts=event.facts)) if item else state


def judge(state: State, event: ev.ActionJudged) -> State:
    """Gives an action its verdict."""
    return put(
        state, replace(_at(state, event.action, "proposed"), verdict=event.verdict, checked=event.verdict.arguments)
    )


def ask(state: State, event: ev.UserAsked) -> State:
    """Notes that the user is asked about an action."""
    return put(state, replace(_at(state, event.action, "proposed", "paused"), asked=True))


def start(state: State, event: ev.ActionStarted) -> State:
    """Starts an action that was allowed or approved."""
    item = _at(state, event.action, "proposed")
    verdict = item.verdict.decision if item.verdict else None
    approved = verdict == "ask" and item.answer is not None and item.answer.allow
    require(verdict == "allow" or approved, "nothing allowed it")
    state = replace(state, wrote=True) if event.writes else state
    running = replace(
        item, stage="running", asked=False, answer=None, writes=event.writes, started=True, approval=item.answer
    )
    return put(state, running)


def pause(state: State, event: ev.ActionPaused) -> State:
    """Pauses an action for an answer."""
    item = replace(_at(state, event.action, "running"), stage="paused", pause=event, memo=event.memo, answer=None)
    return _put_and_charge(state, item, event.spend)


def resume(state: State, event: ev.ActionResumed) -> State:
    """Carries a paused action on."""
    return put(state, replace(_at(state, event.action, "paused"), stage="running"))


def finish(state: State, event: ev.ActionFinished) -> State:
    """Ends an action with its outcome."""
    item = replace(_at(state, event.action, "running"), stage="ended", outcome=event.outcome, ended_at=event.seq)
    state = replace(state, jobs=(*state.jobs, item.id)) if event.outcome.job else state
    if state.recorded and (used := state.recorded_result(item.action)):
        state = replace(state, recorded=tuple(result for result in state.recorded if result is not used))
    return _put_and_charge(state, item, event.outcome.spend)


def charge(state: State, event: ev.SpendFound) -> State:
    """Charges the run what an action's subagent had spent."""
    return _put_and_charge(state, _at(state, event.action, "running", "paused", "lost"), event.spend)


def skip(state: State, event: ev.ActionSkipped) -> State:
    """Ends an action that will not start, or go on."""
    item = _at(state, event.action, "proposed", "paused")
    outcome = Outcome(error=event.reason, ended="skipped" if item.stage == "proposed" else "interrupted")
    outcome = replace(outcome, child=item.pause.child) if item.pause else outcome
    return put(state, replace(item, stage="ended", outcome=outcome))


def abandon(state: State, event: ev.ActionAbandoned) -> State:
    """Ends an action whose outcome was lost with its process."""
    return put(state, replace(_at(state, event.action, "lost"), stage="ended", outcome=Outcome(ended="unknown")))


def submit(state: State, event: ev.AnswerSubmitted) -> State:
    """Takes an action's output as a proposal to finish."""
    output = (_at(state, event.action, "ended").outcome or Outcome()).output
    return cancel(replace(state, finish=Finish(output[event.start :])), "The answer was already submitted.")


def close(state: State, event: ev.ObservationShown) -> State:
    """Closes an action whose result the model has been shown."""
    item = _at(state, event.action, "ended")
    require(item is state.actions[0], "results are shown in call order")
    outcome = item.outcome or Outcome()
    children, opened = state.children + bool(outcome.child), state.opened or bool(outcome.files)
    state = replace(state, actions=state.actions[1:], children=children, opened=opened)
    if item.edits and (outcome.error or outcome.ended):
        state = _after_failed_edit(state, item.action)
    if state.finish and item.by == "check":
        state = replace(state, finish=replace(state.finish, checked=True) if outcome.code == 0 else None)
    return state if state.actions else _after_the_last(state, item)


def cancel(state: State, why: str, stages: tuple[Stage, ...] = ("proposed",)) -> State:
    """Marks the actions at these stages as ones that must not start, or must stop."""
    actions = (
        replace(item, cancelled=item.cancelled or why) if item.stage in stages else item for item in state.actions
    )
    return replace(state, actions=tuple(actions))


def steer(state: State) -> State:
    """Cancels the model's actions that have not started, but for one that is approved and about to."""
    for place, item in enumerate(state.actions):
        if item.by == "model" and item.stage == "proposed" and not (place == 0 and item.answer):
            state = put(state, replace(item, cancelled=item.cancelled or STEERED))
    return state


def put(state: State, item: OpenAction) -> State:
    """Replaces an open action."""
    if len(state.actions) == 1:  # the usual case, and much of the time that loading takes
        return replace(state, actions=(item,))
    return replace(state, actions=tuple([item if old.id == item.id else old for old in state.actions]))


def _at(state: State, number: int, *stages: Stage) -> OpenAction:
    item = state.action(number)
    if item is None or item.stage not in stages:
        raise IllegalEvent(f"action {number} is not {' or '.join(stages)}")
    return item


def _put_and_charge(state: State, item: OpenAction, total: Spend | None) -> State:
    """Replaces an action that reports all that it has spent so far, and charges the run what is new."""
    if total is None:
        return put(state, item)
    return put(replace(state, spend=state.spend.plus(total.plus(item.spend, times=-1))), replace(item, spend=total))


def _after_failed_edit(state: State, edit: Action) -> State:
    """Marks the rest of the reply, which may count on the edit, as a commit does."""
    path = edit.arguments.get("path")
    name = f"{edit.tool} of {path[:200]}" if isinstance(path, str) else edit.tool
    rest = (
        replace(item, failed_edit=item.failed_edit or name) if item.by == "model" else item for item in state.actions
    )
    return replace(state, actions=tuple(rest))


def _after_the_last(state: State, item: OpenAction) -> State:
    """Ends a step: drops a finish that a message has overtaken, and calls for a snapshot of touched files."""
    if state.steered and item.by != "user":
        state = replace(state, finish=None)
    if not (state.config.snapshots.enabled and (state.wrote or (state.opened and not state.snapshot_due))):
        return state
    due = SnapshotDue(state.step, "step" if state.wrote and item.by != "user" else "turn")
    return replace(state, wrote=False, opened=False, snapshot_due=due)
