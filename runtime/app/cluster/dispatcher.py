"""Runs a batch's jobs on the cluster. It submits them and then only watches, so they go on without it."""

from collections.abc import Sequence
from itertools import islice

import anyio

from runtime.adapters.environments.local import require_folder
from runtime.adapters.logs.files import FileStore
from runtime.adapters.postgres.snapshots import SharedSnapshots
from runtime.adapters.postgres.store import PostgresStore
from runtime.adapters.secrets.settings import concealed
from runtime.app.agent import Agent
from runtime.app.archive import Archive
from runtime.app.batch.jobs import Job
from runtime.app.batch.results import Result, Results
from runtime.app.batch.roster import Roster
from runtime.app.batch.totals import Totals
from runtime.app.cluster import budget
from runtime.app.cluster.client import ClusterClient
from runtime.app.cluster.orders import Order, Standing, standings
from runtime.app.cluster.queue import Queue
from runtime.app.cluster.workspace import pack
from runtime.app.config.check import flattened
from runtime.app.config.load import load
from runtime.core import patch
from runtime.errors import Failure, InputError

POLL_SECONDS = 0.5
HANDED_AT_ONCE = 8
FOLLOWED = 20
"""The logs that are read as they grow: as many as a table shows."""


class Dispatcher(Roster):
    """Submits jobs to the cluster's queue, and polls for their results."""

    def __init__(
        self, queue: Queue, batch: str, jobs: Sequence[Job], agent: Agent, results: Results, totals: Totals
    ) -> None:
        super().__init__(jobs, results, totals, PostgresStore(queue.database))
        self._queue, self._batch, self._layers = queue, batch, agent.layers
        home = Archive(agent.services).home
        self._local, self._snapshots = FileStore(home), SharedSnapshots(home, queue.database)
        self._standings: dict[str, Standing] = {}
        self._out: dict[str, Job] = {}
        """The jobs that the cluster has, by run."""
        self._room = anyio.Semaphore(0)
        self._runs = {job.task.id: job.run for job in jobs}

    async def recall(self) -> list[Job]:
        """Returns the jobs that are left, after checking that the cluster can take them and storing the limits."""
        self._standings = await standings(self._queue.database, [job.run for job in self.jobs])
        unfinished = Result("", None, "interrupted", 0, None)
        left = self._left({run: standing.result or unfinished for run, standing in self._standings.items()})
        for job in left:
            if concealed(job.source) != job.source:
                raise InputError(
                    f"The repo on line {job.task.line} holds a password. Leave it out, and give it to the workers' git."
                )
            if job.run not in self._standings and await self._local.has(job.run):
                raise InputError(f"The task on line {job.task.line} was begun here. Leave --cluster out, or change -o.")
        await budget.set_limits(self._queue.database, self._batch, self.totals)
        return left

    async def _carry_out(self, jobs: Sequence[Job], at_once: int) -> None:
        queue, handing = iter(jobs), min(at_once, HANDED_AT_ONCE)
        self._room = anyio.Semaphore(at_once)

        async def hand_over() -> None:
            nonlocal handing
            for job in queue:
                await self._room.acquire()
                if self.stopping:
                    break
                await self._hand_over(job)
            handing -= 1

        async with anyio.create_task_group() as group:
            for _ in range(handing):
                group.start_soon(hand_over)
            while not self.stopping and (handing or self._out):
                await anyio.sleep(POLL_SECONDS if len(jobs) > FOLLOWED else POLL_SECONDS / 5)
                await self._look()
            for _ in range(handing):  # not cancelled, or a run might be in Postgres and unknown to Temporal
                self._room.release()

    async def _as_it_stands(self, job: Job) -> Result:
        if job.run in self._out:
            return Result(job.task.id, job.run, "interrupted", 0, None, "It goes on in the cluster.")
        return await super()._as_it_stands(job)

    async def _hand_over(self, job: Job) -> None:
        standing = self._standings.get(job.run)
        if standing and standing.busy:
            await self._queue.revive(job.run, standing.turn)
        elif not (standing and standing.result and standing.result.status == "done"):
            try:
                config, files = load([*self._layers, job.layer()]).config, None
                if job.task.cwd and not standing:
                    require_folder(job.cwd)
                    files = await pack(self._snapshots, job.run, config)
            except (Failure, OSError) as error:
                self._room.release()
                return self._keep(Result.unstarted(job, "failed", str(error)))
            order = Order(job, flattened(patch.tree(config)), self._layers)
            await self._queue.hand_over(order, standing.turn + 1 if standing else 1, files)
        self._out[job.run] = job
        return None

    async def _look(self) -> None:
        database, runs = self._queue.database, list(self._out)
        found = await standings(database, runs)
        self.totals = await budget.totals_of(database, self._batch)
        for run in runs:
            job, standing = self._out[run], found.get(run)
            if standing and standing.worker:
                self.open.setdefault(job.task.id, None)
            elif not (standing and standing.busy):
                del self._out[run]
                self._keep((standing and standing.result) or await self._as_it_stands(job))
                self._room.release()
                self.open.pop(job.task.id, None)
        for id in list(islice(self.open, FOLLOWED)):
            if isinstance(client := self.open[id], ClusterClient):
                await client.refresh()
            elif await self._store.has(self._runs[id]):
                self.open[id] = await ClusterClient.open(self._queue, self._runs[id])
