"""The `runtime.tasks` table: what a worker is asked to do with each run, and the result."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from runtime.adapters.postgres.database import Database
from runtime.adapters.postgres.leases import TURN
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.secrets.settings import masked_settings
from runtime.app.batch.jobs import BatchJob
from runtime.app.batch.results import TaskResult
from runtime.app.config.layers import Layer, Tree
from runtime.errors import InputError
from runtime.schemas import events as ev


class Order(msgspec.Struct, frozen=True):
    """What a worker is asked to do with a run."""

    job: BatchJob
    settings: Tree
    """All the settings, to start the run with."""
    changes: Sequence[Layer] = ()
    """The settings to resume it with."""
    message: ev.UserMessage | None = None
    answer: tuple[bool, str] | None = None
    after: int = 0
    """The end of the log when the user gave that input. If the log is longer, it holds the input."""
    by: str = ""
    """Who gave the answer."""

    def encoded(self) -> bytes:
        """Returns the order as JSON, with every secret masked."""
        changes = [layer._replace(values=masked_settings(layer.values)) for layer in self.changes]
        order = msgspec.structs.replace(self, settings=masked_settings(self.settings), changes=changes)
        return Secrets().mask(msgspec.json.encode(order))


class TaskStatus(NamedTuple):
    """A run's latest turn, whether it is queued or running, its worker, and its result."""

    turn: int
    busy: bool
    worker: str | None
    result: TaskResult | None


async def order_of(database: Database, run: str) -> tuple[Order, bytes | None]:
    """Returns a run's order and its stored workspace."""
    rows = await database('select "order", files from runtime.tasks where run = %(run)s', run=run)
    if not rows:
        raise InputError(f"Run {run} is a subagent's. Resume the run that delegated to it.")
    return msgspec.json.decode(rows[0][0], type=Order), rows[0][1]


async def task_statuses(database: Database, runs: Sequence[str]) -> dict[str, TaskStatus]:
    """Returns the status of each of these runs that the cluster has."""
    rows = await database(
        "select run, epoch, busy, worker, result from runtime.tasks where run = any(%(runs)s)", runs=list(runs)
    )
    return {
        run: TaskStatus(epoch // TURN, busy, worker, result and msgspec.json.decode(result, type=TaskResult))
        for run, epoch, busy, worker, result in rows
    }


async def place(database: Database, order: Order, turn: int, files: bytes | None = None) -> bool:
    """Begins that turn, and returns False if somebody else has. `files` are what a new run starts with."""
    statement = """
        insert into runtime.tasks (run, epoch, busy, "order", files)
        values (%(run)s, %(epoch)s, true, %(order)s, %(files)s)
        on conflict (run) do update set
            epoch = excluded.epoch, busy = true, "order" = excluded."order", worker = null, result = null,
            files = coalesce(excluded.files, tasks.files)
        where tasks.epoch < excluded.epoch or tasks.epoch = excluded.epoch and tasks."order" = excluded."order"
        returning run"""
    values = {"run": order.job.run, "order": order.encoded(), "files": files}
    return bool(await database(statement, epoch=turn * TURN, **values))


async def any_busy(database: Database, prefix: str) -> bool:
    """Returns whether a run whose id starts with `prefix` is queued or at work."""
    statement = "select run from runtime.tasks where busy and starts_with(run, %(prefix)s) limit 1"
    return bool(await database(statement, prefix=prefix))


async def withdraw(database: Database, prefix: str, at_work: bool = True) -> list[tuple[str, int]]:
    """Ends the turns of the busy runs whose ids start with `prefix`, and returns them.

    Their workers can write no more. With `at_work` false, only queued runs are withdrawn.
    """
    return await database(
        "update runtime.tasks set epoch = epoch | %(last)s, busy = false, worker = null"
        " where busy and starts_with(run, %(prefix)s) and (%(at_work)s or worker is null)"
        " returning run, epoch / (%(last)s + 1)",
        prefix=prefix, last=TURN - 1, at_work=at_work,
    )  # fmt: skip


async def workloads(database: Database) -> dict[str | None, int]:
    """Returns how many runs each worker has. Queued runs are counted under None."""
    return dict(await database("select worker, count(*) from runtime.tasks where busy group by worker order by worker"))
