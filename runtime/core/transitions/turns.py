"""What a person does to a run. Each of these has a result in every state."""

from msgspec.structs import replace

from runtime.core.state import SnapshotDue, State
from runtime.core.transitions import actions
from runtime.schemas import events as ev
from runtime.schemas.actions import Action

TITLE_CHARS = 500


def say(state: State, event: ev.UserMessage) -> State:
    """Takes a message. At an open question, it is a no; and the calls that have not started give way to it."""
    if waiting := _waiting(state):
        state = _answer_action(state, ev.UserAnswered(False, waiting[:1], by=event.by))
    if state.config.agent.forgive_slips:
        state = actions.steer(state)
    if state.status or not state.title:
        state = begin(state)
    if not (state.title and state.titled_by):
        state = replace(state, title=event.text[:TITLE_CHARS], titled_by=event.seq)
    return replace(go_on(state), finish=None, steered=True)


def command(state: State, event: ev.UserCommand) -> State:
    """Adds a command that the user typed."""
    state = actions.add(state, "user", Action("bash", {"command": event.command}))
    return replace(state, finish=None) if state.config.agent.mode == "human" else state


def stop_job(state: State, event: ev.JobStopRequested) -> State:
    """Stops a job, if it is still running."""
    return replace(state, stopped_jobs=tuple(job for job in state.jobs if job in (*state.stopped_jobs, event.job)))


def delegate(state: State, event: ev.UserDelegated) -> State:
    """Adds a subagent's task that the user gave, and sets the run going, since the subagent may have questions."""
    state = go_on(begin(state) if state.status else state)
    return actions.add(
        replace(state, finish=None), "user", Action("delegate", {"agent": event.agent, "task": event.task})
    )


def answer(state: State, event: ev.UserAnswered) -> State:
    """Takes an answer. One that comes too late for its question changes nothing."""
    kind = state.question.kind if state.question and not event.actions else None
    if kind == "finish" and state.finish and event.allow:
        return replace(state, question=None, finish=replace(state.finish, confirmed=True))
    if kind == "limit" and state.limit:
        if event.allow and state.limit.limit == "policy":  # any other limit has to be raised
            return replace(go_on(state), warned=True)
        return replace(state, question=None, limit=replace(state.limit, ask=False))
    return _answer_action(state, event)


def interrupt(state: State) -> State:
    """Cancels every open action, and drops what the run was waiting for."""
    state = actions.cancel(state, "The user interrupted.", ("proposed", "running", "paused"))
    busy = state.status is None or state.request is not None
    return replace(state, interrupted=busy, question=None, limit=None, retry=None, compaction_due=None)


def leave(state: State) -> State:
    """Ends the session: a run that is as good as done finishes, one that only waits parks, any other is interrupted."""
    state = replace(state, attended=False, left=True)
    over = state.finish and (state.finish.checked or not state.config.agent.check) and not state.actions
    if over or (state.question and not any(item.stage == "running" for item in state.actions)):
        return state if state.question and state.question.action else replace(state, question=None)
    return interrupt(state)


def go_on(state: State) -> State:
    """Clears what stopped the run, so that it is looked at afresh."""
    return replace(
        state, status=None, reason="", question=None, limit=None, interrupted=False, failures=(), retry=None,
        format_errors=0, mistakes=(),
    )  # fmt: skip


def begin(state: State) -> State:
    """Calls for a snapshot at the start of a turn, since the user may have edited files meanwhile."""
    if state.snapshot_due or state.wrote or not state.config.snapshots.enabled:
        return state
    unfinished = state.response is not None or any(item.by == "model" for item in state.actions)
    return replace(state, snapshot_due=SnapshotDue(state.step - unfinished, "turn"))


def end_snapshot(state: State, event: ev.SnapshotTaken) -> State:
    """Clears the snapshot that was due. A file that the model read meanwhile calls for another."""
    if event.cause == "action":
        return state
    state = replace(state, snapshot_due=None)
    return begin(replace(state, opened=False)) if state.opened and not state.left else state


def _answer_action(state: State, event: ev.UserAnswered) -> State:
    waiting = _waiting(state)
    if not waiting or waiting[0] not in event.actions:
        return state
    if event.allow:
        state = replace(state, grants=tuple(dict.fromkeys(state.grants + event.grants)))
    for item in state.actions:
        if item.id == waiting[0] and item.stage == "paused":
            return go_on(actions.put(state, replace(item, asked=False, answer=event)))
        if item.id in event.actions and item.stage == "proposed":
            state = actions.put(state, replace(item, asked=False, answer=event))
    if event.allow:
        return go_on(begin(state))
    return go_on(actions.cancel(state, "The user rejected an earlier action of this reply."))


def _waiting(state: State) -> tuple[int, ...]:
    """Returns the actions that the user has been asked about, in this session or an earlier one."""
    asked = (item for item in state.actions if item.asked and not item.cancelled)
    return tuple(item.id for item in asked if item.stage in ("proposed", "paused"))
