"""What has been done in a copy: its tree at the start, and its tree now."""

import filecmp
import os
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

from msgspec.structs import replace

from runtime.adapters.copies import Copy
from runtime.adapters.snapshots.snapshot import TOO_LARGE, UNREADABLE, Snapshot
from runtime.adapters.snapshots.snapshotter import Snapshotter
from runtime.adapters.snapshots.store import GitStore, SnapshotMissing, Version
from runtime.app.travel.changes import edits_in
from runtime.app.travel.timeline import spans
from runtime.core.fold import state_of
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.config import SnapshotsConfig


def workspaces(events: Sequence[ev.Event]) -> Iterator[tuple[int, str]]:
    """Yields each folder that a run has worked in, with the event from which it did."""
    for event in events:
        match event:
            case ev.RunStarted():
                yield event.seq, event.setup.config.environment.cwd
            case ev.ConfigChanged() | ev.RunResumed():
                if cwd := event.changes.get("config", {}).get("environment", {}).get("cwd"):
                    yield event.seq, cwd


async def snapshot_of(
    store: GitStore, folder: str, keeper: str, limits: SnapshotsConfig, also: Collection[str] = ()
) -> Snapshot:
    """Takes one snapshot of a folder."""
    with closing(Snapshotter(store, folder)) as snapshotter:
        return await snapshotter.take(keeper, limits, also)


async def begun(store: GitStore, copy: Copy, limits: SnapshotsConfig) -> Copy:
    """Records a new copy's files as its base, which marks it complete."""
    first = await snapshot_of(store, copy.folder, copy.keeper, limits)
    copy = replace(copy, base=first.tree, skipped=first.skipped, made=time.time())
    copy.save()
    return copy


async def measured(store: GitStore, copy: Copy, events: Sequence[ev.Event]) -> Copy:
    """Returns the record with `last` set to the copy's files as they are now. It saves nothing.

    An ignored file counts if the run's snapshots saw it change, as they do when a file tool edits it.
    """
    if copy.last:
        return copy
    if not os.path.isdir(copy.folder):
        raise InputError(f"{copy.folder} is gone. `runtime fork --into DIR` writes a run's last files to a folder.")
    base, edited = await store.files(copy.base), await _edited(store, copy, events)
    limits = state_of(events).config.snapshots
    now = await snapshot_of(store, copy.folder, copy.keeper, limits, {*base, *edited})
    first = Snapshot(copy.base, copy.skipped, {})
    unseen = {path: old for path, old in edited.items() if old and path not in base and first.why_skipped(path)}
    unheld = {
        path: f"it is {why}, so no snapshot holds it"
        for path, why in now.skipped.items()
        if why in (TOO_LARGE, UNREADABLE) and not _same(Path(copy.folder, path), Path(copy.origin, path))
    }
    start = await store.kept_with(copy.keeper, copy.base, unseen) if unseen else copy.base
    kept = {path: base[path] for path in base if now.why_skipped(path)}  # it has outgrown snapshots, and is not deleted
    last = await store.kept_with(copy.keeper, now.tree, kept) if kept else now.tree
    return replace(copy, base=start, last=last, modes=now.modes, unheld=unheld)


async def _edited(store: GitStore, copy: Copy, events: Sequence[ev.Event]) -> dict[str, Version | None]:
    """Returns each path that changed during the run's stays in the copy, with what it was before."""
    found: dict[str, Version | None] = {}
    stays, every = list(workspaces(events)), spans(events)
    for (start, cwd), (end, _) in zip(stays, [*stays[1:], (len(events) + 1, "")], strict=True):
        if Path(cwd).is_relative_to(copy.folder):
            with suppress(SnapshotMissing):  # they were scrubbed
                edits = await edits_in(store, [span for span in every if start < span.start and span.end < end])
                for path, [first, *_] in edits.items():
                    found.setdefault(str(Path(cwd, path).relative_to(copy.folder)), first.old)
    return found


def _same(one: Path, other: Path) -> bool:
    with suppress(OSError):
        return filecmp.cmp(one, other)
    return False
