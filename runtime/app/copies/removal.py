"""Removes the copies that go with runs that are being deleted, and finds the work that would go with them."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import anyio

from runtime.adapters import copies
from runtime.adapters.copies import Copy
from runtime.adapters.git import GitFailed, split
from runtime.adapters.snapshots.snapshot import IGNORED, Snapshot, logged, on_disk
from runtime.app.archive import Archive
from runtime.app.copies import best_of_state, worktrees
from runtime.app.copies.merge import merging
from runtime.app.copies.repository import status, user_git
from runtime.app.copies.work import is_same, snapshot_of, with_current_files, workspaces
from runtime.app.relocation import is_installation
from runtime.app.travel.removal import require_closed
from runtime.core.fold import state_of
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.config import SnapshotsConfig
from runtime.view.wording import listed

NAMES_SHOWN = 8


async def unsaved_work(archive: Archive, run: str, going: Collection[str]) -> str:
    """Returns what work would be lost with a run's worktrees if the runs in `going` are deleted, and how to keep it."""
    found, events = await _copies_that_go(archive, run, going)
    for copy in found:
        if not (copy.branch and os.path.isdir(copy.folder)):
            continue
        if names := listed(await _unmerged(archive, copy, events), NAMES_SHOWN):
            return f"unmerged work in {names}. To keep it: runtime merge {run}."
        if names := listed(await _merged_and_gone(archive, copy, state_of(events).config.snapshots), NAMES_SHOWN):
            return (
                f"work in {names} that was merged, but that your checkout no longer has. To get it back:"
                f" runtime merge {run} --undo, then runtime merge {run}."
            )
        if names := listed(await _conflicts_left_behind(archive, copy), NAMES_SHOWN):
            return f"its own version of {names}, where the merge kept yours. They are in {copy.folder}."
        if names := listed(await anyio.to_thread.run_sync(_edited_includes, copy), NAMES_SHOWN):
            return f"changes to ignored files, which no merge takes: {names}. They are in {copy.folder}."
        with suppress(GitFailed):
            if not await user_git(copy.folder, "for-each-ref", "--contains=HEAD", "--count=1"):
                return f"commits that are on no branch. To keep them, run `git branch NAME` in {copy.folder}."
    return ""


async def remove_copies(archive: Archive, runs: Collection[str]) -> list[str]:
    """Removes the copies that only these runs work in, and returns what to tell the user.

    It comes before the runs are deleted, so that an `rm` that is killed can be given again.
    """
    await require_closed(archive, runs)
    for run in runs:
        await best_of_state.abandon(archive, run)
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


async def _unmerged(archive: Archive, copy: Copy, events: Sequence[ev.Event]) -> list[str]:
    """Returns the paths whose changes in a worktree the checkout lacks, unless git has merged them into a branch."""
    work = await with_current_files(archive.snapshots(), copy, events)
    [changes] = await archive.snapshots().changes([(work.base, work.last)])
    if not changes:
        return sorted(work.unheld)
    with suppress(GitFailed):
        holders = await user_git(copy.folder, "for-each-ref", "--contains=HEAD", "--format=%(refname)", "refs/heads")
        is_merged = set(os.fsdecode(holders).split()) - {f"refs/heads/{copy.branch}"}
        tagged = split(await user_git(copy.folder, "ls-files", "-z", "-v"))
        watched = {record[2:] for record in tagged if record[0] == "H"}  # `git status` is blind to any other
        written = {path for path, change in changes.items() if change.new}
        if is_merged and written <= watched and not await status(copy.folder):
            return []
    if not os.path.isdir(copy.origin):
        return sorted(changes)
    async with merging(archive, copy, events) as merger:
        plan = await merger.plan()
    return sorted({*plan.changes, *plan.conflicts, *plan.left})


async def _merged_and_gone(archive: Archive, copy: Copy, limits: SnapshotsConfig) -> list[str]:
    """Returns the files that are again as before their last merge, as after `git rebase --abort`.

    One whose merged content git holds, in a commit or a stash, does not count.
    """
    store = archive.snapshots()
    merges = await store.changes([(merge.before, merge.after) for merge in copy.merges])
    latest = {path: change for changes in merges for path, change in changes.items()}
    now = {}
    if latest and os.path.isdir(copy.origin):
        now = await store.files((await snapshot_of(store, copy.origin, copy.snapshot_owner, limits, latest)).tree)
    gone = {path: new.blob for path, (old, new) in latest.items() if new and now.get(path) == old}
    held = ""
    with suppress(GitFailed):
        feed = "".join(f"{blob}\n" for blob in gone.values()).encode()
        held = (await user_git(copy.folder, "cat-file", "--batch-check=%(objectname)", feed=feed)).decode()
    blobs = set(held.splitlines())  # the line of one that is missing says so
    return [logged(path) for path, blob in gone.items() if blob not in blobs]


async def _conflicts_left_behind(archive: Archive, copy: Copy) -> list[str]:
    """Returns the files that conflicted and could take no markers, so that only the worktree has the run's side."""
    written = await archive.snapshots().changes([(merge.before, merge.after) for merge in copy.merges])
    pairs = zip(copy.merges, written, strict=True)
    paths = {path for merge, changes in pairs for path in map(on_disk, merge.conflicts) if path not in changes}
    own = (path for path in paths if os.path.lexists(Path(copy.folder, path)))
    return sorted(logged(path) for path in own if not is_same(Path(copy.folder, path), Path(copy.origin, path)))


def _edited_includes(copy: Copy) -> list[str]:
    """Returns the files that were changed among the ignored paths that a worktree began with, packages aside."""
    paths = [
        Path(copy.folder, path) for path in Snapshot("", copy.skipped, {}).lacks() if copy.skipped[path] == IGNORED
    ]
    files = [
        file
        for path in paths
        if not is_installation(path)
        for file in (path, *([] if path.is_symlink() else path.rglob("*")))
        if file.is_file()
    ]
    names = [str(file.relative_to(copy.folder)) for file in files if file.lstat().st_ctime > copy.made]
    return [logged(name) for name in names if not is_same(Path(copy.folder, name), Path(copy.origin, name))]
