"""This machine's runs and the cluster's, as one store. What is made here stays here."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from runtime.adapters.logs.blobs import referred_to
from runtime.adapters.postgres.database import Database
from runtime.adapters.postgres.snapshots import free
from runtime.adapters.postgres.store import PostgresBlobs, PostgresStore
from runtime.adapters.snapshots.store import GitStore, SnapshotMissing
from runtime.engine.ports import Blobs, Log, Store
from runtime.errors import Failure
from runtime.schemas import events as ev


class JoinedStore:
    """A log store that looks on this machine first, and then in the cluster."""

    def __init__(self, here: Store, database: Database) -> None:
        self._here, self._there, self._database = here, PostgresStore(database), database

    async def create(self, run: str, events: Sequence[ev.Event]) -> None:
        """Creates a run on this machine."""
        await self._here.create(run, events)

    async def open(self, run: str) -> tuple[Log, list[ev.Event]]:
        """Opens a run for writing, in the store that has it."""
        return await (await self._holder(run)).open(run)

    async def read(self, run: str, upto: int | None = None) -> list[ev.Event]:
        """Returns a run's events, or only the first `upto`."""
        return await (await self._holder(run)).read(run, upto)

    def tail(self, run: str) -> Callable[[], Awaitable[list[ev.Event]]]:
        """Returns a function that gives the events added since its last call."""
        tail = None

        async def more() -> list[ev.Event]:
            nonlocal tail
            tail = tail or (await self._holder(run)).tail(run)
            return await tail()

        return more

    async def runs(self) -> list[str]:
        """Returns the ids of this machine's runs, and then the cluster's."""
        return list(dict.fromkeys([*await self._here.runs(), *await self._there.runs()]))

    async def has(self, run: str) -> bool:
        """Returns whether either store has the run.

        An unreachable cluster counts as no: a local run asks this about its own subagents, and must not depend on a
        server for that.
        """
        with suppress(Failure):
            return await (await self._holder(run)).has(run)
        return False

    async def has_writer(self, run: str) -> bool:
        """Returns whether the run is open for writing."""
        return await (await self._holder(run)).has_writer(run)

    async def remove(self, run: str) -> None:
        """Deletes a run, and in the cluster the snapshots that only it kept."""
        holder = await self._holder(run)
        await holder.remove(run)
        if holder is self._there:
            await free(self._database)

    async def _holder(self, run: str) -> Store:
        return self._here if await self._here.has(run) else self._there


class JoinedBlobs:
    """A blob store that looks on this machine first, and then in the cluster."""

    def __init__(self, here: Blobs, database: Database) -> None:
        self._here, self._there = here, PostgresBlobs(database)

    async def put(self, content: bytes) -> str:
        """Stores the content on this machine, and returns its digest."""
        return await self._here.put(content)

    async def get(self, digest: str) -> bytes | None:
        """Returns a blob from either store, or None."""
        content = await self._here.get(digest)
        return await self._there.get(digest) if content is None else content

    async def remove(self, digest: str) -> None:
        """Deletes a blob from both stores."""
        await self._here.remove(digest)
        await self._there.remove(digest)


async def copy_referenced(run: str, events: Sequence[ev.Event], blobs: Blobs, snapshots: GitStore) -> None:
    """Copies here what a fork of a cluster's run refers to, since the cluster cannot know to keep it."""
    for digest in referred_to(events):
        if (content := await blobs.get(digest)) is not None:
            await blobs.put(content)
    trees = {event.tree for event in events if isinstance(event, ev.SnapshotTaken) and event.tree}
    with suppress(SnapshotMissing):
        async with snapshots.writing():
            await snapshots.changes([(tree, tree) for tree in trees])
            for tree in trees:
                snapshots.keep(run, tree)
