"""Tracks a batch's jobs, wherever they run: which are done, which are running, and the result of each."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

import anyio
from msgspec.structs import replace

from runtime.app.batch.evaluation import Evaluation
from runtime.app.batch.gate import Backoff
from runtime.app.batch.jobs import BatchJob
from runtime.app.batch.results import Results, TaskResult
from runtime.app.batch.totals import Totals
from runtime.app.client import RunClient
from runtime.app.run import Run
from runtime.core.fold import state_of
from runtime.engine.ports import Store
from runtime.errors import Failure


class Observer(Protocol):
    """A display of a batch's progress."""

    def opened(self, run: Run) -> None:
        """Takes a run that has just been opened in this process."""

    def ended(self, result: TaskResult, line: Mapping[str, Any]) -> None:
        """Takes a job's result, and its line in the results file."""


class BatchRunner(ABC):
    """The bookkeeping that the local scheduler and the cluster's dispatcher share."""

    def __init__(
        self,
        jobs: Sequence[BatchJob],
        results: Results,
        totals: Totals,
        store: Store,
        evaluation: Evaluation | None,
    ) -> None:
        self._evaluation, self._is_scored = evaluation, bool(evaluation and evaluation.scorer)
        self.jobs, self.results, self.totals, self._store = jobs, results, totals, store
        self.backoff = Backoff()
        self.ended: Counter[str] = Counter()
        """How many jobs have each status, with those that were done before."""
        self.open: dict[str, RunClient | None] = {}
        """The jobs under way, by key. One whose workspace is being made has no run yet."""
        self.stopping = False
        self.obstacle = ""
        """Why nothing can go on for now, if the user can change that."""
        self._observer: Observer

    @abstractmethod
    async def recall(self) -> list[BatchJob]:
        """Finds what the batch has done before, and returns the jobs that are left."""

    @abstractmethod
    async def _run_jobs(self, jobs: Sequence[BatchJob], at_once: int) -> None: ...

    async def run(self, jobs: Sequence[BatchJob], at_once: int, observer: Observer) -> None:
        """Runs the jobs, `at_once` at a time. However it ends, short of a kill, every job has a result afterwards."""
        self._observer = observer
        self.results.withdraw(jobs)
        try:
            await self._run_jobs(jobs, at_once)
        finally:
            for job in jobs:
                if job.key not in self.results.lines:
                    self._record(job, await self._current_result(job))
            self.results.rewrite(self.jobs)

    def stop(self) -> None:
        """Starts no more jobs."""
        self.stopping = True

    def _record(self, job: BatchJob, result: TaskResult) -> None:
        line = self.results.add(job, result, self._evaluation.tasks.other_keys(job.task) if self._evaluation else {})
        self.ended[result.status] += 1
        self._observer.ended(self.results.lines[job.key], line)

    def _is_final(self, result: TaskResult) -> bool:
        """Returns whether a run is not to be resumed. A scored failure stands, or a repeat would lift the mean."""
        return result.status == "done" or (self._is_scored and result.gave_up)

    async def _remaining(self, logged: Mapping[str, TaskResult]) -> list[BatchJob]:
        """Returns the jobs that are not done, and counts the rest.

        The log overrides the results file, since the user may have resumed a run. With no log, the file is believed.
        """
        if self._evaluation:
            await self._evaluation.reconcile(self.jobs, self.results, logged, self._store)

        def is_done(job: BatchJob) -> bool:
            line = self.results.lines.get(job.key)
            if not (line and line.run == job.run and self._is_final(line)) or line.outdated:
                return False
            now = logged.get(job.run, line)
            if self.results.lacks_prediction(job) or (self._evaluation and self._evaluation.must_score(job, line)):
                return False
            return (now.status, now.steps) == (line.status, line.steps)

        left = []
        for job in self.jobs:
            if is_done(job):
                self.ended[self.results.lines[job.key].status] += 1
            else:
                left.append(job)
        return left

    async def _current_result(self, job: BatchJob) -> TaskResult:
        """Returns the result of a job that never started, or was cut off.

        Errors of the store are ignored, since they may be why the batch is ending.
        """
        with anyio.CancelScope(shield=True), suppress(Failure):
            if await self._store.has(job.run):
                result = TaskResult.of(job, state_of(await self._store.read(job.run)))
                lacks_patch = result.status == "done" and job.task.instance
                return replace(result, status="interrupted") if lacks_patch else result
        return TaskResult.unstarted(job, "interrupted")
