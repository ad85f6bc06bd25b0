"""Takes runs from Temporal, a limited number at a time, executes them, and sends their heartbeats."""

import asyncio
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import timedelta
from itertools import count
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

import anyio
from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker as Poller

from runtime.adapters import disk
from runtime.adapters.environments.containers import records
from runtime.adapters.environments.scripts import quarantine
from runtime.adapters.postgres.database import Database
from runtime.adapters.postgres.leases import TURN, Fenced, Lease
from runtime.adapters.secrets.keys import Secrets
from runtime.app.batch.gate import Backoff, Gate
from runtime.app.batch.totals import Totals
from runtime.app.batch.workspaces import Workspaces
from runtime.app.cluster import heartbeats
from runtime.app.cluster.attempt import RunAttempt
from runtime.app.cluster.orders import order_of
from runtime.app.cluster.queue import ATTEMPT, QUEUE, Queue, TurnWorkflow
from runtime.errors import Failure, InputError

BEATS_PER_TIMEOUT, LEAVE_SECONDS = 5, 5


class Controls(NamedTuple):
    """The ways to end an attempt."""

    stop: anyio.CancelScope
    """It interrupts the run, which logs that."""
    cut: anyio.CancelScope
    """It leaves the run as after a crash."""


class Worker:
    """A process that executes the cluster's runs in `folder`, and reports its progress to `notify`.

    Temporal gives it runs, but cannot take one back: that is for Postgres to say, with each heartbeat.
    """

    def __init__(self, queue: Queue, folder: Path, notify: Callable[[str], None]) -> None:
        self.name = f"{os.uname().nodename}:{os.getpid()}"
        self._queue, self._folder, self._notify = queue, folder, notify
        self._checkouts = Workspaces(folder / "clones")
        self._gates: dict[str, Gate] = defaultdict(lambda: Gate(Totals(), Backoff()))
        self._folder_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._held: dict[Lease, Controls] = {}
        self._database, self._leaving = Database(queue.database.url), False

    @asynccontextmanager
    async def serving(self, at_once: int) -> AsyncIterator[None]:
        """Takes runs while the context is open. Leaving cuts them off as a crash would, and Temporal reassigns them."""
        for left_behind in self._folder.glob("runs/*"):
            await self._clear(left_behind)
        await heartbeats.beat(self._database, self.name, at_once, [])
        async with Poller(
            self._queue.client, task_queue=QUEUE, workflows=[TurnWorkflow], activities=[self._take], identity=self.name,
            max_concurrent_activities=at_once, max_heartbeat_throttle_interval=timedelta(seconds=0.1),
            max_cached_workflows=0, disable_eager_activity_execution=True,  # no run is tied to a worker
        ), anyio.create_task_group() as background:  # fmt: skip
            background.start_soon(self._beat, at_once)
            background.start_soon(self._requeue_lost, at_once)
            try:
                yield
            finally:
                self._leaving = True
                for scope in background.cancel_scope, *(controls.cut for controls in self._held.values()):
                    scope.cancel()
        with anyio.move_on_after(LEAVE_SECONDS), suppress(Failure):
            await heartbeats.leave(self._database, self.name)

    async def _beat(self, slots: int) -> None:
        """Sends heartbeats to Postgres, and ends the attempts that it says are stopped or superseded."""
        while True:
            await anyio.sleep(min(heartbeats.BEAT_SECONDS, self._queue.failover_seconds / BEATS_PER_TIMEOUT))
            held = dict(self._held)
            with suppress(Failure):  # each run waits out an outage by itself
                found = await heartbeats.beat(self._database, self.name, slots, [lease.run for lease in held])
                for lease, controls in held.items():
                    epoch, is_stopped = found.get(lease.run, (None, False))
                    if epoch != lease.epoch:
                        controls.cut.cancel()
                    elif is_stopped:
                        controls.stop.cancel()

    async def _requeue_lost(self, slots: int) -> None:
        """Queues again the runs that Temporal has lost. While a worker has room, few others are unattended."""
        # Not the queue's own connection, which waits out an outage and then gives up for good.
        queue = Queue(self._database, self._queue.client, self._queue.failover_seconds)
        while True:
            await anyio.sleep(queue.failover_seconds)
            with suppress(Failure):
                for run, turn in await heartbeats.unattended(self._database) if len(self._held) < slots else ():
                    if await queue.resubmit_if_lost(run, turn):
                        self._notify(f"{run}: queued again, since Temporal had lost it")

    @activity.defn(name=ATTEMPT)
    async def _take(self, run: str, turn: int) -> None:
        info = activity.info()
        lease = Lease(self._queue.database.patient(), run, turn * TURN + info.attempt)
        beat = (info.heartbeat_timeout or timedelta(0)).total_seconds() / BEATS_PER_TIMEOUT
        try:
            # Temporal cancels this task in asyncio's way, which no shield stops. So the work is in a child.
            async with anyio.create_task_group() as group:
                group.start_soon(self._run_attempt, lease, group.cancel_scope)
                while True:
                    activity.heartbeat()
                    await self._sleep(beat, group.cancel_scope)
        except* Exception as errors:
            self._notify(Secrets().mask_text(f"{run}: given up here. {errors.exceptions[0]}"))
            raise ApplicationError("The worker's output says why.") from None  # its history holds ids alone

    async def _sleep(self, seconds: float, scope: anyio.CancelScope) -> None:
        """Sleeps between Temporal's heartbeats, and ignores a cancellation that comes from Temporal."""
        try:
            await anyio.sleep(seconds)
        except asyncio.CancelledError:
            if scope.cancel_called or self._leaving or not (task := asyncio.current_task()):
                raise
            task.uncancel()

    async def _run_attempt(self, lease: Lease, scope: anyio.CancelScope) -> None:
        if await lease.claim(self.name):
            controls = self._held[lease] = Controls(anyio.CancelScope(), anyio.CancelScope())
            try:
                with controls.cut:
                    await self._execute(lease, controls.stop)
            finally:
                del self._held[lease]
            if controls.cut.cancelled_caught:
                raise Failure("This worker is stopping.") if self._leaving else Fenced(lease.run)
        scope.cancel()

    async def _execute(self, lease: Lease, stop: anyio.CancelScope) -> None:
        order, files = await order_of(lease.database, lease.run)
        folder = self._folder / "runs" / lease.run
        # After a freeze, this worker may be given a run that it is still letting go of.
        async with self._folder_locks.setdefault(lease.run, asyncio.Lock()):
            self._notify(f"{lease.run}: taken over" if lease.epoch % TURN > 1 else f"{lease.run}: taken")
            try:
                gate = self._gates[order.job.batch]
                result = await RunAttempt(lease, order, files, folder, stop).execute(self._checkouts, gate)
                self._notify(f"{lease.run}: {result.status}")
            finally:
                with anyio.CancelScope(shield=True):
                    await self._clear(folder)

    async def _clear(self, folder: Path) -> None:
        try:
            await records.remove_containers(folder / "home", folder.name)
        except Failure as error:
            self._notify(str(error))
        await anyio.to_thread.run_sync(quarantine.remove, str(folder))


@contextmanager
def own_folder(home: Path) -> Iterator[Path]:
    """Locks and yields the first worker folder that is free, so that machines set up alike give a run the same path."""
    for number in count(1):
        folder = home.resolve() / "workers" / str(number)
        try:
            for needed in home, folder:
                needed.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = open(folder / "lock", "ab")  # noqa: SIM115
        except OSError as error:
            raise InputError(f"Cannot use {folder}: {error.strerror}. RUNTIME_HOME names another folder.") from None
        with lock:
            if disk.try_lock(lock):
                yield folder
                return
