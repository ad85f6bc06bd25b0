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
from runtime.app.copies.merge_base import with_common_commits
from runtime.app.travel.changes import Edit, edits_in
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
    store: GitStore, folder: str, owner: str, limits: SnapshotsConfig, also: Collection[str] = ()
) -> Snapshot:
    """Takes one snapshot of a folder."""
    with closing(Snapshotter(store, folder)) as snapshotter:
        return await snapshotter.take(owner, limits, also)


async def skipped_in(store: GitStore, folder: str, limits: SnapshotsConfig) -> dict[str, str]:
    """Returns what a snapshot of a folder would leave out, with the reasons. It stores nothing."""
    with closing(Snapshotter(store, folder)) as snapshotter:
        return (await snapshotter.survey(limits, ())).skipped


async def record_base(store: GitStore, copy: Copy, limits: SnapshotsConfig) -> Copy:
    """Records a new copy's files as its base, which marks it complete."""
    first = await snapshot_of(store, copy.folder, copy.snapshot_owner, limits)
    copy = replace(copy, base=first.tree, skipped=first.skipped, made=time.time())
    copy.save()
    return copy


async def with_current_files(store: GitStore, copy: Copy, events: Sequence[ev.Event]) -> Copy:
    """Returns the record with `last` set to the copy's work as it is now. It saves nothing.

    An ignored file counts if the run's snapshots saw it change, as they do when a file tool edits it. What only an
    attempt's check made, such as a coverage report, does not count.
    """
    if copy.last:
        return copy
    if not os.path.isdir(copy.folder):
        raise InputError(f"{copy.folder} is gone. `runtime fork --into DIR` writes a run's last files to a folder.")
    limits = state_of(events).config.snapshots
    copy = await with_common_commits(store, copy, limits)
    base, edited = await store.files(copy.base), await edits_of(store, copy, events)
    now = await snapshot_of(store, copy.folder, copy.snapshot_owner, limits, {*base, *edited})
    was_skipped = Snapshot(copy.base, copy.skipped, {}).why_skipped
    unseen = {path: edits[0].old for path, edits in edited.items() if path not in base and was_skipped(path)}
    outgrown: dict[str, Version | None] = {path: base[path] for path in base if now.why_skipped(path)}  # not deleted
    unwanted = dict.fromkeys(() if copy.branch else _made_by_checks(edited, events) - base.keys())
    start = await store.kept_with(copy.snapshot_owner, copy.base, unseen) if unseen else copy.base
    last = (
        await store.kept_with(copy.snapshot_owner, now.tree, outgrown | unwanted) if outgrown or unwanted else now.tree
    )
    return replace(copy, base=start, last=last, modes=now.modes, unheld=_unheld(copy, now))


def checks_in(events: Sequence[ev.Event]) -> set[int]:
    """Returns the actions that are runs of the check."""
    return {event.action for event in events if type(event) is ev.ActionJudged and event.verdict.rule == "check"}


def check_starts(events: Sequence[ev.Event]) -> set[int]:
    """Returns the events at which the check started."""
    checks = checks_in(events)
    return {event.seq for event in events if type(event) is ev.ActionStarted and event.action in checks}


async def edits_of(store: GitStore, copy: Copy, events: Sequence[ev.Event]) -> dict[str, list[Edit]]:
    """Returns each path's changes during the run's stays in the copy."""
    found: dict[str, list[Edit]] = {}
    stays, every = list(workspaces(events)), spans(events)
    for (start, cwd), (end, _) in zip(stays, [*stays[1:], (len(events) + 1, "")], strict=True):
        if Path(cwd).is_relative_to(copy.folder):
            with suppress(SnapshotMissing):  # they were scrubbed
                edits = await edits_in(store, [span for span in every if start < span.start and span.end < end])
                for path, more in edits.items():
                    found.setdefault(str(Path(cwd, path).relative_to(copy.folder)), []).extend(more)
    return found


def _made_by_checks(edited: dict[str, list[Edit]], events: Sequence[ev.Event]) -> set[str]:
    """Returns the files that the check created, and that nothing else wrote."""
    starts = check_starts(events)

    def by_check(edit: Edit) -> bool:
        alone = edit.span.writers == {"agent"} and not edit.span.broken
        return alone and bool(edit.span.writes) and all(write.seq in starts for write in edit.span.writes)

    return {path for path, edits in edited.items() if not edits[0].old and all(map(by_check, edits))}


def _unheld(copy: Copy, now: Snapshot) -> dict[str, str]:
    """Returns the files that changed in the copy, and that are too large or unreadable, so no merge can take them."""

    def is_changed(path: str) -> bool:
        own, original = Path(copy.folder, path), Path(copy.origin, path)
        if not os.path.lexists(own):
            return copy.skipped.get(path) == TOO_LARGE and os.path.lexists(original)
        return own.lstat().st_ctime > copy.made and not is_same(own, original)

    skipped = {path: why for path, why in copy.skipped.items() if not os.path.lexists(Path(copy.folder, path))}
    unheld = {path: why for path, why in (skipped | now.skipped).items() if why in (TOO_LARGE, UNREADABLE)}
    return {path: f"it is {why}, so no snapshot holds it" for path, why in unheld.items() if is_changed(path)}


def is_same(one: Path, other: Path) -> bool:
    """Returns whether two files are there and have the same content, or are links with the same target."""
    with suppress(OSError):
        if one.is_symlink() or other.is_symlink():
            return os.readlink(one) == os.readlink(other)
        return filecmp.cmp(one, other)
    return False
