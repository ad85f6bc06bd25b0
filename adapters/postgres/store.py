"""Logs and blobs in Postgres. Anybody may read; only the holder of a lease may write a log."""

import hashlib
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

import anyio

from runtime.adapters.logs.codec import Codec, Damaged
from runtime.adapters.postgres.database import Database
from runtime.adapters.postgres.leases import HELD, Fenced, Lease
from runtime.errors import Failure, InputError, RunLocked
from runtime.schemas import events as ev

CLOSE_SECONDS = 5
ADD = """
added as (
    insert into runtime.events select id, %(after)s + number, line
    from mine, unnest(%(lines)b::bytea[]) with ordinality as new (line, number)
    on conflict do nothing
)
select id from mine"""
"""A conflict is the same write, sent again after a lost connection."""
HOST_LIVES = "case when writer is null or task <> '' then false else not pg_try_advisory_xact_lock_shared(epoch) end"
"""A host's run has no task, and its epoch is the key of the advisory lock that its writer's process holds."""
IN_USE = f"""({HOST_LIVES} or exists (
    select from runtime.tasks
    where run = runs.task and (run = runs.id and busy or runs.writer is not null and epoch = runs.epoch)
))"""
"""A run that is queued for a worker counts too: the cluster is about to write it."""

Prelude = Callable[[str, Sequence[ev.Event]], Awaitable[None]]
"""It is given a run's new events before they are logged, to store what they depend on."""


class PostgresLog:
    """A run's log in Postgres, open for appending under a lease."""

    repaired = ""

    def __init__(self, run: str, writer: str, lease: Lease, codec: Codec, prelude: Prelude | None) -> None:
        self._run, self._writer, self._lease, self._codec, self._prelude = run, writer, lease, codec, prelude
        self._logged = codec.lines
        self._lines: list[bytes] = []
        self._events: list[ev.Event] = []

    def append(self, event: ev.Event) -> None:
        """Buffers an event."""
        self._lines.append(self._codec.encode(event))
        self._events.append(event)

    async def sync(self) -> None:
        """Commits the buffered events, or raises `Fenced`."""
        if not self._lines:
            return
        if self._prelude:
            await self._prelude(self._run, self._events)
        mine = "update runtime.runs set written = now() where id = %(run)s and writer = %(writer)s"
        values = {"run": self._run, "writer": self._writer, "after": self._logged, "lines": self._lines}
        if not await self._lease.ask(f"with mine as ({mine} and {self._lease.held} returning id), {ADD}", **values):
            raise Fenced(self._run)
        self._logged, self._lines, self._events = self._codec.lines, [], []

    async def close(self) -> None:
        """Releases the log, if the database answers in time."""
        with anyio.move_on_after(CLOSE_SECONDS), suppress(Failure):  # the next lease needs no release
            statement = "update runtime.runs set writer = null where id = %(run)s and writer = %(writer)s"
            await self._lease.database(statement, run=self._run, writer=self._writer)


class PostgresStore:
    """The cluster's log store. Without a lease it cannot create or open a log."""

    def __init__(self, database: Database, lease: Lease | None = None, prelude: Prelude | None = None) -> None:
        self._database, self._lease, self._prelude = database, lease, prelude

    async def create(self, run: str, events: Sequence[ev.Event]) -> None:
        """Writes a new log, or raises `Fenced`."""
        lines = list(map(Codec().encode, events))
        mine = f"""
            insert into runtime.runs (id, task, epoch) select %(run)s, %(task)s, %(epoch)s where {HELD}
            on conflict (id) do update set written = now() where runs.epoch = excluded.epoch returning id"""
        if not await self._leased(run).ask(f"with mine as ({mine}), {ADD}", run=run, after=0, lines=lines):
            raise Fenced(run)

    async def open(self, run: str) -> tuple[PostgresLog, list[ev.Event]]:
        """Becomes a log's only writer, and returns the log with its events."""
        lease, writer, codec = self._leased(run), os.urandom(8).hex(), Codec()
        statement = f"""
            update runtime.runs set writer = %(writer)s, epoch = %(epoch)s
            where id = %(run)s and task = %(task)s and (writer is null or writer = %(writer)s or epoch < %(epoch)s)
            and {HELD} returning id"""
        if not await lease.ask(statement, run=run, writer=writer):
            raise _in_use(run)
        events = await self._read(run, codec)
        return PostgresLog(run, writer, lease, codec, self._prelude), events

    async def read(self, run: str, upto: int | None = None) -> list[ev.Event]:
        """Returns a run's events, or only the first `upto`."""
        return await self._read(run, Codec(), upto)

    def tail(self, run: str) -> Callable[[], Awaitable[list[ev.Event]]]:
        """Returns a function that gives the events added since its last call."""
        codec = Codec()
        return lambda: self._read(run, codec)

    async def runs(self) -> list[str]:
        """Returns the ids of all runs, the last written first."""
        return [run for (run,) in await self._database("select id from runtime.runs order by written desc")]

    async def has(self, run: str) -> bool:
        """Returns whether the run exists."""
        statement = "select id from runtime.runs where id = %(run)s"
        return run.isprintable() and bool(await self._database(statement, run=run))

    async def has_writer(self, run: str) -> bool:
        """Returns whether the run is open for writing, or queued for a worker."""
        return bool(await self._database(f"select id from runtime.runs where id = %(run)s and {IN_USE}", run=run))

    async def remove(self, run: str) -> None:
        """Deletes a run that is not in use."""
        statement = f"""
            with gone as (delete from runtime.runs where id = %(run)s and not {IN_USE} returning id),
            task as (delete from runtime.tasks using gone where run = id),
            trees as (delete from runtime.kept using gone where run = id)
            select id from gone"""
        if not await self._database(statement, run=run) and await self.has(run):
            raise _in_use(run)

    def _leased(self, run: str) -> Lease:
        if self._lease is None:
            raise InputError(
                f"Run {run} is the cluster's, and only a worker may change it. Carry it on with `runtime resume {run}`,"
                f" or copy it here with `runtime fork {run} --into DIR`."
            )
        return self._lease

    async def _read(self, run: str, codec: Codec, upto: int | None = None) -> list[ev.Event]:
        statement = "select line from runtime.events where run = %(run)s and seq > %(seen)s order by seq limit %(upto)s"
        rows = await self._database(statement, run=run, seen=codec.lines, upto=upto)
        try:
            events = codec.read(line + b"\n" for (line,) in rows)  # so that no row is taken for a write cut short
        except Damaged as error:
            rescue = f" To save the part before it: runtime fork {run} --at {error.line - 1}" if error.line > 1 else ""
            raise InputError(f"Cannot load run {run}: {error}.{rescue}") from None
        if not codec.lines:
            raise InputError(f"There is no run {run!r}. `runtime list --all` shows the runs.")
        return events


class PostgresBlobs:
    """The cluster's blob store."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def put(self, content: bytes) -> str:
        """Stores the content, and returns its digest."""
        digest = hashlib.sha256(content).hexdigest()
        statement = "insert into runtime.blobs values (%(digest)s, %(content)b) on conflict do nothing"
        await self._database(statement, digest=digest, content=content)
        return digest

    async def get(self, digest: str) -> bytes | None:
        """Returns a blob, or None if it is not stored."""
        statement = "select content from runtime.blobs where digest = %(digest)s"
        rows = await self._database(statement, digest=digest) if digest.isprintable() else []
        return rows[0][0] if rows else None

    async def remove(self, digest: str) -> None:
        """Deletes a blob, if it is stored."""
        await self._database("delete from runtime.blobs where digest = %(digest)s", digest=digest)


def _in_use(run: str) -> RunLocked:
    return RunLocked(
        f"Run {run} is open on the cluster. Watch it with `runtime show {run} --follow`, or end it with"
        f" `runtime cluster stop {run}`."
    )
