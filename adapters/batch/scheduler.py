"""Runs a batch's jobs in this process, so many at a time."""

import resource
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from typing import Protocol

import anyio
from msgspec.structs import replace

from runtime.adapters.agent import Agent
from runtime.adapters.batch.gate import Gate
from runtime.adapters.batch.jobs import Job
from runtime.adapters.batch.results import Result, Results
from runtime.adapters.batch.totals import Totals
from runtime.adapters.batch.work import perform
from runtime.adapters.batch.workspaces import Workspaces
from runtime.adapters.delegation import child_id
from runtime.adapters.environments.processes import Keeper
from runtime.adapters.run import Run
from runtime.core.fold import state_of
from runtime.core.state import State
from runtime.errors import InputError
from runtime.schemas import events as ev

FILES_PER_RUN, FILES_PER_CONTAINER, SPARE_FILES = 7, 6, 64
"""At its busiest a run holds its log, a connection, and what it takes to start a command or git."""
FEW, SLOW_ROUND_SECONDS = 32, 0.25


class Watched(Protocol):
    @property
    def state(self) -> State: ...


class Scheduler:
    def __init__(self, batch: str, jobs: Sequence[Job], agent: Agent, results: Results, totals: Totals) -> None:
        self.jobs, self.results, self.gate = jobs, results, Gate(totals)
        self.ended: Counter[str] = Counter()
        """How many jobs have each status, with those that were done before."""
        self.open: dict[str, Watched | None] = {}
        """The tasks under way, by id. One whose workspace is being made has no run yet."""
        self.stopping = False
        self.on_open: Callable[[Job, Run], None] = lambda job, run: None
        self.on_result: Callable[[Result], None] = lambda result: None
        self._batch, self._agent = batch, copy(agent)
        self._agent.kit = agent.kit._replace(models=self.gate.around)
        self._store = agent.kit.archive(bytes).store
        self._workspaces = Workspaces(results.folder / "clones")
        self._known: dict[str, Result] = {}
        self._scopes: dict[str, anyio.CancelScope] = {}

    async def recall(self) -> list[Job]:
        """Rebuilds the totals from the logs, and returns the jobs that are not done."""
        stored, jobs = set(await self._store.runs()), {job.run: job for job in self.jobs}
        runs = [run for run in stored if run.startswith(f"{self._batch}-")]
        for run in runs:  # it grows, by their subagents and theirs
            await anyio.lowlevel.checkpoint()
            with suppress(InputError):  # a damaged log fails its own task
                events = await self._store.read(run)
                self.gate.totals.count(events)
                started = (event.action for event in events if isinstance(event, ev.ActionStarted))
                runs += stored.intersection(child_id(run, action) for action in started)
                if run in jobs:
                    self._known[run] = Result.of(jobs[run], state_of(events))
        self.gate.totals.unpriced = ""  # it may have been given a price since
        left = [job for job in self.jobs if not self._is_done(job)]
        self.ended["done"] = len(self.jobs) - len(left)
        return left

    async def run(self, jobs: Sequence[Job], at_once: int) -> None:
        """However it ends, short of a kill, every job has its line afterwards."""
        self.results.withdraw(job.task.id for job in jobs)
        try:
            await self._carry_out(jobs, at_once)
        finally:
            for job in jobs:
                if job.task.id not in self.results.lines:
                    self._keep(await self._as_it_stands(job))
            self.results.rewrite([job.task.id for job in self.jobs])

    def stop(self) -> None:
        """Interrupts the runs, which log that, and starts no more."""
        self.stopping = True
        for scope in self._scopes.values():
            scope.cancel()

    async def _carry_out(self, jobs: Sequence[Job], at_once: int) -> None:
        queue = iter(jobs)
        async with anyio.create_task_group() as group:
            for number in range(min(at_once, len(jobs))):
                group.start_soon(self._work, queue)
                if number >= FEW and not self.stopping:
                    await _breathe()

    async def _work(self, queue: Iterator[Job]) -> None:
        while not self.stopping and (job := next(queue, None)):
            # A run that has begun may have actions to finish, even when no request can pass.
            if (job.run in self._known or not self.gate.closed) and (result := await self._perform(job)):
                self._keep(result)

    async def _perform(self, job: Job) -> Result | None:
        """A stop cancels a job that is still being set up. Once its run is open, it only ends the wait for that."""
        id, result = job.task.id, None

        async def attend(run: Run) -> None:
            self.open[id] = run
            self.on_open(job, run)
            with anyio.CancelScope() as self._scopes[id]:
                if not self.stopping:
                    await run.rest()

        self.open[id] = None
        with anyio.CancelScope() as self._scopes[id]:
            result = await perform(job, self._agent, self._workspaces, attend)
        del self.open[id], self._scopes[id]
        return result

    def _keep(self, result: Result) -> None:
        self.results.add(result)
        self.ended[result.status] += 1
        self.on_result(self.results.lines[result.id])

    def _is_done(self, job: Job) -> bool:
        """The log has the last word, since a person may have carried a run on. With no log, the line stands."""
        line = self.results.lines.get(job.task.id)
        if not (line and line.run == job.run and line.status == "done"):
            return False
        logged = self._known.get(job.run, line)
        predicted = job.task.id in self.results.predictions or not job.task.instance
        return predicted and (logged.status, logged.steps) == ("done", line.steps)

    async def _as_it_stands(self, job: Job) -> Result:
        """For a job that never got its turn, or was cut off."""
        with anyio.CancelScope(shield=True), suppress(InputError):
            if await self._store.has(job.run):
                result = Result.of(job, state_of(await self._store.read(job.run)))
                return (
                    replace(result, status="interrupted") if result.status == "done" and job.task.instance else result
                )
        if self.gate.closed and not self.stopping:
            return replace(Result.unstarted(job, "limit", self.gate.closed), limit="shared")
        return Result.unstarted(job, "interrupted")


async def _breathe() -> None:
    """Runs join one for each round of the event loop, and more slowly if it lags: there, more would only time out."""
    began = anyio.current_time()
    await anyio.lowlevel.checkpoint()
    if anyio.current_time() - began > SLOW_ROUND_SECONDS:
        await anyio.sleep(1)


def room_for(wanted: int, jobs: Sequence[Job]) -> int:
    """How many of these runs the limit on open files lets run at once, after it has been raised as far as needed."""
    each = FILES_PER_RUN + FILES_PER_CONTAINER * any("image" in job.environment for job in jobs)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return wanted
    Keeper.shared()  # commands inherit its limit, and so keep the user's own
    ample = SPARE_FILES + 4 * each * wanted  # subagents and background jobs need more
    limit = ample if hard == resource.RLIM_INFINITY else min(ample, hard)
    while limit > soft:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            soft = limit
        except (ValueError, OSError):  # macOS has a ceiling that it does not report
            limit //= 2
    return max(min(wanted, (soft - SPARE_FILES) // each), 1)
