"""Takes runs from Temporal, a limited number at a time, executes them, and sends their heartbeats."""

import asyncio
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from datetime import timedelta
from itertools import count
from pathlib import Path
from weakref import WeakValueDictionary

import anyio
from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker as Poller

from runtime.adapters import disk
from runtime.adapters.environments import containers, quarantine
from runtime.adapters.postgres.leases import TURN, Lease
from runtime.adapters.secrets.keys import Secrets
from runtime.app.batch.gate import Gate, Pace
from runtime.app.batch.totals import Totals
from runtime.app.batch.workspaces import Workspaces
from runtime.app.cluster.attempt import Attempt
from runtime.app.cluster.orders import order_of
from runtime.app.cluster.queue import Queue
from runtime.app.cluster.workflow import ATTEMPT, QUEUE, Turn
from runtime.errors import Failure, InputError

BEATS_PER_TIMEOUT = 5


class Worker:
    """A process that executes the cluster's runs in `folder`, and reports its progress to `notify`."""

    def __init__(self, queue: Queue, folder: Path, tell: Callable[[str], None]) -> None:
        self.name = f"{os.uname().nodename}:{os.getpid()}"
        self._queue, self._folder, self._tell = queue, folder, tell
        self._checkouts = Workspaces(folder / "clones")
        self._gates: dict[str, Gate] = defaultdict(lambda: Gate(Totals(), Pace()))
        self._places: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def serving(self, at_once: int) -> AsyncIterator[None]:
        """Takes runs while the context is open. Leaving cuts them off as a crash would, and Temporal reassigns them."""
        for left_behind in self._folder.glob("runs/*"):
            await self._clear(left_behind)
        async with Poller(
            self._queue.client, task_queue=QUEUE, workflows=[Turn], activities=[self._take], identity=self.name,
            max_concurrent_activities=at_once, max_heartbeat_throttle_interval=timedelta(seconds=0.1),
            max_cached_workflows=0, disable_eager_activity_execution=True,  # no run is tied to a worker
        ):  # fmt: skip
            yield

    @activity.defn(name=ATTEMPT)
    async def _take(self, run: str, turn: int) -> None:
        info = activity.info()
        lease = Lease(self._queue.database.patient(), run, turn * TURN + info.attempt)
        stop, beat = anyio.CancelScope(), (info.heartbeat_timeout or timedelta(0)).total_seconds() / BEATS_PER_TIMEOUT
        try:
            # Temporal cancels this task in asyncio's way, which no shield stops. Its child is cancelled in anyio's.
            async with anyio.create_task_group() as group:
                group.start_soon(self._carry_on, lease, group.cancel_scope, stop)
                while True:
                    activity.heartbeat()
                    await _sleep(beat, stop)
        except* Exception as errors:
            self._tell(Secrets().mask_text(f"{run}: given up here. {errors.exceptions[0]}"))
            raise ApplicationError("The worker's output says why.") from None  # its history holds ids alone

    async def _carry_on(self, lease: Lease, beating: anyio.CancelScope, stop: anyio.CancelScope) -> None:
        if await lease.claim(self.name):
            order, files = await order_of(lease.database, lease.run)
            folder = self._folder / "runs" / lease.run
            # After a freeze, this worker may be given a run that it is still letting go of.
            async with self._places.setdefault(lease.run, asyncio.Lock()):
                self._tell(f"{lease.run}: taken" + " over" * (lease.epoch % TURN > 1))
                try:
                    gate = self._gates[order.job.batch]
                    result = await Attempt(lease, order, files, folder, stop).carry_out(self._checkouts, gate)
                    self._tell(f"{lease.run}: {result.status}")
                finally:
                    with anyio.CancelScope(shield=True):
                        await self._clear(folder)
        beating.cancel()

    async def _clear(self, folder: Path) -> None:
        try:
            await containers.discard(folder / "home", folder.name)
        except Failure as error:
            self._tell(str(error))
        await anyio.to_thread.run_sync(quarantine.remove, str(folder))


async def _sleep(seconds: float, stop: anyio.CancelScope) -> None:
    """Sleeps between heartbeats.

    A user's cancellation goes to `stop`, so that the run can log it. Any other cuts the run off.
    """
    try:
        await anyio.sleep(seconds)
    except asyncio.CancelledError:
        why, task = activity.cancellation_details(), asyncio.current_task()
        if stop.cancel_called or not (why and why.cancel_requested and task):
            raise
        task.uncancel()
        stop.cancel()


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
