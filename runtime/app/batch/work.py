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
from runtime.app.batch.jobs import Job
from runtime.app.batch.results import Result
from runtime.app.batch.workspaces import Workspaces
from runtime.app.run import Run
from runtime.core.fold import state_of
from runtime.errors import Failure
from runtime.schemas import events as ev

ENDED = "done", "limit", "failed"


async def perform(
    job: Job,
    agent: Agent,
    workspaces: Workspaces,
    attend: Callable[[Run], Awaitable[object]],
    message: ev.UserMessage | None = None,
    answer: tuple[bool, str] | None = None,
) -> Result:
    """Runs a job, and returns its result, which reports any error. Calling it again repeats nothing.

    The run is interrupted if `drive` returns before it stops. Cancelling this leaves its log as after a crash.
    `message` and `answer` are the user's, for a run that has begun.
    """
    inside: Environment | None = None

    async def entered(environment: Environment) -> None:
        nonlocal inside
        if job.task.instance and not environment.shares_files:
            inside = environment
            with suppress(Failure) if job.submits else nullcontext():  # a submission needs no repository
                await patches.remember(environment)

    async def through(opening: AbstractAsyncContextManager[Run]) -> Result:
        patch, problem = None, ""
        async with opening as run:
            await attend(run)
            if job.task.instance and run.state.status in ENDED:
                try:
                    patch = await patches.patch_of(run, inside)
                except (Failure, OSError) as error:
                    problem = f"The run ended ({run.state.status}), but gave no patch. {_explain(error)}"
        result = replace(Result.of(job, run.state), patch=patch)
        return replace(result, status="failed", reason=problem) if problem else result

    hooks = entered, *agent.services.environment_hooks
    agent = agent.derive(job.layer(), services=dataclasses.replace(agent.services, environment_hooks=hooks))
    store = Archive(agent.services).store
    try:
        if await store.has(job.run):
            return await through(agent.resume(job.run, message or "", answer=answer))
        if not job.task.cwd:
            await workspaces.make(job)
        try:
            return await through(agent.start(job.task.task, role="batch", id=job.run))
        finally:
            with anyio.CancelScope(shield=True):
                if not (job.task.cwd or await store.has(job.run)):
                    await workspaces.unmake(job)
    except Exception as error:
        result = Result.unstarted(job, "failed")
        with suppress(Failure):
            result = Result.of(job, state_of(await store.read(job.run)))
        return replace(result, status="failed", reason=_explain(error))


def _explain(error: Exception) -> str:
    """Returns an error's message with secrets masked. A bug keeps its traceback."""
    expected = isinstance(error, Failure | OSError)
    return Secrets().mask_text(str(error) if expected else "".join(traceback.format_exception(error)).strip())
