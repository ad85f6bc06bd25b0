"""Takes the files that hold a secret out of snapshots.

They count as skipped, so a rewind leaves them alone. With a mask in them, it would write that over the real secret.
"""

import os
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise

from msgspec.structs import replace

from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.snapshots.snapshot import WITHHELD, Snapshot, logged, read
from runtime.adapters.snapshots.store import EMPTY, GitStore
from runtime.schemas import events as ev

Exposed = dict[str, dict[str, str]]
"""For each tree, its files that hold a secret: the path, and the blob."""


async def exposed(store: GitStore, trees: Sequence[str], secrets: Secrets, known: dict[str, bool]) -> Exposed:
    """Returns the files that hold a secret, for each tree that has any.

    `known` says of each blob that has been read whether it holds one, and grows.
    """
    steps = await store.changes(list(pairwise([EMPTY, *trees])))
    unread = list({new.blob for changes in steps for _, new in changes.values() if new} - known.keys())
    known.update(zip(unread, [secrets.found_in(content) async for content in store.contents(unread)], strict=True))
    found: Exposed = {}
    files: dict[str, str] = {}
    for tree, changes in zip(trees, steps, strict=True):
        files = {path: blob for path, blob in files.items() if path not in changes}
        for path, (_, new) in changes.items():
            if new and (known[new.blob] or secrets.found_in(os.fsencode(path))):
                files[path] = new.blob
        if files:
            found[tree] = files
    return found


async def withheld(store: GitStore, run: str, snapshot: Snapshot, secrets: Secrets) -> Snapshot:
    """Returns a snapshot without its files that hold a secret, fit to leave this machine."""
    paths = (await exposed(store, [snapshot.tree], secrets, {})).get(snapshot.tree)
    return (
        _lacking(snapshot, await store.kept_with(run, snapshot.tree, dict.fromkeys(paths)), paths, {})
        if paths
        else snapshot
    )


async def withheld_from(store: GitStore, run: str, events: Sequence[ev.Event], found: Exposed) -> list[ev.Event]:
    """Returns the events, with trees that lack the files in `found`."""
    clean = {tree: await store.kept_with(run, tree, dict.fromkeys(paths)) for tree, paths in found.items()}
    return with_trees(events, clean, found, {})


def with_trees(
    events: Sequence[ev.Event], clean: Mapping[str, str], found: Exposed, reasons: Mapping[str, str]
) -> list[ev.Event]:
    """Returns the events with each tree replaced by its `clean` one, which skips the files in `found`.

    A file with no entry in `reasons` is skipped for holding a secret.
    """
    # A rewind's `after` has no list of its own of what it skips, and goes by that of its `before`.
    restored = {event.seq - 1: event.after for event in events if type(event) is ev.RewindStarted}
    result = list(events)
    old: Snapshot | None = None
    new: Snapshot | None = None
    for at, event in enumerate(events if clean else ()):
        if type(event) is ev.SnapshotTaken and event.tree:
            if old and event.activity:  # the trees will no longer show that such a file changed
                changed = {
                    logged(path) for path, _ in found.get(old.tree, {}).items() ^ found.get(event.tree, {}).items()
                }
                touched = tuple(sorted(changed.union(event.activity.touched)))
                event = replace(event, activity=replace(event.activity, touched=touched))
            old, last = read(event, old), None if event.whole else new
            paths = [*found.get(event.tree, ()), *found.get(restored.get(event.seq, ""), ())]
            new = _lacking(old, clean.get(old.tree, old.tree), paths, reasons)
            result[at] = replace(event, tree=new.tree, **new.tables(last))
        elif type(event) is ev.RewindStarted:
            before, after = (clean.get(tree, tree) for tree in (event.before, event.after))
            result[at] = replace(event, before=before, after=after)
    return result


def _lacking(snapshot: Snapshot, tree: str, paths: Collection[str], reasons: Mapping[str, str]) -> Snapshot:
    skipped = {logged(path): reasons.get(path, WITHHELD) for path in paths}
    return snapshot._replace(tree=tree, skipped=snapshot.skipped | skipped)
