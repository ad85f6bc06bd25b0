"""Deletes runs, together with their subagents, containers and snapshots."""

from collections.abc import Collection, Sequence

from runtime.adapters.environments.containers import discard
from runtime.adapters.logs.outlines import Outline
from runtime.app.archive import Archive
from runtime.app.travel.moments import active_rewinds
from runtime.errors import InputError

Outlines = dict[str, Outline | None]
"""None for a damaged log, which may yet be rescued, and may need anything."""


async def remove(archive: Archive, runs: Sequence[str]) -> list[str]:
    """Deletes the runs and their subagents, and returns all their ids. What another run refers to stays."""
    every, targets = await outlines(archive), list(runs)
    for parent in targets:  # it grows, by their children and theirs
        for child in sorted(await subagents(archive, every, parent) - set(targets)):
            if all(run in targets for run, found in every.items() if found and child in found.children):
                targets.append(child)
    try:
        await archive.remove(targets)
    finally:  # one of them may be open, and stay
        remaining = await outlines(archive, every)
        for run in (gone := set(targets) - remaining.keys()):
            await release_trees(archive, run, remaining)
            await discard(archive.home, run)
        if gone:
            await archive.snapshots().free()
    return targets


async def only_copies(archive: Archive, run: str) -> list[str]:
    """Returns the files that may be the user's own, which a forced rewind removed and no undo has brought back."""
    try:
        return [path for rewind in active_rewinds(await archive.store.read(run)) for path in rewind.forced]
    except InputError:
        return []


async def release_trees(archive: Archive, run: str, every: Outlines, but: Collection[str] = ()) -> None:
    """Releases a run's trees. Each other run first takes over those that it needs, as a fork does its parent's."""
    store = archive.snapshots()
    if trees := store.kept(run).difference(but):
        async with store.writing():
            for other in every.keys() - {run}:
                for tree in trees & found.trees if (found := every[other]) else trees:
                    store.keep(other, tree)
            store.release(run, but)


async def outlines(archive: Archive, known: Outlines | None = None) -> Outlines:
    """Returns the outline of every run, reusing those that are `known`."""
    found: Outlines = {}
    for run in await archive.store.runs():
        try:
            found[run] = known[run] if known and run in known else await archive.outline(run)
        except InputError:
            found[run] = None
    return found


async def subagents(archive: Archive, every: Outlines, parent: str) -> set[str]:
    """Returns the ids of a run's subagents. An untrusted log could name any run, so the child's has to agree."""
    if (own := every.get(parent)) is None:
        return set()
    readable = [found for found in every.values() if found]
    children = {found.summary.id for found in readable if found.summary.role == "subagent"}
    if children.difference(
        *(found.children for found in readable)
    ):  # no event names one that was cut off while running
        from runtime.view.transcript import transcript_of

        return children & {item.child for item in transcript_of(await archive.store.read(parent)).actions()}
    return children & own.children
