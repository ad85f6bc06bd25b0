"""A run at one moment: the state and the history, folded from a prefix of its log."""

from collections.abc import Iterator, Sequence
from functools import reduce as accumulate

from runtime.core import compaction, request
from runtime.core.history import MID_STEP, History
from runtime.core.past import Past
from runtime.core.reducer import begin, reduce
from runtime.core.state import State
from runtime.errors import Failure, IllegalEvent, InputError
from runtime.schemas import events as ev
from runtime.schemas.messages import Request


class Fold:
    """A run's state and history, moved on one event at a time."""

    def __init__(self, first: ev.Event, revisited: frozenset[int] = frozenset()) -> None:
        """Begins a run.

        `revisited` names the events that a later rewind goes back to; only their histories are kept.
        """
        self.state = begin(first)
        self.history = History()
        self._revisited = revisited
        self._past: dict[int, History] = {1: self.history.copy()}

    def apply(self, event: ev.Event) -> None:
        """Takes in the next event."""
        before, self.state = self.state, reduce(self.state, event)
        if type(event) is ev.Rewound:
            if event.to not in self._past:
                raise IllegalEvent("a run must be closed to be rewound")
            self.history = self.history.rewound(self._past[event.to], before)
        elif type(event) not in MID_STEP:
            self.history.apply(event, before, self.state)
        if event.seq in self._revisited:
            self._past[event.seq] = self.history.copy()

    @property
    def past(self) -> Past:
        """Every action so far, with what became of it."""
        return Past(self.history.past, self.state)

    def request(self) -> Request:
        """Returns the open request; with none, what the next would hold so far."""
        state, history, intent = self.state, self.history, self.state.request
        if intent and intent.summarize:
            return compaction.summary_request(state, history, intent.model, intent.summarize)
        return request.build(state, history, intent.model if intent else state.config.model.model_name)


def rewound_to(events: Sequence[ev.Event]) -> frozenset[int]:
    """Returns the events that rewinds go back to."""
    return frozenset(event.to for event in events if type(event) is ev.Rewound)


def walk(events: Sequence[ev.Event]) -> Iterator[Fold]:
    """Yields the run after each event. It is the same object each time, moved on."""
    run = Fold(events[0], rewound_to(events))
    yield run
    for event in events[1:]:
        run.apply(event)
        yield run


def fold(events: Sequence[ev.Event]) -> Fold:
    """Returns the run after its last event."""
    run = Fold(events[0], rewound_to(events))
    for event in events[1:]:
        run.apply(event)
    return run


def state_of(events: Sequence[ev.Event]) -> State:
    """Returns the last state alone, which is quicker than `fold`."""
    return accumulate(reduce, events[1:], begin(events[0]))


def through_step(events: Sequence[ev.Event], step: int) -> int | None:
    """Returns the `seq` at which a step is over, its results shown. Step 0 ends just before the first request."""
    state = begin(events[0])
    for event in events[1:]:
        before, state = state, reduce(state, event)
        if step == 0 and type(event) is ev.ModelRequested:
            return before.seq
        if step and state.step == step and not state.in_step:
            return before.seq if type(event) is ev.Rewound else state.seq
    return state.seq if state.step == step else None


def last_request(events: Sequence[ev.Event]) -> Request:
    """Builds the last step's request again, and checks it against its digest."""
    intents = (event for event in reversed(events) if type(event) is ev.ModelRequested and not event.summarize)
    if (intent := next(intents, None)) is None:
        raise InputError("No request has been made by then.")
    sent = fold(events[: intent.seq]).request()
    if sent.digest != intent.digest:
        raise Failure(f"Request {intent.seq} no longer matches its digest, so this is not what the model was sent.")
    return sent
