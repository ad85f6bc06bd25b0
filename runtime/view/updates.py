"""The fold from events to updates. Every display, export and protocol draws these, and none interprets events."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from runtime.core.reducer import begin, reduce
from runtime.core.state import OpenAction, State, child_id
from runtime.core.text import join
from runtime.schemas import events as ev
from runtime.schemas import updates as up
from runtime.schemas.messages import Delta
from runtime.view.notices import notice_of
from runtime.view.questions import question_of

ABOUT_CALL = frozenset({ev.ModelRequested, ev.ModelResponded, ev.ModelFailed, ev.ActionsProposed, ev.ReplyRejected})
ABOUT_ACTION = frozenset({
    ev.FactsObserved, ev.ActionJudged, ev.ActionStarted, ev.ActionPaused, ev.ActionFinished, ev.ActionSkipped,
    ev.ActionResumed, ev.ActionAbandoned, ev.ObservationShown,
})  # fmt: skip
CAUSES: dict[type, Any] = {
    ev.RunStarted: "started", ev.RunResumed: "resumed", ev.RunForked: "forked", ev.ConfigChanged: "changed",
}  # fmt: skip


class Updater:
    """Turns the events after a state into updates. It holds only what is open, so it stays small."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.actions = {item.id: _action_item(item, state) for item in state.actions}
        """The open actions, by id."""
        self._call = state.request and _model_call(state.request, state)
        self._streamed: dict[str, list[str]] = {}
        self._turn, self._exact = state, True
        """The state at the last totals, and whether every cost since then is exact."""

    def feed(self, event: ev.Event, after: State | None = None) -> list[up.Update]:
        """Returns the updates for the next event. `after` saves reducing it again."""
        before = self.state
        after = self.state = after or (before if event.seq == 1 else reduce(before, event))
        updates: list[up.Update]
        if type(event) in ABOUT_ACTION:
            updates = self._action(event, after)
        elif type(event) in ABOUT_CALL:
            updates = self._model(event, before, after)
        else:
            updates = self._other(event, before, after)
        if not after.in_step and before.in_step:
            updates.append(up.StepEnded(seq=event.seq, time=event.time))
        return updates

    def stream(self, delta: Delta) -> list[up.Update]:
        """Returns the updates for a streamed piece. A summary is for the model, so it gives none."""
        seq, time = self.state.seq, self.state.time
        if delta.kind == "output":
            return [up.Output(delta.action, delta.text, seq=seq, time=time)]
        if not delta.text or (self._call and self._call.summarizes):
            return []
        self._streamed.setdefault(delta.kind, []).append(delta.text)
        return [up.Chunk(delta.kind, delta.text, seq=seq, time=time)]

    def _model(self, event: ev.Event, before: State, after: State) -> list[up.Update]:
        if type(event) is ev.ModelRequested:
            self._call, self._streamed = _model_call(event, after), {}
            return [self._call]
        assert self._call, "the reducer has found a request open"
        call = replace(self._call, seq=event.seq, time=event.time)
        first: list[up.Update] = []
        then: list[up.Update] = []
        match event:
            case ev.ModelResponded(reply=reply, usage=usage):
                call = replace(
                    self._charged(call, event.cost, before), usage=usage, context=usage.prompt if usage else 0
                )
                if call.summarizes:
                    call = replace(call, stage="summarized", summary=reply.text)
                else:
                    call = replace(call, stage="replied", reply=reply)
                    first = self._unstreamed(event, reply.thinking if reply.opaque else "", reply.text)
            case ev.ActionsProposed():
                actions = self._new_actions(before, after)
                call = replace(call, stage="accepted", actions=actions, final=after.finish is not None)
                then += actions
            case ev.ReplyRejected():
                call = replace(call, stage="rejected", rejection=event.text)
                then += filter(None, [notice_of(event, before)])
            case ev.ModelFailed():
                call = replace(
                    self._charged(call, None if event.billed else 0.0, before), stage="failed", failure=event
                )
                first = [] if call.summarizes else self._unstreamed(event, "", event.partial)
        self._call = call
        return [*first, call, *then]

    def _charged(self, call: up.ModelCall, cost: float | None, before: State) -> up.ModelCall:
        """Returns the call, ended at that cost or, if that is unknown, at its request's estimate."""
        if cost is not None:
            estimated = bool(cost) and before.setup.model(call.model).estimated
            self._exact &= not estimated
            return replace(call, ended=call.time, cost=cost, estimated=estimated)
        self._exact = False
        estimate = before.request.estimate if before.request else None
        return replace(call, ended=call.time, cost=estimate, estimated=estimate is not None)

    def _unstreamed(self, event: ev.Event, thinking: str, text: str) -> list[up.Update]:
        """Returns the chunks that did not come as deltas: all of them, for a stored run."""
        chunks: list[up.Update] = []
        parts: dict[Any, str] = {"text": text} if "text" in self._streamed else {"thinking": thinking, "text": text}
        for kind, whole in parts.items():
            streamed = "".join(self._streamed.get(kind, ()))
            if whole != streamed and whole.startswith(streamed):
                chunks.append(up.Chunk(kind, whole[len(streamed) :], seq=event.seq, time=event.time))
        return chunks

    def _action(self, event: Any, after: State) -> list[up.Update]:
        if (item := self.actions.get(event.action)) is None:  # facts can arrive after their action was skipped
            return []
        changes: dict[str, Any]
        match event:
            case ev.FactsObserved():
                changes = {"stage": "judged", "facts": event.facts}
            case ev.ActionJudged():
                changes = {"stage": "judged", "verdict": event.verdict}
            case ev.ActionStarted():
                # No event names a subagent's run until it pauses or ends.
                child = child_id(after.run, item.id) if item.action.tool == "delegate" else ""
                changes = {"stage": "started", "started": event.time, "child": child}
            case ev.ObservationShown():
                shown = join(event.text, item.outcome.output if item.outcome else "")
                return [replace(self.actions.pop(item.id), stage="shown", shown=shown, seq=event.seq, time=event.time)]
            case ev.ActionPaused():
                changes = {"stage": "paused", "child": event.child or item.child}
            case ev.ActionResumed():
                changes = {"stage": "resumed"}
            case _:
                outcome = (ended := after.action(item.id)) and ended.outcome
                changes = {"stage": "ended", "ended": event.time, "outcome": outcome}
                if outcome and (outcome.child or not outcome.ended):
                    changes["child"] = outcome.child
                if outcome and outcome.spend and (outcome.spend.estimated or outcome.spend.unpriced):
                    self._exact = False
        item = self.actions[item.id] = replace(item, seq=event.seq, time=event.time, **changes)
        return [item]

    def _other(self, event: ev.Event, before: State, after: State) -> list[up.Update]:
        at: dict[str, Any] = {"seq": event.seq, "time": event.time}
        updates: list[up.Update] = [notice] if (notice := notice_of(event, before)) else []
        match event:
            case ev.UserMessage():
                opens_turn = bool(before.status or not before.title)
                updates += self._answered(before, after)
                updates.append(up.UserInput(event.text, event.images, opens_turn, after.in_step, **at))
            case ev.UserCommand() | ev.UserDelegated() | ev.CheckRequested():
                updates += self._new_actions(before, after)
            case ev.UserAsked() if question := question_of(after):
                if item := self.actions.get(event.action):
                    self.actions[item.id] = replace(item, stage="asked", question=event.text, answer=None, **at)
                    updates.append(self.actions[item.id])
                updates.append(replace(question, turn=self._totals(after)) if event.kind == "finish" else question)
            case ev.UserAnswered() if event.actions:
                updates += *self._answered(before, after), up.Answer(event.allow, event.text, **at)
            case ev.RunStopped(status, reason):
                stop = up.Stop(
                    "trouble" if status == "failed" else "stop", f"Stopped: {status}", reason, status=status,
                    answer=after.answer, has_task=bool(after.title), steps=after.step, spend=after.spend,
                    turn=self._totals(after), **at,
                )  # fmt: skip
                updates.append(stop)
            case ev.AnswerSubmitted() if after.finish:
                updates.append(up.Notice("stop", text=after.finish.answer, **at))
            case ev.HooksAnswered():
                for changed in after.actions:  # what is shown, and approved, is what will run
                    if changed.id in self.actions and self.actions[changed.id].action != changed.action:
                        update = replace(self.actions[changed.id], stage="judged", action=changed.action, **at)
                        self.actions[changed.id] = update
                        updates.append(update)
            case ev.Rewound():
                self.actions.clear()
                updates.append(up.Undone(event.to, **at))
            case _ if cause := CAUSES.get(type(event)):
                updates.append(up.Configured(cause, after.run, after.setup, **at))
        return updates

    def _new_actions(self, before: State, after: State) -> tuple[up.ActionItem, ...]:
        new = tuple(_action_item(item, after) for item in after.actions if item.id > before.last_action)
        self.actions.update((item.id, item) for item in new)
        return new

    def _answered(self, before: State, after: State) -> Iterator[up.ActionItem]:
        """Yields the actions that have a new answer. The state knows which counted, and that a message is a no."""
        for item in after.actions:
            if item.answer and item not in before.actions:
                at: dict[str, Any] = {"seq": after.seq, "time": after.time}
                self.actions[item.id] = replace(self.actions[item.id], stage="answered", answer=item.answer, **at)
                yield self.actions[item.id]

    def _totals(self, state: State) -> up.TurnTotals | None:
        """Returns what was used since the last call. If a cost in it is unknown, so is the sum."""
        before, exact = self._turn, self._exact
        self._turn, self._exact = state, True
        if state.step == before.step and state.spend == before.spend:
            return None
        spend = state.spend.plus(before.spend, times=-1)
        return up.TurnTotals(
            state.config.model.model_name, state.step - before.step, state.elapsed - before.elapsed, spend.usage,
            spend.cost if exact else spend.total, spend.estimated and not exact,
        )  # fmt: skip


class Gaps:
    """The stretches of a log that rewinds have taken out of the conversation."""

    def __init__(self, rewinds: Sequence[up.Undone | ev.Rewound] = ()) -> None:
        self._gaps: list[tuple[int, int]] = []
        for rewind in reversed(rewinds):  # a rewind that lies in a later one's gap is itself undone
            if not self._gaps or rewind.seq <= self._gaps[0][0]:
                self._gaps.insert(0, (rewind.to, rewind.seq))

    def __contains__(self, seq: int) -> bool:
        at = bisect_left(self._gaps, (seq, 0))
        return at > 0 and seq < self._gaps[at - 1][1]


def catch_up(events: Sequence[ev.Event], after: int = 0) -> Iterator[up.Update]:
    """Yields the updates for a reader that has seen a log up to event `after`.

    What was both done and undone since then is left out.
    """
    updater = Updater(begin(events[0]))
    undone = Gaps([event for event in events if type(event) is ev.Rewound and event.to >= after])
    for event in events:
        updates = updater.feed(event)
        if event.seq > after and event.seq not in undone:
            yield from updates
            yield up.Logged(event, seq=event.seq, time=event.time)


def _model_call(request: ev.ModelRequested, state: State) -> up.ModelCall:
    step = state.step + (state.response is None)
    call = up.ModelCall("sent", request.model, step, request.summarize > 0, seq=request.seq, time=request.time)
    if state.response and not call.summarizes:
        return replace(call, stage="replied", reply=state.response.reply)
    return replace(call, is_retry=True) if state.failures else call


def _action_item(item: OpenAction, state: State) -> up.ActionItem:
    return up.ActionItem(
        "proposed", item.id, item.action, item.by, item.call_id, state.setup.tool(item.action.tool), item.facts,
        item.verdict, outcome=item.outcome, slip=item.slip, seq=state.seq, time=state.time,
    )  # fmt: skip
