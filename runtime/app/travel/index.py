"""A log, indexed in one pass so that any moment of it can be shown at once, however long the run."""

from bisect import bisect_left, bisect_right
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Self

import msgspec

from runtime.adapters.secrets.scrubber import Scrubber
from runtime.app.archive import Archive, Recording
from runtime.app.travel.changes import work_in
from runtime.app.travel.fork import read_whole
from runtime.app.travel.timeline import Span, of_step, spans
from runtime.core.fold import Fold
from runtime.core.reducer import reduce
from runtime.core.request import offered
from runtime.core.state import State
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.config import Setup
from runtime.schemas.updates import ActionItem, ModelCall, Notice
from runtime.view.transcript import Entry, Place, TranscriptBuilder

EVENTS_PER_CHECKPOINT = 128
Mark = Literal["step", "error", "approval", "file change"]
Tail = Callable[[], Awaitable[list[ev.Event]]]


class SentRequest(NamedTuple):
    """A request, as the first `length` of a list that later requests share and extend."""

    intent: ev.ModelRequested
    messages: Sequence[bytes]
    length: int
    known: int
    """So many of its messages were in the request before it."""
    tools: tuple[bytes, ...]
    digest: str


class LogIndex:
    """A run's events, indexed by step, request and mark, with checkpoints of the state."""

    def __init__(self, recording: Recording, tail: Tail | None = None) -> None:
        self.recording, self.events, self._tail = recording, recording.events, tail
        self._begin()
        self._add(self.events[1:])

    @classmethod
    async def open(cls, archive: Archive, name: str, at: int | None = None) -> Self:
        """Reads and indexes a run. With `at`, a damaged log opens up to that event."""
        found = await archive.find(name)
        if not isinstance(found, Path):
            try:
                tail = archive.store.tail(found)
                return cls(Recording(found, await tail()), tail)
            except InputError:
                if at is None:
                    raise
        return cls(await read_whole(archive, name, at))

    @property
    def can_grow(self) -> bool:
        """Whether the run is in the store, so that more may be logged."""
        return self._tail is not None

    async def catch_up(self) -> bool:
        """Indexes newly logged events, and returns whether there were any."""
        if not (new := await self._tail() if self._tail else []):
            return False
        self.events += new
        if any(type(event) is ev.Rewound for event in new):  # the history that it goes back to was not kept
            self._begin()
            new = self.events[1:]
        self._add(new)
        return True

    def state(self, seq: int) -> State:
        """Returns the state after an event, reduced from the nearest checkpoint."""
        state = self._checkpoints[(seq - 1) // EVENTS_PER_CHECKPOINT]
        for event in self.events[state.seq : seq]:
            state = reduce(state, event)
        return state

    def subject(self, seq: int) -> Entry | None:
        """Returns the transcript entry that an event is about, if any."""
        place = self._places[seq - 1]
        return place and self.transcript.at(place)

    def rows(self, raw: bool) -> Sequence[int]:
        """Returns the `seq` of each row of the timeline: every event, or the latest about each entry and action."""
        return range(1, len(self.events) + 1) if raw else self._rows

    def row_of(self, seq: int, raw: bool) -> int:
        """Returns the position of an event's row: that of what it is about, or else the one before it."""
        place = None if raw else self._places[seq - 1]
        return bisect_right(self.rows(raw), self._latest[place] if place else seq) - 1

    def model_call(self, seq: int) -> ModelCall | None:
        """Returns the latest model call at an event, with its result."""
        sent = self.sent(seq)
        found = sent and self.subject(sent.intent.seq)
        return found if isinstance(found, ModelCall) else None

    def sent(self, seq: int) -> SentRequest | None:
        """Returns the latest request at an event."""
        at = bisect_right(self._sent, seq, key=lambda sent: sent.intent.seq)
        return self._sent[at - 1] if at else None

    def step(self, seq: int) -> int:
        """Returns the step that is under way at an event, from its request on; or else the last one."""
        model_call = self.model_call(seq)
        return model_call.step - (not model_call.is_step) if model_call else 0

    def step_of_diff(self, seq: int) -> int:
        """Returns the step whose diff goes with an event. A snapshot is logged late, so it names its own."""
        event = self.events[seq - 1]
        return min(max(event.step, 0), len(self.steps)) if isinstance(event, ev.SnapshotTaken) else self.step(seq)

    async def diff(self, archive: Archive, step: int) -> str:
        """Returns what a step changed, with keys masked. Raises `InputError` if no snapshot shows it."""
        if not self.spans:
            raise InputError("This run has no snapshots.")
        store = archive.snapshots()
        patch = await store.patch((await work_in(store, of_step(self.spans, step))).changes)
        return Scrubber(self.transcript.state.setup).keys(patch)

    def actions(self, seq: int) -> Sequence[ActionItem]:
        """Returns the action that an event is about, or else those of its step."""
        subject, model_call = self.subject(seq), self.model_call(seq)
        if isinstance(subject, ActionItem):
            return [subject]
        return model_call.actions if model_call else []

    def end_of(self, step: int) -> int:
        """Returns the `seq` of a step's last event."""
        ends = self._marks["step"]
        return ends[step] if step < len(ends) else len(self.events)

    def next(self, mark: Mark, seq: int, direction: int) -> int | None:
        """Returns the `seq` of the next (1) or previous (-1) mark of a kind, if there is one."""
        marks = self._marks[mark]
        at = bisect_right(marks, seq) if direction > 0 else bisect_left(marks, seq) - 1
        return marks[at] if 0 <= at < len(marks) else None

    def search(self, text: str, seq: int, direction: int) -> int | None:
        """Returns the `seq` of the next event that holds the text in any field, in any case. It wraps around."""
        once = msgspec.json.encode(text.lower()).decode()[1:-1]
        twice = msgspec.json.encode(once).decode()[1:-1]  # a call's arguments are JSON within JSON
        for distance in range(1, len(self.events) + 1):
            event = self.events[(seq - 1 + distance * direction) % len(self.events)]
            line = msgspec.json.encode(event).decode().lower()
            if once in line or twice in line:
                return event.seq
        return None

    def _begin(self) -> None:
        self._builder = TranscriptBuilder(self.events)
        self.transcript = self._builder.transcript
        self.steps: list[ModelCall] = []
        self.changed: dict[int, int] = {}
        """The steps that changed files, by the snapshots."""
        self.wrote: set[int] = set()
        """The steps that may have."""
        self.spans: list[Span] = []
        self._edited: set[int] = set()
        self._places: list[Place | None] = [None]
        self._latest: dict[Place, int] = {}
        self._checkpoints = [self.transcript.state]
        self._sent: list[SentRequest] = []
        self._tools: tuple[Setup | None, tuple[bytes, ...]] = None, ()
        self._marks: dict[Mark, list[int]] = {"step": [], "error": [], "approval": [], "file change": []}

    def _add(self, events: Sequence[ev.Event]) -> None:
        run, ends, snapshots = self._builder.run, self._marks["step"], False
        for event in events:
            place = self._builder.add(event)
            subject = place and self.transcript.at(place)
            state, kind = run.state, type(event)
            self._places.append(place)
            if place:
                self._latest[place] = event.seq
            if event.seq % EVENTS_PER_CHECKPOINT == 1:
                self._checkpoints.append(state)
            if type(event) is ev.ModelRequested:
                self._sent.append(self._request(event, run))
                if not ends:
                    ends.append(event.seq - 1)
            elif type(event) is ev.ActionStarted and event.writes:
                self.wrote.add(state.step)
            elif (
                isinstance(subject, ActionItem)
                and subject.stage == "ended"
                and subject.outcome
                and subject.outcome.diff
            ):
                self._edited.add(state.step)
            elif type(event) is ev.UserAsked and event.kind == "approval":
                self._marks["approval"].append(event.seq)
            elif kind is ev.SnapshotTaken:
                snapshots = True
            if is_error(event, subject):
                self._marks["error"].append(event.seq)
            if ends and state.step == len(ends) and not state.in_step:
                ends.append(event.seq - (kind is ev.Rewound))
            snapshots = snapshots or (kind is ev.ActionStarted and bool(self.spans))
        self.steps = self.transcript.steps()
        self._rows = [1, *sorted(self._latest.values())]
        if snapshots:
            self.spans = spans(self.events)
            self.changed = {span.step: span.end for span in self.spans if span.changed and not span.is_rewind}
        self._marks["file change"] = sorted(map(self.end_of, {*self.changed, *self._edited}))

    def _request(self, intent: ev.ModelRequested, run: Fold) -> SentRequest:
        if intent.summarize:
            request = run.request()
            return SentRequest(intent, request.messages, len(request.messages), 0, request.tools, request.digest)
        if self._tools[0] is not run.state.setup:
            self._tools = run.state.setup, offered(run.state)
        tools = self._tools[1]
        wire = run.history.wire(intent.model, bool(tools))  # `run.request()` would copy it, which is quadratic
        known = self._sent[-1].length if self._sent and self._sent[-1].messages is wire.encoded else 0
        return SentRequest(intent, wire.encoded, len(wire.encoded), known, tools, wire.digest(tools))


def is_error(event: ev.Event, subject: Entry | None) -> bool:
    """Whether an event counts as an error, for the timeline and for jumps."""
    if type(event) in (ev.ActionFinished, ev.ActionSkipped):
        return isinstance(subject, ActionItem) and subject.failed
    if type(event) is ev.ActionJudged:
        return event.verdict.decision == "deny"
    if isinstance(subject, Notice):
        return subject.kind == "trouble"
    return type(event) in (ev.ModelFailed, ev.ReplyRejected, ev.ActionAbandoned)
