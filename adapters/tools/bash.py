"""The `bash` tool."""

import anyio

from runtime.adapters.tools.tool import Context, tool
from runtime.schemas.actions import Outcome
from runtime.schemas.messages import Delta


@tool("execute")
async def bash(context: Context, command: str, timeout: float | None = None) -> Outcome:
    """Run a command in a fresh bash, in the workspace, with no stdin. Returns stdout and stderr together."""
    config = context.state.config
    half, head, tail, total = config.tools.output_limit // 2, bytearray(), bytearray(), 0

    def sink(chunk: bytes) -> None:
        nonlocal total
        if not total:
            context.emit(Delta("output", chunk[:half].decode(errors="replace"), context.item.id))
        total += len(chunk)
        room = half - len(head)
        head.extend(chunk[:room])
        tail[:] = (tail + chunk[room:])[-half:]

    def output() -> str:
        gap = total - len(head) - len(tail)
        return (head + (b"\n[... %d bytes left out ...]\n" % gap if gap else b"") + tail).decode(errors="replace")

    seconds = timeout or config.environment.timeout
    try:
        with anyio.move_on_after(seconds):
            code = await context.environment.run(command, sink)
            return Outcome(output(), code)
    except anyio.get_cancelled_exc_class():
        return Outcome(output(), error="The user interrupted it, and it was killed.", ended="interrupted")
    return Outcome(output(), error=f"It timed out after {seconds:g} s, and was killed.", ended="timeout")
