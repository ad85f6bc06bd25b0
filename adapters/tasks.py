"""Small concurrency tools: a signal, a thread offloader, a countdown, and task groups that unwrap their errors."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Self, TypeVar

import anyio
from anyio.abc import TaskGroup

from runtime.errors import first_of

T = TypeVar("T")


class Signal:
    """Wakes all the tasks that wait for it, as often as it is notified."""

    def __init__(self) -> None:
        self._event: anyio.Event | None = None

    def notify(self) -> None:
        """Wakes the tasks that wait now."""
        if self._event:
            self._event.set()
            self._event = None

    async def wait(self) -> None:
        """Waits for the next `notify`."""
        self._event = self._event or anyio.Event()
        await self._event.wait()


class Offloader:
    """Calls a blocking function in a thread, unless it was last so quick that the hop would cost about as much."""

    def __init__(self, quick_seconds: float) -> None:
        self._quick = self._seconds = quick_seconds

    async def __call__(self, work: Callable[[], T]) -> T:
        """Returns what the function returns."""

        def timed() -> T:
            began = time.perf_counter()
            result = work()
            self._seconds = time.perf_counter() - began
            return result

        return timed() if self._seconds < self._quick else await anyio.to_thread.run_sync(timed)


class Countdown:
    """A time limit, counted in short sleeps.

    So it leaves out the time for which this process was suspended, as by Ctrl-Z, or its event loop held up. A deadline
    would pass meanwhile, and beat a result that had long been waiting.
    """

    def __init__(self, seconds: float, only_while: Callable[[], bool] = lambda: True) -> None:
        self._left, self._tick, self._counts = seconds, min(seconds / 8, 1.0), only_while

    async def wait(self) -> None:
        """Returns when the time is used up. If it is cancelled, the next call goes on from there."""
        while self._left > 0:
            await anyio.sleep(min(self._tick, self._left))
            if self._counts():
                self._left -= self._tick


class Background:
    """An async context manager that owns a task group, and cancels its tasks on exit.

    An error passes through as itself, where a group would wrap it.
    """

    async def __aenter__(self) -> Self:
        self._group = await anyio.create_task_group().__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._group.cancel_scope.cancel()
        await self._group.__aexit__(None, None, None)


async def first(work: Callable[[], Awaitable[T]], *stops: Callable[[], Awaitable[object]]) -> T | None:
    """Runs `work` and returns its result, or None if one of `stops` returns first.

    An error is raised as itself, in no group.
    """
    result: T | None = None

    async def watch(stop: Callable[[], Awaitable[object]]) -> None:
        await stop()
        group.cancel_scope.cancel()

    try:
        async with anyio.create_task_group() as group:
            for stop in stops:
                group.start_soon(watch, stop)
            result = await work()
            group.cancel_scope.cancel()
    except ExceptionGroup as errors:
        error = first_of(errors)
        raise error from error.__cause__
    return result


@asynccontextmanager
async def task_group() -> AsyncIterator[TaskGroup]:
    """Yields a task group whose first error is raised as itself."""
    try:
        async with anyio.create_task_group() as group:
            yield group
    except ExceptionGroup as errors:
        raise first_of(errors) from None
