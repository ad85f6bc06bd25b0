"""Runs one job: creates its workspace, starts or resumes its run, and returns its result."""

import dataclasses
import traceback
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress

import anyio
from msgspec.structs import replace

from runtime.adapters.environments.protocol import Environment
from runtime.adapters.secrets.keys import Secrets
from runtime.app.agent import Agent
from runtime.app.archive import Archive
from runtime.app.batch import patches
from runtime.app.batch.jobs import BatchJob
from runtime.app.batch.results import ENDED, TaskResult, gave_up
from runtime.app.batch.workspaces import Workspaces, redirection, require_own_folder
from runtime.app.run import Run
from runtime.app.sessions.resuming import require_question
from runtime.core.fold import state_of
from runtime.core.state import State
from runtime.errors import Failure
from runtime.schemas import events as ev


async def run_job(
    job: BatchJob,
    agent: Agent,
    workspaces: Workspaces,
    drive: Callable[[Run], Awaitable[object]],
    message: ev.UserMessage | None = None,
    answer: tuple[bool, str] | None = None,
    deps: object = None,
    by: str = "",
    one_try: bool = False,
) -> TaskResult:
    """Runs a job, and returns its result, which reports any error. Calling it again repeats nothing.

    The run is interrupted if `drive` returns before it stops. Cancelling this leaves its log as after a crash.
    `message` and `answer` are those of the user `by`, for a run that has begun. With `one_try`, a run that gave up is
    not resumed.
    """
    inside: Environment | None = None

    async def entered(environment: Environment) -> None:
        nonlocal inside
        if job.task.instance and not environment.shares_files:
            inside = environment
            with suppress(Failure) if job.submits else nullcontext():  # a submission needs no repository
                await patches.record_baseline(environment)

    async def through(opening: AbstractAsyncContextManager[Run]) -> TaskResult:
        taken: str | Exception | None = None
        async with opening as run:
            await drive(run)
            if inside and run.state.status in ENDED and not patches.submitted(run.state):
                try:
                    taken = await patches.taken_inside(run.state, inside)
                except (Failure, OSError) as error:
                    taken = error
        return await _result(job, archive, run.state, taken)  # only now is its jobs' work in a snapshot

    hooks = entered, *agent.services.environment_hooks
    agent = agent.derive(job.layer(), services=dataclasses.replace(agent.services, environment_hooks=hooks))
    archive = Archive(agent.services)
    store = archive.store
    try:
        if await store.has(job.run):
            state = state_of(await store.read(job.run))
            if not (message or answer) and _is_finished(job, state, one_try):
                return await _result(job, archive, state, None)
            question = require_question(state).seq if answer else None
            agent = agent.derive(*await redirection(job, agent.layers))
            opening = agent.resume(job.run, message or "", deps=deps, answer=answer, question=question, by=by)
            return await through(opening)
        if job.in_place:
            require_own_folder(job)
        else:
            await workspaces.create(job)
        try:
            agent = agent.derive(*await redirection(job, agent.layers))
            return await through(agent.start(job.task.task, deps=deps, role="batch", id=job.run))
        finally:
            with anyio.CancelScope(shield=True):
                if not (job.in_place or await store.has(job.run)):
                    await workspaces.remove(job)
    except Exception as error:
        result = TaskResult.unstarted(job, "failed")
        with suppress(Failure):
            result = TaskResult.of(job, state_of(await store.read(job.run)))
        return replace(result, status="failed", reason=explain(error))


def _is_finished(job: BatchJob, state: State, one_try: bool) -> bool:
    """Returns whether a run's log holds all of its result, so that there is nothing to resume it for."""
    needs_container = job.task.instance and job.inside and not patches.submitted(state)
    is_over = state.status == "done" or (one_try and gave_up(state))
    return is_over and not (state.jobs or state.snapshot_due or needs_container)


async def _result(job: BatchJob, archive: Archive, state: State, taken: str | Exception | None) -> TaskResult:
    """Returns the result of a closed run, with its patch. `taken` is what came of taking that inside an image."""
    result, alone = TaskResult.of(job, state), not job.in_place
    if state.status not in ENDED:
        return result
    try:
        if isinstance(taken, Exception):
            raise taken
        patch: str | None
        if job.task.instance:
            patch, note = await patches.prediction(archive, state, taken, alone)
        else:
            patch, note = await patches.changes(archive, state, alone)
    except (Failure, OSError) as error:
        problem = f"The run ended ({state.status}), but gave no patch. {explain(error)}"
        return replace(result, status="failed", reason=problem)
    return replace(result, patch=patch, reason=f"{result.reason} {note}".strip() if note else result.reason)


def explain(error: Exception) -> str:
    """Returns an error's message with secrets masked. A bug keeps its traceback."""
    expected = isinstance(error, Failure | OSError)
    return Secrets().mask_text(str(error) if expected else "".join(traceback.format_exception(error)).strip())
