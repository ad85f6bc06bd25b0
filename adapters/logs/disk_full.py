"""A log that waits for room on a full disk, for as long as a person is there to make some."""

import logging
from collections.abc import Callable

import anyio

from runtime.engine.ports import Log
from runtime.errors import Failure
from runtime.schemas import events as ev

RETRY_SECONDS = 0.2

log = logging.getLogger(__name__)


class DiskFull(Failure):
    """The disk has no room for a log's write. The log keeps what it could not write, so `sync` can be retried."""


class RetryingLog:
    """A log that retries `sync` on a full disk for as long as `waits` returns true."""

    def __init__(self, inner: Log, waits: Callable[[], bool]) -> None:
        self.repaired = inner.repaired
        self._inner, self._waits = inner, waits

    def append(self, event: ev.Event) -> None:
        """Buffers an event."""
        self._inner.append(event)

    async def sync(self) -> None:
        """Makes the buffered events durable, waiting for room if need be."""
        warned = False
        while True:
            try:
                return await self._inner.sync()
            except DiskFull:
                if not self._waits():
                    raise
            if not warned:
                log.warning("The disk is full, so the run is paused. It goes on once there is room; Ctrl-C leaves.")
                warned = True
            await anyio.sleep(RETRY_SECONDS)

    async def close(self) -> None:
        """Closes the inner log."""
        await self._inner.close()
