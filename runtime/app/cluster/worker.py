"""Takes runs from Temporal, a limited number at a time, executes them, and sends their heartbeats."""

import asyncio
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from datetime import timedelta
from functools import partial
from itertools import count
from pathlib import Path
from weakref import WeakValueDictionary

import anyio
import msgspec
from msgspec.structs import replace
from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker as Poller

from runtime.adapters import disk
from runtime.adapters.environments import containers, quarantine
from runtime.adapters.postgres.leases import TURN, Lease
from runtime.adapters.postgres.snapshots import SharedSnapshots
from runtime.adapters.postgres.store import PostgresBlobs, PostgresStore
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.secrets.settings import unmasked_settings
from runtime.app.agent import Agent
from runtime.app.batch.jobs import BatchJob
from runtime.app.batch.results import TaskResult
from runtime.app.batch.totals import Backoff, Gate, Totals
from runtime.app.batch.work import run_job
from runtime.app.batch.workspaces import Workspaces
from runtime.app.cluster.budget import Budgeted
from runtime.app.cluster.orders import Order, order_of
from runtime.app.cluster.queue import ATTEMPT, QUEUE, Queue, TurnWorkflow
from runtime.app.cluster.workspace import Workspace
from runtime.app.config.check import flattened
from runtime.app.config.layers import Layer
from runtime.app.config.load import load
from runtime.app.run import Run
from runtime.app.services import Services
from runtime.core import patch
from runtime.core.fold import state_of
from runtime.errors import Failure, InputError
from runtime.schemas import events as ev
from runtime.schemas.config import SnapshotsConfig

BEATS_PER_TIMEOUT = 5


class Worker:
    """A process that executes the cluster's runs in `folder`, and reports its progress to `notify`."""

    def __init__(self, queue: Queue, folder: Path, notify: Callable[[str], None]) -> None:
        self.name = f"{os.uname().nodename}:{os.getpid()}"
        self._queue, self._folder, self._notify = queue, folder, notify
        self._checkouts = Workspaces(folder / "clones")
        self._gates: dict[str, Gate] = defaultdict(lambda: Gate(Totals(), Backoff()))
        self._folder_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def serving(self, at_once: int) -> AsyncIterator[None]:
        """Takes runs while the context is open. Leaving cuts them off as a crash would, and Temporal reassigns them."""
        for left_behind in self._folder.glob("runs/*"):
            await self._clear(left_behind)
        async with Poller(
            self._queue.client, task_queue=QUEUE, workflows=[TurnWorkflow], activities=[self._take], identity=self.name,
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
                group.start_soon(self._run_attempt, lease, group.cancel_scope, stop)
                while True:
                    activity.heartbeat()
                    await _sleep(beat, stop)
        except* Exception as errors:
            self._notify(Secrets().mask_text(f"{run}: given up here. {errors.exceptions[0]}"))
            raise ApplicationError("The worker's output says why.") from None  # its history holds ids alone

    async def _run_attempt(self, lease: Lease, heartbeats: anyio.CancelScope, stop: anyio.CancelScope) -> None:
        if await lease.claim(self.name):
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
        heartbeats.cancel()

    async def _clear(self, folder: Path) -> None:
        try:
            await containers.discard(folder / "home", folder.name)
        except Failure as error:
            self._notify(str(error))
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


class RunAttempt:
    """One worker's attempt at one run. It starts with an empty folder and leaves none: all state is in Postgres."""

    def __init__(self, lease: Lease, order: Order, files: bytes | None, folder: Path, stop: anyio.CancelScope) -> None:
        """Prepares the attempt in `folder`. Cancelling `stop` interrupts the run, which logs that."""
        self._lease, self._order, self._home, self._stop = lease, order, folder / "home", stop
        self._job = _moved(order.job, folder / "workspace")
        self._snapshots = SharedSnapshots(self._home, lease.database)
        self._workspace = Workspace(self._snapshots, lease, Path(self._job.cwd), files, self._job.inside)
        self._workspace.configure(msgspec.convert(order.settings["snapshots"], SnapshotsConfig))

    async def execute(self, checkouts: Workspaces, gate: Gate) -> TaskResult:
        """Restores the workspace, runs the job, and stores its result.

        It raises only if the result cannot be stored, and then Temporal retries it.
        """
        lease, order, job = self._lease, self._order, self._job
        store, state = PostgresStore(lease.database), None
        try:
            state = state_of(await store.read(job.run)) if await store.has(job.run) else None
            agent = self._agent(bool(state), gate)
            await self._workspace.restore(await checkouts.create(job, self._workspace.files.commit))
        except (Failure, OSError) as error:
            result = TaskResult.of(job, state) if state else TaskResult.unstarted(job, "failed")
            result = replace(result, status="failed", reason=str(error))
        else:
            unlogged = (order.message, order.answer) if state and state.seq == order.after else (None, None)
            result = await run_job(job, agent, checkouts, self._drive, *unlogged)
            if result.status == "done" and (why := self._workspace.files.behind) and not job.inside:
                result = replace(result, status="failed", reason=f"The run ended, but its files cannot be kept. {why}")
        await lease.finish(Secrets().mask(msgspec.json.encode(replace(result, cwd=""))))
        return result

    def _agent(self, logged: bool, gate: Gate) -> Agent:
        """Returns the agent for the order, with each masked secret filled in from this worker's own settings."""
        order, lease = self._order, self._lease
        own = flattened(patch.tree(load([self._job.layer()]).config))
        layers = order.changes if logged else [Layer("the batch", order.settings)]
        services = Services(
            home=self._home,
            store=PostgresStore(lease.database, lease, self._workspace.before_logging),
            blobs=PostgresBlobs(lease.database),
            snapshots=self._snapshots,
            middleware=(partial(Budgeted, lease, order.job.batch), gate.around),
            environment_hooks=(self._workspace.enter,),
        )
        return Agent(
            *(layer._replace(values=unmasked_settings(layer.values, own)) for layer in layers), services=services
        )

    async def _drive(self, run: Run) -> None:
        self._workspace.configure(run.state.config.snapshots)
        if note := self._workspace.note(copied=bool(self._order.job.task.cwd)):
            run.client.post(ev.Noted(note))
        with self._stop:
            await run.client.rest()


def _moved(job: BatchJob, folder: Path) -> BatchJob:
    """Returns the job moved to `folder`. Its task names the folder too, so that `run_job` does not create one."""
    ceiling = {} if job.inside else {"env": {"GIT_CEILING_DIRECTORIES": str(folder.parent)}}
    environment = job.environment | ceiling | {"cwd": str(folder)}
    return replace(job, cwd=str(folder), task=replace(job.task, cwd=str(folder)), environment=environment, copy_of="")
