"""Merges a copy's changes into the checkout that it came from, as that is now, and undoes such a merge.

Only working files change. The checkout's index and branches are never touched.
"""

import os
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import anyio
from msgspec.structs import replace

from runtime.adapters import copies, disk
from runtime.adapters.copies import Copy, Merge
from runtime.adapters.snapshots.restore import Attributes, clear_drafts, obstacles, restore
from runtime.adapters.snapshots.snapshot import TOO_LARGE, UNREADABLE, Snapshot, logged
from runtime.adapters.snapshots.store import Change, GitStore
from runtime.app.archive import Archive, Recording
from runtime.app.copies.three_way import three_way
from runtime.app.copies.work import snapshot_of, with_current_files, workspaces
from runtime.app.travel.writing import announced, require_as_previewed
from runtime.core.fold import state_of
from runtime.errors import Failure, InputError
from runtime.schemas import events as ev

LOCK_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class MergePlan:
    """What a merge or an undo will do to the checkout."""

    now: Snapshot
    after: str
    changes: dict[str, Change]
    conflicts: dict[str, str]
    left: dict[str, str]
    """The paths whose changes cannot be brought over, with the reason."""
    modes: dict[str, int]
    record: Copy
    """The copy's record once it is done."""

    @property
    def clean(self) -> bool:
        """Whether all of it goes in, with nothing for the user to settle."""
        return not (self.conflicts or self.left)


def copies_of(archive: Archive, recording: Recording) -> list[Copy]:
    """Returns the copies that a run has worked in, the latest first. An untrusted log has none."""
    folders = [cwd for _, cwd in workspaces(recording.events)] if not recording.outside else []
    found = (copies.find(cwd, archive.home) for cwd in reversed(folders))
    return list({copy.folder: copy for copy in found if copy and copy.base}.values())


class Merger:
    """Plans and applies the merges of one copy, whose record it holds locked."""

    def __init__(self, store: GitStore, copy: Copy, events: Sequence[ev.Event]) -> None:
        self.copy, self._store, self._events = copy, store, events
        self._state, self._checkout = state_of(events), Path(copy.origin)
        self._held: set[str] = set()

    async def plan(self) -> MergePlan:
        """Returns what merging the copy's changes since its last merge would do."""
        copy, store = self.copy, self._store
        work = await with_current_files(store, copy, self._events)
        plan, before = await self._plan(work.base, work.last, "run", work.modes)
        left = work.unheld | plan.left
        [theirs] = await store.changes([(work.base, work.last)])
        unmerged = {path: theirs[path].old for path in plan.left if path in theirs}
        base = await store.kept_with(copy.snapshot_owner, work.last, unmerged) if unmerged else work.last
        modes = {name: plan.now.modes[name] for name in map(logged, plan.changes) if name in plan.now.modes}
        conflicts = {logged(path): why for path, why in plan.conflicts.items()}
        merge = Merge(before, plan.after, copy.base, modes, conflicts, time.time(), copy.commit)
        merges = (*copy.merges, merge) if before != plan.after or conflicts else copy.merges
        record = replace(copy, base=base, commit=work.commit, merges=merges)
        return MergePlan(plan.now, plan.after, plan.changes, plan.conflicts, left, plan.modes, record)

    async def plan_undo(self) -> MergePlan:
        """Returns what reversing the last merge would do. It is a merge too, so the edits made since then stay."""
        copy = self.copy
        if copy.writing and not copy.undoing:  # there is only half a merge to take back
            return (await self._plan(copy.base, copy.base, "", {}))[0]
        if not copy.merges:
            raise InputError("There is no merge to undo.")
        *earlier, last = copy.merges
        record = replace(copy, base=last.base, commit=last.commit, merges=tuple(earlier))
        return (await self._plan(last.after, last.before, "before-the-merge", last.modes, record))[0]

    async def apply(self, plan: MergePlan) -> None:
        """Writes the plan's files. It refuses if one of them has changed since the plan."""
        if plan.changes:
            now = await self._take()  # the user may have been at the preview for long
            await require_as_previewed(self._store, self._checkout, plan.now.tree, now.tree, plan.changes, "merged")
            undoing = len(plan.record.merges) < len(self.copy.merges)
            replace(self.copy, writing=(*self.copy.writing, (plan.now.tree, plan.after)), undoing=undoing).save()
            try:
                with announced(self._store, self._checkout, self._state.run, list(plan.changes)):
                    await restore(self._store, self._checkout, plan.changes, Attributes(plan.modes))
            except OSError as error:
                raise Failure(
                    f"The merge stopped halfway, and nothing is lost: {error}. Once that is fixed, finish it with"
                    f" `runtime merge {self._state.run}`, or take it back with --undo."
                ) from error
        self.copy = replace(plan.record, writing=(), undoing=False)
        self.copy.save()

    async def _plan(
        self, base: str, theirs: str, label: str, modes: dict[str, int], record: Copy | None = None
    ) -> tuple[MergePlan, str]:
        """Plans bringing the changes between two trees into the checkout.

        It also returns the tree that it starts from: the checkout without what an unfinished merge or undo wrote.
        """
        store, owner = self._store, self.copy.snapshot_owner
        wanted, *unfinished = await store.changes([(base, theirs), *self.copy.writing])
        self._held = set(wanted).union(*unfinished)
        clear_drafts(self._checkout, [path for changes in unfinished for path in changes])
        now = await self._take()
        ours = now.tree
        for changes in reversed(unfinished):
            present = await store.files(ours)
            written = {path: old for path, (old, new) in changes.items() if present.get(path) == new}
            ours = await store.kept_with(owner, ours, written)
        async with store.writing():
            merged = await three_way(store, self._checkout, base, ours, theirs, label)
            store.keep(owner, merged.tree)
        [changes] = await store.changes([(now.tree, merged.tree)])
        unheld = (path for path in wanted if now.skipped.get(logged(path)) in (TOO_LARGE, UNREADABLE))
        left = {path: f"yours is {now.why_skipped(path)}, so no snapshot holds it" for path in unheld}
        left = self._with_obstacles(left, changes, wanted)
        possible = {path: change for path, change in changes.items() if path not in left}
        stay = {path: changes[path].old for path in left if path in changes}
        after = await store.kept_with(owner, merged.tree, stay) if stay else merged.tree
        conflicts = {path: why for path, why in merged.conflicts.items() if path not in left}
        return MergePlan(now, after, possible, conflicts, left, modes, record or self.copy), ours

    def _with_obstacles(
        self, left: dict[str, str], changes: dict[str, Change], wanted: dict[str, Change]
    ) -> dict[str, str]:
        """Adds to `left` the changes that cannot be made safely. What stays may be in the way of another."""
        while True:
            possible = {path: change for path, change in changes.items() if path not in left}
            blocked = obstacles(self._checkout, possible)
            if any(changes[path].new for path in left if path in changes):
                edited = (path for path, change in possible.items() if not change.new and change != wanted.get(path))
                blocked |= dict.fromkeys(edited, "your edits to it may belong in a file that is left out")
            if not blocked:
                return left
            left = left | blocked

    async def _take(self) -> Snapshot:
        try:
            limits = self._state.config.snapshots
            return await snapshot_of(self._store, self.copy.origin, self.copy.snapshot_owner, limits, self._held)
        except (Failure, OSError) as error:
            raise InputError(f"Nothing was merged, since the checkout cannot be saved first. {error}") from error


@asynccontextmanager
async def merging(archive: Archive, copy: Copy, events: Sequence[ev.Event]) -> AsyncIterator[Merger]:
    """Yields a `Merger`, once no other merge into the same checkout is under way."""
    try:
        lock = os.open(copy.origin, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise InputError(f"Cannot open the checkout {copy.origin}: {error.strerror}.") from None
    try:
        while not disk.try_lock(lock):
            await anyio.sleep(LOCK_POLL_SECONDS)
        yield Merger(archive.snapshots(), copies.find(copy.folder, archive.home) or copy, events)
    finally:
        os.close(lock)
