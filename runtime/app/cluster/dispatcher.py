"""Runs a batch's jobs on the cluster. It submits them and then only watches, so they go on without it."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from runtime.adapters.logs.files import FileStore
from runtime.adapters.postgres.snapshots import SharedSnapshots
from runtime.adapters.postgres.store import PostgresStore
from runtime.adapters.secrets.settings import masked_settings
from runtime.app.agent import Agent
from runtime.app.archive import Archive
from runtime.app.batch.evaluation import Evaluation
from runtime.app.batch.jobs import BatchJob
from runtime.app.batch.results import GOES_ON, Results, TaskResult
from runtime.app.batch.runner import BatchRunner
from runtime.app.batch.totals import Totals
from runtime.app.batch.workspaces import Workspaces, require_own_folder
from runtime.app.cluster import budget, heartbeats
from runtime.app.cluster.client import ClusterClient
from runtime.app.cluster.orders import Order, TaskStatus, task_statuses
from runtime.app.cluster.queue import Queue
from runtime.app.cluster.workspace import pack, unpack
from runtime.app.config.check import flattened
from runtime.app.config.layers import Layer
from runtime.app.config.load import load
from runtime.core import patch
from runtime.errors import Failure, InputError

POLL_SECONDS = 0.5
SUBMITTED_AT_ONCE, SCORED_AT_ONCE = 8, 4
FOLLOWED = 20
"""The logs that are read as they grow: as many as a table shows."""


class Dispatcher(BatchRunner):
    """Submits jobs to the cluster's queue, and polls for their results."""

    def __init__(
        self,
        queue: Queue,
        batch: str,
        jobs: Sequence[BatchJob],
        agent: Agent,
        results: Results,
        totals: Totals,
        evaluation: Evaluation,
    ) -> None:
        super().__init__(jobs, results, totals, PostgresStore(queue.database), evaluation)
        self._queue, self._batch = queue, batch
        self._evaluation: Evaluation
        self._checkouts, self._scorers = Workspaces(results.folder / "clones"), anyio.Semaphore(SCORED_AT_ONCE)
        home = Archive(agent.services).home
        self._local, self._snapshots = FileStore(home), SharedSnapshots(home, queue.database)
        self._statuses: dict[str, TaskStatus] = {}
        self._submitted: dict[str, BatchJob] = {}
        """The jobs that the cluster has, by run."""
        self._slots = anyio.Semaphore(0)
        self._runs = {job.key: job.run for job in jobs}

    async def recall(self) -> list[BatchJob]:
        """Returns the jobs that are left, after checking that the cluster can take them and storing the limits."""
        self._statuses = await task_statuses(self._queue.database, [job.run for job in self.jobs])
        unfinished = TaskResult("", None, "interrupted", 0, None)
        left = await self._remaining({run: status.result or unfinished for run, status in self._statuses.items()})
        for job in left:
            if masked_settings(job.source) != job.source:
                raise InputError(
                    f"The repo on {job.task.place} holds a password. Leave it out, and give it to the workers' git."
                )
            if job.run not in self._statuses and await self._local.has(job.run):
                raise InputError(f"The task on {job.task.place} was begun here. Leave --cluster out, or change -o.")
        await budget.set_limits(self._queue.database, self._batch, self.totals)
        return left

    async def _run_jobs(self, jobs: Sequence[BatchJob], at_once: int) -> None:
        queue, submitters = iter(jobs), min(at_once, SUBMITTED_AT_ONCE)
        self._slots = anyio.Semaphore(at_once)

        async def submit() -> None:
            nonlocal submitters
            for job in queue:
                await self._slots.acquire()
                if self.stopping:
                    break
                await self._submit(job)
            submitters -= 1

        async with anyio.create_task_group() as group:
            for _ in range(submitters):
                group.start_soon(submit)
            async with anyio.create_task_group() as scoring:
                while not self.stopping and (submitters or self._submitted or self.open):
                    await anyio.sleep(POLL_SECONDS if len(jobs) > FOLLOWED else POLL_SECONDS / 5)
                    await self._poll(scoring)
                scoring.cancel_scope.cancel()
            for _ in range(submitters):  # not cancelled, or a run might be in Postgres and unknown to Temporal
                self._slots.release()

    async def _current_result(self, job: BatchJob) -> TaskResult:
        if job.run in self._submitted:
            return replace(TaskResult.unstarted(job, "interrupted", GOES_ON), run=job.run, cost=None)
        return await super()._current_result(job)

    async def _submit(self, job: BatchJob) -> None:
        status = self._statuses.get(job.run)
        if status and status.busy:
            await self._queue.resubmit_if_lost(job.run, status.turn)
        elif not (status and status.result and self._is_final(status.result)):
            whole, layers = self._evaluation.load(job), self._evaluation.agents[job.variant].layers
            layers = [*layers, *self._evaluation.renewed(job, status.result if status else None)]
            try:
                folder = Layer("the task", {"environment": {"cwd": job.copy_of or job.cwd}})
                config, files = load([*layers, whole.layer(), folder]).config, None
                if job.task.cwd and not status:
                    require_own_folder(job)
                    files = await pack(self._snapshots, job.run, config)
            except (Failure, OSError) as error:
                self._slots.release()
                return self._record(job, TaskResult.unstarted(job, "failed", str(error)))
            order = Order(whole, flattened(patch.tree(config)), layers)
            await self._queue.submit(order, status.turn + 1 if status else 1, files)
        self._submitted[job.run] = job
        return None

    async def _poll(self, scoring: TaskGroup) -> None:
        database, runs = self._queue.database, list(self._submitted)
        found = await task_statuses(database, runs)
        self.totals = await budget.totals_of(database, self._batch)
        self.obstacle = "" if not runs or await heartbeats.has_workers(database) else heartbeats.NO_WORKER
        for run in runs:
            job, status = self._submitted[run], found.get(run)
            if status and status.worker:
                self.open.setdefault(job.key, None)
            elif not (status and status.busy):
                del self._submitted[run]
                self._slots.release()
                self.open.setdefault(job.key, None)
                scoring.start_soon(self._collect, job, (status and status.result) or await self._current_result(job))
        for key in list(islice(self.open, FOLLOWED)):
            if isinstance(client := self.open.get(key), ClusterClient):
                await client.refresh()
            elif (run := self._runs[key]) in self._submitted and await self._store.has(run):
                self.open[key] = await ClusterClient.open(self._queue, run)

    async def _collect(self, job: BatchJob, result: TaskResult) -> None:
        """Scores and records a result. That is done here, so the scorer and the answers never reach the cluster."""
        async with self._scorers:
            self._record(job, await self._evaluation.score(job, result, self._restore))
        del self.open[job.key]

    async def _restore(self, job: BatchJob, folder: Path) -> None:
        await unpack(self._snapshots, self._queue.database, job.run, self._checkouts, folder)
