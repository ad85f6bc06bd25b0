"""A session's updates, on their way to the editor. A run never waits for an editor that reads slowly."""

from collections import deque
from contextlib import suppress

import acp
import anyio
from anyio.abc import TaskGroup

from runtime.cli.acp.updates import Update


class Outbox:
    def __init__(self, editor: acp.Client, session: str, group: TaskGroup) -> None:
        self.editor, self._session, self._group = editor, session, group
        self._updates: deque[Update] = deque()
        self._sending = anyio.Lock(fast_acquire=True)

    def put(self, update: Update) -> None:
        if not self._updates:
            self._group.start_soon(self.flush)
        self._updates.append(update)

    async def flush(self) -> None:
        """Returns when all has been written, in order, so that a question or an answer can follow it."""
        async with self._sending:
            while self._updates:
                with suppress(OSError):  # the editor has gone
                    await self.editor.session_update(session_id=self._session, update=self._updates.popleft())
