"""Commands that go on in the background. They live until they end, are stopped, or the session closes."""

import anyio
from msgspec.structs import replace

from runtime.adapters.background import Background
from runtime.adapters.tools.commands import execute
from runtime.adapters.tools.context import Context, ToolError
from runtime.adapters.tools.output import Ends, capped, collector
from runtime.core.text import clip
from runtime.schemas import events as ev
from runtime.schemas.actions import Outcome

MAX_RUNNING = 16
ENDED_KEPT = 8
NOTE_BYTES = 2000
FLOOD_BYTES = 100_000_000


class Job:
    def __init__(self, context: Context, command: str) -> None:
        self.id, self.command = context.item.id, command
        self.exit: ev.JobExited | None = None
        self.waiters = 0
        """The calls that are about to show its output, so that its exit need not."""
        self._unread, self._scope, self._ended = collector(context), anyio.CancelScope(), anyio.Event()
        self._status = f"Job {self.id} is still running."
        self._stopped = "was stopped."

    async def run(self, context: Context, seconds: float | None, outside: bool) -> None:
        with self._scope:
            end = await execute(context, self.command, [self._hear], seconds, outside)
        how = f"exited with code {end.code}." if end.code is not None else f"ended. {end.error}"
        self._status = f"Job {self.id} {self._stopped if end.ended == 'interrupted' else how}"
        text = f"{self._status} Its command: {clip(self.command, 200)}"
        if self._unread.total and not self.waiters:
            last = self._unread.cut(min(NOTE_BYTES, self._unread.limit), "; `job` reads them")
            text += f"\nIts unread output:\n{last.decode(errors='replace')}"
        self.exit = ev.JobExited(self.id, text, end.code)
        self._ended.set()

    def _hear(self, data: bytes) -> None:
        self._unread.add(data)
        if self._unread.total > FLOOD_BYTES:
            self._stopped = f"was stopped: it wrote over {FLOOD_BYTES:,} bytes that nobody read. Make it quieter."
            self._scope.cancel()

    async def wait(self) -> ev.JobExited:
        while self.exit is None:
            await self._ended.wait()
        return self.exit

    async def stop(self) -> ev.JobExited:
        self._scope.cancel()
        with anyio.CancelScope(shield=True):
            await self._ended.wait()
        return await self.wait()

    async def read(self, context: Context) -> Outcome:
        """Its status, and what it has written since the last read."""
        status, unread, self._unread = self._status, self._unread, Ends(self._unread.limit)
        outcome = await capped(context, unread)
        more = f"New output:\n{outcome.output}" if outcome.output else "No new output."
        return replace(outcome, output=f"{status} {more}")


class Jobs(Background):
    """One session's jobs, each by the number of the action that started it."""

    def __init__(self) -> None:
        self._jobs: dict[int, Job] = {}

    def start(self, context: Context, command: str, seconds: float | None, outside: bool) -> Job:
        ended = [number for number, job in self._jobs.items() if job.exit and number not in context.state.jobs]
        if sum(job.exit is None for job in self._jobs.values()) >= MAX_RUNNING:
            raise ToolError(f"{MAX_RUNNING} jobs are running already. Stop one, or wait for one.")
        for number in ended[:-ENDED_KEPT]:
            del self._jobs[number]
        job = self._jobs[context.item.id] = Job(context, command)
        self._group.start_soon(job.run, context, seconds, outside)
        return job

    def find(self, number: int) -> Job:
        if number not in self._jobs:
            running = ", ".join(str(job.id) for job in self._jobs.values() if job.exit is None) or "none"
            raise ToolError(f"There is no job {number}, or it ended long ago. Running now: {running}.")
        return self._jobs[number]

    async def watch(self, number: int) -> ev.JobExited:
        """Its exit. If this is cancelled, it stops the job and returns all the same."""
        job = self._jobs.get(number)
        if job is None:
            return ev.JobExited(number, f"Job {number} is gone: it ended when the runtime last stopped.")
        try:
            return await job.wait()
        except anyio.get_cancelled_exc_class():
            return await job.stop()
