"""The `RunClient` of a run on the cluster: a worker executes it, and this process reads its log as it grows."""

from collections.abc import Awaitable, Callable
from typing import Self

import anyio
from msgspec.structs import replace

from runtime.adapters.postgres.store import PostgresStore
from runtime.app.client import RunClient
from runtime.app.cluster.orders import TaskStatus, order_of, task_statuses
from runtime.app.cluster.queue import Queue
from runtime.app.config.check import flattened
from runtime.app.config.layers import Layer
from runtime.app.config.load import Spec, explicit, resolve
from runtime.core import patch
from runtime.core.fold import Fold, fold
from runtime.core.history import History
from runtime.core.state import State
from runtime.errors import Failure, InputError
from runtime.schemas import events as ev

POLL_SECONDS = 0.2
RELEASE_SECONDS = 10
"""A worker lets go of a run a moment after its log has stopped."""


class ClusterClient(RunClient):
    """A client that collects inputs and settings into one order, which `submit` sends to a worker."""

    def __init__(self, queue: Queue, run: Fold, tail: Callable[[], Awaitable[list[ev.Event]]]) -> None:
        super().__init__(PostgresStore(queue.database), run.state, run.state.seq, [])
        self._queue, self._run, self._tail = queue, run, tail
        self._changes: list[Layer] = []
        self._message: ev.UserMessage | None = None
        self._answer: tuple[bool, str] | None = None
        self._by = ""

    @classmethod
    async def open(cls, queue: Queue, run: str) -> Self:
        """Reads the run's log so far."""
        tail = PostgresStore(queue.database).tail(run)
        return cls(queue, fold(await tail()), tail)

    @property
    def state(self) -> State:
        """The run's state, as of the last `refresh`."""
        return self._run.state

    @property
    def history(self) -> History:
        """The run's conversation, as of the last `refresh`."""
        return self._run.history

    def post(self, *inputs: ev.Input) -> None:
        """Adds a message, or the answer for one action, to the next order."""
        for event in inputs:
            match event:
                case ev.UserMessage() if self._message is None:
                    self._message = event
                case ev.UserAnswered(actions=(_,), grants=()):
                    self._answer, self._by = (event.allow, event.text), event.by
                case _:
                    raise InputError("A run on the cluster takes one message, and a yes or a no for one action.")

    async def configure(self, *specs: Spec) -> None:
        """Checks the settings, and adds them to the next order."""
        changes = [*self._changes, *explicit(specs)]
        resolve([Layer("log", flattened(patch.tree(self.state.config))), *changes])  # so that a mistake fails here
        self._changes = changes

    async def rest(self) -> State:
        """Follows the log until the run is neither queued nor running, and returns its state."""
        busy = True
        while busy:
            await anyio.sleep(POLL_SECONDS)
            busy = (await self.status()).busy
            await self.refresh()
        return self.state

    async def refresh(self) -> None:
        """Takes in what the worker has logged since the last call."""
        for event in await self._tail():
            self._run.apply(event)
            self._publish(event, self.state)

    async def status(self) -> TaskStatus:
        """Returns whether a worker has the run, and the result of its last turn."""
        run = self.state.run
        if not (status := (await task_statuses(self._queue.database, [run])).get(run)):
            raise Failure(f"Run {run} has been deleted.")
        return status

    async def require_idle(self) -> None:
        """Raises `InputError` unless the run can take an order."""
        await order_of(self._queue.database, self.state.run)
        with anyio.move_on_after(RELEASE_SECONDS if self.state.status else 0):
            while (await self.status()).busy:
                await anyio.sleep(POLL_SECONDS)
        if (status := await self.status()).busy:
            await self._queue.resubmit_if_lost(self.state.run, status.turn)
            raise self._busy()
        await self.refresh()

    async def submit(self) -> None:
        """Queues the run for a worker, with what has been posted and configured."""
        order, _ = await order_of(self._queue.database, self.state.run)
        order = replace(
            order, changes=self._changes, message=self._message, answer=self._answer, by=self._by, after=self.state.seq
        )
        status = await self.status()
        if status.busy or not await self._queue.submit(order, status.turn + 1):
            raise self._busy()
        self._changes, self._message, self._answer = [], None, None

    def _busy(self) -> InputError:
        run = self.state.run
        return InputError(f"Run {run} is queued or running. Watch it with `runtime show {run} --follow`.")
