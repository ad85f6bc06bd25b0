"""The workers' heartbeats in Postgres, and what they are told in return.

Temporal may be open to anybody on its machine, so only what is recorded here can stop a run.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from runtime.adapters.postgres.database import Database
from runtime.adapters.postgres.leases import TURN

BEAT_SECONDS, SILENT_SECONDS = 1.0, 10.0
NO_WORKER = "No worker is alive, so runs wait in the queue. To start one: runtime worker"
ALIVE = f"seen > now() - interval '{SILENT_SECONDS} seconds'"
UNATTENDED = f"busy and not exists (select from runtime.workers where name = worker and {ALIVE})"
BEAT = """
with beat as (
    insert into runtime.workers values (%(name)s, %(slots)s) on conflict (name) do update set seen = now()
) select run, epoch, exists (select from runtime.stops where run = tasks.run and turn = epoch / %(turn)s)
from runtime.tasks where run = any(%(runs)s)"""


class Heartbeat(NamedTuple):
    """A worker's last sign of life."""

    time: datetime
    seconds_ago: float
    alive: bool
    slots: int


async def beat(database: Database, name: str, slots: int, runs: Sequence[str]) -> dict[str, tuple[int, bool]]:
    """Records a worker's heartbeat. Returns each of these runs' epoch, and whether a user has asked to stop it."""
    rows = await database(BEAT, name=name, slots=slots, runs=list(runs), turn=TURN)
    return {run: (epoch, stop) for run, epoch, stop in rows}


async def leave(database: Database, name: str) -> None:
    """Deletes the heartbeat of a worker that is stopping, and of those that have been silent for a day."""
    await database("delete from runtime.workers where name = %(name)s or seen < now() - interval '1 day'", name=name)


async def latest(database: Database) -> dict[str, Heartbeat]:
    """Returns the last heartbeat of each worker that has not left."""
    statement = f"select name, seen, extract(epoch from now() - seen)::float8, {ALIVE}, slots from runtime.workers"
    return {name: Heartbeat(*rest) for name, *rest in sorted(await database(statement))}


async def has_workers(database: Database) -> bool:
    """Returns whether any worker is alive."""
    return bool(await database(f"select name from runtime.workers where {ALIVE} limit 1"))


async def unattended(database: Database, prefix: str = "", most: int = 100) -> list[tuple[str, int]]:
    """Returns some of the busy runs that no living worker has, each with its turn."""
    return await database(
        f"select run, epoch / %(turn)s from runtime.tasks where {UNATTENDED} and starts_with(run, %(prefix)s)"
        " order by random() limit %(most)s",
        prefix=prefix, turn=TURN, most=most,
    )  # fmt: skip


async def request_stop(database: Database, prefix: str) -> list[str]:
    """Asks the workers to interrupt the busy runs whose ids start with `prefix`, and returns those."""
    rows = await database(
        "insert into runtime.stops select run, epoch / %(turn)s from runtime.tasks"
        " where busy and starts_with(run, %(prefix)s)"
        " on conflict (run) do update set turn = excluded.turn returning run",
        prefix=prefix, turn=TURN,
    )  # fmt: skip
    return [run for (run,) in rows]
