"""Holds a batch open, passes signals on, and gives the exit code."""

import gc
import math
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import anyio

from runtime.adapters import folders
from runtime.adapters.environments.pool import environment_class
from runtime.adapters.mcp.startup import reporting_to, startup_progress
from runtime.adapters.models.router import describe
from runtime.adapters.secrets.keys import Secrets
from runtime.app.agent import Agent
from runtime.app.batch import tasks
from runtime.app.batch.jobs import Job, plan
from runtime.app.batch.results import held
from runtime.app.batch.roster import Roster
from runtime.app.batch.scheduler import Scheduler, room_for
from runtime.app.batch.tasks import Task
from runtime.app.batch.totals import Totals
from runtime.app.config.layers import Layer
from runtime.app.config.load import load
from runtime.app.setups import NoModel, require_model
from runtime.cli import firstrun
from runtime.cli.batch.orders import Orders
from runtime.cli.batch.progress import Progress
from runtime.cli.batch.summary import exit_code, summary
from runtime.cli.options import Settings
from runtime.cli.signals import GRACE_SECONDS, stop_signals
from runtime.cli.text import out, say
from runtime.errors import Failure, InputError
from runtime.schemas.config import Config
from runtime.view.wording import count

AT_ONCE = 4
PATIENT = Layer("batch", {"model": {"wait_out_rate_limits": True}})
GC_THRESHOLDS = 20_000, 3, 3
"""By default, what is in flight in many runs lives long enough to set off one full collection after another."""


async def hold(orders: Orders, settings: Settings) -> int:
    """It returns the exit code."""
    if not math.isfinite(orders.total_cost_limit):
        raise InputError("--total-cost-limit takes a number of dollars; 0 is no limit.")
    listed, notices = tasks.read(orders.tasks)
    chosen = tasks.select(listed, orders.filter, orders.slice)
    folder = Path(folders.real(orders.output))
    base = (settings.cwd or orders.tasks.parent).absolute()
    layers, config = checked([PATIENT, *settings.layers()], chosen, folder, base, notices, orders.cluster)
    plan(chosen, "", config, folder / "workspaces", base)  # so that a refusal leaves no folder behind
    if settings.cwd and not all(task.cwd or task.repo or task.image for task in chosen):
        notices.append('--cwd is only where relative paths start. A task with no "cwd" or "repo" gets an empty folder.')
    schedule = await _dispatcher(notices, orders.jobs) if orders.cluster else Scheduler

    with held(folder) as (batch, results):
        jobs = plan(chosen, batch, config, folder / "workspaces", base)
        totals = Totals(orders.total_cost_limit, orders.total_call_limit)
        roster = schedule(batch, jobs, Agent(*layers), results, totals)
        progress = Progress(roster, orders)
        startup_progress.set(reporting_to(progress.notice))
        for notice in notices:
            progress.notice(notice)
        await _serve(roster, progress, orders)
    lines = [results.lines[job.task.id] for job in jobs]
    (say if orders.json else out)(summary(lines, orders.output, bool(results.predictions)))
    return 130 if roster.stopping else exit_code(lines)


async def _dispatcher(notices: list[str], at_once: int | None) -> Callable[..., Roster]:
    from runtime.adapters.postgres.database import Database

    database = Database.named()  # first, since it says if the extra is missing

    from runtime.app.cluster.dispatcher import Dispatcher
    from runtime.app.cluster.queue import Queue

    queue = await Queue.connect(database)
    if not await queue.has_workers():
        notices.append("No worker is there yet, so the tasks will wait. To start one: runtime worker")
    notices.append(
        "The runs go on if you leave. The same command watches them again; `runtime cluster stop` ends them."
    )
    if at_once:
        notices.append(f"With -j {at_once}, further tasks are handed over only while this command runs.")
    return partial(Dispatcher, queue)


async def _serve(roster: Roster, progress: Progress, orders: Orders) -> None:
    error: BaseException | None = None
    left = await roster.recall()
    _announce(roster, progress, left)
    wanted = min(orders.jobs or (len(left) if orders.cluster else AT_ONCE), len(left))
    at_once = wanted if orders.cluster else room_for(wanted, left)
    if at_once < wanted:
        progress.notice(f"The limit on open files lets {at_once} run at once, so the rest queue. See `ulimit -Hn`.")
    gc.freeze()
    gc.set_threshold(*GC_THRESHOLDS)
    async with anyio.create_task_group() as group:
        await group.start(_pass_signals, roster, group.cancel_scope)
        group.start_soon(progress.show)
        try:
            await roster.run(left, at_once, progress)
        except* Failure as failures:  # the results cannot be written
            error = failures.exceptions[0]
        group.cancel_scope.cancel()
    if error:
        raise error


def _announce(roster: Roster, progress: Progress, left: Sequence[Job]) -> None:
    if done := roster.ended["done"]:
        progress.notice(f"Skipping {count(done, 'task')}: done already.")
    lines = roster.results.lines
    if edited := [job for job in left if job.task.id in lines and lines[job.task.id].run not in (None, job.run)]:
        progress.notice(
            f"Starting {count(len(edited), 'task')} afresh: edited since, as on line {edited[0].task.line}."
        )


async def _pass_signals(roster: Roster, everything: anyio.CancelScope, task_status: anyio.abc.TaskStatus[None]) -> None:
    with anyio.open_signal_receiver(*stop_signals()) as signals:
        task_status.started()
        async for _ in signals:
            if roster.stopping:
                everything.deadline = min(everything.deadline, anyio.current_time() + GRACE_SECONDS)
            roster.stop()


def checked(
    layers: list[Layer], chosen: Sequence[Task], folder: Path, base: Path, notices: list[str], elsewhere: bool
) -> tuple[list[Layer], Config]:
    """The layers, with a model if one had to be found, and the settings of a task in a fresh folder."""

    def settings(cwd: Path) -> Config:
        return load([*layers, Layer("batch", {"environment": {"cwd": str(cwd)}})]).config

    config = settings(folder / "workspaces")
    if config.agent.mode == "human":
        raise InputError("In human mode the commands are a person's, and a batch has nobody. Choose another --mode.")
    if not elsewhere:  # workers have their own programs and keys
        environment_class(config)
    try:
        require_model(config)
    except NoModel:
        if any(settings(base / os.path.expanduser(task.cwd)).model != config.model for task in chosen if task.cwd):
            return layers, config  # a trusted project names its own
        if (found := firstrun.from_key()) is None:
            raise
        notices.append(found[1])
        return checked([*layers, found[0]], chosen, folder, base, notices, elsewhere)
    if not elsewhere:
        describe(config, Secrets(config))
    return layers, config
