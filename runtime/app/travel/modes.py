"""Finds the permissions that the run changed, which no tree holds."""

import os
from collections.abc import Sequence
from pathlib import Path

from runtime.adapters.snapshots.restore import usual_mode
from runtime.adapters.snapshots.snapshot import Snapshot, folders_of, on_disk
from runtime.adapters.snapshots.store import GitStore
from runtime.app.travel.attribution import THE_RUN, author
from runtime.app.travel.timeline import Span
from runtime.core.patch import difference


async def modes_to_restore(
    store: GitStore, workspace: Path, undone: Sequence[Span], now: Snapshot
) -> dict[str, int | None]:
    """Returns the earlier mode of each path whose mode the run changed last. None is that of a new file or folder."""
    then: dict[str, Snapshot] = {}
    expected: dict[str, set[int | None]] = {}
    for span in undone:
        if span.before and span.after and span.before.modes is not span.after.modes:
            for path, mode in difference(span.before.modes, span.after.modes).items():
                if author(span, path) in THE_RUN:
                    if span.before.modes.get(path) not in expected.get(path, ()):  # the user set that one
                        then[path] = span.before
                    expected[path] = {mode} if span.end else {mode, span.before.modes.get(path)}
    found, names = {}, dict[str, set[str]]()
    for path, snapshot in then.items():
        old, current, name = snapshot.modes.get(path), now.modes.get(path), on_disk(path)
        if current == old or current not in expected[path] or not _is_inside(workspace, name):
            continue
        if snapshot.tree not in names:
            files = await store.files(snapshot.tree)
            names[snapshot.tree] = {*files, *(f"{folder}/" for folder in folders_of(files))}
        # An empty folder is always listed, so one that filled or emptied may have the mode that it had.
        same = os.stat(workspace / name).st_mode & 0o7777 == (usual_mode(path.endswith("/")) if old is None else old)
        if not same and (old is not None or name in names[snapshot.tree]):
            found[path] = old
    return found


def _is_inside(workspace: Path, path: str) -> bool:
    """Returns whether a path exists as the kind that its name says, and is reached through no link."""
    target = workspace / path
    there = os.path.isdir(target) if path.endswith("/") else os.path.isfile(target)
    return there and os.path.realpath(target) == os.path.join(os.path.realpath(workspace), path.rstrip("/"))
