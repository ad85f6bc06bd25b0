"""What a run changed in the files: at one step, or in all."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from runtime.adapters.snapshots.snapshot import Snapshot
from runtime.adapters.snapshots.store import Change, GitStore, Version
from runtime.app.travel.timeline import Span
from runtime.errors import InputError


@dataclass
class PathHistory:
    """The history of one path, over the spans in which the run changed it."""

    first: Version | None
    start: Snapshot
    """The snapshot that `first` is from."""
    last: Version | None = None
    spans: list[Span] = field(default_factory=list)
    expected: tuple[Version | None, ...] = ()
    """What it may be now, if nobody else has touched it."""
    edited: bool = False
    """Somebody else changed it between two of those spans."""


async def net_changes(store: GitStore, through: Sequence[Span]) -> dict[str, Change]:
    """Returns the net changes of the run's own work. A file that some snapshot skipped is unknown, and left out."""
    for span in through:
        if span.work and not (span.before and span.after):
            raise no_snapshot(span)
    return {
        path: Change(history.first, history.last)
        for path, history in (await path_histories(store, through)).items()
        if history.first != history.last
        and (history.first or not history.start.why_skipped(path))
        and (history.last or not ((end := history.spans[-1].after) and end.why_skipped(path)))
    }


async def path_histories(store: GitStore, through: Sequence[Span]) -> dict[str, PathHistory]:
    """Returns the history of each path that the run may have changed in these spans."""
    worked = [(span, span.before, span.after) for span in through if span.before and span.after and span.changed]
    differences = await store.changes([(before.tree, after.tree) for _, before, after in worked])
    found: dict[str, PathHistory] = {}
    for (span, before, _), changes in zip(worked, differences, strict=True):
        for path, (old, new) in changes.items():
            if not span.owns(path):
                continue
            history = found.setdefault(path, PathHistory(old, before, expected=(old,)))
            history.edited = (history.edited or old not in history.expected) and new != history.first
            history.last, history.expected = new, (new,) if span.end else (old, new)
            history.spans.append(span)
    return found


def no_snapshot(span: Span, advice: str = "`runtime show` says if one failed.") -> InputError:
    """Returns the error for a span that lacks a snapshot at one end."""
    side = "after" if span.before else "before"
    step = span.step if span.before else span.work[0].step
    return InputError(f"There is no snapshot of the files {side} step {step}. {advice}")
