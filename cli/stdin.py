"""Reads stdin without blocking the run, or the signals that end it."""

import os
import stat
import sys

import anyio

from runtime.errors import InputError

MAX_BYTES = 20_000_000


class Stdin:
    """Reads stdin as UTF-8: whole, or a line at a time with `anext`."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._ended = False

    async def read(self) -> str:
        """Returns the rest of the input."""
        while not self._ended:
            await self._fill()
        return self._take(len(self._buffer))

    async def __anext__(self) -> str:
        searched = 0
        while not (end := self._buffer.find(b"\n", searched) + 1) and not self._ended:
            searched = len(self._buffer)
            await self._fill()
        if not self._buffer:
            raise StopAsyncIteration
        return self._take(end or len(self._buffer)).removesuffix("\n")

    async def _fill(self) -> None:
        try:
            kind = os.fstat(sys.stdin.fileno()).st_mode
            if stat.S_ISFIFO(kind) or stat.S_ISSOCK(kind) or sys.stdin.isatty():  # nothing else can be polled
                await anyio.wait_readable(sys.stdin)
            chunk = os.read(sys.stdin.fileno(), 1 << 16)
        except OSError as error:
            raise InputError(f"Cannot read stdin: {error.strerror}.") from None
        self._buffer += chunk
        self._ended = not chunk
        if len(self._buffer) > MAX_BYTES:
            raise InputError(f"stdin can hold {MAX_BYTES:,} bytes at most. For more, name a file in the task.")

    def _take(self, size: int) -> str:
        try:
            text = self._buffer[:size].decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError(f"stdin is not UTF-8 text ({error.reason} at byte {error.start}). Convert it.") from None
        del self._buffer[:size]
        return text.replace("\r\n", "\n")
