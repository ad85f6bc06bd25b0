"""One worker's go at one run. It begins with an empty folder and leaves none, so all that counts is in Postgres."""

import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path

import anyio
import msgspec
from msgspec.structs import replace

from runtime.adapters.agent import Agent
from runtime.adapters.batch import patches
from runtime.adapters.batch.gate import Gate
from runtime.adapters.batch.jobs import Job
from runtime.adapters.batch.results import Result
from runtime.adapters.batch.work import perform
from runtime.adapters.batch.workspaces import Workspaces
from runtime.adapters.cluster.budget import Budgeted
from runtime.adapters.cluster.leases import Lease
from runtime.adapters.cluster.orders import Order
from runtime.adapters.cluster.snapshots import SharedSnapshots
from runtime.adapters.cluster.store import PostgresBlobs, PostgresStore
from runtime.adapters.cluster.workspace import Workspace
from runtime.adapters.config.check import flattened
from runtime.adapters.config.layers import Layer
from runtime.adapters.config.load import load
from runtime.adapters.environments.protocol import Environment
from runtime.adapters.logs.archive import Archive
from runtime.adapters.run import Run
from runtime.adapters.secrets import Secrets, revealed
from runtime.core import patch
from runtime.core.fold import state_of
from runtime.errors import Failure
from runtime.schemas import events as ev
from runtime.schemas.config import SnapshotsConfig

CHANGES = "changes.patch"
"""A workspace inside an image travels as this file, in the folder that such a run does not use."""


class Attempt:
    def __init__(self, lease: Lease, order: Order, files: bytes | None, folder: Path, stop: anyio.CancelScope) -> None:
        """Cancelling `stop` interrupts the run, which logs that."""
        self._lease, self._order, self._home, self._stop = lease, order, folder / "home", stop
        self._job = _moved(order.job, folder / "workspace")
        self._workspace = Workspace(SharedSnapshots(self._home, lease.database), lease, Path(self._job.cwd), files)
        self._workspace.limits = msgspec.convert(order.settings["snapshots"], SnapshotsConfig)

    async def carry_out(self, checkouts: Workspaces, gate: Gate) -> Result:
        """It raises only if the result cannot be stored, and then Temporal has it tried again."""
        lease, order, job = self._lease, self._order, self._job
        store, state = PostgresStore(lease.database), None
        try:
            state = state_of(await store.read(job.run)) if await store.has(job.run) else None
            agent = self._agent(bool(state), gate)
            await checkouts.make(job)
            await self._workspace.restore()
        except (Failure, OSError) as error:
            result = Result.of(job, state) if state else Result.unstarted(job, "failed")
            result = replace(result, status="failed", reason=str(error))
        else:
            unheard = (order.message, order.answer) if state and state.seq == order.after else (None, None)
            result = await perform(job, agent, checkouts, self._attend, *unheard)
        await lease.finish(Secrets().mask(msgspec.json.encode(replace(result, cwd=""))))
        return result

    def _agent(self, logged: bool, gate: Gate) -> Agent:
        """Each secret that the settings speak of is this worker's own."""
        order, lease = self._order, self._lease
        own = flattened(patch.tree(load([self._job.layer()]).config))
        layers = order.changes if logged else [Layer("the batch", order.settings)]
        agent = Agent(*(layer._replace(values=revealed(layer.values, own)) for layer in layers))
        agent.kit = agent.kit._replace(
            archive=self._archive, entered=self._entered,
            models=lambda models: gate.around(Budgeted(lease, order.batch, models)),
        )  # fmt: skip
        return agent

    def _archive(self, mask: Callable[[bytes], bytes]) -> Archive:
        database, archive = self._lease.database, Archive(self._home)
        archive.cluster, archive.blobs = database, PostgresBlobs(database)
        archive.store = PostgresStore(database, self._lease, mask, self._workspace.before_logging)
        return archive

    async def _attend(self, run: Run) -> None:
        self._workspace.limits = run.state.config.snapshots
        if note := self._workspace.note(copied=bool(self._order.job.task.cwd), inside=self._job.inside):
            run.post(ev.Noted(note))
        with self._stop:
            await run.rest()

    async def _entered(self, environment: Environment) -> None:
        if environment.shares_files:
            return
        file, stray = self._workspace.folder / CHANGES, f"{environment.workspace}/.runtime-{CHANGES}"
        self._workspace.gather = partial(_save_changes, environment, file)
        try:
            await patches.remember(environment)
        except Failure:  # it is no repository, which each try at storing it will find, and the model be told
            return
        if file.exists() and file.stat().st_size:
            said: list[bytes] = []
            await environment.write(stray, file.read_bytes())
            apply = f"git apply --whitespace=nowarn {shlex.quote(stray)} && rm {shlex.quote(stray)}"
            if await environment.run(apply, said.append):
                raise Failure(f"The run's changes do not fit this worker's image: {b''.join(said)[-500:]!r}")


async def _save_changes(environment: Environment, file: Path) -> None:
    file.write_bytes(await patches.changes_in(environment))


def _moved(job: Job, folder: Path) -> Job:
    """Its task names the folder, so that `perform` takes that as it is."""
    ceiling = {} if job.inside else {"env": {"GIT_CEILING_DIRECTORIES": str(folder.parent)}}
    environment = job.environment | ceiling | {"cwd": str(folder)}
    return replace(job, cwd=str(folder), task=replace(job.task, cwd=str(folder)), environment=environment)
