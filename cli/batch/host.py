"""Holds a batch open, passes signals on, and gives the exit code."""

import gc
import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import anyio

from runtime.adapters import folders
from runtime.adapters.agent import Agent
from runtime.adapters.batch import tasks
from runtime.adapters.batch.jobs import Job, plan
from runtime.adapters.batch.results import held
from runtime.adapters.batch.roster import Roster
from runtime.adapters.batch.scheduler import Scheduler, room_for
from runtime.adapters.batch.totals import Totals
from runtime.adapters.config.layers import Layer
from runtime.adapters.mcp.onlooker import onlooker, telling
from runtime.adapters.wording import count
from runtime.cli.batch.checks import checked
from runtime.cli.batch.orders import Orders
from runtime.cli.batch.progress import Progress
from runtime.cli.batch.summary import exit_code, summary
from runtime.cli.options import Settings
from runtime.cli.signals import GRACE_SECONDS, stop_signals
from runtime.cli.text import out, say
from runtime.errors import Failure, InputError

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
        onlooker.set(telling(progress.notice))
        for notice in notices:
            progress.notice(notice)
        await _serve(roster, progress, orders)
    lines = [results.lines[job.task.id] for job in jobs]
    (say if orders.json else out)(summary(lines, orders.output, bool(results.predictions)))
    return 130 if roster.stopping else exit_code(lines)


async def _dispatcher(notices: list[str], at_once: int | None) -> Callable[..., Roster]:
    from runtime.adapters.cluster.database import Database

    database = Database.named()  # first, since it says if the extra is missing

    from runtime.adapters.cluster.dispatcher import Dispatcher
    from runtime.adapters.cluster.queue import Queue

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
            await roster.run(left, at_once)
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
