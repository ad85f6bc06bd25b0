"""Commands that go on in the background. They live until they end, are stopped, or the session closes."""

from collections.abc import Awaitable, Callable, Collection

import anyio

from runtime.adapters.environments.protocol import Sink
from runtime.adapters.tasks import Background
from runtime.adapters.tools.foreground import Foreground
from runtime.adapters.tools.output import HeadTailBuffer
from runtime.core.text import clip
from runtime.errors import ToolError
from runtime.schemas import events as ev
from runtime.schemas.actions import Outcome

MAX_RUNNING = 16
ENDED_KEPT = 8
NOTE_BYTES = 2000
FLOOD_BYTES = 100_000_000


class BackgroundJob:
    """One background command, with its unread output."""

    def __init__(self, id: int, command: str, unread: HeadTailBuffer) -> None:
        self.id, self.command = id, command
        self.exit: ev.JobExited | None = None
        self.waiters = 0
        """The calls that are about to show its output, so that its exit need not."""
        self._unread, self._scope, self._ended = unread, anyio.CancelScope(), anyio.Event()
        self._status = f"Job {self.id} is still running."
        self._stopped = "was stopped."

    async def run(self, execute: Callable[[Sink], Awaitable[Outcome]]) -> None:
        """Runs the command to its end, and records its exit."""
        with self._scope:
            end = await execute(self._on_output)
        how = f"exited with code {end.code}." if end.code is not None else f"ended. {end.error}"
        self._status = f"Job {self.id} {self._stopped if end.ended == 'interrupted' else how}"
        text = f"{self._status} Its command: {clip(self.command, 200)}"
        if self._unread.total and not self.waiters:
            last = self._unread.cut(min(NOTE_BYTES, self._unread.limit), "; `job` reads them")
            text += f"\nIts unread output:\n{last.decode(errors='replace')}"
        self.exit = ev.JobExited(self.id, text, end.code)
        self._ended.set()

    def _on_output(self, data: bytes) -> None:
        self._unread.add(data)
        if self._unread.total > FLOOD_BYTES:
            self._stopped = f"was stopped: it wrote over {FLOOD_BYTES:,} bytes that nobody read. Make it quieter."
            self._scope.cancel()

    async def wait(self) -> ev.JobExited:
        """Waits for the job's exit, and returns it."""
        while self.exit is None:
            await self._ended.wait()
        return self.exit

    async def stop(self) -> ev.JobExited:
        """Kills the job, and returns its exit."""
        self._scope.cancel()
        with anyio.CancelScope(shield=True):
            await self._ended.wait()
        return await self.wait()

    def take(self) -> tuple[str, HeadTailBuffer]:
        """Returns its status, and what it has written since the last call."""
        unread, self._unread = self._unread, HeadTailBuffer(self._unread.limit)
        return self._status, unread


class Jobs(Background):
    """One session's jobs, each by the number of the action that started it."""

    def __init__(self) -> None:
        self._jobs: dict[int, BackgroundJob] = {}
        self.foreground = Foreground(lambda *call: self._group.start_soon(*call))

    def start(
        self, job: BackgroundJob, execute: Callable[[Sink], Awaitable[Outcome]], watched: Collection[int]
    ) -> None:
        """Runs the job. Old ones are forgotten, unless the run has yet to log their exit."""
        ended = [number for number, old in self._jobs.items() if old.exit and number not in watched]
        if sum(old.exit is None for old in self._jobs.values()) >= MAX_RUNNING:
            raise ToolError(f"{MAX_RUNNING} jobs are running already. Stop one, or wait for one.")
        for number in ended[:-ENDED_KEPT]:
            del self._jobs[number]
        self._jobs[job.id] = job
        self._group.start_soon(job.run, execute)

    def find(self, number: int) -> BackgroundJob:
        """Returns a job, or raises `ToolError`."""
        if number not in self._jobs:
            running = ", ".join(str(job.id) for job in self._jobs.values() if job.exit is None) or "none"
            raise ToolError(f"There is no job {number}, or it ended long ago. Running now: {running}.")
        return self._jobs[number]

    async def watch(self, number: int) -> ev.JobExited:
        """Waits for a job's exit, and returns it. If this is cancelled, it stops the job and returns all the same."""
        job = self._jobs.get(number)
        if job is None:
            return ev.JobExited(number, f"Job {number} is gone: it ended when the runtime last stopped.")
        try:
            return await job.wait()
        except anyio.get_cancelled_exc_class():
            return await job.stop()
