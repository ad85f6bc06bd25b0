"""Runs a batch: checks its settings, handles signals, and gives the exit code."""

import gc
import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import anyio

from runtime.adapters import folders
from runtime.adapters.environments.pool import environment_class
from runtime.adapters.mcp.startup import reporting_to, startup_progress
from runtime.adapters.models.router import describe
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.tasks import first
from runtime.app.agent import Agent
from runtime.app.batch.evaluation import WAIT_OUT_RATE_LIMITS, Evaluation, VariantAgent
from runtime.app.batch.jobs import BatchJob
from runtime.app.batch.results import locked_output
from runtime.app.batch.runner import BatchRunner
from runtime.app.batch.scheduler import Scheduler, max_concurrency
from runtime.app.batch.scorers import Scorer
from runtime.app.batch.tasks import Task, TaskSet
from runtime.app.batch.totals import Totals
from runtime.app.config.layers import Layer
from runtime.app.config.load import explicit, load
from runtime.app.config.sources import from_spec
from runtime.app.environments import ON_THIS_MACHINE
from runtime.app.setups import NoModel, require_model
from runtime.cli.batch.progress import BatchProgress
from runtime.cli.batch.summary import exit_code, noun_for, summary
from runtime.cli.hints import EXIT_CODES
from runtime.cli.onboarding import firstrun
from runtime.cli.options import BatchOptions, Settings
from runtime.cli.signals import GRACE_SECONDS, stop_signals
from runtime.cli.text import out, say
from runtime.errors import InputError
from runtime.schemas.config import Config
from runtime.view.wording import count

DEFAULT_JOBS = 4
GC_THRESHOLDS = 20_000, 3, 3
"""By default, what is in flight in many runs lives long enough to set off one full collection after another."""


async def run_batch(options: BatchOptions, settings: Settings) -> int:
    """Runs a batch until it ends or is stopped, prints its summary, and returns the exit code."""
    if not math.isfinite(options.total_cost_limit):
        raise InputError("--total-cost-limit takes a number of dollars; 0 is no limit.")
    with closing(TaskSet.read(options.tasks)) as tasks:
        chosen, notices = tasks.select(options.filter, options.slice), tasks.warnings
        folder = Path(folders.real(options.output))
        base = (settings.cwd or options.tasks.parent).absolute()
        shared, variants = [WAIT_OUT_RATE_LIMITS, *settings.layers()], {}
        for name, own in variants_of(options.variant or ()).items():
            layers, config = _validated(explicit([*shared, *own]), chosen, folder, base, notices, options.cluster)
            variants[name] = VariantAgent(Agent(*layers), config, own)
        scorer = _scorer(options, folder, variants, notices)
        evaluation = Evaluation(tasks, variants, options.tries, scorer, folder, allow_changes=options.allow_changes)
        await evaluation.require_fair(evaluation.plan(chosen, "", base))  # so that a refusal leaves no folder behind
        if settings.cwd and not all(task.cwd or task.repo or task.image for task in chosen):
            notices.append(
                '--cwd is only where relative paths start. A task with no "cwd" or "repo" gets an empty folder.'
            )
        schedule = await _dispatcher(notices, options.jobs) if options.cluster else Scheduler

        with locked_output(folder) as (batch, results):
            jobs = evaluation.plan(chosen, batch, base)
            totals = Totals(options.total_cost_limit, options.total_call_limit)
            runner = schedule(batch, jobs, evaluation.agent, results, totals, evaluation)
            if options.cluster:
                notices.append(
                    "The runs go on if you leave, and the same command watches them again."
                    f" To end them: runtime cluster stop {batch}"
                )
            progress = BatchProgress(runner, options)
            startup_progress.set(reporting_to(progress.notice))
            for notice in notices:
                progress.notice(notice)
            await _serve(runner, progress, options)
    lines, configs = [results.lines[job.key] for job in jobs], {name: each.config for name, each in variants.items()}
    (say if options.json else out)(summary(lines, options.output, results.prediction_files, configs))
    return EXIT_CODES["interrupted"] if runner.stopping else exit_code(lines)


def variants_of(flags: Sequence[str]) -> dict[str, list[Layer]]:
    """Returns the layers of each variant. A name that repeats adds to its settings, and one alone changes none."""
    variants: dict[str, list[Layer]] = {}
    for flag in flags:
        name, _, spec = flag.partition("=")
        if not name:
            raise InputError("--variant takes NAME=SPEC, such as fast=model.reasoning=low. This one has no name.")
        try:
            variants.setdefault(name, []).extend([from_spec(spec)] if spec else [])
        except InputError as error:
            raise InputError(
                f"--variant {name}: {error}\nIt takes NAME=SPEC, such as fast=model.reasoning=low"
            ) from None
    return variants or {"": []}


def _scorer(
    options: BatchOptions, folder: Path, variants: Mapping[str, VariantAgent], notices: list[str]
) -> Scorer | None:
    if options.score is None:
        return None
    from runtime.app.batch.command_scorer import CommandScorer

    configs = [each.config for each in variants.values()]
    if any(each.agent.mode == "yolo" and each.environment.environment_class in ON_THIS_MACHINE for each in configs):
        notices.append("Under --yolo a program that the model writes can find the scorer. --mode auto hides it.")
    return CommandScorer(options.score, folder, options.score_timeout)


async def _dispatcher(notices: list[str], concurrency: int | None) -> Callable[..., BatchRunner]:
    from runtime.adapters.postgres.database import Database

    database = Database.named()  # first, since it says if the extra is missing

    from runtime.app.cluster.dispatcher import Dispatcher
    from runtime.app.cluster.queue import Queue

    queue = await Queue.connect(database)
    if concurrency:
        notices.append(f"With -j {concurrency}, further tasks are handed over only while this command runs.")
    return partial(Dispatcher, queue)


async def _serve(runner: BatchRunner, progress: BatchProgress, options: BatchOptions) -> None:
    left = await runner.recall()
    _announce(runner, progress, left)
    wanted = min(options.jobs or (len(left) if options.cluster else DEFAULT_JOBS), len(left))
    concurrency = wanted if options.cluster else max_concurrency(wanted, left)
    if concurrency < wanted:
        progress.notice(f"The limit on open files lets {concurrency} run at once, so the rest queue. See `ulimit -Hn`.")
    gc.freeze()
    gc.set_threshold(*GC_THRESHOLDS)
    with anyio.open_signal_receiver(*stop_signals()) as signals, anyio.CancelScope() as everything:

        async def stop_on_signal() -> None:
            async for _ in signals:
                if runner.stopping:
                    everything.deadline = min(everything.deadline, anyio.current_time() + GRACE_SECONDS)
                runner.stop()

        await first(lambda: runner.run(left, concurrency, progress), stop_on_signal, progress.show)


def _announce(runner: BatchRunner, progress: BatchProgress, left: Sequence[BatchJob]) -> None:
    noun = noun_for(runner.jobs)
    if done := runner.ended.total():
        progress.notice(f"Skipping {count(done, noun)}: done already.")
    lines = runner.results.lines
    if edited := [job for job in left if job.key in lines and lines[job.key].run not in (None, job.run)]:
        progress.notice(f"Starting {count(len(edited), noun)} afresh: edited since, as on {edited[0].task.place}.")


def _validated(
    layers: list[Layer], chosen: Sequence[Task], folder: Path, base: Path, notices: list[str], on_cluster: bool
) -> tuple[list[Layer], Config]:
    """Validates a batch's settings before any task starts.

    Returns the layers, with a model if one had to be found, and the config of a task in a fresh folder.
    """

    def settings(cwd: Path) -> Config:
        return load([*layers, Layer("batch", {"environment": {"cwd": str(cwd)}})]).config

    config = settings(folder / "workspaces")
    if config.agent.mode == "human":
        raise InputError("In human mode the commands are a person's, and a batch has nobody. Choose another --mode.")
    if not on_cluster:  # workers have their own programs and keys
        environment_class(config)
    try:
        require_model(config)
    except NoModel:
        if any(settings(base / os.path.expanduser(task.cwd)).model != config.model for task in chosen if task.cwd):
            return layers, config  # a trusted project names its own
        if (found := firstrun.from_key()) is None:
            raise
        notices.append(found[1])
        return _validated([*layers, found[0]], chosen, folder, base, notices, on_cluster)
    if not on_cluster:
        describe(config, Secrets(config))
    return layers, config
