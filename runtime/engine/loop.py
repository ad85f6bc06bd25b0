"""The one writer: append the inputs, decide, sync, then make the running tasks match `pending`."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from runtime.core.decide import decide
from runtime.core.fold import Fold
from runtime.core.pending import Effect, Observe, WatchJob, pending
from runtime.core.policies import Policies
from runtime.core.state import State
from runtime.engine.effects import EffectTask
from runtime.engine.ports import Ports
from runtime.errors import Failure, InputError
from runtime.schemas import events as ev
from runtime.schemas.messages import Delta

Listener = Callable[[ev.Event | Delta, State], None]
"""It gets each event once that is durable, with the state after it; and deltas as they come. It must not block."""


class Engine:
    """Drives one run. Nothing else writes its log."""

    def __init__(self, run: Fold, ports: Ports, policies: Policies) -> None:
        self.run, self.policies = run, policies
        self.listeners: list[Listener] = []
        self.resting = False
        """Nothing more will happen without a person, but for the exit of a background job."""
        self._ports = ports
        # People and effects report to one inbox, so the log's order settles every race.
        self._inbox: deque[tuple[Effect | None, ev.Input | None]] = deque()
        self._tasks: dict[Effect, EffectTask] = {}
        self._wake, self._turned = anyio.Event(), anyio.Event()
        self._closing = self._closed = False
        self._synced = 0

    async def serve(self, unpublished: Sequence[ev.Event] = ()) -> None:
        """Runs until `close`. If it is cancelled, the log is as after a crash, and resumes."""
        try:
            for event in unpublished:
                self._notify(event, self.run.state)
            async with anyio.create_task_group() as group:
                await self._loop(group)
        finally:
            self._closed = self.resting = True
            self._turned.set()

    async def _loop(self, group: TaskGroup) -> None:
        while True:
            logged = self._advance()
            while await self._observed(group):  # so a reply and the start of its actions share one sync
                logged += self._advance()
            await self._ports.log.sync()  # nothing is changed or shown before it is on disk
            self._synced = self.run.state.seq
            self._match(pending(self.run.state), group)
            for event, state in logged:
                self._notify(event, state)

            self.resting = not self._inbox and all(isinstance(effect, WatchJob) for effect in self._tasks)
            if self._closing and self.resting and not self._tasks:
                return
            self._turned.set()
            self._turned = anyio.Event()
            await self._wake.wait()
            await anyio.lowlevel.checkpoint_if_cancelled()  # what the cancellation itself caused must not be logged

    def post(self, *inputs: ev.Input) -> None:
        """Puts inputs in the inbox. Those that are posted together are all logged before anything is decided."""
        for event in inputs:
            if self._closed and not isinstance(event, ev.Interrupted | ev.UserLeft):
                raise InputError(f"Run {self.run.state.run} is closed. To carry it on, resume it.")
            self._deliver(None, event)

    @property
    def told_to_stop(self) -> bool:
        """Whether an interrupt or a close is waiting, even while a sync holds the loop up."""
        return self._closing or any(isinstance(report, ev.Interrupted) for _, report in self._inbox)

    async def turn(self) -> None:
        """Waits for the end of the loop's next round."""
        await self._turned.wait()

    async def flush(self) -> int:
        """Waits until all that has been posted is on disk, and returns the last durable `seq`."""
        wanted = self.run.state.seq + any(report for _, report in self._inbox)  # one round takes the whole inbox
        while self._synced < wanted:
            if self._closed:
                raise Failure(f"Run {self.run.state.run} closed before its log was written.")
            await self.turn()
        return self._synced

    async def rest(self) -> State:
        """Waits until nothing more will happen without the user."""
        while not self.resting:
            await self.turn()
        return self.run.state

    def close(self) -> None:
        """Asks `serve` to return, once what is running has been interrupted and has reported."""
        state = self.run.state
        busy = self._inbox or self._tasks or not state.status or "SessionEnd" in state.config.hooks
        self._closing = True
        self._deliver(None, ev.UserLeft() if busy and not state.left else None)

    def _advance(self) -> list[tuple[ev.Event, State]]:
        """Appends the inputs, and then all that is decided of them."""
        return [*map(self.record, self._inputs()), *self.decisions()]

    def decisions(self) -> Iterator[tuple[ev.Event, State]]:
        """Appends each decision that is due. With `record`, it is all that a replay needs: no effect starts."""
        while decision := decide(self.run.state, self.run.history, self.policies):
            yield self.record(decision)

    async def _observed(self, group: TaskGroup) -> bool:
        """Starts gathering facts, which need not wait for a sync, and returns whether they came at once."""
        probes = [effect for effect in pending(self.run.state) if isinstance(effect, Observe)]
        if not self._start(probes, group):
            return False
        await anyio.lowlevel.checkpoint()
        return all(effect in probes for effect, _ in self._inbox) and bool(self._inbox)

    def _inputs(self) -> Iterator[ev.Input]:
        """Empties the inbox. An effect that has reported, even with nothing, is no longer running."""
        self._wake = anyio.Event()
        while self._inbox:
            effect, report = self._inbox.popleft()
            if effect:
                del self._tasks[effect]
            if report:
                yield report

    def record(self, event: ev.Event) -> tuple[ev.Event, State]:
        """Appends an event, and returns it as it was logged, with the state after it."""
        event = self._ports.sanitize(replace(event, seq=self.run.state.seq + 1, time=self._ports.clock()))
        self._ports.log.append(event)
        self.run.apply(event)
        return event, self.run.state

    def _match(self, wanted: list[Effect], group: TaskGroup) -> None:
        for effect, task in self._tasks.items():
            if effect not in wanted:
                task.scope.cancel()
        self._start(wanted, group)

    def _start(self, wanted: Sequence[Effect], group: TaskGroup) -> bool:
        new = [effect for effect in wanted if effect not in self._tasks]
        for effect in new:
            self._tasks[effect] = EffectTask(effect, self.run, self._ports, self._emit)
            group.start_soon(self._carry_out, effect)
        return bool(new)

    async def _carry_out(self, effect: Effect) -> None:
        self._deliver(effect, await self._tasks[effect].run())

    def _deliver(self, effect: Effect | None, report: ev.Input | None) -> None:
        self._inbox.append((effect, report))
        self._wake.set()
        self.resting = self._closed

    def _emit(self, delta: Delta) -> None:
        self._notify(delta, self.run.state)

    def _notify(self, news: ev.Event | Delta, state: State) -> None:
        for listener in tuple(self.listeners):
            listener(news, state)
