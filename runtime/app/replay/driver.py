"""`Driver`: the real engine, moved by hand, with its log in memory."""

from collections.abc import Callable
from itertools import islice
from typing import Any

from msgspec.structs import replace

from runtime.adapters.logs.codec import sanitized
from runtime.app.replay.live import LiveTools
from runtime.core.fold import Fold, fold
from runtime.core.pending import Effect, Observe, RunHooks, Wait, WatchJob, pending
from runtime.core.policies import Policies
from runtime.core.state import SnapshotDue, State
from runtime.engine.effects import EffectTask
from runtime.engine.loop import Engine
from runtime.engine.ports import Models, Ports
from runtime.schemas import events as ev

NO_PORT: Any = None


class Driver:
    """A run in which no effect starts by itself. The caller reports each one, so nothing races."""

    repaired = ""

    def __init__(self, start: ev.RunStarted, policies: Policies, mask: Callable[[bytes], bytes] = bytes) -> None:
        self.events: list[ev.Event] = [sanitized(replace(start, seq=1), mask)]
        self.time = start.time
        """What the run's clock shows."""
        self._ports = Ports(
            self, NO_PORT, NO_PORT, NO_PORT, NO_PORT, lambda: self.time, lambda event: sanitized(event, mask)
        )
        self.engine = Engine(Fold(self.events[0]), self._ports, policies)

    @property
    def state(self) -> State:
        """The run's state."""
        return self.engine.run.state

    @property
    def waits(self) -> list[Effect]:
        """The effects that hold the run up, with the quick ones first. A background job holds nothing up."""
        effects = [effect for effect in pending(self.state) if not isinstance(effect, WatchJob)]
        return sorted(effects, key=lambda effect: not isinstance(effect, SnapshotDue | Observe | Wait | RunHooks))

    def log(self, event: ev.Input) -> None:
        """Logs an input, and decides nothing yet."""
        if isinstance(event, ev.Rewound):  # an open run keeps no earlier history to go back to
            self.events.append(replace(event, seq=self.state.seq + 1, time=self.time))
            self.engine.run = fold(self.events)
        else:
            self.engine.record(event)

    def decide(self, most: int | None = None) -> None:
        """Lets the engine decide until it waits, or has made so many decisions."""
        list(islice(self.engine.decisions(), most))

    def give(self, *inputs: ev.Input) -> None:
        """Logs these inputs, and all that is decided of them."""
        for event in inputs:
            self.log(event)
        self.decide()

    async def carry_out(self, effect: Effect, models: Models = NO_PORT, tools: LiveTools = NO_PORT) -> ev.Input:
        """Carries out an effect through a real port, and returns its report."""
        ports = Ports(self, models, tools, NO_PORT, tools, self._ports.clock, self._ports.sanitize)
        report = await EffectTask(effect, self.engine.run, ports, lambda _: None).run()
        assert report is not None, "nothing cancels it"
        return report

    def append(self, event: ev.Event) -> None:
        """Keeps an event, as the engine's log."""
        self.events.append(event)

    async def sync(self) -> None:
        """Does nothing: the log is in memory."""

    async def close(self) -> None:
        """Does nothing: the log is in memory."""


def no_snapshot(due: SnapshotDue) -> ev.SnapshotTaken:
    """Returns the report that a snapshot was not taken."""
    return ev.SnapshotTaken(due.step, due.cause)
