"""Deletes runs, together with their subagents, containers and snapshots."""

import os
import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from runtime.adapters.environments.containers.records import remove_containers
from runtime.adapters.logs.files import RUN_ID
from runtime.adapters.logs.outlines import Outline
from runtime.adapters.snapshots import trees
from runtime.adapters.snapshots.snapshot import logged
from runtime.adapters.snapshots.store import LINK, SnapshotMissing, Version
from runtime.app.archive import Archive
from runtime.core.fold import state_of
from runtime.errors import Failure, InputError
from runtime.schemas import events as ev

TOMBSTONE = "removing-"
"""A file of this name and a run's id, in `RUNTIME_HOME`, lists its blobs until all that it held is gone."""
Outlines = dict[str, Outline | None]
"""None for a damaged log, which may yet be rescued, and may need anything."""


async def remove(archive: Archive, runs: Sequence[str]) -> list[str]:
    """Deletes the runs and their subagents, and returns all their ids. What another run refers to stays."""
    every, targets = await outlines(archive), list(runs)
    family, chosen = Family(archive, every), set(runs)
    for parent in targets:  # it grows, by their children and theirs
        for child in sorted(await family.subagents(parent) - chosen):
            if family.parents.get(child, set()) <= chosen:
                targets.append(child)
                chosen.add(child)
    try:
        await require_closed(archive, targets)
        for run in reversed(targets):  # a parent last, since only its log names its children
            with suppress(OSError):  # on a full disk it stays empty
                (archive.home / f"{TOMBSTONE}{run}").write_text(
                    " ".join(found.blobs if (found := every.get(run)) else ())
                )
            await archive.store.remove(run)
    finally:
        await finish_removals(archive, every)
    return targets


async def require_closed(archive: Archive, runs: Collection[str]) -> None:
    """Raises the store's own error if a process has one of the runs open."""
    for run in runs:
        if await archive.store.has_writer(run):
            log, _ = await archive.store.open(run)
            await log.close()


async def finish_removals(archive: Archive, known: Outlines | None = None) -> list[str]:
    """Frees what the runs whose logs are gone still hold, also after an `rm` that was killed, and returns their ids."""
    stones = {stone.name.removeprefix(TOMBSTONE): stone for stone in archive.home.glob(f"{TOMBSTONE}*")}
    known = known or {}
    if not (stones or known):
        return []
    remaining = await outlines(archive, known)
    gone = sorted(filter(RUN_ID.fullmatch, {*stones, *known} - remaining.keys()))
    blobs = {digest for run in gone if run in stones for digest in stones[run].read_text().split()}
    blobs |= {digest for run in gone if (found := known.get(run)) for digest in found.blobs}
    if all(remaining.values()):  # a damaged log may yet be rescued, and may need any of them
        for digest in blobs.difference(*(found.blobs for found in remaining.values() if found)):
            await archive.blobs.remove(digest)
    try:
        for run in gone:
            shutil.rmtree(archive.home / "runs" / run, ignore_errors=True)
            await release_trees(archive, run, remaining)
        if gone:
            await archive.snapshots().free()
    except (Failure, OSError) as error:
        raise Failure(f"The runs are deleted, but not all their snapshots. The next `rm` goes on. {error}") from error
    for run in gone:
        try:
            await remove_containers(archive.home, run)
        finally:  # a failure says how to remove the container by hand
            (archive.home / f"{TOMBSTONE}{run}").unlink(missing_ok=True)
    return gone


async def only_copies(archive: Archive, run: str) -> list[str]:
    """Returns the files that may be the user's own, which a rewind removed and which are not back in the workspace."""
    try:
        if not (await archive.outline(run)).risked:
            return []
        events = await archive.store.read(run)
    except InputError:
        return []
    rewinds = [event for event in events if type(event) is ev.RewindStarted and event.after]
    try:
        differences = await archive.snapshots().changes([(one.before, one.after) for one in rewinds])
    except SnapshotMissing:
        return []
    removed: set[tuple[str, Version]] = set()
    for rewind, changes in zip(rewinds, differences, strict=True):
        finished = type(events[rewind.seq]) is ev.Rewound if rewind.seq < len(events) else False
        removed -= {(path, new) for path, (_, new) in changes.items() if finished}
        risked = set(rewind.forced)
        removed |= {(path, old) for path, (old, _) in changes.items() if old and logged(path) in risked}
    workspace = Path(state_of(events).config.environment.cwd)
    # A file that a step only moved has gone back to its old name.
    held = {
        new.blob
        for changes in differences
        for path, (_, new) in changes.items()
        if new and _holds(workspace / path, new)
    }
    lost = (path for path, version in removed if version.blob not in held and not _holds(workspace / path, version))
    return sorted(set(map(logged, lost)))


def _holds(file: Path, version: Version) -> bool:
    """Returns whether the file is that version, or the version is empty."""
    content = b""
    with suppress(OSError):
        if version.kind == LINK or file.is_file():
            content = os.fsencode(os.readlink(file)) if version.kind == LINK else file.read_bytes()
    return version.blob in (trees.encoded(b"blob", content)[0], trees.encoded(b"blob", b"")[0])


async def release_trees(archive: Archive, run: str, every: Outlines, but: Collection[str] = ()) -> None:
    """Releases a run's trees. Each other run first takes over those that it needs, as a fork does its parent's."""
    store = archive.snapshots()
    if kept := store.kept(run).difference(but):
        async with store.writing():
            for other in every.keys() - {run}:
                for tree in kept & found.trees if (found := every[other]) else kept:
                    store.share(run, other, tree)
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


class Family:
    """Which runs are subagents of which."""

    def __init__(self, archive: Archive, every: Outlines) -> None:
        self._archive, self._every = archive, every
        self._subagents = {run for run, found in every.items() if found and found.summary.role == "subagent"}
        self.parents: dict[str, set[str]] = {}
        """The runs that name each child. A fork names those of the run that it came from."""
        for run, found in every.items():
            for child in found.children if found else ():
                self.parents.setdefault(child, set()).add(run)
        self._unnamed = self._subagents - self.parents.keys()

    async def subagents(self, parent: str) -> set[str]:
        """Returns the ids of a run's subagents. An untrusted log could name any run, so the child's has to agree."""
        if (own := self._every.get(parent)) is None:
            return set()
        if self._unnamed:  # no event names one that was cut off while running
            from runtime.view.transcript import transcript_of

            actions = transcript_of(await self._archive.store.read(parent)).actions()
            return self._subagents & {item.child for item in actions}
        return self._subagents & own.children
