"""The log store that the replicas of a service share, with no scheduler between them.

Each process holds a session-level advisory lock, which PostgreSQL releases when its connection ends. A run is in use
while the process that opened it holds that lock. Each write names its writer, so one that was taken over adds nothing.
"""

import os
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import anyio
import msgspec
from msgspec.structs import replace

from runtime.adapters.logs.codec import Codec
from runtime.adapters.logs.outlines import RunSummary, outline, unheld
from runtime.adapters.postgres.database import Database, Unreachable
from runtime.adapters.postgres.leases import Lease
from runtime.adapters.postgres.store import ADD, CLOSE_SECONDS, HOST_LIVES, PostgresLog, PostgresStore
from runtime.errors import Failure, InputError, RunExists, RunLocked
from runtime.schemas import events as ev

if TYPE_CHECKING:
    from psycopg import AsyncConnection

LOCK = """select
    set_config('tcp_keepalives_idle', '10', false), set_config('tcp_keepalives_interval', '5', false),
    set_config('tcp_keepalives_count', '3', false), pg_advisory_lock(%(key)s)"""
"""The keepalives make the server notice a machine that has vanished."""


class _HostLease(Lease):
    """A host's runs belong to no task, so only the writer's name fences a write."""

    held = "true"


class _HostedLog(PostgresLog):
    """A log that tells its store when it is closed."""

    store: "HostedStore"

    async def close(self) -> None:
        await self.store.release(self._run, self._writer)


class HostedStore(PostgresStore):
    """Logs in PostgreSQL, any of which any process may open while no other has it."""

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._key = int.from_bytes(os.urandom(7))
        self._connection: AsyncConnection[Any] | None = None
        self._locking = anyio.Lock()
        self._unreleased: set[tuple[str, str]] = set()

    async def create(self, run: str, events: Sequence[ev.Event]) -> None:
        """Writes a new log, or raises `RunExists`."""
        mine = "insert into runtime.runs (id, task, epoch) values (%(run)s, '', 0) on conflict do nothing returning id"
        lines = list(map(Codec().encode, events))
        if not await self._database(f"with mine as ({mine}), {ADD}", run=run, after=0, lines=lines):
            raise RunExists(run)

    async def open(self, run: str) -> tuple[PostgresLog, list[ev.Event]]:
        """Becomes a log's only writer, and returns the log with its events. It raises `RunLocked`."""
        await self.renew()
        writer, codec = os.urandom(8).hex(), Codec()
        statement = f"""
            update runtime.runs set writer = %(writer)s, epoch = %(key)s
            where id = %(run)s and task = '' and (writer = %(writer)s or not ({HOST_LIVES})) returning id"""
        try:
            if not await self._database(statement, run=run, writer=writer, key=self._key):
                raise RunLocked(f"Run {run} is open in another process.")
            events = await self._read(run, codec)
        except BaseException:
            await self.release(run, writer)
            raise
        log = _HostedLog(run, writer, _HostLease(self._database.patient(), "", self._key), codec, None)
        log.store = self
        return log, events

    async def release(self, run: str, writer: str) -> None:
        """Gives a run up: now, or else at the next `renew`."""
        self._unreleased.add((run, writer))
        with anyio.move_on_after(CLOSE_SECONDS, shield=True), suppress(Failure):
            await self._release(run, writer)

    async def renew(self) -> None:
        """Takes this process's lock, again if its connection was lost."""
        await self._database("select from runtime.summaries limit 0")  # it checks the URL, and makes the tables
        import psycopg

        async with self._locking:
            try:
                if self._connection:
                    with suppress(psycopg.OperationalError):
                        await self._connection.execute("select")
                if not self._connection or self._connection.closed:
                    self._connection = None
                    connection = await self._database.connect()
                    await connection.execute(LOCK, {"key": self._key})
                    self._connection = connection
            except psycopg.OperationalError:
                raise Unreachable("The database went away while this process took its lock.") from None
        for run, writer in list(self._unreleased):
            await self._release(run, writer)

    async def aclose(self) -> None:
        """Releases this process's lock, and so all its runs."""
        if self._connection:
            await self._connection.close()

    async def summaries(self, owns: Callable[[str], bool], statuses: Collection[str]) -> list[RunSummary]:
        """Returns the hosted runs whose agent's name passes `owns`, with one of these statuses or any, latest first.

        Their summaries are cached in a table, so that a log is read once for each change to it.
        """
        await self.renew()
        stale = """
            select id, runs.written from runtime.runs left join runtime.summaries on run = id
            where task = '' and summaries.written is distinct from runs.written"""
        for run, written in await self._database(stale):
            await self._summarize(run, written)
        agents = await self._database("select distinct agent from runtime.summaries where agent is not null")
        rows = await self._database(
            f"""
            select summary, {HOST_LIVES} from runtime.runs join runtime.summaries on run = id
            where agent = any(%(agents)s) and (%(any)s or status = any(%(statuses)s)) order by runs.written desc""",
            agents=[agent for (agent,) in agents if owns(agent)], any=not statuses,
            statuses=["running" if one == "queued" else one for one in statuses],
        )  # fmt: skip
        found = []
        for encoded, has_writer in rows:
            summary = msgspec.json.decode(encoded, type=RunSummary)
            found.append(unheld(summary) if summary.status == "running" and not has_writer else summary)
        return [summary for summary in found if not statuses or summary.status in statuses]

    async def _summarize(self, run: str, written: object) -> None:
        try:
            found = outline(run, await self.read(run))
            summary = found.summary if found.stopped else replace(found.summary, status="running")
        except InputError as error:
            summary = RunSummary(run, "damaged", reason=str(error))
        await self._database(
            """
            insert into runtime.summaries select id, %(written)s, %(agent)s, %(status)s, %(summary)b
            from runtime.runs where id = %(run)s
            on conflict (run) do update
            set written = excluded.written, agent = excluded.agent, status = excluded.status, summary = excluded.summary
            """,
            run=run, written=written, agent=summary.agent if summary.role == "hosted" else None, status=summary.status,
            summary=msgspec.json.encode(summary),
        )  # fmt: skip

    async def _release(self, run: str, writer: str) -> None:
        statement = "update runtime.runs set writer = null where id = %(run)s and writer = %(writer)s"
        await self._database(statement, run=run, writer=writer)
        self._unreleased.discard((run, writer))
