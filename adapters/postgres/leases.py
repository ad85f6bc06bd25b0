"""The right to write a run. Temporal decides who has it; its epoch lets Postgres refuse whoever had it before."""

from dataclasses import dataclass
from typing import Any, ClassVar

from runtime.adapters.postgres.database import Database
from runtime.errors import Failure

TURN = 1 << 32
"""An epoch is a turn, which a person begins, times this; plus the number of Temporal's attempt at that turn."""
HELD = "exists (select from runtime.tasks where run = %(task)s and epoch = %(epoch)s for share)"
"""The lock makes a takeover wait for the statement, so that the next holder reads all that this one wrote."""


class Fenced(Failure):
    """A write was refused, since its lease is no longer the current one."""

    def __init__(self, run: str) -> None:
        super().__init__(f"Run {run} has been stopped, or has gone to another worker.")


@dataclass(frozen=True)
class Lease:
    """A worker's right to write a run and its subagents."""

    database: Database
    run: str
    epoch: int
    held: ClassVar[str] = HELD

    async def claim(self, worker: str) -> bool:
        """Takes the lease, and returns whether it could.

        It cannot if the turn is over or a later attempt has begun, so a worker that was frozen cannot oust its
        successor.
        """
        return bool(
            await self.ask(
                "update runtime.tasks set epoch = %(epoch)s, worker = %(worker)s"
                " where run = %(task)s and busy and epoch between %(first)s and %(epoch)s returning run",
                worker=worker, first=self.epoch - self.epoch % TURN,
            )
        )  # fmt: skip

    async def ask(self, statement: str, **values: Any) -> list[Any]:
        """Runs a statement with the lease's `task` and `epoch` among its values."""
        return await self.database(statement, task=self.run, epoch=self.epoch, **values)

    async def keep_files(self, files: bytes) -> None:
        """Stores the task's `files` record, or raises `Fenced`."""
        await self._set("files = %(files)s", files=files)

    async def finish(self, result: bytes) -> None:
        """Stores the task's result and ends the turn, or raises `Fenced`."""
        await self._set("result = %(result)s, busy = false, worker = null", result=result)

    async def _set(self, changes: str, **values: Any) -> None:
        statement = f"update runtime.tasks set {changes} where run = %(task)s and epoch = %(epoch)s returning run"
        if not await self.ask(statement, **values):
            raise Fenced(self.run)
