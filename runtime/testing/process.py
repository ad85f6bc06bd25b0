"""One life of the real `Engine`, behind fake ports, on an event loop that never waits."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from math import isclose
from typing import Any

import anyio
from msgspec.structs import astuple, replace

from runtime.adapters.logs.codec import Codec, sanitized
from runtime.core.fold import fold
from runtime.core.history import History
from runtime.core.past import Past
from runtime.core.pending import CallModel, Effect, Observe, Perform, RunHooks, Wait, WatchJob
from runtime.core.policies import Policies
from runtime.core.state import OpenAction, SnapshotDue, State
from runtime.engine.loop import Engine
from runtime.engine.ports import Emit, ModelError, Pause, Ports
from runtime.schemas import events as ev
from runtime.schemas.actions import Action, Facts, Outcome
from runtime.schemas.hooks import HookAnswer
from runtime.schemas.messages import Completion, Delta, Request
from runtime.testing.reference import IDLE, BrokenPromise, Reference, require

MAX_WRITES = 2000
"""Appends and syncs in one move."""
STREAMED = "Half a rep"
_current: ContextVar["Process"] = ContextVar("process")


class _Loop(asyncio.BaseEventLoop):
    """`run_forever` returns as soon as every task waits. A timer is an effect, which the test ends."""

    def __init__(self) -> None:
        super().__init__()
        self._selector = self

    def select(self, timeout: float | None) -> None:
        if timeout != 0:
            self.stop()

    def _process_events(self, events: None) -> None:
        pass

    def call_later(self, delay: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        process, handle = _current.get(), asyncio.Handle(callback, args, self)
        timer = Wait(process.reference.retry.seq if process.reference.retry else 0, delay)
        process.calls[timer], process.timers[timer] = lambda _: callback(*args), handle
        return handle


_loop = _Loop()


class Process:
    """The engine and its log, model, tools and snapshots. Each call of a port stays open until the test ends it."""

    repaired = ""

    def __init__(self, disk: bytearray, policies: Policies, clock: Callable[[], float]) -> None:
        self._disk, self._codec = disk, Codec()
        self.events = self._codec.read(bytes(disk).splitlines(keepends=True))
        disk[self._codec.offset :] = b"\n" * self._codec.unterminated
        self.engine = Engine(fold(self.events), Ports(self, self, self, self, self, clock, sanitized), policies)
        self.engine.listeners.append(self._on_event)
        self.reference: Reference
        self.unsynced = bytearray()
        self.calls: dict[Effect, Callable[[ev.Input | None], object]] = {}
        """The running effects, each with the function that ends it."""
        self.timers: dict[Effect, asyncio.Handle] = {}
        self.cancelled: set[Effect] = set()
        self.started: list[OpenAction] = []
        self.instant_facts: Callable[[Action, State], Facts] | None = None
        self.during_sync: tuple[ev.Input, ...] = ()
        """These arrive while the next write is on its way to the disk."""
        self.tear: float | None = None
        """If set, the process dies in its next write, when this share of the bytes is on disk."""
        self.dead = self.closing = False
        self._expected: deque[ev.Input] = deque()
        self._unwanted: set[Effect] = set()
        self._published, self._writes = len(self.events), 0
        self._task: asyncio.Task[None] | None = None

    def post(self, *inputs: ev.Input) -> None:
        """Hand the user's inputs to the engine."""
        self._expected += inputs
        self.engine.post(*inputs)

    def end(self, effect: Effect, report: ev.Input | None, logged: ev.Input | None) -> None:
        """End an effect with a report, or with None as cancelled. The engine must then log `logged`."""
        self._expected += [logged] if logged else []
        self.cancelled.discard(effect)
        self._unwanted.discard(effect)
        self.calls.pop(effect)(report)

    def leave(self) -> None:
        """Close the engine, as a front end does when its user leaves."""
        busy = self.calls or not self.reference.status or "SessionEnd" in self.reference.setup.config.hooks
        if busy and not self.reference.left:
            self._expected.append(ev.UserLeft())
        self.closing = True
        self.engine.close()

    def run(self, behind: tuple[ev.Input, ...] = ()) -> None:
        """Run the engine until it waits, and compare it with the reference. `behind` joins the inputs under way."""
        _loop.call_soon(self.post, *behind)
        self._task, self._writes = self._task or _loop.create_task(self._serve()), 0
        _loop.run_forever()
        try:
            if not self.dead:
                self._compare()
        except AssertionError:
            self.kill()  # if the engine is failing, this lets its own error out
            if self._task.cancelled() or not self._task.done() or (error := self._task.exception()) is None:
                raise
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            raise error from None

    def kill(self) -> None:
        """Stop at once. Nothing more reaches the disk."""
        self.dead = True
        if self._task and self._task.cancel():
            for effect in self.cancelled:
                self.calls.pop(effect)(None)
            self.cancelled.clear()
            with suppress(RuntimeError):  # a loop is running, so the tasks end in the next move of any simulator
                _loop.run_forever()

    def append(self, event: ev.Event) -> None:
        """Buffer an event. An input must be the next that the user or a port gave."""
        self._count_write()
        self.events.append(event)
        self.unsynced += self._codec.encode(event)
        if isinstance(event, ev.Input):
            given = self._expected and sanitized(replace(self._expected.popleft(), seq=event.seq, time=event.time))
            require(event == given, f"Inputs are logged as they came: {given}, not {event}.")

    async def sync(self) -> None:
        """Write the buffer to the disk, after other tasks have had their turn."""
        self._count_write()
        arriving, self.during_sync = self.during_sync, ()
        self.post(*arriving)
        for _ in range(2):
            await asyncio.sleep(0)
        if self.tear is not None and self.unsynced:
            self._disk += self.unsynced[: int(len(self.unsynced) * self.tear)]
            self.kill()
        if self.dead:
            raise asyncio.CancelledError
        self._disk += self.unsynced
        self.unsynced.clear()
        for event in self.events[self.reference.seq :]:
            self.reference.see(event)
        wanted = self.reference.effects()
        self._unwanted |= {effect for effect in self.calls if _key(effect) not in wanted}

    async def close(self) -> None:
        """Do nothing: the disk is the simulator's."""

    async def complete(self, request: Request, state: State, emit: Emit) -> Completion:
        """Check the request, stream a little, and reply or fail."""
        intent = self.reference.request
        if intent is None or (request.model, request.digest) != (intent.model, intent.digest):
            raise BrokenPromise("The model is sent the request that the log on disk names.")
        if not intent.summarize:
            self.reference.check_request(request)
        emit(Delta("thinking", "Hm."))
        emit(Delta("text", STREAMED))
        report = await self._call(CallModel(intent.seq))
        if isinstance(report, ev.ModelFailed):
            error = ModelError(report.kind, report.message, report.retry_after, report.billed)
            error.uncounted, error.window, error.quirk = report.uncounted, report.window, report.quirk
            raise error
        return Completion(report.reply, report.usage, report.cost, report.uncounted, report.window)

    async def observe(self, action: Action, state: State) -> Facts:
        """Return the facts about an action, at once if `instant_facts` is set."""
        number = next(item.id for item in state.actions if item.action is action)
        if self.instant_facts:
            report = ev.FactsObserved(number, self.instant_facts(action, state))
            self._expected.append(report)
        else:
            report = await self._call(Observe(number))
        return report.facts

    async def perform(
        self, item: OpenAction, state: State, files: dict[str, str], past: Past, emit: Emit
    ) -> Outcome | Pause:
        """Check that the action may have its effect, and return its outcome or its question."""
        require(("Perform", item.id) in self.reference.effects(), "Intent is on disk before its effect.")
        due, answer = self.reference.items[item.id], item.answer and item.answer.allow
        same = due.by == "check" or (item.action, answer) == (due.action, due.answer)
        require(same, "A tool gets the action that was proposed, and the answer that was given.")
        self.started.append(item)
        report = await self._call(Perform(item.id))
        if isinstance(report, ev.ActionPaused):
            return Pause(*astuple(report)[1 : -len(ev.Record.__struct_fields__)])
        outcome: Outcome = report.outcome
        return outcome

    async def watch(self, job: int) -> ev.JobExited:
        """Wait for a background job to exit."""
        exited: ev.JobExited = await self._call(WatchJob(job))
        return exited

    async def take(self, due: SnapshotDue, state: State, files: dict[str, str]) -> ev.SnapshotTaken:
        """Wait for a snapshot to be taken."""
        taken: ev.SnapshotTaken = await self._call(due)
        return taken

    async def run_hooks(self, call: ev.HooksCalled, state: State, history: History) -> HookAnswer:
        """Wait for the hooks of a call to answer."""
        answered: ev.HooksAnswered = await self._call(RunHooks(call.seq))
        return answered.answer

    async def _serve(self) -> None:
        _current.set(self)
        await self.engine.serve()

    async def _call(self, effect: Effect) -> Any:
        require(effect not in self.calls, f"{effect} runs once at a time.")
        try:
            return await self._ended(effect)
        except asyncio.CancelledError:
            if self.dead:
                raise
            self.cancelled.add(effect)
            with anyio.CancelScope(shield=True):  # stopping takes time, and the work may get there first
                if report := await self._ended(effect):
                    return report
            raise

    def _ended(self, effect: Effect) -> asyncio.Future[Any]:
        future = _loop.create_future()
        self.calls[effect] = future.set_result
        return future

    def _count_write(self) -> None:
        self._writes += 1
        require(self._writes < MAX_WRITES, "The engine comes to rest.")

    def _on_event(self, news: ev.Event | Delta, state: State) -> None:
        if not isinstance(news, Delta):
            self._published += 1
            in_order = news.seq == state.seq == self._published <= self.reference.seq
            require(in_order, "Each event is published once, in order, with its state, after it is durable.")

    def _compare(self) -> None:
        for timer in [timer for timer, handle in self.timers.items() if handle.cancelled()]:
            del self.timers[timer]
            self.calls.pop(timer, None)
            self._unwanted.discard(timer)
        state, model = self.engine.run.state, self.reference
        require(not self._expected, f"Every input is logged: {list(self._expected)}.")
        require(self._published == state.seq, "Every event is published.")
        allowed = sorted(model.allowed())
        require(IDLE in allowed or (model.broken and model.status), f"The run waits, and must do one of {allowed}.")
        require(isclose(state.spend.cost, model.cost, abs_tol=1e-9), f"The cost is {model.cost}: {state.spend}.")
        for name, actual, predicted in (
            ("status", state.status, model.status),
            ("question", state.question and (state.question.kind, state.question.action), model.question),
            ("answer", state.answer, model.answer if model.status == "done" else None),
            ("grants", state.grants, model.grants),
            ("setup", state.setup, model.setup),
            ("steps and seconds", (state.step, state.elapsed), (model.steps, model.seconds)),
            ("tokens", state.spend.usage.total, model.tokens),
            ("kind of cost", (state.spend.estimated, state.spend.unpriced), (model.estimated, model.unpriced)),
            ("running effects", set(map(_key, self.calls)), model.effects() | set(map(_key, self._unwanted))),
            ("cancelled effects", self.cancelled, self._unwanted),
            ("resting", self.engine.resting, all(isinstance(effect, WatchJob) for effect in self.calls)),
            ("closed", self._task and self._task.done(), self.closing and not self.calls),
        ):
            if actual != predicted:
                raise BrokenPromise(f"The {name}: the reference predicts {predicted}, and the run has {actual}.")


def _key(effect: Effect) -> tuple[object, ...]:
    return type(effect).__name__, *astuple(effect)
