"""`reduce`: the bookkeeping. It calls no policy or template, and its meaning is frozen with the log format."""

from typing import assert_never

import msgspec
from msgspec.structs import replace

from runtime.core.state import State
from runtime.core.transitions import actions, hooks, requests, sessions, turns
from runtime.errors import IllegalEvent
from runtime.schemas import events as ev
from runtime.schemas.actions import Action

CHECK_SECONDS = 3600
AFTER_A_PAUSE = {ev.RunResumed, ev.RunForked, ev.SpendFound, ev.RewindStarted, ev.Rewound}
"""No process had the run open before these, so the time up to them is not the run's."""


def begin(event: ev.Event) -> State:
    """Returns the state after a log's first event."""
    if not isinstance(event, ev.RunStarted) or event.seq != 1:
        raise IllegalEvent("a log begins with run.started")
    return State(
        run=event.run, setup=event.setup, role=event.role, foreign=event.foreign, attended=event.attended,
        time=event.time,
    )  # fmt: skip


def reduce(state: State, event: ev.Event) -> State:
    """Returns the state after an event.

    Anything that a person can do has a result in every state. An event that no run could produce raises.
    """
    try:
        if event.seq != state.seq + 1:
            raise IllegalEvent(f"it should be event {state.seq + 1}")
        elapsed = state.elapsed
        if event.time > state.time and not (state.status or state.question or type(event) in AFTER_A_PAUSE):
            elapsed += event.time - state.time
        after = _apply(replace(state, seq=event.seq, time=event.time, elapsed=elapsed), event)
        return hooks.follow(state, after, event) if after.has_hooks else after
    except (IllegalEvent, msgspec.DecodeError) as error:
        raise IllegalEvent(f"event {event.seq} ({ev.tag(event)}) is impossible: {error}") from None


def _apply(state: State, event: ev.Event) -> State:
    match event:
        # An ordinary step, in its order. Most events are these, so they are tried first.
        case ev.ModelRequested():
            return requests.begin(state, event)
        case ev.ModelResponded():
            return requests.respond(state, event)
        case ev.ActionsProposed():
            return requests.accept(state, event)
        case ev.FactsObserved():
            return actions.observe(state, event)
        case ev.ActionJudged():
            return actions.judge(state, event)
        case ev.ActionStarted():
            return actions.start(state, event)
        case ev.ActionFinished():
            return actions.finish(state, event)
        case ev.ObservationShown():
            return actions.close(state, event)
        case ev.SnapshotTaken():
            return turns.end_snapshot(state, event)

        # An action that goes another way
        case ev.ActionPaused():
            return actions.pause(state, event)
        case ev.ActionResumed():
            return actions.resume(state, event)
        case ev.ActionSkipped():
            return actions.skip(state, event)
        case ev.ActionAbandoned():
            return actions.abandon(state, event)
        case ev.SpendFound():
            return actions.charge(state, event)
        case ev.JobExited():
            return replace(state, jobs=tuple(job for job in state.jobs if job != event.job))

        # A request that went wrong
        case ev.ReplyRejected():
            return requests.reject(state, event)
        case ev.ModelFailed():
            return requests.fail(state, event)
        case ev.RetryScheduled():
            return replace(state, retry=event)
        case ev.DeadlinePassed():
            return replace(state, retry=None, waited=True) if state.retry and state.retry.seq == event.retry else state

        # The context
        case ev.PromptRendered():
            return replace(state, prompt_due=False)
        case ev.ModelWarned():
            return replace(state, finish=None) if state.finish else replace(state, warned=True)
        case ev.CompactionRequested():
            return replace(state, compaction_due=event, interrupted=state.interrupted and not state.status)
        case ev.ContextCompacted():
            return requests.end_compaction(state)
        case ev.MessageDropped() | ev.Noted() | ev.ModeAnnounced():
            return state  # they change only the history

        # Hooks
        case ev.HooksCalled():
            return hooks.begin(state, event)
        case ev.HooksAnswered():
            return hooks.answer(state, event)

        # The end of a turn
        case ev.AnswerSubmitted():
            return actions.submit(state, event)
        case ev.CheckRequested():
            return actions.add(state, "check", Action("bash", {"command": event.command, "timeout": CHECK_SECONDS}))
        case ev.LimitReached():
            return replace(state, limit=event)
        case ev.UserAsked():
            return replace(actions.ask(state, event) if event.action else state, question=event)
        case ev.RunStopped():
            return replace(state, status=event.status, reason=event.reason, interrupted=False)

        # The person
        case ev.UserMessage():
            return turns.say(state, event)
        case ev.MessageQueued():
            return replace(state, queue=(*state.queue, event))
        case ev.MessageDequeued():
            return replace(state, queue=tuple(each for each in state.queue if each.seq != event.message))
        case ev.UserCommand():
            return turns.command(state, event)
        case ev.JobStopRequested():
            return turns.stop_job(state, event)
        case ev.UserDelegated():
            return turns.delegate(state, event)
        case ev.UserAnswered():
            return turns.answer(state, event)
        case ev.UserContinued():
            return turns.go_on(turns.begin(state)) if state.status else state
        case ev.Interrupted():
            return turns.interrupt(state)
        case ev.UserLeft():
            return turns.leave(state)

        # Sessions
        case ev.ConfigChanged():
            return sessions.configure(state, event.changes)
        case ev.RunResumed():
            return sessions.resume(state, event)
        case ev.RunForked():
            return sessions.fork(state, event)
        case ev.RewindStarted():
            return replace(state, rewinding=event)
        case ev.Rewound():
            return sessions.rewind(state, event)
        case ev.RunStarted():
            raise IllegalEvent("the run has already started")
        case _:
            assert_never(event)
