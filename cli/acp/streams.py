"""The protocol's stdin and stdout."""

import os
import stat
import sys
from asyncio import LimitOverrunError, StreamReader, StreamWriter
from typing import Any

import acp

from runtime.errors import InputError

MAX_MESSAGE_BYTES = 100_000_000


class BoundedReader(StreamReader):
    """Another reader's lines, which end at one that is over its limit. The SDK would collect that without bound."""

    def __init__(self, source: StreamReader) -> None:
        super().__init__()
        self._source, self.overflowed = source, False

    async def readuntil(self, separator: Any = b"\n") -> bytes:
        """Returns the next line, or nothing, as at the end of the stream, if it is too long."""
        try:
            return await self._source.readuntil(separator)
        except LimitOverrunError:
            self.overflowed = True
            return b""


async def open_streams() -> tuple[BoundedReader, StreamWriter]:
    """Returns private copies of stdin and stdout for the protocol.

    Afterwards whatever a tool, a library or a child prints goes to stderr, and it reads nothing.
    """
    given, taken = os.fstat(0).st_mode, os.fstat(1).st_mode
    if not (stat.S_ISFIFO(given) or stat.S_ISSOCK(given)) or stat.S_ISREG(taken):
        raise InputError(
            "`runtime acp` is for an editor to start, with pipes for stdin and stdout. Add it to your editor's"
            " settings, or work here with: runtime start"
        )
    reader, writer = await acp.stdio_streams(MAX_MESSAGE_BYTES)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return BoundedReader(reader), writer
