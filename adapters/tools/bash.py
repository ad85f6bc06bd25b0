"""The `bash` tool, and `job` for the commands that it leaves in the background."""

from typing import Annotated, Literal

import anyio
from msgspec import Meta
from msgspec.structs import replace

from runtime.adapters.environments.pool import environment_class
from runtime.adapters.tools.commands import capped, collector, execute, live
from runtime.adapters.tools.context import Context, refuse_masks
from runtime.adapters.tools.jobs import BackgroundJob
from runtime.adapters.tools.tool import tool
from runtime.schemas.actions import Outcome, ToolSpec
from runtime.schemas.config import Config

Timeout = Annotated[float, Meta(ge=0)]


@tool("execute")
async def bash(
    context: Context, command: str, timeout: Timeout = 0, background: bool = False, outside: bool = False
) -> Outcome:
    """Run a command in a fresh bash in the workspace, with no stdin or terminal. Returns stdout and stderr together.

    Args:
        timeout: Seconds until it is killed. Raise it for a long build or test run.
        background: Start it as a job and return at once. You are told when it exits; to wait for that, use `job`.
        outside: Ask the user to run it outside the sandbox: only if it needs the network or must write elsewhere.
            The sandbox's /tmp is private, and is emptied whenever the runtime exits.
    """
    refuse_masks(command)
    if background:
        started = BackgroundJob(context.item.id, command, collector(context))
        context.jobs.start(
            started, lambda sink: execute(context, command, [sink], timeout or None, outside), context.state.jobs
        )
        return Outcome(f"Started job {started.id}.", job=True)
    output, seconds = collector(context), timeout or context.state.config.environment.timeout
    async with live(context) as screen:
        end = await execute(context, command, [output.add, screen], seconds, outside)
    return replace(await capped(context, output), code=end.code, error=end.error, ended=end.ended)


@tool("read")
async def job(
    context: Context, id: int, action: Literal["read", "wait", "stop"] = "read", timeout: Timeout = 0
) -> Outcome:
    """Read a background job's new output: now, after waiting for it to exit, or after stopping it.

    Args:
        timeout: Seconds to wait at most. The job goes on.
    """
    found = context.jobs.find(id)
    found.waiters += 1
    try:
        if action == "stop":
            await found.stop()
        elif action == "wait":
            with anyio.move_on_after(timeout or context.state.config.environment.timeout):
                await found.wait()
    finally:
        found.waiters -= 1
    status, unread = found.take()
    outcome = await capped(context, unread)
    more = f"New output:\n{outcome.output}" if outcome.output else "No new output."
    return replace(outcome, output=f"{status} {more}")


def fitted(spec: ToolSpec, config: Config) -> ToolSpec:
    """Returns the spec of `bash`, without the arguments that could do nothing under these settings."""
    usable = {
        "outside": getattr(environment_class(config), "can_leave", False),
        "background": "job" not in config.tools.disabled and "job" in (config.tools.only or ["job"]),
    }
    properties = {name: value for name, value in spec.parameters["properties"].items() if usable.get(name, True)}
    return replace(spec, parameters=spec.parameters | {"properties": properties})
