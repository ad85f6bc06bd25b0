"""Deletes runs together with their snapshots."""

from collections.abc import Sequence

from runtime.adapters.logs.archive import Archive
from runtime.adapters.snapshots.changes import store_of
from runtime.errors import InputError
from runtime.schemas import events as ev


async def remove(archive: Archive, runs: Sequence[str]) -> None:
    """Deletes the runs, and the snapshots that no other run or fork refers to."""
    store = store_of(archive)
    try:
        await archive.remove(runs)
    finally:  # one of them may be open, and stay
        others = await archive.store.runs()
        gone = set(runs).difference(others)
        if trees := {tree for run in gone for tree in store.kept(run)}:
            await store.free(gone, {run: await _needed(archive, run, trees) for run in others})


async def _needed(archive: Archive, run: str, trees: set[str]) -> set[str]:
    try:
        return trees & _trees_of(await archive.store.read(run))
    except InputError:
        return trees  # a damaged log may yet be rescued, and may need any of them


def _trees_of(events: Sequence[ev.Event]) -> set[str]:
    trees = {event.tree for event in events if isinstance(event, ev.SnapshotTaken)}
    return (trees | {event.after for event in events if isinstance(event, ev.RewindStarted)}) - {""}
