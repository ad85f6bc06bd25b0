"""Runs a command for a tool, and collects, caps and streams its output."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import anyio

from runtime.adapters.environments.protocol import Sink
from runtime.adapters.tasks import Countdown, first
from runtime.adapters.tools.context import Context
from runtime.adapters.tools.output import HeadTailBuffer, MaskingSink, spill_id
from runtime.schemas.actions import Outcome
from runtime.schemas.messages import Delta

BINARY_BYTES = 400
LIVE_BYTES = 4000
LIVE_SECONDS = 0.1


async def execute(
    context: Context, command: str, sinks: Sequence[Sink], seconds: float | None, outside: bool = False
) -> Outcome:
    """Runs a command, sends its masked output to the sinks, and returns how it ended, even if it is cancelled."""
    masked = MaskingSink(context.secrets, *sinks)
    if not (outside and getattr(context.environment, "can_leave", False)):  # the model can write a sandbox's file
        command = context.prelude + command
    try:
        limits = [Countdown(seconds).wait] if seconds else []
        if (code := await first(lambda: context.environment.run(command, masked, outside), *limits)) is not None:
            return Outcome(code=code)
        return Outcome(error=f"It timed out after {seconds:g} s, and was killed.", ended="timeout")
    except anyio.get_cancelled_exc_class():
        return Outcome(error="The user interrupted it, and it was killed.", ended="interrupted")
    except Exception as error:  # the environment may be a user's, and a job has no caller to catch for it
        return Outcome(error=f"The command could not be run: {str(error) or type(error).__name__}")
    finally:
        masked.close()


def collector(context: Context) -> HeadTailBuffer:
    """Returns a buffer that holds enough for `capped`."""
    tools = context.state.config.tools
    return HeadTailBuffer(max(tools.output_limit, tools.spill_limit))


async def capped(context: Context, output: HeadTailBuffer) -> Outcome:
    """Returns the output as the model is to see it, with a blob for the rest.

    It is done even if the caller is cancelled.
    """
    tools = context.state.config.tools
    limit, hint = tools.output_limit, ""
    if output.binary:
        limit, hint = min(limit, BINARY_BYTES), " (binary data)"
    spill = ""
    if output.total > limit and tools.spill_limit > limit:
        with (
            anyio.CancelScope(shield=True),
            suppress(OSError),
        ):  # on a full disk, the head and tail are still worth having
            spill = await context.archive.blobs.put(output.cut(tools.spill_limit, " for good"))
    if spill and context.offers("read_output"):
        hint += f'; read_output(id="{spill_id(spill)}", offset={{offset}}) has more'
    return Outcome(output.cut(limit, hint).decode(errors="replace"), spill=spill)


@asynccontextmanager
async def live(context: Context) -> AsyncIterator[Sink]:
    """Yields a sink for the screen, which gets a bounded piece a few times a second however much is written."""
    unshown, written = HeadTailBuffer(LIVE_BYTES), anyio.Event()

    def sink(data: bytes) -> None:
        unshown.add(data)
        written.set()

    def show() -> None:
        nonlocal unshown, written
        if unshown.total:
            context.emit(Delta("output", unshown.cut(LIVE_BYTES).decode(errors="replace"), context.item.id))
        unshown, written = HeadTailBuffer(LIVE_BYTES), anyio.Event()

    async def keep_showing() -> None:
        while True:
            await written.wait()
            show()
            await anyio.sleep(LIVE_SECONDS)

    async with anyio.create_task_group() as group:
        group.start_soon(keep_showing)
        try:
            yield sink
        finally:
            group.cancel_scope.cancel()
            show()
