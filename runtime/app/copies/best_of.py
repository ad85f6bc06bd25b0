"""Runs a best of N: forks of one run, which the batch scheduler runs side by side until one passes the check."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

import anyio
from msgspec.structs import replace

from runtime.adapters import copies
from runtime.adapters.copies import Copy
from runtime.adapters.environments.pool import EnvironmentPool
from runtime.adapters.environments.scripts.quarantine import remove
from runtime.adapters.git import GitFailed
from runtime.adapters.models.ceilings import Ceiling
from runtime.adapters.tasks import task_group
from runtime.app.agent import Agent
from runtime.app.archive import Archive
from runtime.app.batch.jobs import BatchJob
from runtime.app.batch.results import Results, TaskResult
from runtime.app.batch.runner import Observer
from runtime.app.batch.scheduler import Scheduler, max_concurrency
from runtime.app.batch.tasks import Task
from runtime.app.batch.totals import Totals
from runtime.app.config.layers import Layer, Tree, merged
from runtime.app.config.load import reload
from runtime.app.copies import attempts, worktrees
from runtime.app.copies.attempts import Attempt
from runtime.app.copies.best_of_state import BestOfState, save
from runtime.app.copies.confinement import confined_settings, fill
from runtime.app.copies.repository import head
from runtime.app.copies.work import record_base, skipped_in
from runtime.app.environments import ON_THIS_MACHINE, site_of
from runtime.app.run import Run
from runtime.core.fold import state_of
from runtime.core.state import State
from runtime.errors import Failure, InputError
from runtime.schemas import events as ev

NOBODY = "Nobody can answer during this attempt. Go on without it, by your own judgement."
BASELINE_GRACE_SECONDS = 3
"""How long a winner waits for the check's run on the untouched files."""


class AttemptJob(BatchJob, frozen=True):
    """The job of one attempt, whose run and copy are there before it starts."""

    settings: Tree = {}

    def layer(self) -> Layer:
        """Returns the attempt's variant and its confinement."""
        return Layer("--best-of", self.settings)


class SharedBudget(Totals):
    """A run's cost limit, over its own spending and that of all its attempts."""

    def count(self, events: Sequence[ev.Event]) -> None:
        """Adds a log's requests, but not those that it has from the run that it was forked from."""
        super().count(attempts.own_events(events))

    def reached(self) -> str:
        """Returns why no more requests may be made. A model with no price goes on, as it does in a single run."""
        return self.out_of_money() if self.exhausted or 0 < self.cost_limit <= round(self.cost, 9) else ""

    def out_of_money(self) -> str:
        """Names the run's own limit."""
        return f"The cost limit of ${self.cost_limit:g} for all attempts together is reached."

    def admit(self, worst: Ceiling, estimate: float, in_flight: int, reserves: float) -> int | None:
        """Also holds the others back until the first request has its reply, and so has filled the prompt cache."""
        if in_flight and self.max_reply_cost is None:
            return None
        return super().admit(worst, estimate, in_flight, reserves)


class BestOfRunner:
    """Runs one best of N in this process. It is the scheduler's observer, and forwards its calls to a display."""

    def __init__(self, agent: Agent, best_of: BestOfState, batch: str, results: Results) -> None:
        self.best_of, self._agent, self._archive = best_of, agent, Archive(agent.services)
        self._batch, self._results = batch, results
        self.runs = [f"{batch}-{number}" for number in range(1, best_of.size + 1)]
        self._copies: dict[str, Copy] = {}
        self._skipped: dict[str, str] | None = None
        self._surveying, self._cores = anyio.Lock(), anyio.Semaphore(os.cpu_count() or 1)
        self._ended, self._to_judge = anyio.create_memory_object_stream[str](best_of.size)
        self.state: State
        self.scheduler: Scheduler
        self._display: Observer

    async def prepare(self) -> None:
        """Makes the copies and the forks that are not there yet."""
        store, best_of = self._archive.store, self.best_of
        events = await store.read(best_of.run)
        self.state, jobs = state_of(events), []
        async with task_group() as group:
            for run in self.runs:
                group.start_soon(self._make_copy, run)
        for number, run in enumerate(self.runs, 1):
            copy = self._copies[run]
            if not await store.has(run):
                moved = ev.ConfigChanged({"config": {"environment": {"cwd": copy.folder}}})
                await self._archive.fork(events, moved, *filter(None, [best_of.message]), id=run, role="batch")
            name = best_of.variant(number)
            variant = Layer(name, best_of.variants.get(name, {}))
            confined = confined_settings(reload(self.state.config, [variant]).config, copy)
            task = Task(f"attempt {number}" + (f" ({name})" if name else ""), "", copy.folder)
            jobs.append(AttemptJob(task, run, copy.folder, settings=merged([variant, Layer("", confined)])))
        budget = SharedBudget(self.state.config.agent.cost_limit, cost=self.state.spend.cost)
        self.scheduler = Scheduler(self._batch, jobs, self._agent, self._results, budget)

    async def run(self, display: Observer) -> None:
        """Runs the attempts until one wins, all have ended, or the scheduler is stopped."""
        self._display = display
        left = [job for job in await self.scheduler.recall() if not self._copies[job.run].last]  # or its files are gone
        with self._ended, self._to_judge:
            stopped = [await self._archive.outline(run) for run in self.runs]
            for summary in sorted((each.summary for each in stopped), key=lambda summary: summary.time):
                if summary.status == "done":  # before a kill
                    await self._judge(summary.id)
            if self.best_of.winner or self.scheduler.stopping:
                return
            async with anyio.create_task_group() as baseline:
                baseline.start_soon(self._check_baseline)
                async with anyio.create_task_group() as group:
                    group.start_soon(self._judge_finished)
                    with self._ended:
                        await self.scheduler.run(left, max_concurrency(len(left), left), self)
                stopped_early = self.scheduler.stopping and not self.best_of.winner
                baseline.cancel_scope.deadline = anyio.current_time() + (0 if stopped_early else BASELINE_GRACE_SECONDS)

    async def outcomes(self) -> list[Attempt]:
        """Returns what each attempt has done."""
        return [await attempts.outcome(self._archive, run, self._copies[run]) for run in self.runs]

    async def clear(self, outcomes: Sequence[Attempt]) -> None:
        """Deletes the copies' files. Each attempt can still be compared and merged."""
        async with task_group() as group:
            for attempt in outcomes:
                record = copies.find(attempt.copy.folder, self._archive.home)  # it may have been merged since
                group.start_soon(attempts.delete_files, record if record and record.last else attempt.copy)
            await worktrees.discard(self._archive, self._empty_record(f"{self._batch}-0"))

    def opened(self, run: Run) -> None:
        """Has each of the run's questions refused, so that it goes on."""

        def refuse(news: object, _: State) -> None:
            if type(news) is ev.UserAsked and news.action:
                with suppress(InputError):  # it is being closed
                    run.post(ev.UserAnswered(False, (news.action,), NOBODY))

        run.listen(refuse)
        self._display.opened(run)

    def ended(self, result: TaskResult, line: Mapping[str, Any]) -> None:
        """Hands an attempt that is done to `_judge_finished`."""
        if result.run and result.status == "done":
            self._ended.send_nowait(result.run)
        self._display.ended(result, line)

    async def _judge_finished(self) -> None:
        async for run in self._to_judge:
            await self._judge(run)

    async def _judge(self, run: str) -> None:
        """Makes an attempt the winner, and stops the rest, if it is the first to have passed the check."""
        if self.best_of.winner or not self.state.config.agent.check:
            return
        if (await attempts.outcome(self._archive, run, self._copies[run])).finished:
            self._update(winner=run)
            self.scheduler.stop()

    async def _check_baseline(self) -> None:
        """Runs the check on a copy that nobody has worked in. If that cannot be done, its result stays unknown."""
        agent, run = self.state.config.agent, f"{self._batch}-0"
        if not agent.check or agent.confirm_check or self.best_of.passed_before is not None:
            return
        if self.state.config.environment.environment_class not in ON_THIS_MACHINE:
            return  # it would leave a container behind
        with suppress(Failure, OSError):
            copy = await self._filled(run)
            copy.save()
            confined = Layer("--best-of", confined_settings(self.state.config, copy))
            config = reload(self.state.config, [confined]).config
            async with AsyncExitStack() as stack:
                pool = EnvironmentPool(stack)
                await pool.open(site_of(run, config, self._archive.home), resumed=False)
                self._update(passed_before=await pool.of(config).run(config.agent.check, lambda _: None) == 0)

    async def _make_copy(self, run: str) -> None:
        """Finds a run's copy, or makes it. Copying keeps a core busy, so there are only as many at once as cores."""
        copy = copies.find(self._empty_record(run).folder, self._archive.home)
        if not (copy and copy.base and await self._archive.store.has(run)):
            async with self._cores:
                copy = await record_base(
                    self._archive.snapshots(), await self._filled(run), self.state.config.snapshots
                )
        self._copies[run] = copy

    async def _filled(self, run: str) -> Copy:
        """Copies the workspace for a run, in place of any copy that a kill left unfinished."""
        copy, config = self._empty_record(run), self.state.config
        async with self._surveying:
            if self._skipped is None:
                self._skipped = await skipped_in(self._archive.snapshots(), copy.origin, config.snapshots)
        with suppress(GitFailed):  # there is no repository, or no commit yet
            copy = replace(copy, commit=await head(copy.origin))
        try:
            await anyio.to_thread.run_sync(remove, str(copy.place))
            copy.place.mkdir(mode=0o700, parents=True)
            executable = config.environment.options.get("executable", "bwrap")
            return await anyio.to_thread.run_sync(fill, copy, self._skipped, executable)
        except OSError as error:
            raise Failure(
                f"Cannot copy the workspace: {error}. Once that is fixed: runtime resume {self.best_of.run}"
            ) from None

    def _empty_record(self, run: str) -> Copy:
        origin = self.state.config.environment.cwd
        folder = copies.root(self._archive.home) / run / Path(origin).name.lstrip(".")
        return Copy(str(folder), origin, mounted_at_origin=self.best_of.sandboxed)

    def _update(self, **changes: Any) -> None:
        self.best_of = replace(self.best_of, **changes)
        save(self._archive, self.best_of)
