"""A run's snapshots in order, and who wrote files between each two, from the events alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from runtime.adapters.snapshots import snapshot
from runtime.adapters.snapshots.snapshot import Snapshot
from runtime.core.fold import state_of
from runtime.core.patch import merge
from runtime.schemas import events as ev
from runtime.schemas.actions import Outcome
from runtime.schemas.hooks import AFTER_WORK

HOOKS = 0
"""In place of an action's number, for the hooks that are running."""


class Write(NamedTuple):
    """The start of something that may change files."""

    seq: int
    step: int
    by: Literal["agent", "person", "rewind"]


@dataclass
class Span:
    """The stretch of a run from one good snapshot to the next. The first has no `before`, and the last no `after`."""

    before: Snapshot | None
    after: Snapshot | None = None
    end: int = 0
    """The event at which the files were known to be `after`. For a rewind that was cut short, 0."""
    start: int = 0
    """The event at which the files were known to be `before`."""
    first_step: int = 0
    writes: list[Write] = field(default_factory=list)
    writers: set[ev.Writer] = field(default_factory=set)
    """All that could write in it."""
    broken: bool = False
    """A crash or a failed snapshot hid when they wrote and when they did not."""
    unbracketed: float = 0.0
    """When its first write began, if no snapshot was taken then, as in a log of the first release."""
    edited: set[str] = field(default_factory=set)
    """This and those below are the evidence that `Activity` describes."""
    contested: frozenset[str] = frozenset()
    touched: frozenset[str] = frozenset()
    arrived: frozenset[str] = frozenset()
    vanished: frozenset[str] = frozenset()

    @property
    def work(self) -> list[Write]:
        """The run's own writes. With none, whatever changed is the user's doing, or a background job's."""
        return [write for write in self.writes if write.by != "person"]

    @property
    def step(self) -> int:
        """The step of the run's last write in it, or else the one at which it began."""
        return work[-1].step if (work := self.work) else self.first_step

    @property
    def is_rewind(self) -> bool:
        """Whether it is a rewind's change to the files."""
        return bool(self.writes) and self.writes[0].by == "rewind"

    @property
    def may_be_the_runs(self) -> bool:
        """Whether any change in it can be the run's."""
        return self.is_rewind or bool(self.writers - {"user"})

    @property
    def changed(self) -> bool:
        """Whether the run wrote in it, and its two snapshots differ."""
        return bool(self.work and self.before and self.after and self.before.tree != self.after.tree)


def spans(events: Sequence[ev.Event]) -> list[Span]:
    """Splits a log into spans at its snapshots."""
    reader = _SpanReader()
    for step, event in _stepped(events):
        reader.add(step, event)
    reader.end_session()
    return reader.spans


class _SpanReader:
    """Builds the spans of a log, one event at a time."""

    def __init__(self) -> None:
        self.spans = [Span(None)]
        self._logged: Snapshot | None = None
        self._bracketing = False
        """The last snapshot said who could write after it."""
        self._typed: set[int] = set()
        self._running: dict[int, Write] = {}
        self._unbracketed: dict[int, float] = {}
        """The writing actions for which no snapshot has been logged, and when each began."""
        self._jobs: set[int] = set()
        """The jobs of such actions."""

    def add(self, step: int, event: ev.Event) -> None:
        span = self.spans[-1]
        match event:
            case ev.ActionJudged() if event.verdict.rule == "user":
                self._typed.add(event.action)
            case ev.ActionStarted() | ev.ActionResumed():
                self._running[event.action] = Write(
                    event.seq, step, "person" if event.action in self._typed else "agent"
                )
                if type(event) is ev.ActionStarted and event.writes:
                    self._unbracketed[event.action] = event.time
            case ev.ActionPaused() if self._bracketing:
                self._unbracketed.pop(event.action, None)
            case ev.ActionFinished():
                if event.action in self._unbracketed and not (self._bracketing and event.outcome.child):
                    self._assume(event.action, event.outcome)
                self._unbracketed.pop(event.action, None)
                self._running.pop(event.action, None)
            case ev.HooksCalled() if event.event in AFTER_WORK:
                self._running[HOOKS] = Write(event.seq, step, "agent")
            case ev.HooksAnswered() if HOOKS in self._running and self._running[HOOKS].seq == event.call:
                del self._running[HOOKS]
            case ev.JobExited():
                self._jobs.discard(event.job)
            case ev.RunResumed():
                self.end_session()
            case ev.SnapshotTaken():
                self._snapshot(step, event)
            case ev.RewindStarted() if event.after and span.before:
                span.writes.append(Write(event.seq, event.step, "rewind"))
                self._close(
                    span.before._replace(tree=event.after, modes=merge(span.before.modes, event.modes)), 0, step
                )
                self.spans[-1].start = event.seq
            case ev.Rewound() if len(self.spans) > 1 and self.spans[-2].is_rewind and not self.spans[-2].end:
                self.spans[-2].end = span.start = event.seq

    def end_session(self) -> None:
        """Notes that nothing can say when the writers of the open span stopped."""
        for action in self._unbracketed:
            self._assume(action, Outcome())
        self._unbracketed, self._running, self._jobs = {}, {}, set()
        self.spans[-1].broken |= bool(self.spans[-1].writers)

    def _snapshot(self, step: int, event: ev.SnapshotTaken) -> None:
        span, activity = self.spans[-1], event.activity
        if event.tree:
            self._logged = snapshot.read(event, self._logged)
            self._close(self._logged, event.seq, step)
            _note_evidence(span, activity)
        else:
            span.broken |= bool(span.writers or (activity and activity.writers))
        if activity is None:
            return
        self._bracketing, span = True, self.spans[-1]
        span.writers.update(activity.writers)
        if set(activity.writers) - {"job"} and self._running:
            span.writes.append(max(self._running.values()))
            self._unbracketed.clear()

    def _assume(self, action: int, outcome: Outcome) -> None:
        """Takes the whole open span for the bracket of an action that has none of its own."""
        span, write = self.spans[-1], self._running[action]
        if write.by == "agent":
            only_tools = bool(span.edited) or "agent" not in span.writers
            span.edited = span.edited | set(outcome.files) if only_tools and outcome.files else set()
        span.writes.append(write)
        span.writers.add("user" if write.by == "person" else "agent")
        span.unbracketed = span.unbracketed or self._unbracketed[action]
        span.broken |= self._bracketing
        if outcome.job:
            self._jobs.add(action)
            span.writers.add("job")

    def _close(self, after: Snapshot, end: int, step: int) -> None:
        self.spans[-1].after, self.spans[-1].end = after, end
        self.spans.append(Span(after, start=end, first_step=step, writers={"job"} if self._jobs else set()))


def _note_evidence(span: Span, activity: ev.Activity | None) -> None:
    """Gives a span its evidence. Where none was gathered, the lists of skipped paths still show what came and went."""
    if activity:
        span.edited.update(activity.edited)
        span.contested, span.touched = frozenset(activity.contested), frozenset(activity.touched)
        span.arrived, span.vanished = frozenset(activity.arrived), frozenset(activity.vanished)
    before, after = span.before, span.after
    if span.writers - {"user"} and (span.broken or not activity) and before and after:
        old, new = ({*one.lacks(), *one.repositories()} for one in (before, after))
        span.touched |= set(before.lacks()) ^ set(after.lacks())
        span.vanished |= old - new


def of_step(every: Sequence[Span], step: int) -> list[Span]:
    """Returns the spans in which the run wrote during this step."""
    near = (span for span in every if span.writes and span.writes[0].step <= step <= span.writes[-1].step)
    return [span for span in near if not span.is_rewind and any(write.step == step for write in span.work)]


def files_at(events: Sequence[ev.Event], seq: int) -> tuple[Snapshot | None, bool]:
    """Returns the snapshot of the files after an event, and whether it is exact or only the last one before it."""
    state = state_of(events[:seq])
    span = next(span for span in spans(events) if span.end > seq or span.after is None)
    begun = [write for write in span.writes if write.seq <= seq]
    busy = state.wrote and any(item.stage in ("running", "lost") for item in state.actions)
    if len(begun) == len(span.writes) and not busy and span.after and (begun or state.snapshot_due or not span.before):
        return span.after, True
    return span.before, not begun


def live(events: Sequence[ev.Event]) -> list[ev.Event]:
    """Returns the events that no rewind has undone."""
    line, seq = [], len(events)
    while seq:
        event = events[seq - 1]
        line.append(event)
        seq = event.to if type(event) is ev.Rewound else seq - 1
    return line[::-1]


def live_steps(events: Sequence[ev.Event]) -> list[int]:
    """Returns 0 and the steps that no rewind has undone. Numbers are never reused, so there may be gaps."""
    live_seqs = {event.seq for event in live(events) if type(event) is ev.ModelResponded}
    steps = {step: event.seq for step, event in reversed(list(_stepped(events)))}  # where each begins
    return sorted(step for step, seq in steps.items() if not step or seq in live_seqs)


def step_starts(events: Sequence[ev.Event]) -> list[int]:
    """Returns the `seq` of each step's request."""
    starts, intent = [], None
    for event in events:
        if type(event) is ev.ModelRequested:
            intent = event
        elif type(event) is ev.ModelResponded and intent and not intent.summarize:
            starts.append(intent.seq)
    return starts


def _stepped(events: Sequence[ev.Event]) -> Iterator[tuple[int, ev.Event]]:
    step, summary = 0, False
    for event in events:
        if type(event) is ev.ModelRequested:
            summary = event.summarize > 0
        elif type(event) is ev.ModelResponded:
            step += not summary
        yield step, event
