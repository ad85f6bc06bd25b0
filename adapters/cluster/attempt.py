"""One worker's go at one run. It begins with an empty folder and leaves none, so all that counts is in Postgres."""

import shlex
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path
from typing import Any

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
    def __init__(self, lease: Lease, order: Order, files: bytes | None, folder: Path) -> None:
        self._lease, self._order, self._home = lease, order, folder / "home"
        self._job = _moved(order.job, folder / "workspace")
        self._workspace = Workspace(SharedSnapshots(self._home, lease.database), lease, Path(self._job.cwd), files)
        self._workspace.limits = msgspec.convert(order.settings["snapshots"], SnapshotsConfig)

    async def carry_out(self, checkouts: Workspaces, gate: Gate) -> Result:
        """It raises only if the result cannot be stored, and then Temporal has it tried again."""
        lease, job = self._lease, self._job
        store, state = PostgresStore(lease.database), None
        try:
            state = state_of(await store.read(job.run)) if await store.has(job.run) else None
            agent = self._agent(state.seq if state else 0, gate)
            await checkouts.make(job)
            await self._workspace.restore()
        except (Failure, OSError) as error:
            result = Result.of(job, state) if state else Result.unstarted(job, "failed")
            result = replace(result, status="failed", reason=str(error))
        else:
            result = await perform(job, agent, checkouts, self._attend)
        await lease.finish(Secrets().mask(msgspec.json.encode(replace(result, cwd=""))))
        return result

    def _agent(self, logged: int, gate: Gate) -> Agent:
        """Each secret that the settings speak of is this worker's own."""
        order, database = self._order, self._lease.database
        own = flattened(patch.tree(load([self._job.layer()]).config))
        layers = order.changes if logged else [Layer("the batch", order.settings)]
        agent = _Ordered(*(layer._replace(values=revealed(layer.values, own)) for layer in layers))
        agent.order = order if logged == order.after else replace(order, message=None, answer=None)
        agent.entered = self._entered
        agent.kit = agent.kit._replace(
            archive=self._archive, models=lambda models: gate.around(Budgeted(database, order.batch, models))
        )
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


class _Ordered(Agent):
    """It adds what the order says to the way that a batch opens a run."""

    order: Order
    entered: Callable[[Environment], Any]

    def start(self, *task: Any, **options: Any) -> AbstractAsyncContextManager[Run]:  # type: ignore[override]
        self._watch()
        return super().start(*task, **options)

    def resume(self, name: str) -> AbstractAsyncContextManager[Run]:  # type: ignore[override]
        self._watch()
        return super().resume(name, self.order.message or "", answer=self.order.answer)

    def _watch(self) -> None:
        first = self.kit.entered

        async def entered(environment: Environment) -> None:
            if first:
                await first(environment)
            await self.entered(environment)

        self.kit = self.kit._replace(entered=entered)


async def _save_changes(environment: Environment, file: Path) -> None:
    file.write_bytes(await patches.changes_in(environment))


def _moved(job: Job, folder: Path) -> Job:
    """Its task names the folder, so that `perform` takes that as it is."""
    ceiling = {} if job.inside else {"env": {"GIT_CEILING_DIRECTORIES": str(folder.parent)}}
    environment = job.environment | ceiling | {"cwd": str(folder)}
    return replace(job, cwd=str(folder), task=replace(job.task, cwd=str(folder)), environment=environment)
