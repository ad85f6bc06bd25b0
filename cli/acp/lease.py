"""Opens a session's run on demand, and keeps it open until another process asks for it.

Closing it after each turn would restart its MCP servers and lose its container. Keeping it for good would lock the
terminal out for as long as the editor is open.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from traceback import format_exc

import anyio
from anyio.abc import TaskGroup, TaskStatus

from runtime.adapters.logs import handover
from runtime.adapters.logs.files import FileStore
from runtime.adapters.tasks import Signal, first
from runtime.app.run import Run
from runtime.cli.chat import is_empty
from runtime.cli.text import say
from runtime.core.state import State
from runtime.errors import Failure
from runtime.schemas import events as ev
from runtime.schemas.messages import Delta


class RunLease:
    """A session's hold on its run, which it gives up when another process wants the run."""

    def __init__(self, opening: Callable[[], AbstractAsyncContextManager[Run]], group: TaskGroup) -> None:
        self._opening, self._group = opening, group
        self._run: Run | None = None
        self._users = 0
        self._open_lock = anyio.Lock()
        self._changed, self._leaving, self._closed = Signal(), anyio.Event(), anyio.Event()
        self._error: Exception | None = None

    @asynccontextmanager
    async def use(self) -> AsyncIterator[Run]:
        """Yields the run, opening it if need be. No other process can take it meanwhile."""
        async with self._open_lock:
            await self.wait_closed()
            run = self._run or await self._group.start(self._keep_open)
            self._users += 1
            self._changed.notify()
        try:
            yield run
        finally:
            self._users -= 1
            self._changed.notify()

    async def lost(self) -> None:
        """Waits until the run closes. Raises the error that closed it, such as an unwritable log."""
        await self._closed.wait()
        if self._error:
            raise self._error

    def release(self) -> None:
        """Starts closing the run: an open question parks it, work is interrupted, and jobs are stopped."""
        self._leaving.set()

    async def wait_closed(self) -> None:
        """If the run is closing, waits for that."""
        if self._run and self._leaving.is_set():
            await self._closed.wait()

    async def _keep_open(self, task_status: TaskStatus[Run]) -> None:
        """Opens the run and later closes it.

        One task must do both, and each of the editor's requests has its own.
        """
        self._leaving, self._closed, self._error = anyio.Event(), anyio.Event(), None
        try:
            async with self._opening() as run:
                run.listen(self._on_event)
                self._run = run
                task_status.started(run)
                await first(lambda: self._until_wanted(run), self._leaving.wait)
                self._leaving.set()
            if is_empty(run.state):
                await run.archive.store.remove(run.id)  # or it would be the `last` that `resume` takes
        except Exception as error:
            if self._run is None:
                raise
            # It ends this session's turn, and no other session.
            known = isinstance(error, Failure)
            self._error = error if known else Failure(f"{type(error).__name__}: {error}. Its traceback is on stderr.")
            say(f"runtime: {error}" if known else format_exc())
        finally:
            self._run = None
            self._closed.set()

    async def _until_wanted(self, run: Run) -> None:
        """Waits until another process asks for the run while it is idle.

        A run with background jobs is not handed over, since closing it would stop them.
        """
        log = FileStore(run.archive.home).path(run.id)

        async def wanted() -> bool:
            await handover.offer(log)
            return True

        while True:
            if self._users or run.state.jobs:
                await self._changed.wait()
            elif await first(wanted, self._changed.wait) and not self._users:
                return

    def _on_event(self, news: ev.Event | Delta, _: State) -> None:
        if isinstance(news, ev.JobExited):
            self._changed.notify()
