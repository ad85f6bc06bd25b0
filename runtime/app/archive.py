"""Finds, lists and forks stored runs."""

import os
import time
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from msgspec.structs import replace

from runtime.adapters import copies, folders
from runtime.adapters.logs.blobs import FileBlobs
from runtime.adapters.logs.files import FileStore, Reader
from runtime.adapters.logs.outlines import Outline, RunSummary, outline, unheld
from runtime.app.services import Services
from runtime.core.fold import Fold, fold, state_of, through_step
from runtime.engine.ports import Blobs, Store
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.actions import RecordedResult

if TYPE_CHECKING:
    from runtime.adapters.postgres.database import Database
    from runtime.adapters.snapshots.store import GitStore

RUNS_PER_CHECKPOINT = 50
"""How many runs are listed before other tasks, such as the prompt, get a turn."""


@dataclass(frozen=True)
class Recording:
    """A run's log, as it was when it was read."""

    name: str
    """A run's id in the store, or the path of a log from outside it."""
    events: list[ev.Event]
    outside: bool = False

    @property
    def native(self) -> bool:
        """Whether all of it was written here, so that the import paths and commands in its settings are trusted."""
        return not (self.imported or self.is_foreign_at(0))

    @property
    def imported(self) -> int:
        """How many of its events came from a bundle."""
        return getattr(self.events[0], "imported", 0)

    def is_foreign_at(self, seq: int) -> bool:
        """Returns whether a copy that ends at an event is untrusted, by a mark that it would not itself hold."""
        later = any(getattr(event, "foreign", False) for event in self.events[seq:])
        return self.outside or later or 0 < seq <= self.imported

    def at(self, step: int | None = None, seq: int | None = None) -> Fold:
        """Returns the run after a step, after an event, or at its end. See `.state`, `.history` and `.request()`."""
        return fold(self.until(step, seq))

    def until(self, step: int | None = None, at: int | None = None) -> list[ev.Event]:
        """Returns the events up to the end of `step`, or up to and including event `at`."""
        if step is not None and at is not None:
            raise InputError("Give a step or an event, not both.")
        if step is not None and (at := through_step(self.events, step)) is None:
            raise InputError(f"There is no step {step}: the run has {state_of(self.events).step}.")
        if at is not None and not 1 <= at <= len(self.events):
            raise InputError(f"There is no event {at}: the run has {len(self.events)}.")
        return self.events[:at]


def belongs_to(run: RunSummary, folder: str) -> bool:
    """Returns whether a run is one of a folder's: it works there, in a copy of it, or in no folder of this machine."""
    return run.cwd in (folder, "") or copies.checkout_of(run.cwd) == folder


def new_id() -> str:
    """Returns a random run id."""
    return os.urandom(5).hex()


def stamped(events: Sequence[ev.Event], after: int = 0) -> list[ev.Event]:
    """Returns the events with the current time, numbered to follow event `after`."""
    now = round(time.time(), 3)
    return [replace(event, seq=seq, time=now) for seq, event in enumerate(events, after + 1)]


class Archive:
    """The stored runs. With `RUNTIME_CLUSTER` set, the cluster's are joined to the built-in stores."""

    def __init__(self, services: Services | None = None) -> None:
        services = services or Services()
        self.home = services.home or folders.home()
        self.store = self._local = services.store or FileStore(self.home)
        self.blobs: Blobs = services.blobs or FileBlobs(self.home)
        self.cluster: Database | None = None
        self._snapshots = services.snapshots
        if services.store is None and (url := os.environ.get("RUNTIME_CLUSTER")):
            from runtime.adapters.postgres import database, joined

            self.cluster = database.Database(url)
            self.store = joined.JoinedStore(self.store, self.cluster)
            self.blobs = joined.JoinedBlobs(self.blobs, self.cluster)

    def snapshots(self) -> "GitStore":
        """Returns the store of the runs' snapshots."""
        if self._snapshots:
            return self._snapshots
        if self.cluster:
            from runtime.adapters.postgres.snapshots import SharedSnapshots

            return SharedSnapshots(self.home, self.cluster)
        from runtime.adapters.snapshots.store import GitStore

        return GitStore(self.home)

    async def on_cluster(self, run: str | Path) -> bool:
        """Returns whether a result of `find` is a run that the cluster holds."""
        return self.cluster is not None and isinstance(run, str) and not await self._local.has(run)

    async def find(self, name: str, cwd: str | None = None, prefix: bool = True) -> str | Path:
        """Resolves an id, a prefix, `last` or a path to a run's id, or to the path of a log outside the store.

        `last` is the latest run in `cwd`. With none given, it is the latest here, or else anywhere.
        Prefixes are for people: a program turns `prefix` off, so that `order-1` is never `order-12`.
        """
        if await self._local.has(name):
            return name
        if name == "last":
            return await self._last(cwd)
        path = Path(name) / "events.jsonl" if os.path.isdir(name) else Path(name)
        if os.path.isfile(path):
            real = path.resolve()
            ours = real.name == "events.jsonl" and real.parent.parent == (self.home / "runs").resolve()
            return real.parent.name if ours else path
        if await self.store.has(name):
            return name
        matches = [run for run in (await self.store.runs() if prefix and name else ()) if run.startswith(name)]
        if len(matches) > 1:
            raise InputError(f"{name!r} is the start of several runs: {', '.join(matches[:5])}.")
        if not matches:
            raise InputError(f"There is no run or log {name!r}. `runtime list --all` shows the runs.")
        return matches[0]

    async def read(self, name: str, upto: int | None = None, prefix: bool = True) -> Recording:
        """Reads the run that `name` resolves to, up to event `upto`."""
        found = await self.find(name, prefix=prefix)
        if isinstance(found, Path):
            return Recording(str(found), Reader(found).read(upto), outside=True)
        return Recording(found, await self.store.read(found, upto))

    async def follow(self, recording: Recording, seconds: float) -> AsyncIterator[ev.Event]:
        """Yields the events added to a run, polling every `seconds` until no process has it open."""
        if recording.outside:
            return
        seen, live = len(recording.events), True
        tail = self.store.tail(recording.name)
        while live:
            live = await self.store.has_writer(recording.name)
            for event in await tail():
                if event.seq > seen:
                    yield event
            await anyio.sleep(seconds if live else 0)

    async def outline(self, run: str) -> Outline:
        """Returns what listing and deleting need from a run. A log file has it cached."""
        if isinstance(self._local, FileStore) and not await self.on_cluster(run):
            return await self._local.outline(run)
        return outline(run, await self.store.read(run))

    async def summaries(self, cluster: bool = True, but: str = "") -> AsyncIterator[RunSummary]:
        """Yields each run's summary: the latest first, then the cluster's, which are in no folder.

        A log that cannot be loaded has the status `damaged`, with the reason.
        """
        for number, run in enumerate(await (self.store if cluster else self._local).runs(), 1):
            if number % RUNS_PER_CHECKPOINT == 0:
                await anyio.lowlevel.checkpoint()
            if run == but:
                continue
            try:
                found = await self.outline(run)
            except InputError as error:
                yield RunSummary(run, "damaged", reason=str(error))
                continue
            summary = found.summary
            if await self._local.has_writer(run):
                summary = replace(summary, live=True)
            elif not (found.stopped or await self.store.has_writer(run)):
                summary = unheld(summary)
            yield replace(summary, cwd="") if await self.on_cluster(run) else summary

    async def hosted(self, owns: Callable[[str], bool], statuses: Collection[str] = ()) -> list[RunSummary]:
        """Returns the hosted runs whose agent's name passes `owns`, with one of these statuses or any, latest first."""
        if indexed := getattr(self.store, "summaries", None):
            return list(await indexed(owns, statuses))
        return [
            run
            async for run in self.summaries(cluster=False)
            if run.role == "hosted" and owns(run.agent) and (not statuses or run.status in statuses)
        ]

    async def fork(
        self,
        prefix: Sequence[ev.Event],
        *then: ev.Input,
        foreign: bool = False,
        drop_grants: bool = False,
        id: str = "",
        role: ev.Role = "main",
        results: tuple[RecordedResult, ...] = (),
    ) -> str:
        """Creates a run that begins with a copy of `prefix`, followed by `then`, and returns its id."""
        run = id or new_id()
        events = [*prefix, *stamped([ev.RunForked(run, foreign, drop_grants, role, results), *then], len(prefix))]
        parent = state_of(events).forked_from
        if parent and not foreign and await self.on_cluster(parent[0]):
            from runtime.adapters.postgres.joined import copy_referenced

            await copy_referenced(run, events, self.blobs, self.snapshots())
        await self.store.create(run, events)
        return run

    def space_used(self) -> int:
        """Returns the bytes that the logs, blobs and snapshots take on this machine's disk."""
        total, found = 0, [str(self.home / name) for name in ("runs", "blobs", "snapshots")]
        for folder in found:  # it grows
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        found.append(entry.path)
                    else:
                        total += entry.stat(follow_symlinks=False).st_blocks * 512
        return total

    async def _last(self, cwd: str | None) -> str:
        here, elsewhere = folders.real(cwd or "."), None
        async for summary in self.summaries(cluster=False):
            # A workspace that is named is also where a resume goes on, and no run must leave its worktree by that.
            is_here = belongs_to(summary, here) if cwd in (None, ".") else summary.cwd in (here, "")
            if summary.role == "main" and is_here:
                return summary.id
            if summary.role == "main" and cwd is None:
                elsewhere = elsewhere or summary.id
        if elsewhere is None:
            raise InputError(f"There is no run in {here} yet. Try `runtime start`, or `runtime list --all`.")
        return elsewhere


async def load(
    name: str | os.PathLike[str] = "last", home: str | os.PathLike[str] | None = None, store: Store | None = None
) -> Recording:
    """Reads a run by its whole id, or a log by its path."""
    archive = Archive(Services(home=Path(home) if home else None, store=store))
    return await archive.read(os.fspath(name), prefix=False)


async def runs(home: str | os.PathLike[str] | None = None, store: Store | None = None) -> list[RunSummary]:
    """Lists the stored runs, the latest first."""
    return [run async for run in Archive(Services(home=Path(home) if home else None, store=store)).summaries()]
