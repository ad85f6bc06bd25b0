"""What a run changed in the files: at one step, or in all."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from runtime.adapters.logs.archive import Archive
from runtime.adapters.snapshots.snapshot import Snapshot
from runtime.adapters.snapshots.store import Change, GitStore, Version
from runtime.adapters.snapshots.timeline import Span, spans
from runtime.errors import InputError
from runtime.schemas import events as ev


@dataclass
class Trail:
    """One path, through the spans in which the run changed it."""

    first: Version | None
    start: Snapshot
    """The snapshot that `first` is from."""
    last: Version | None = None
    spans: list[Span] = field(default_factory=list)
    expected: tuple[Version | None, ...] = ()
    """What it may be now, if nobody else has touched it."""
    edited: bool = False
    """Somebody else changed it between two of those spans."""


def store_of(archive: Archive) -> GitStore:
    return GitStore(archive.home)


def changed_steps(events: Sequence[ev.Event]) -> dict[int, int]:
    """Each step that changed files, with the `seq` of the snapshot that shows it."""
    return {span.step: span.end for span in spans(events) if _changed(span) and not span.is_rewind}


async def step_diff(archive: Archive, events: Sequence[ev.Event], step: int) -> str:
    """A unified diff, which is empty if the step changed nothing. It raises `InputError` if no snapshot shows it."""
    store = store_of(archive)
    return (await store.patch(await net(store, step_spans(events, step)))).decode(errors="replace")


def step_spans(events: Sequence[ev.Event], step: int) -> list[Span]:
    return [span for span in spans(events) if not span.is_rewind and any(write.step == step for write in span.work)]


async def net(store: GitStore, through: Sequence[Span]) -> dict[str, Change]:
    """What the run's own work came to. A file that some snapshot skipped is left out: its change is not known."""
    for span in through:
        if span.work and not (span.before and span.after):
            raise no_snapshot(span)
    return {
        path: Change(trail.first, trail.last)
        for path, trail in (await trails(store, through)).items()
        if trail.first != trail.last
        and (trail.first or not trail.start.why_skipped(path))
        and (trail.last or not ((end := trail.spans[-1].after) and end.why_skipped(path)))
    }


async def trails(store: GitStore, through: Sequence[Span]) -> dict[str, Trail]:
    worked = [(span, span.before, span.after) for span in through if span.before and span.after and _changed(span)]
    differences = await store.changes([(before.tree, after.tree) for _, before, after in worked])
    found: dict[str, Trail] = {}
    for (span, before, _), changes in zip(worked, differences, strict=True):
        for path, (old, new) in changes.items():
            trail = found.setdefault(path, Trail(old, before, expected=(old,)))
            trail.edited = (trail.edited or old not in trail.expected) and new != trail.first
            trail.last, trail.expected = new, (new,) if span.end else (old, new)
            trail.spans.append(span)
    return found


def no_snapshot(span: Span, advice: str = "`runtime show` says if one failed.") -> InputError:
    side = "after" if span.before else "before"
    step = span.step if span.before else span.work[0].step
    return InputError(f"There is no snapshot of the files {side} step {step}. {advice}")


def _changed(span: Span) -> bool:
    return bool(span.work and span.before and span.after and span.before.tree != span.after.tree)
