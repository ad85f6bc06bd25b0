"""Carries out one job: makes its workspace, starts or resumes its run, and says what came of it."""

import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from copy import copy

import anyio
from msgspec.structs import replace

from runtime.adapters.agent import Agent
from runtime.adapters.batch import patches
from runtime.adapters.batch.jobs import Job
from runtime.adapters.batch.results import Result
from runtime.adapters.batch.workspaces import Workspaces
from runtime.adapters.environments.protocol import Environment
from runtime.adapters.run import Run
from runtime.adapters.secrets import Secrets
from runtime.core.fold import state_of
from runtime.errors import Failure

ENDED = "done", "limit", "failed"


async def perform(
    job: Job, agent: Agent, workspaces: Workspaces, attend: Callable[[Run], Awaitable[object]] = Run.rest
) -> Result:
    """It can be called again at any time, and repeats nothing. Whatever goes wrong is in the result.

    The run is interrupted if `attend` returns before it rests. Cancelling this leaves its log as after a crash.
    """
    store = agent.kit.archive(bytes).store
    try:
        resumed = await store.has(job.run)
        if resumed or job.task.cwd:
            return await _perform(job, agent, attend, resumed)
        await workspaces.make(job)
        try:
            return await _perform(job, agent, attend, resumed)
        finally:
            with anyio.CancelScope(shield=True):
                if not await store.has(job.run):
                    await workspaces.unmake(job)
    except Exception as error:
        result = Result.unstarted(job, "failed")
        with suppress(Failure):
            result = Result.of(job, state_of(await store.read(job.run)))
        return replace(result, status="failed", reason=_explain(error))


async def _perform(job: Job, agent: Agent, attend: Callable[[Run], Awaitable[object]], resumed: bool) -> Result:
    inside: Environment | None = None

    async def entered(environment: Environment) -> None:
        nonlocal inside
        if job.task.instance and not environment.shares_files:
            inside = environment
            with suppress(*[Failure] * job.submits):
                await patches.remember(environment)

    agent = copy(agent)
    agent.layers, agent.kit = [*agent.layers, job.layer()], agent.kit._replace(entered=entered)
    patch, problem = None, ""
    async with agent.resume(job.run) if resumed else agent.start(job.task.task, role="batch", id=job.run) as run:
        await attend(run)
        if job.task.instance and run.state.status in ENDED:
            try:
                patch = await patches.patch_of(run, inside)
            except (Failure, OSError) as error:
                problem = f"The run ended ({run.state.status}), but gave no patch. {_explain(error)}"
    result = replace(Result.of(job, run.state), patch=patch)
    return replace(result, status="failed", reason=problem) if problem else result


def _explain(error: Exception) -> str:
    """A bug keeps its traceback."""
    expected = isinstance(error, Failure | OSError)
    return Secrets().mask_text(str(error) if expected else "".join(traceback.format_exception(error)).strip())
