"""What to show as the diff of a whole run, or between the ends of two."""

from collections.abc import Sequence

from runtime.adapters.snapshots.store import Change, GitStore, SnapshotMissing
from runtime.app.travel.changes import Work, work_in
from runtime.app.travel.timeline import spans
from runtime.schemas.events import Event

INCOMPARABLE = "Their files cannot be compared, since the snapshots of one are not here."


async def work_so_far(store: GitStore, events: Sequence[Event]) -> tuple[Work, str]:
    """Returns a run's work up to its last snapshot, and a note if it has worked since."""
    *closed, last = spans(events)
    if last.work and closed:
        note = f"There is no snapshot after step {last.work[0].step}, so this ends before it."
        return await work_in(store, closed), note
    return await work_in(store, [*closed, last]), ""


async def changes_between(store: GitStore, one: Sequence[Event], other: Sequence[Event]) -> dict[str, Change] | None:
    """Returns the changes from one run's last files to another's, or None if a snapshot is missing."""
    left, right = (spans(events)[-1].before for events in (one, other))
    try:
        return (await store.changes([(left.tree, right.tree)]))[0] if left and right else None
    except SnapshotMissing:
        return None
