"""The cluster's Postgres. Every statement commits by itself, so a worker that freezes holds no lock."""

import atexit
import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import anyio
from anyio.lowlevel import RunVar

from runtime.adapters import registry
from runtime.errors import Failure, InputError

if TYPE_CHECKING:
    from psycopg import AsyncConnection

CONNECTIONS = 8
"""For each process, however many runs it has."""
RETRY_FOR_SECONDS, RETRY_SECONDS = 60.0, 0.5
DEFAULTS: dict[str, Any] = {"connect_timeout": 10, "tcp_user_timeout": 30_000, "keepalives_idle": 10}
FORM = "postgresql://USER:PASSWORD@HOST:PORT/DATABASE"

_idle: dict[str, list["AsyncConnection[Any]"]] = defaultdict(list)
_slots: RunVar[anyio.Semaphore] = RunVar("connections")


class Unreachable(Failure):
    """The database cannot be reached."""


def require_extra() -> None:
    """Raises `InputError` unless the `cluster` extra is installed."""
    registry.require_extra("cluster", "A cluster", "psycopg", "temporalio")


class Database:
    """Runs statements on the cluster's database, through the process's pool of connections."""

    def __init__(self, url: str, retry_for: float = 0, source: str = "RUNTIME_CLUSTER") -> None:
        """Retries an unreachable server for `retry_for` seconds. If that was in vain, every later call fails.

        `source` says in errors where the URL is from, since the URL itself may hold a password.
        """
        self.url, self.retry_for, self._source = url, retry_for, source
        self._given_up = ""

    @classmethod
    def named(cls) -> Self:
        """Returns the database that `RUNTIME_CLUSTER` names, or raises `InputError`."""
        if not (url := os.environ.get("RUNTIME_CLUSTER")):
            raise InputError(f"No cluster is set. Set RUNTIME_CLUSTER to {FORM}, or start one: runtime cluster up")
        require_extra()
        return cls(url)

    def patient(self) -> "Database":
        """Returns the same database, with a minute of retries when its server is unreachable."""
        return Database(self.url, RETRY_FOR_SECONDS, self._source)

    async def __call__(self, statement: str, **values: Any) -> list[Any]:
        """Runs a statement, and returns its rows.

        It is sent again after a lost connection, so it must be idempotent.
        """
        if not self.url.startswith(("postgresql://", "postgres://")):
            raise InputError(f"{self._source} must look like {FORM}.")
        require_extra()
        import psycopg

        deadline = anyio.current_time() + self.retry_for
        while not self._given_up:
            reused = bool(_idle[self.url])
            try:
                return await self._execute(statement, values)
            except psycopg.OperationalError as error:
                _close(self.url)  # the others are likely to be as dead
                if reused:
                    continue
                problem = f"Cannot use the database that {self._source} names: {_first_line(error)}"
                if not self.retry_for:
                    raise Unreachable(problem) from None
                self._given_up = problem if anyio.current_time() > deadline else ""
                await anyio.sleep(RETRY_SECONDS)
            except psycopg.Error as error:
                raise Failure(f"The database refused a statement: {_first_line(error)}") from None
        raise Unreachable(self._given_up)

    async def _execute(self, statement: str, values: dict[str, Any]) -> list[Any]:
        from psycopg.errors import UndefinedTable

        if _slots.get(None) is None:
            _slots.set(anyio.Semaphore(CONNECTIONS))
        async with _slots.get():
            connection = _idle[self.url].pop() if _idle[self.url] else await self.connect()
            try:
                try:
                    cursor = await connection.execute(statement, values, binary=True)
                except UndefinedTable:
                    await connection.execute(Path(__file__).with_name("schema.sql").read_bytes())
                    cursor = await connection.execute(statement, values, binary=True)
                rows = await cursor.fetchall() if cursor.description else []
            except BaseException:
                connection.pgconn.finish()
                raise
            _idle[self.url].append(connection)
            return rows

    async def connect(self) -> "AsyncConnection[Any]":
        """Returns a new connection, outside the pool."""
        from psycopg import AsyncConnection, ProgrammingError
        from psycopg.conninfo import conninfo_to_dict, make_conninfo

        settings: dict[str, Any] = {}
        with suppress(ProgrammingError):  # libpq quotes what it cannot read, which may be the password
            settings = conninfo_to_dict(self.url)
        # An unescaped @ or / makes part of the password look like a host, a port or a name, and errors quote those.
        if not settings or any("@" in str(settings.get(key)) for key in ("host", "port", "dbname")):
            raise InputError(f"{self._source} must look like {FORM}, with any @, / or % in the password escaped.")
        return await AsyncConnection.connect(make_conninfo("", **DEFAULTS | settings), autocommit=True)


def _first_line(error: Exception) -> str:
    return " ".join(str(error).partition("\n")[0].split())


@atexit.register
def _close(*urls: str) -> None:
    for url in urls or list(_idle):
        while _idle[url]:
            _idle[url].pop().pgconn.finish()
