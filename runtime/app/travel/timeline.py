"""A run's snapshots in order, and who wrote files between each two, from the events alone."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from runtime.adapters.snapshots import snapshot
from runtime.adapters.snapshots.snapshot import Snapshot
from runtime.core.fold import state_of
from runtime.schemas import events as ev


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
    writes: list[Write] = field(default_factory=list)
    edited: dict[str, str] = field(default_factory=dict)
    """What the file tools wrote: each real path, with its hash."""
    opaque: set[int] = field(default_factory=set)
    """The writing actions that did not say what they wrote, as a command does not."""
    jobs: bool = False
    """A background job ran during it."""
    start: int = 0
    """The event at which the files were known to be `before`."""
    left_at: float = 0.0
    """If a process ended after some of its writes and took no snapshot, the time of that one's last event."""

    @property
    def work(self) -> list[Write]:
        """The run's own writes. With none, whatever changed is the user's doing, or a background job's."""
        return [write for write in self.writes if write.by != "person"]

    @property
    def step(self) -> int:
        """The step of the run's last write in it."""
        return self.work[-1].step

    @property
    def is_rewind(self) -> bool:
        """Whether it is a rewind's change to the files."""
        return bool(self.writes) and self.writes[0].by == "rewind"

    @property
    def changed(self) -> bool:
        """Whether the run wrote in it, and its two snapshots differ."""
        return bool(self.work and self.before and self.after and self.before.tree != self.after.tree)

    def owns(self, path: str) -> bool:
        """Returns whether a change to this path may be the run's own. A file system may spell a name in another way."""
        if not self.work or self.is_rewind or self.opaque or self.jobs:
            return bool(self.work)
        return any(_folded(real).endswith(_folded(f"/{path}")) for real in self.edited)


def spans(events: Sequence[ev.Event]) -> list[Span]:
    """Splits a log into spans at its snapshots."""
    found, typed, writing, jobs = [Span(None)], set[int](), set[int](), set[int]()

    def close(after: Snapshot, end: int) -> None:
        found[-1].after, found[-1].end = after, end
        found.append(Span(after, jobs=bool(jobs), start=end))

    for step, event in _stepped(events):
        span = found[-1]
        if type(event) is ev.ActionJudged and event.verdict.rule == "user":
            typed.add(event.action)
        elif type(event) is ev.ActionStarted and event.writes:
            writing.add(event.action)
            span.opaque.add(event.action)
            span.writes.append(Write(event.seq, step, "person" if event.action in typed else "agent"))
        elif type(event) is ev.ActionFinished and event.action in writing:
            span.edited |= event.outcome.files
            if event.outcome.files:
                span.opaque.discard(event.action)
            if event.outcome.job:
                jobs.add(event.action)
                span.jobs = True
        elif type(event) is ev.JobExited:
            jobs.discard(event.job)
        elif type(event) is ev.RunResumed:
            jobs.clear()
            span.left_at = span.left_at or (events[event.seq - 2].time if span.work else 0.0)
        elif type(event) is ev.SnapshotTaken and event.tree:
            close(snapshot.read(event, span.before), event.seq)
        elif type(event) is ev.RewindStarted and event.after and span.before:
            span.writes.append(Write(event.seq, event.step, "rewind"))
            close(span.before._replace(tree=event.after), 0)
        elif type(event) is ev.Rewound and len(found) > 1 and found[-2].is_rewind and not found[-2].end:
            found[-2].end = span.start = event.seq
    return found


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


def _folded(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


def _stepped(events: Sequence[ev.Event]) -> Iterator[tuple[int, ev.Event]]:
    step, summary = 0, False
    for event in events:
        if type(event) is ev.ModelRequested:
            summary = event.summarize > 0
        elif type(event) is ev.ModelResponded:
            step += not summary
        yield step, event
