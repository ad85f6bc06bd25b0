"""The logs that pages are open on, each read once and then followed."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Self

import anyio

from runtime.adapters import copies
from runtime.adapters.logs.files import FileStore, Reader
from runtime.app.archive import Archive, Recording
from runtime.app.travel.index import LogIndex, Tail
from runtime.app.travel.timeline import step_starts
from runtime.core.state import State
from runtime.errors import InputError
from runtime.view.transcript import Transcript, excerpt_of

MAX_CACHED_RUNS = 6
QUICKLY_INDEXED_EVENTS = 10_000


class NotFound(InputError):
    """There is no such run, step or page."""


class StoredRun:
    """One run's log, with its index once that is needed."""

    def __init__(self, recording: Recording, log: Path, tail: Tail | None, on_cluster: bool, damage: str = "") -> None:
        self.id, self.recording, self.on_cluster, self.damage = recording.name, recording, on_cluster, damage
        self._log, self._tail, self._indexing = log, tail, anyio.Lock()
        self._index: LogIndex | None = None

    @classmethod
    async def read(cls, archive: Archive, run: str) -> Self:
        """Reads a run. Of a damaged log, it takes the part before the damage."""
        tail, on_cluster = archive.store.tail(run), await archive.on_cluster(run)
        log = FileStore(archive.home).path(run)
        try:
            return cls(Recording(run, await tail()), log, tail, on_cluster)
        except InputError as error:
            reader = Reader(log)
            with suppress(InputError):
                reader.read()
            if not reader.codec.lines:
                raise
            return cls(await archive.read(run, reader.codec.lines), log, None, on_cluster, str(error))

    async def index(self) -> LogIndex:
        """Returns the index of the log as it is now."""
        async with self._indexing:
            with anyio.CancelScope(shield=True):  # other pages share it, and events that were read must be indexed
                self._index = self._index or await anyio.to_thread.run_sync(LogIndex, self.recording, self._tail)
                await self._index.catch_up()
        assert self._index
        return self._index

    async def transcript(self, step: int | None, steps: int) -> tuple[Transcript, LogIndex | None]:
        """Returns a transcript with at least so many steps up to one. A long run's does not wait for the index."""
        events = self.recording.events
        if self._index or len(events) < QUICKLY_INDEXED_EVENTS:
            index = await self.index()
            return index.transcript, index
        starts = step_starts(events)
        last = len(starts) if step is None else min(step, len(starts))
        first = starts[last - steps - 1] if last > steps else 1
        return excerpt_of(events, first, starts[last] - 1 if last < len(starts) else len(events)), None

    @property
    def continued_as(self) -> str:
        """The run that carries on from this one, if its best of N has landed."""
        return copies.landed_as(self._log)

    def why_read_only(self, state: State) -> str:
        """Returns why the page cannot carry this run on or rewind it, or nothing if it can."""
        if self.damage:
            return "This log is damaged, so only the part before the damage is shown. A fork saves that part."
        if self.on_cluster and state.role != "hosted":
            return f"This run is the cluster's. To carry it on: runtime resume {self.id}"
        if state.foreign:
            return f"This run was imported, so it is untrusted. To carry it on in a folder: runtime resume {self.id}"
        if state.role == "subagent":
            return "This is a subagent's run. Its questions are asked in the run that it works for."
        if state.setup.program or state.setup.bare or state.role == "hosted":
            return "This run belongs to a program, which has its tools. Answer it or carry it on from there."
        if copies.has_best_of(self.id):
            return f"This run's task went to a best of N, which is unfinished. If it stopped: runtime resume {self.id}"
        if continued := self.continued_as:
            return f"This run's task went to a best of N, whose winner has landed. It goes on as run {continued}."
        return ""


async def parent_of(archive: Archive, run: str) -> str:
    """Returns the run that started a subagent, whose own log does not name it."""
    for other in await archive.store.runs():
        with suppress(InputError):  # a damaged log
            if run in (await archive.outline(other)).delegated:
                return other
    raise NotFound(f"No stored run has delegated to run {run}.")


class RunCache:
    """The runs that were looked at last."""

    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self._runs: dict[str, tuple[tuple[int, int], StoredRun]] = {}

    async def get(self, run: str) -> StoredRun:
        """Returns a run by its whole id. A log that `scrub` has replaced is read again."""
        (inode, size), stored = self._runs.pop(run, ((0, 0), None))
        now = 0, 0
        with suppress(OSError, InputError):
            status = os.stat(FileStore(self.archive.home).path(run))
            now = status.st_ino, status.st_size
        if stored is None or now[0] != inode or now[1] < size or (stored.damage and now[1] != size):
            if not await self.archive.store.has(run):
                raise NotFound(f"There is no run {run}.")
            stored = await StoredRun.read(self.archive, run)
        self._runs[run] = now, stored
        while len(self._runs) > MAX_CACHED_RUNS:
            del self._runs[next(iter(self._runs))]
        return stored

    def forget(self, run: str) -> None:
        """Drops a run that could not be followed, so that it is read afresh."""
        self._runs.pop(run, None)
