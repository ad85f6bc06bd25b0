"""Removes the copies that go with runs that are being deleted."""

from collections.abc import Collection
from contextlib import suppress

from runtime.adapters import copies
from runtime.adapters.copies import Copy
from runtime.app.archive import Archive
from runtime.app.copies import contest, worktrees
from runtime.app.copies.work import workspaces
from runtime.errors import InputError
from runtime.schemas import events as ev


async def unmerged_work(archive: Archive, run: str, going: Collection[str]) -> list[str]:
    """Returns the paths whose unmerged changes would be lost with a run, if the runs in `going` are deleted."""
    found, events = await _copies_that_go(archive, run, going)
    return [path for copy in found if copy.branch for path in await worktrees.unmerged(archive, copy, events)]


async def remove_copies(archive: Archive, runs: Collection[str]) -> list[str]:
    """Removes the copies that only these runs work in, and returns what to tell the user.

    It comes before the runs are deleted, so that an `rm` that is killed can be given again.
    """
    for run in runs:  # an open one is refused before anything is deleted
        if await archive.store.has_writer(run):
            await (await archive.store.open(run))[0].close()
    for run in runs:
        await contest.abandon(archive, run)
    reports = []
    for run in runs:
        for copy in (await _copies_that_go(archive, run, runs))[0]:
            branch = await worktrees.discard(archive, copy)
            reports += [f"Removed the worktree {copy.folder}."] if copy.branch else []
            reports += [f"The branch {branch} stays, since no other has its commits."] if branch else []
    return reports


async def _copies_that_go(archive: Archive, run: str, going: Collection[str]) -> tuple[list[Copy], list[ev.Event]]:
    """Returns the copies that a run has worked in and that no other run is still in, with the run's events."""
    events: list[ev.Event] = []
    with suppress(InputError):  # a damaged log names none
        events = await archive.store.read(run) if any(copies.root(archive.home).glob("*")) else []
    found = {copy.folder: copy for _, cwd in workspaces(events) if (copy := copies.find(cwd, archive.home))}
    return [copy for copy in found.values() if set(await worktrees.runs_in(archive, copy)) <= set(going)], events
