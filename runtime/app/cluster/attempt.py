"""One worker's attempt at one run."""

from functools import partial
from pathlib import Path

import anyio
import msgspec
from msgspec.structs import replace

from runtime.adapters.postgres.leases import Lease
from runtime.adapters.postgres.snapshots import SharedSnapshots
from runtime.adapters.postgres.store import PostgresBlobs, PostgresStore
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.secrets.settings import unmasked_settings
from runtime.app.agent import Agent
from runtime.app.batch.gate import Gate
from runtime.app.batch.jobs import BatchJob
from runtime.app.batch.results import TaskResult
from runtime.app.batch.work import run_job
from runtime.app.batch.workspaces import Workspaces
from runtime.app.cluster.budget import Budgeted
from runtime.app.cluster.orders import Order
from runtime.app.cluster.workspace import Workspace
from runtime.app.config.check import flattened
from runtime.app.config.layers import Layer
from runtime.app.config.load import load
from runtime.app.run import Run
from runtime.app.services import Services
from runtime.core import patch
from runtime.core.fold import state_of
from runtime.errors import Failure
from runtime.schemas import events as ev
from runtime.schemas.config import SnapshotsConfig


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
            result = await run_job(job, agent, checkouts, self._drive, *unlogged, by=order.by)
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
