"""`reduce`: the bookkeeping. It calls no policy or template, and its meaning is frozen with the log format."""

from typing import Any, assert_never

import msgspec
from msgspec.structs import replace

from runtime.core.patch import patched
from runtime.core.state import Failed, Finish, OpenAction, SnapshotDue, Stage, State
from runtime.errors import IllegalEvent
from runtime.schemas import events as ev
from runtime.schemas.actions import Action, Outcome
from runtime.schemas.config import Setup
from runtime.schemas.messages import Spend, Usage

CHECK_TIMEOUT_SECONDS = 3600
TITLE_CHARS = 500
AFTER_A_PAUSE = {ev.RunResumed, ev.RunForked, ev.RewindStarted, ev.Rewound}
"""No process had the run open before these, so the time up to them is not the run's."""

_arguments = msgspec.json.Decoder(dict[str, Any]).decode


def begin(event: ev.Event) -> State:
    if not isinstance(event, ev.RunStarted) or event.seq != 1:
        raise IllegalEvent("a log begins with run.started")
    return State(
        run=event.run, setup=event.setup, role=event.role, foreign=event.foreign, attended=event.attended,
        time=event.time,
    )  # fmt: skip


def reduce(state: State, event: ev.Event) -> State:
    """Anything that a person can do has a result in every state. An event that no run could produce raises."""
    try:
        if event.seq != state.seq + 1:
            raise IllegalEvent(f"it should be event {state.seq + 1}")
        elapsed = state.elapsed
        if event.time > state.time and not (state.status or state.question or type(event) in AFTER_A_PAUSE):
            elapsed += event.time - state.time
        return _apply(replace(state, seq=event.seq, time=event.time, elapsed=elapsed), event)
    except (IllegalEvent, msgspec.DecodeError) as error:
        raise IllegalEvent(f"event {event.seq} ({ev.tag(event)}) is impossible: {error}") from None


def _apply(state: State, event: ev.Event) -> State:
    match event:
        # A request
        case ev.ModelRequested():
            stopped = state.status is not None and not event.summarize
            _require(not (state.in_step or state.limit or stopped), "no request can be made now")
            return replace(state, request=event, steered=False, waited=False)
        case ev.ModelResponded():
            request = _request(state, event.request)
            spend = _charge(state.spend, event.cost, event.usage, request.estimate, event.uncounted)
            state = replace(state, response=event, spend=spend, answered=state.answered + 1)
            return state if request.summarize else replace(state, step=state.step + 1, failures=(), warned=False)
        case ev.ActionsProposed():
            return _accept_reply(state, event)

        # An action
        case ev.FactsObserved():
            item = state.action(event.action)  # it may have been skipped while they were gathered
            return _put(state, replace(item, facts=event.facts)) if item else state
        case ev.ActionJudged():
            return _put(state, replace(_at(state, event.action, "proposed"), verdict=event.verdict))
        case ev.ActionStarted():
            item = _at(state, event.action, "proposed")
            verdict = item.verdict.decision if item.verdict else None
            approved = verdict == "ask" and item.answer is not None and item.answer.allow
            _require(verdict == "allow" or approved, "nothing allowed it")
            state = replace(state, wrote=True) if event.writes else state
            return _put(state, replace(item, stage="running", asked=False, answer=None))
        case ev.ActionFinished():
            item = replace(
                _at(state, event.action, "running"), stage="ended", outcome=event.outcome, ended_at=event.seq
            )
            state = replace(state, jobs=(*state.jobs, item.id)) if event.outcome.job else state
            return _report(state, item, event.outcome.spend)
        case ev.ObservationShown():
            return _close_action(state, _at(state, event.action, "ended"))
        case ev.ActionPaused():
            item = replace(_at(state, event.action, "running"), stage="paused", pause=event, answer=None)
            return _report(state, item, event.spend)
        case ev.ActionResumed():
            return _put(state, replace(_at(state, event.action, "paused"), stage="running"))
        case ev.ActionSkipped():
            item = _at(state, event.action, "proposed", "paused")
            outcome = Outcome(error=event.reason, ended="skipped" if item.stage == "proposed" else "interrupted")
            outcome = replace(outcome, child=item.pause.child) if item.pause else outcome
            return _put(state, replace(item, stage="ended", outcome=outcome))
        case ev.ActionAbandoned():
            item = _at(state, event.action, "lost")
            return _put(state, replace(item, stage="ended", outcome=Outcome(ended="unknown")))
        case ev.JobExited():
            return replace(state, jobs=tuple(job for job in state.jobs if job != event.job))
        case ev.SnapshotTaken():
            taken = replace(state, snapshot_due=None)
            return _begin_turn(replace(taken, opened=False)) if state.opened and not state.left else taken

        # A request that went wrong
        case ev.ReplyRejected():
            _require(state.response is not None, "there is no reply")
            return replace(state, request=None, response=None, format_errors=state.format_errors + 1)
        case ev.ModelFailed():
            request = _request(state, event.request)
            state = _drop_request(state, event.uncounted) if event.billed else replace(state, request=None)
            if event.kind == "interrupted":
                return state
            if event.kind == "withheld":
                return replace(state, limit=ev.LimitReached("shared", event.message))
            failed = Failed(request.model, event, summary=request.summarize > 0)
            return replace(state, failures=(*state.failures, failed), answered=state.answered + 1)
        case ev.RetryScheduled():
            return replace(state, retry=event)
        case ev.DeadlinePassed():
            return replace(state, retry=None, waited=True) if state.retry and state.retry.seq == event.retry else state

        # The context
        case ev.PromptRendered():
            return replace(state, prompt_due=False)
        case ev.ModelWarned():
            return replace(state, warned=True)
        case ev.CompactionRequested():
            return replace(state, compaction_due=event, interrupted=state.interrupted and not state.status)
        case ev.ContextCompacted():
            failures = tuple(failed for failed in state.failures if not failed.summary)
            return replace(state, request=None, response=None, compaction_due=None, failures=failures, waited=True)
        case ev.MessageDropped() | ev.Noted():
            return state

        # The end of a turn
        case ev.AnswerSubmitted():
            output = (_at(state, event.action, "ended").outcome or Outcome()).output
            return _cancel(replace(state, finish=Finish(output[event.start :])), "The answer was already submitted.")
        case ev.CheckRequested():
            return _add(state, "check", {"command": event.command, "timeout": CHECK_TIMEOUT_SECONDS})
        case ev.LimitReached():
            return replace(state, limit=event)
        case ev.UserAsked():
            if event.action:
                state = _put(state, replace(_at(state, event.action, "proposed", "paused"), asked=True))
            return replace(state, question=event)
        case ev.RunStopped():
            return replace(state, status=event.status, reason=event.reason, interrupted=False)

        # The person
        case ev.UserMessage():
            if waiting := _waiting(state):
                state = _answer(state, ev.UserAnswered(False, waiting[:1]))
            if state.status or not state.title:
                state = _begin_turn(state)
            title = state.title or event.text[:TITLE_CHARS]
            return replace(_go_on(state), title=title, finish=None, steered=True)
        case ev.UserCommand():
            state = _add(state, "user", {"command": event.command})
            return replace(state, finish=None) if state.config.agent.mode == "human" else state
        case ev.UserAnswered():
            return _answer(state, event)
        case ev.UserContinued():
            return _go_on(_begin_turn(state)) if state.status else state
        case ev.Interrupted():
            return _interrupt(state)
        case ev.UserLeft():
            state = replace(state, attended=False, left=True)
            over = state.finish and (state.finish.checked or not state.config.agent.check) and not state.actions
            if over or (state.question and not any(item.stage == "running" for item in state.actions)):
                return state if state.question and state.question.action else replace(state, question=None)
            return _interrupt(state)

        # Sessions
        case ev.ConfigChanged():
            return _configure(state, event.changes)
        case ev.RunResumed():
            return _resume(state, event)
        case ev.RunForked():
            state = replace(
                state, run=event.run, role=event.role, forked_from=(state.run, event.seq - 1), rewinding=None
            )
            state = _cancel(state, "It runs in the run that this one was forked from.", ("running",))
            state = _halt(replace(state, foreign=state.foreign or event.foreign), "forked")
            return _void_grants(state) if event.drop_grants else state
        case ev.RewindStarted():
            return replace(state, rewinding=event)
        case ev.Rewound():
            _require(0 < event.to < event.seq, "it names no earlier event")
            state = replace(_go_on(_drop_request(state)), request=None, response=None, actions=(), finish=None)
            return replace(_halt(state, "rewound"), prompt_due=True, wrote=False, snapshot_due=None, rewinding=None)
        case ev.RunStarted():
            raise IllegalEvent("the run has already started")
        case _:
            assert_never(event)


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise IllegalEvent(otherwise)


# Requests


def _request(state: State, seq: int) -> ev.ModelRequested:
    if state.request is None or state.request.seq != seq or state.response:
        raise IllegalEvent(f"request {seq} is not open")
    return state.request


def _charge(spend: Spend, cost: float | None, usage: Usage | None, estimate: float | None, uncounted: float) -> Spend:
    if cost is None:
        return spend.plus(Spend((estimate or 0) + uncounted, estimate is not None, estimate is None, usage or Usage()))
    return spend.plus(Spend(cost, usage=usage or Usage()))


def _drop_request(state: State, uncounted: float = 0.0) -> State:
    """A request whose reply never came may have been paid for all the same."""
    if state.request is None or state.response:
        return state
    return replace(state, request=None, spend=_charge(state.spend, None, None, state.request.estimate, uncounted))


def _accept_reply(state: State, event: ev.ActionsProposed) -> State:
    if state.response is None:
        raise IllegalEvent("there is no reply")
    reply = state.response.reply
    cancelled = "The user interrupted." if state.interrupted else ""
    actions = list(state.actions)
    for index, proposal in enumerate(event.actions):
        if proposal.span:
            action = Action("bash", {"command": reply.text[slice(*proposal.span)].strip()})
        else:
            _require(index < len(reply.calls), "the reply has no such call")
            call = reply.calls[index]
            action = Action(call.name, _arguments(call.arguments.strip() or "{}"))
        actions.append(OpenAction(state.last_action + 1 + index, action, call_id=proposal.call_id, cancelled=cancelled))
    return replace(
        state, request=None, response=None, format_errors=0,
        actions=tuple(actions), last_action=state.last_action + len(event.actions),
        finish=None if event.actions or state.steered else Finish(reply.text),
    )  # fmt: skip


# Actions


def _at(state: State, number: int, *stages: Stage) -> OpenAction:
    item = state.action(number)
    if item is None or item.stage not in stages:
        raise IllegalEvent(f"action {number} is not {' or '.join(stages)}")
    return item


def _put(state: State, item: OpenAction) -> State:
    if len(state.actions) == 1:
        return replace(state, actions=(item,))
    return replace(state, actions=tuple([item if old.id == item.id else old for old in state.actions]))


def _report(state: State, item: OpenAction, total: Spend | None) -> State:
    if total is None:
        return _put(state, item)
    return _put(replace(state, spend=state.spend.plus(total.plus(item.spend, times=-1))), replace(item, spend=total))


def _add(state: State, by: Any, arguments: dict[str, Any]) -> State:
    """A command that is not the model's goes ahead of those of the model's that have not started."""
    item = OpenAction(state.last_action + 1, Action("bash", arguments), by)
    waiting = (at for at, old in enumerate(state.actions) if old.by == "model" and old.stage == "proposed")
    at = next(waiting, len(state.actions))
    return replace(state, actions=(*state.actions[:at], item, *state.actions[at:]), last_action=item.id)


def _close_action(state: State, item: OpenAction) -> State:
    _require(item is state.actions[0], "results are shown in call order")
    outcome = item.outcome or Outcome()
    children, opened = state.children + bool(outcome.child), state.opened or bool(outcome.files)
    state = replace(state, actions=state.actions[1:], children=children, opened=opened)
    if state.finish and item.by == "check":
        state = replace(state, finish=replace(state.finish, checked=True) if outcome.code == 0 else None)
    if state.actions:
        return state
    if state.steered and item.by != "user":
        state = replace(state, finish=None)
    if not (state.config.snapshots.enabled and (state.wrote or (state.opened and not state.snapshot_due))):
        return state
    due = SnapshotDue(state.step, "step" if state.wrote and item.by != "user" else "turn")
    return replace(state, wrote=False, opened=False, snapshot_due=due)


def _cancel(state: State, why: str, stages: tuple[Stage, ...] = ("proposed",)) -> State:
    actions = (
        replace(item, cancelled=item.cancelled or why) if item.stage in stages else item for item in state.actions
    )
    return replace(state, actions=tuple(actions))


# The person


def _answer(state: State, answer: ev.UserAnswered) -> State:
    """An answer that comes too late for its question changes nothing."""
    kind = state.question.kind if state.question and not answer.actions else None
    if kind == "finish" and state.finish and answer.allow:
        return replace(state, question=None, finish=replace(state.finish, confirmed=True))
    if kind == "limit" and state.limit:
        if answer.allow and state.limit.limit == "policy":  # any other limit has to be raised
            return replace(_go_on(state), warned=True)
        return replace(state, question=None, limit=replace(state.limit, ask=False))
    waiting = _waiting(state)
    if not waiting or waiting[0] not in answer.actions:
        return state
    if answer.allow:
        state = replace(state, grants=tuple(dict.fromkeys(state.grants + answer.grants)))
    for item in state.actions:
        if item.id == waiting[0] and item.stage == "paused":
            return _go_on(_put(state, replace(item, asked=False, answer=answer)))
        if item.id in answer.actions and item.stage == "proposed":
            state = _put(state, replace(item, asked=False, answer=answer))
    if answer.allow:
        return _go_on(_begin_turn(state))
    return _go_on(_cancel(state, "The user rejected an earlier action of this reply."))


def _waiting(state: State) -> tuple[int, ...]:
    """The actions that a person has been asked about, in this session or an earlier one."""
    asked = (item for item in state.actions if item.asked and not item.cancelled)
    return tuple(item.id for item in asked if item.stage in ("proposed", "paused"))


def _go_on(state: State) -> State:
    """A person wants the run to go on, so what stopped it is looked at afresh."""
    return replace(
        state, status=None, reason="", question=None, limit=None, interrupted=False, failures=(), retry=None,
        format_errors=0,
    )  # fmt: skip


def _interrupt(state: State) -> State:
    state = _cancel(state, "The user interrupted.", ("proposed", "running", "paused"))
    busy = state.status is None or state.request is not None
    return replace(state, interrupted=busy, question=None, limit=None, retry=None, compaction_due=None)


def _begin_turn(state: State) -> State:
    """A person may have edited files while the run stood still."""
    if state.snapshot_due or state.wrote or not state.config.snapshots.enabled:
        return state
    unfinished = state.response is not None or any(item.by == "model" for item in state.actions)
    return replace(state, snapshot_due=SnapshotDue(state.step - unfinished, "turn"))


# Sessions


def _configure(state: State, changes: ev.Changes) -> State:
    """Whatever has not started is judged again, under the new settings."""
    setup = patched(state.setup, changes)
    new_mode = setup.config.agent.mode != state.config.agent.mode
    left = state.setup.workspace if setup.workspace != state.setup.workspace else ""

    def unjudged(item: OpenAction) -> OpenAction:
        if item.stage == "proposed" and left and any(left in str(value) for value in item.action.arguments.values()):
            return replace(item, cancelled=item.cancelled or "The workspace has moved, and this names the old one.")
        if item.stage == "paused" and item.pause and item.pause.approval and new_mode and not item.answer:
            return replace(item, pause=None, asked=False)
        return replace(item, facts=None, verdict=None) if item.stage == "proposed" else item

    prompt_due = state.prompt_due or _prompt_sources(setup) != _prompt_sources(state.setup)
    if new_mode and setup.config.agent.mode == "human":
        state = replace(state, finish=None)
    actions = tuple(map(unjudged, state.actions))
    return replace(state, setup=setup, actions=actions, prompt_due=prompt_due, question=None, limit=None)


def _prompt_sources(setup: Setup) -> tuple[object, ...]:
    agent, model = setup.config.agent, setup.config.model
    templates = agent.system_template, agent.instance_template
    reader = model.model_name, model.context_window, model.dialect  # a task that was cut for one may fit the next
    return templates, reader, agent.mode == "auto", setup.workspace, setup.instructions


def _resume(state: State, event: ev.RunResumed) -> State:
    def survivor(item: OpenAction) -> OpenAction:
        tool = state.setup.tool(item.action.tool)
        resumable = tool and tool.resumable and not (state.foreign or item.cancelled)
        return replace(item, stage="paused" if resumable else "lost") if item.stage == "running" else item

    state = _configure(_drop_request(state), event.changes)
    state = replace(state, actions=tuple(map(survivor, state.actions)), attended=event.attended, left=False, retry=None)
    if state.foreign:
        state = _cancel(_void_grants(state), "It was proposed elsewhere.", ("proposed", "paused"))
        spend = replace(state.spend, cost=max(state.spend.cost, 0))
        state = replace(state, foreign=False, request=None, response=None, prompt_due=True, spend=spend)
    if event.paused or state.status == "done":
        return _halt(state, "crashed")
    return _go_on(_begin_turn(state))


def _halt(state: State, reason: str) -> State:
    return state if state.status else replace(state, status="interrupted", reason=reason, interrupted=False)


def _void_grants(state: State) -> State:
    return replace(state, grants=(), actions=tuple(replace(item, answer=None) for item in state.actions))
