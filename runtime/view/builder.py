"""Builds the story of a log, an event at a time. It is pure."""

from collections.abc import Sequence

from runtime.core.fold import Fold, rewound_to
from runtime.core.request import context_tokens
from runtime.core.state import State, child_id
from runtime.core.text import join
from runtime.schemas import events as ev
from runtime.view.notices import aside
from runtime.view.transcript import Act, Entry, Exchange, Said, Transcript

ABOUT_REQUEST = frozenset({ev.ModelRequested, ev.ModelResponded, ev.ModelFailed, ev.ActionsProposed, ev.ReplyRejected})
ABOUT_ACTION = frozenset({
    ev.FactsObserved, ev.ActionJudged, ev.ActionStarted, ev.ActionPaused, ev.ActionFinished, ev.ActionSkipped,
    ev.ActionResumed, ev.ActionAbandoned, ev.ObservationShown, ev.AnswerSubmitted,
})  # fmt: skip


class TranscriptBuilder:
    """Only the rewinds in `events` can be added: a later one needs a new teller."""

    def __init__(self, events: Sequence[ev.Event]) -> None:
        self.run = Fold(events[0], rewound_to(events))
        self.story = Transcript(self.run.state, events[0].time)
        self._acts: dict[int, Act] = {}
        self._exchange: Exchange | None = None
        self._step: Exchange | None = None
        self._rewinds: list[ev.Rewound] = []

    def add(self, event: ev.Event) -> Entry | None:
        """Takes the next event, and returns what it is about."""
        before = self.run.state
        self.run.apply(event)
        after = self.story.state = self.run.state
        subject: Entry | None
        if type(event) in ABOUT_ACTION:
            subject = self._action(event, after)
        elif type(event) in ABOUT_REQUEST:
            subject = self._request(event, before, after)
        else:
            subject = self._other(event, before, after)
        if after.spend is not before.spend and self._step:
            self._step.spent = after.spend.cost
        return subject

    def _request(self, event: ev.Event, before: State, after: State) -> Exchange | None:
        if type(event) is ev.ModelRequested:
            context = 0 if event.summarize else context_tokens(after, self.run.history)
            self._exchange = Exchange(event.seq, event.time, event.model, after.step + 1, event.summarize > 0, context)
            self.story.entries.append(self._exchange)
        if (exchange := self._exchange) is None:
            return None
        match event:
            case ev.ModelResponded():
                exchange.ended, exchange.reply, exchange.usage = event.time, event.reply, event.usage
                exchange.context = (event.usage and event.usage.prompt) or exchange.context
                _charge(exchange, event.cost, before)
                self._step = self._step if exchange.summary else exchange
            case ev.ActionsProposed():
                exchange.acts = self._new_acts(event, before, after)
            case ev.ModelFailed():
                exchange.ended, exchange.failure = event.time, event
                _charge(exchange, None if event.billed else 0.0, before)
            case ev.ReplyRejected():
                exchange.rejection = event.text
        return exchange

    def _action(self, event: ev.Event, after: State) -> Act | None:
        if (act := self._acts.get(getattr(event, "action", 0))) is None:
            return None
        match event:
            case ev.FactsObserved():
                act.facts = event.facts
            case ev.ActionJudged():
                act.verdict = event.verdict
            case ev.ActionStarted():
                act.started, act.child = event.time, _child_at_work(act, after)
            case ev.ObservationShown():
                act.shown = join(event.text, act.outcome.output if act.outcome else "")
            case ev.ActionFinished() | ev.ActionSkipped() | ev.ActionAbandoned() if item := after.action(act.id):
                act.ended, act.outcome = event.time, item.outcome
                if act.outcome and (act.outcome.child or not act.outcome.ended):
                    act.child = act.outcome.child
            case ev.ActionPaused():
                act.child = event.child or act.child
        return act

    def _other(self, event: ev.Event, before: State, after: State) -> Entry | None:
        entry: Entry | None
        match event:
            case ev.UserMessage():
                self._answers(before, after)
                opens_turn = bool(before.status or not before.title)
                entry = Said(event.seq, event.time, event.text, len(event.images), opens_turn)
            case ev.UserCommand() | ev.CheckRequested():
                [entry] = self._new_acts(event, before, after)
            case ev.UserAsked() if asked := self._acts.get(event.action):
                asked.question, asked.answer = event.text, None
                return asked
            case ev.UserAnswered() if event.actions:
                self._answers(before, after)
                return self._acts.get(event.actions[0])
            case ev.PromptRendered():
                self.story.system = self.run.history.system
                return None
            case ev.Rewound():
                self._rewinds.append(event)
                self.story.gaps = _gaps(self._rewinds)
                return None
            case _:
                entry = aside(event, before)
        if entry:
            self.story.entries.append(entry)
        return entry

    def _new_acts(self, event: ev.Event, before: State, after: State) -> list[Act]:
        new = [item for item in after.actions if item.id > before.last_action]
        acts = [Act(event.seq, event.time, item.id, item.action, item.by, item.call_id) for item in new]
        self._acts.update((act.id, act) for act in acts)
        return acts

    def _answers(self, before: State, after: State) -> None:
        """The state knows which answers counted, and that a message rejects what waits for approval."""
        for item in after.actions:
            if item.answer and item not in before.actions:
                self._acts[item.id].answer = item.answer


def tell(events: Sequence[ev.Event]) -> Transcript:
    teller = TranscriptBuilder(events)
    for event in events[1:]:
        teller.add(event)
    return teller.story


def _child_at_work(act: Act, state: State) -> str:
    """No event names a subagent's run until it pauses or ends."""
    if act.action.tool != "delegate":
        return ""
    return child_id(state.run, act.id)


def _charge(exchange: Exchange, cost: float | None, before: State) -> None:
    exchange.cost = before.request.estimate if cost is None and before.request else cost
    exchange.estimated = cost is None and exchange.cost is not None


def _gaps(rewinds: list[ev.Rewound]) -> list[tuple[int, int]]:
    """From the end backwards, since a rewind that lies in a later one's gap is itself undone."""
    gaps: list[tuple[int, int]] = []
    for rewind in reversed(rewinds):
        if not gaps or rewind.seq <= gaps[-1][0]:
            gaps.append((rewind.to, rewind.seq))
    return gaps[::-1]
