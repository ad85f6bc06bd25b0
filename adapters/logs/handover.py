"""Lets a process that has a run open, but idle, hand it over to another.

It listens on a named pipe beside the log. A pipe that nobody reads cannot be opened for writing, so no offer outlives
the process that made it.
"""

import os
from contextlib import ExitStack, suppress
from pathlib import Path

import anyio

PIPE = "handover"
TIMEOUT_SECONDS = 30
"""For the holder to close the run, which may mean removing a container."""


async def offer(log: Path) -> None:
    """Offers the run until another process asks for it, and then returns. The caller must close it."""
    pipe = log.with_name(PIPE)
    with suppress(OSError), ExitStack() as stack:
        pipe.unlink(missing_ok=True)
        os.mkfifo(pipe, 0o600)
        stack.callback(pipe.unlink, missing_ok=True)
        descriptor = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)
        stack.callback(os.close, descriptor)
        await anyio.wait_readable(descriptor)
        return
    await anyio.sleep_forever()  # this file system has no pipes


def ask(log: Path) -> bool:
    """Asks the holder for the run, and returns whether it was on offer, so that its lock will soon be free."""
    with suppress(OSError), open(os.open(log.with_name(PIPE), os.O_WRONLY | os.O_NONBLOCK), "wb", 0) as pipe:
        return bool(pipe.write(b"."))
    return False
