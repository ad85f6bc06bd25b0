"""Tasks that go on beside a session, and end with it."""

from typing import Self

import anyio


class Background:
    """Leaving it cancels the tasks of its group. An error passes through as itself, where a group would wrap it."""

    async def __aenter__(self) -> Self:
        self._group = await anyio.create_task_group().__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._group.cancel_scope.cancel()
        await self._group.__aexit__(None, None, None)
