"""Submits runs to workers, through Temporal."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import anyio
from temporalio import workflow
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.common import RetryPolicy
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from runtime.adapters.postgres.database import Database
from runtime.app.cluster import heartbeats, orders
from runtime.errors import Failure, InputError

QUEUE, ATTEMPT = "runtime", "attempt"
CONNECT_SECONDS = 15
FAILOVER_SECONDS = 30.0
POLL_SECONDS = 0.1


@workflow.defn(name="turn", sandboxed=False)
class TurnWorkflow:
    """The Temporal workflow of one turn of a run. Temporal knows only its id, and that a worker must finish it."""

    @workflow.run
    async def run(self, run: str, turn: int, failover_seconds: float) -> None:
        """Retries the attempt activity until a worker completes it."""
        await workflow.execute_activity(
            ATTEMPT, args=[run, turn], start_to_close_timeout=timedelta(days=365),
            heartbeat_timeout=timedelta(seconds=failover_seconds),
            retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=failover_seconds)),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )  # fmt: skip


@dataclass(frozen=True)
class Queue:
    """The connections to a cluster's Postgres and Temporal."""

    database: Database
    client: Client
    failover_seconds: float

    @classmethod
    async def connect(cls, database: Database) -> Self:
        """Connects to both servers, which must answer now. Later queries wait out a database outage."""
        seconds = _failover_seconds()
        await database("select run from runtime.tasks limit 0")
        try:
            settings = ClientConfig.load_client_connect_config()
            if not settings.get("target_host"):
                raise InputError("Set TEMPORAL_ADDRESS to the HOST:PORT of the cluster's Temporal.")
            with anyio.fail_after(CONNECT_SECONDS):
                client = await Client.connect(**settings)
                await client.count_workflows("WorkflowId = 'none'")  # the namespace may be wrong
        except (RuntimeError, ValueError, TimeoutError, RPCError) as error:
            why = str(error).partition("\n")[0][:300] or "It does not answer."
            raise Failure(f"Cannot use the Temporal that TEMPORAL_ADDRESS names: {why}") from None
        return cls(database.patient(), client, seconds)

    async def submit(self, order: orders.Order, turn: int, files: bytes | None = None) -> bool:
        """Stores the order and starts its workflow. Returns False if somebody else has begun that turn."""
        if placed := await orders.place(self.database, order, turn, files):
            with _temporal_errors(), suppress(WorkflowAlreadyStartedError):
                arguments = order.job.run, turn, self.failover_seconds
                await self.client.start_workflow(
                    TurnWorkflow.run, args=arguments, id=_id(*arguments[:2]), task_queue=QUEUE
                )
        return placed

    async def resubmit_if_lost(self, run: str, turn: int) -> bool:
        """Submits a busy run again if it has neither a worker nor a workflow.

        That follows a crash in the middle of `submit`, or a cancellation in Temporal alone.
        """
        if (run, turn) not in await heartbeats.unattended(self.database, run):
            return False
        with _temporal_errors():
            described = await self.client.get_workflow_handle(_id(run, turn)).describe()
            if described.status == WorkflowExecutionStatus.RUNNING:
                return False
        order, _ = await orders.order_of(self.database, run)
        return (await orders.task_statuses(self.database, [run]))[run].busy and await self.submit(order, turn + 1)

    async def stop(self, prefix: str) -> list[str]:
        """Interrupts the runs whose ids start with `prefix`, and returns their ids.

        Workers get the failover time to log the interruption. Then their runs are cut off.
        """
        queued = await self._cut_off(prefix, at_work=False)
        at_work = await heartbeats.request_stop(self.database, prefix)
        with anyio.move_on_after(self.failover_seconds):
            while await orders.any_busy(self.database, prefix):
                await anyio.sleep(POLL_SECONDS)
        await self._cut_off(prefix, at_work=True)
        return [run for run, _ in queued] + at_work

    async def _cut_off(self, prefix: str, at_work: bool) -> list[tuple[str, int]]:
        for run, turn in (turns := await orders.withdraw(self.database, prefix, at_work)):
            with _temporal_errors():
                await self.client.get_workflow_handle(_id(run, turn)).terminate()
        return turns


def _id(run: str, turn: int) -> str:
    return f"{run}/{turn}"


@contextmanager
def _temporal_errors() -> Iterator[None]:
    """Turns Temporal's errors into `Failure`, and ignores a workflow that does not exist."""
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise Failure(f"Temporal failed: {error}. Once that is fixed, run the same command.") from None


def _failover_seconds() -> float:
    with suppress(ValueError):
        if 1 <= (seconds := float(os.environ.get("RUNTIME_FAILOVER_SECONDS") or FAILOVER_SECONDS)) <= 86400:
            return seconds
    raise InputError("RUNTIME_FAILOVER_SECONDS takes a number from 1 to 86400.")
