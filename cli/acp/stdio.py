"""The process's side: it keeps stdin and stdout for the protocol, and closes every run when the editor goes."""

import os
import stat
import sys
from asyncio import StreamReader, StreamWriter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import cast

import acp
import anyio

from runtime.adapters.tasks import first
from runtime.app.config.layers import Layer
from runtime.cli.acp.server import Server
from runtime.cli.options import Settings
from runtime.cli.signals import stop_signals
from runtime.errors import InputError

GRACE_SECONDS = 10
"""How long the runs get to close. Then their commands are killed, and their logs are left as after a crash."""


async def serve(settings: Settings) -> None:
    reader, writer = await _streams()
    with anyio.open_signal_receiver(*stop_signals()) as signals:
        await attend(settings.layers(), reader, writer, signals.__anext__)


async def attend(
    flags: Sequence[Layer], reader: StreamReader, writer: StreamWriter, stopped: Callable[[], Awaitable[object]]
) -> None:
    """Until the editor closes either stream, or `stopped` returns."""

    async def deaf() -> None:
        with suppress(OSError):
            await writer.wait_closed()

    async with anyio.create_task_group() as group:
        server = Server(flags, group)
        # The SDK's protocol lists every method, and answers for those that are missing.
        await first(lambda: acp.run_agent(cast(acp.Agent, server), writer, reader), stopped, deaf)
        with anyio.move_on_after(GRACE_SECONDS):
            await server.leave()
        group.cancel_scope.cancel()


async def _streams() -> tuple[StreamReader, StreamWriter]:
    """Private copies. Afterwards whatever a tool, a library or a child prints goes to stderr, and it reads nothing."""
    given, taken = os.fstat(0).st_mode, os.fstat(1).st_mode
    if not (stat.S_ISFIFO(given) or stat.S_ISSOCK(given)) or stat.S_ISREG(taken):
        raise InputError(
            "`runtime acp` is for an editor to start, with pipes for stdin and stdout. Add it to your editor's"
            " settings, or work here with: runtime start"
        )
    streams = await acp.stdio_streams()
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return streams
