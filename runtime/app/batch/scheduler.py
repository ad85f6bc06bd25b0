"""Runs a batch's jobs in this process, a limited number at a time."""

import dataclasses
import resource
from collections.abc import Iterator, Sequence
from contextlib import suppress

import anyio
from msgspec.structs import replace

from runtime.adapters.environments.processes import Supervisor
from runtime.app.agent import Agent
from runtime.app.archive import Archive
from runtime.app.batch.evaluation import Evaluation
from runtime.app.batch.gate import Gate
from runtime.app.batch.jobs import BatchJob
from runtime.app.batch.results import Results, TaskResult
from runtime.app.batch.runner import BatchRunner
from runtime.app.batch.scorers import LOST
from runtime.app.batch.totals import Totals
from runtime.app.batch.work import run_job
from runtime.app.batch.workspaces import Workspaces
from runtime.app.run import Run
from runtime.core.fold import state_of
from runtime.core.state import child_id
from runtime.errors import InputError
from runtime.schemas import events as ev

FILES_PER_RUN, FILES_PER_CONTAINER, SPARE_FILES = 8, 6, 64
"""At its busiest a run holds its log, a connection, and what it takes to start a command or git."""
UNTHROTTLED_RUNS, SLOW_ROUND_SECONDS = 32, 0.25


class Scheduler(BatchRunner):
    """Runs jobs in this process, with every request passing through one gate."""

    def __init__(
        self,
        batch: str,
        jobs: Sequence[BatchJob],
        agent: Agent,
        results: Results,
        totals: Totals,
        evaluation: Evaluation | None = None,
    ) -> None:
        super().__init__(jobs, results, totals, Archive(agent.services).store, evaluation)
        self._batch, self._gate = batch, Gate(totals, self.backoff)
        agents = evaluation.agents if evaluation else {"": agent}
        self._agents = {variant: self._gated(each) for variant, each in agents.items()}
        self._workspaces = Workspaces(results.folder / "clones")
        self._begun: dict[str, TaskResult] = {}
        self._scopes: dict[str, anyio.CancelScope] = {}

    async def recall(self) -> list[BatchJob]:
        """Rebuilds the totals from the batch's logs, and returns the jobs that are left."""
        stored, jobs = set(await self._store.runs()), {job.run: job for job in self.jobs}
        runs = [run for run in stored if run.startswith(f"{self._batch}-")]
        for run in runs:  # it grows, by their subagents and theirs
            await anyio.lowlevel.checkpoint()
            with suppress(InputError):  # a damaged log fails its own task
                events = await self._store.read(run)
                self.totals.count(events)
                started = (event.action for event in events if isinstance(event, ev.ActionStarted))
                runs += stored.intersection(child_id(run, action) for action in started)
                if run in jobs:
                    self._begun[run] = TaskResult.of(jobs[run], state_of(events))
        self.totals.unpriced = ""  # it may have been given a price since
        return await self._remaining(self._begun)

    def stop(self) -> None:
        """Interrupts the runs, which log that, and starts no more."""
        super().stop()
        for scope in self._scopes.values():
            scope.cancel()

    def _gated(self, agent: Agent) -> Agent:
        middleware = *agent.services.middleware, self._gate.around
        return agent.derive(services=dataclasses.replace(agent.services, middleware=middleware))

    async def _run_jobs(self, jobs: Sequence[BatchJob], at_once: int) -> None:
        queue = iter(jobs)
        async with anyio.create_task_group() as group:
            for number in range(min(at_once, len(jobs))):
                group.start_soon(self._work, queue)
                if number >= UNTHROTTLED_RUNS and not self.stopping:
                    await _throttle_start()

    async def _work(self, queue: Iterator[BatchJob]) -> None:
        while not self.stopping and (job := next(queue, None)):
            # A run that has begun may have actions to finish, even when no request can pass.
            if job.run not in self._begun and (why := self._gate.closed):
                self._record(job, replace(TaskResult.unstarted(job, "limit", why), limit="shared"))
            elif result := await self._run_job(job):
                self._record(job, result)

    async def _run_job(self, job: BatchJob) -> TaskResult | None:
        """Runs one job, and returns None if it was cancelled.

        A stop cancels a job that is being set up or scored. Once its run is open, a stop interrupts the run instead.
        """
        id, result, evaluation = job.key, None, self._evaluation

        async def drive(run: Run) -> None:
            self.open[id] = run.client
            self._observer.opened(run)
            with anyio.CancelScope() as self._scopes[id]:
                if not self.stopping:
                    await run.client.rest()

        self.open[id] = None
        with anyio.CancelScope() as self._scopes[id]:
            whole, deps = (evaluation.load(job), evaluation.deps(job)) if evaluation else (job, None)
            renewed = evaluation.renewed(job, self._begun.get(job.run)) if evaluation else []
            agent = self._agents[job.variant].derive(*renewed)
            result = await run_job(whole, agent, self._workspaces, drive, deps=deps, one_try=self._is_scored)
        if result and evaluation and not self.stopping:
            with anyio.CancelScope() as self._scopes[id]:
                result = await evaluation.score(job, result, deps=LOST if job.run in self._begun else deps)
        del self.open[id], self._scopes[id]
        return result


async def _throttle_start() -> None:
    """Lets one run start for each round of the event loop, and fewer if it lags, where more would only time out."""
    began = anyio.current_time()
    await anyio.lowlevel.checkpoint()
    if anyio.current_time() - began > SLOW_ROUND_SECONDS:
        await anyio.sleep(1)


def max_concurrency(wanted: int, jobs: Sequence[BatchJob]) -> int:
    """Raises the limit on open files as far as needed, and returns how many of `wanted` runs it allows at once."""
    each = FILES_PER_RUN
    if any("image" in job.environment for job in jobs):
        each += FILES_PER_CONTAINER
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return wanted
    Supervisor.shared()  # commands inherit its limit, and so keep the user's own
    ample = SPARE_FILES + 4 * each * wanted  # subagents and background jobs need more
    limit = ample if hard == resource.RLIM_INFINITY else min(ample, hard)
    while limit > soft:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            soft = limit
        except (ValueError, OSError):  # macOS has a ceiling that it does not report
            limit //= 2
    return max(min(wanted, (soft - SPARE_FILES) // each), 1)
