"""A log that waits for room on a full disk, for as long as a person is there to make some."""

import logging
from collections.abc import Callable

import anyio

from runtime.engine.ports import Log
from runtime.errors import Failure
from runtime.schemas import events as ev

RETRY_SECONDS = 0.2

log = logging.getLogger(__name__)


class NoRoom(Failure):
    """The log keeps what it could not write, so its `sync` can be tried again."""


class RetryingLog:
    def __init__(self, inner: Log, waits: Callable[[], bool]) -> None:
        self.repaired = inner.repaired
        self._inner, self._waits = inner, waits

    def append(self, event: ev.Event) -> None:
        self._inner.append(event)

    async def sync(self) -> None:
        told = False
        while True:
            try:
                return await self._inner.sync()
            except NoRoom:
                if not self._waits():
                    raise
            if not told:
                log.warning("The disk is full, so the run is paused. It goes on once there is room; Ctrl-C leaves.")
                told = True
            await anyio.sleep(RETRY_SECONDS)

    async def close(self) -> None:
        await self._inner.close()
