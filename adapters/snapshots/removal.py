"""Deletes runs, together with their subagents, containers and snapshots."""

from collections.abc import Sequence

from runtime.adapters.environments.containers import discard
from runtime.adapters.logs.archive import Archive
from runtime.errors import InputError


async def remove(archive: Archive, runs: Sequence[str]) -> list[str]:
    """What another run or fork refers to stays. It returns the runs that went, with the subagents among them."""
    store, uses = archive.snapshots(), {run: await _used_by(archive, run) for run in await archive.store.runs()}
    doomed = list(runs)
    for parent in doomed:  # it grows, by their children and theirs
        for child in sorted((uses.get(parent) or set()) & uses.keys()):
            users = {run for run, used in uses.items() if child in (used or ())}
            if child not in doomed and users <= set(doomed) and await _is_subagent(archive, child):
                doomed.append(child)
    try:
        await archive.remove(doomed)
    finally:  # one of them may be open, and stay
        others = await archive.store.runs()
        gone = set(doomed).difference(others)
        if trees := {tree for run in gone for tree in store.kept(run)}:
            needs = {run: uses[run] if run in uses else await _used_by(archive, run) for run in others}
            await store.free(gone, {run: trees if used is None else trees & used for run, used in needs.items()})
        for run in gone:
            await discard(archive.home, run)
    return doomed


async def _used_by(archive: Archive, run: str) -> set[str] | None:
    """Its trees and its children. None for a damaged log, which may yet be rescued, and may need anything."""
    try:
        outline = await archive.outline(run)
    except InputError:
        return None
    return outline.trees | outline.children


async def _is_subagent(archive: Archive, run: str) -> bool:
    """A log from elsewhere could name any run as its child."""
    try:
        return (await archive.outline(run)).summary.role == "subagent"
    except InputError:
        return False
