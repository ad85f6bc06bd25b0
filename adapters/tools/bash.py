"""The `bash` tool, and `job` for the commands that it leaves in the background."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Annotated, Literal

import anyio
from msgspec import Meta
from msgspec.structs import replace

from runtime.adapters.environments.pool import environment_class
from runtime.adapters.environments.protocol import Sink
from runtime.adapters.environments.sandbox.gateway import Gateway
from runtime.adapters.tools.commands import capped, collector, execute, live
from runtime.adapters.tools.context import Context, refuse_masks
from runtime.adapters.tools.foreground import ForegroundCommand, question
from runtime.adapters.tools.jobs import BackgroundJob
from runtime.adapters.tools.output import HeadTailBuffer
from runtime.adapters.tools.tool import tool
from runtime.core.hosts import entry_for
from runtime.engine.ports import Pause
from runtime.errors import ToolError
from runtime.schemas.actions import Outcome, ToolSpec
from runtime.schemas.config import Config

Timeout = Annotated[float, Meta(ge=0)]
Port = Annotated[int, Meta(ge=1024, le=65535)]


@tool("execute")
async def bash(
    context: Context,
    command: str,
    timeout: Timeout = 0,
    background: bool = False,
    outside: bool = False,
    ports: Sequence[Port] = (),
) -> Outcome | Pause:
    """Run a command in a fresh bash in the workspace, with no stdin or terminal. Returns stdout and stderr together.

    The default timeout is {timeout} s. Output over {output_limit} bytes loses its middle.

    Args:
        timeout: Seconds until it is killed. Raise it for a long build or test run.
        background: Start it as a job and return at once. You are told when it exits; to wait for that, use `job`.
        outside: If you are in a sandbox, ask the user to run it outside: only if it must read or write what the
            sandbox keeps from it. The sandbox's /tmp is private, and is emptied whenever the runtime exits.
        ports: With `background`, the job's ports that the user's browser should reach. A sandbox's loopback is
            otherwise private.
    """
    refuse_masks(command)
    outside = outside or context.item.by == "user"
    gateway: Gateway | None = None if outside else getattr(context.environment, "gateway", None)
    if gateway:
        gateway.grants = context.state.grants + context.state.config.policy.grants
    if ports and not background:
        raise ToolError("`ports` is for a job. Set background=true too.")
    if background:
        return _start_job(context, command, timeout or None, outside, gateway, ports)
    config = context.state.config
    output, seconds = collector(context), timeout or config.environment.timeout
    running: ForegroundCommand | Outcome
    if context.item.memo:
        running = context.jobs.foreground.resume(context.item)
    elif gateway and _asks(config):
        running = context.jobs.foreground.start(
            context.item, output, seconds, lambda sink: execute(context, command, [sink], None), gateway
        )
    else:
        async with live(context) as screen:
            end = await execute(context, command, [output.add, screen], seconds, outside)
        return await _outcome(context, output, end)
    return running if isinstance(running, Outcome) else await _attend(context, running)


async def _attend(context: Context, running: ForegroundCommand) -> Outcome | Pause:
    """Waits for a command's end, or its next question."""
    async with live(context) as screen:
        while (wanted := await running.wait(screen)) and not _asks(context.state.config):  # the mode has changed
            running.answer(running.answers | {entry_for(wanted): f"{wanted} is not in sandbox.allow_hosts."})
    return question(context.item, running, wanted) if wanted else await _outcome(context, running.output, running.end)


def _asks(config: Config) -> bool:
    return config.sandbox.ask_hosts and config.agent.mode != "yolo"


async def _outcome(context: Context, output: HeadTailBuffer, end: Outcome) -> Outcome:
    return replace(await capped(context, output), code=end.code, error=end.error, ended=end.ended)


def _start_job(
    context: Context, command: str, seconds: float | None, outside: bool, gateway: Gateway | None, ports: Sequence[int]
) -> Outcome:
    async def run(sink: Sink) -> Outcome:
        with held:
            return await execute(context, command, [sink], seconds, outside)

    started = BackgroundJob(context.item.id, command, collector(context))
    with gateway.publish(ports) if gateway else ExitStack() as published:
        context.jobs.start(started, run, context.state.jobs)
        held = published.pop_all()
    urls = ", ".join(f"http://127.0.0.1:{port}" for port in ports)
    return Outcome(f"Started job {started.id}." + (f" The user can open {urls}." if urls else ""), job=True)


@tool("read")
async def job(
    context: Context, id: int, action: Literal["read", "wait", "stop"] = "read", timeout: Timeout = 0
) -> Outcome:
    """Read a background job's new output: now, after waiting for it to exit, or after stopping it.

    A wait lasts up to {timeout} s by default.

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


def fitted(spec: ToolSpec, config: Config, for_sandbox: bool) -> ToolSpec:
    """Returns the spec of `bash`, without the arguments that could do nothing under these settings.

    `for_sandbox` keeps the sandbox's all the same, so that the spec stays as it is when the run moves into one.
    """
    environment = environment_class(config)
    sandboxed = for_sandbox or getattr(environment, "can_leave", False)
    has_ports = for_sandbox or hasattr(environment, "gateway")
    jobs = "job" not in config.tools.disabled and "job" in (config.tools.only or ["job"])
    usable = {"outside": sandboxed, "background": jobs, "ports": jobs and has_ports}
    properties = {name: value for name, value in spec.parameters["properties"].items() if usable.get(name, True)}
    if config.agent.forgive_slips:  # the core turns it into a `cd`, before the policy reads the command
        properties["cwd"] = {"type": "string", "description": "The folder to run it in."}
    return replace(spec, parameters=spec.parameters | {"properties": properties})
