"""Starts the process that runs litellm, and calls it.

litellm is set up through environment variables and module attributes, and takes seconds to import. In a process of its
own it changes nothing in the program that uses this library, and holds up nothing there. One serves all of a program's
runs. Each call has a socket of its own, which is handed over the control socket, so closing it cancels the call.
"""

import atexit
import json
import socket
import subprocess
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio
from anyio.abc import UNIXSocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from runtime.adapters.secrets.keys import Secrets
from runtime.engine.ports import ModelError

SERVER = "runtime.adapters.models.litellm.server"
MAX_LINE_BYTES = 100_000_000

_starting = threading.Lock()
_running: tuple[subprocess.Popen[bytes], socket.socket] | None = None


def start() -> socket.socket:
    """Starts the process unless it is running, and returns its control socket. It ends when that is closed."""
    global _running
    with _starting:
        if _running is None or _running[0].poll() is not None:
            ours, theirs = socket.socketpair()
            with theirs:
                # -P keeps the workspace's files from being imported. Its own session keeps Ctrl-C from it.
                environ = Secrets().child_environ()
                stderr = None if "LITELLM_LOG" in environ else subprocess.DEVNULL
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", SERVER], stdin=theirs.fileno(), stdout=subprocess.DEVNULL,
                    stderr=stderr, env=environ, start_new_session=True,
                )  # fmt: skip
            _stop()
            _running = process, ours
        return _running[1]


@atexit.register
def _stop() -> None:
    if _running:
        process, control = _running
        control.close()
        process.kill()
        process.wait()


async def ready() -> None:
    """Waits until litellm has been imported."""
    async with call({}) as answers:
        async for _ in answers:
            pass


@asynccontextmanager
async def call(message: dict[str, Any]) -> AsyncIterator[AsyncIterator[list[Any]]]:
    """Sends one call, and yields its answers."""
    try:
        ours, theirs = socket.socketpair()
        async with await UNIXSocketStream.from_socket(ours) as stream:
            with theirs:
                socket.send_fds(start(), [b"."], [theirs.fileno()])
            await stream.send(json.dumps(message).encode() + b"\n")
            yield _answers(BufferedByteReceiveStream(stream))
    except (OSError, anyio.BrokenResourceError, anyio.IncompleteRead):
        raise ModelError("transient", "The process that runs litellm ended. LITELLM_LOG=ERROR shows why.") from None


async def _answers(stream: BufferedByteReceiveStream) -> AsyncIterator[list[Any]]:
    while line := await stream.receive_until(b"\n", MAX_LINE_BYTES):
        yield json.loads(line)
