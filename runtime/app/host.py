"""`Host`: owns an agent's runs for a service.

It keeps no record of its own. A submission or an answer is appended to the run's log, and a hosted run that has neither
stopped nor a writer is due. So recovering from a crash, or taking over from another replica, is the same as starting.
"""

import contextvars
import logging
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Generic, Self, get_args
from weakref import WeakValueDictionary

import anyio
from msgspec.structs import replace

from runtime.adapters.logs.codec import sanitized
from runtime.adapters.logs.outlines import RunSummary
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.tasks import Background, Signal
from runtime.app.archive import Archive, stamped
from runtime.app.run import Output, RunRecord, well_typed
from runtime.app.sessions.opening import Opening, Resumption, id_for
from runtime.app.sessions.resuming import require_exact, require_question
from runtime.app.sessions.session import Session
from runtime.app.sessions.worker import Worker
from runtime.core.fold import fold, state_of
from runtime.core.state import State
from runtime.errors import AlreadyStopped, Failure, InputError, RunExists, RunLocked
from runtime.schemas import events as ev
from runtime.schemas.updates import Logged, Question, Update
from runtime.view.updates import catch_up

POLL_SECONDS = 0.2
"""How often a reader looks at a run that another process has."""
SWEEP_SECONDS, LONGEST_SWEEP_SECONDS, SWEEP_SHARE = 2.0, 60.0, 0.02
"""The pause between two looks for runs that are due. It grows so that looking takes no more than that share of time."""
STATUSES = "queued", "running", *get_args(ev.Status)

log = logging.getLogger("runtime.host")


class Host(Background, Generic[Output]):
    """Carries on up to `limit` of an agent's runs at once. Any other run is only a log."""

    def __init__(self, opening: Opening, session: Callable[[], Session], limit: int, grace: float) -> None:
        if limit < 1:
            raise InputError(f"A host's limit must be 1 or more, not {limit}.")
        self._opening, self._session, self._program = opening, session, opening.wiring.program
        self._archive = Archive(opening.wiring.services)
        self._store = self._archive.store
        self._context = contextvars.copy_context()
        """What runs are carried on in. The variables of one request must not reach the run of another."""
        self._limit, self._grace, self._is_open = limit, grace, False
        self._due = OrderedDict[str, None]()
        self._workers: dict[str, Worker] = {}
        self._errors: dict[str, Exception] = {}
        """Why each run that is due could not be carried on, the last time."""
        self._watched = WeakValueDictionary[str, anyio.Event]()
        self._ended = Signal()

    async def __aenter__(self) -> Self:
        """Queues the agent's hosted runs that were cut short."""
        due = await self.runs("queued")
        await super().__aenter__()
        self._is_open = True
        self._queue(*(summary.id for summary in reversed(due)))
        self._group.start_soon(self._sweep)
        return self

    async def __aexit__(self, *raised: object) -> None:
        """Gives running actions `grace` seconds to end. The next host carries their runs on."""
        self._is_open = False
        try:
            for worker in self._workers.values():
                worker.leave()
            with anyio.move_on_after(self._grace):
                while self._workers:
                    await self._ended.wait()
        finally:
            await super().__aexit__()

    async def submit(self, task: str, *, id: str = "") -> str:
        """Stores a task as a new run, queues it, and returns its id. The same id again starts nothing."""
        self._require_open()
        if not (isinstance(task, str) and task.strip()):
            raise InputError(f"A task must be text that is not blank, not {task!r:.100}.")
        run = id_for(id)
        if not await self._store.has(run):
            with suppress(RunExists):
                async with self._session() as session:
                    await self._opening.create(session, run, task, False, "hosted")
                self._queue(run)
                return run
        await self._read(run)
        return run

    async def answer(self, run: str, question: int, *, allow: bool, text: str = "", by: str = "") -> None:
        """Stores the answer to a run's question, and queues the run. It raises `StaleAnswer` if that is not open."""
        if not (type(question) is int and type(allow) is bool):
            raise InputError("An answer takes its question's `seq`, and True or False as `allow`.")
        answer = well_typed(ev.UserAnswered(allow, (), text, by=by))
        await self._append(run, lambda state: replace(answer, actions=(require_question(state, question).action,)))

    async def send(self, run: str, text: str, *, by: str = "", key: str = "") -> None:
        """Stores a further message once the run has stopped, and queues it. It rejects an action that waits.

        A message whose idempotency `key` the run already has is dropped.
        """
        if not (isinstance(text, str) and text.strip()):
            raise InputError(f"A message must be text that is not blank, not {text!r:.100}.")
        message = well_typed(ev.UserMessage(text, by=by, key=key))
        await self._append(run, lambda state: message)

    async def interrupt(self, run: str) -> None:
        """Stops a run, and drops its question. It raises `RunLocked` if another process is carrying the run on."""
        while True:
            self._require_open()
            changed, (_, state) = self._watch(run), await self._read(run)
            if state.status and not state.question:
                return None
            if worker := self._workers.get(run):
                if worker.run:
                    worker.run.interrupt()
                await changed.wait()
                continue
            try:
                async with self._session() as session:
                    await (await self._opening.resume(session, run, Resumption(interrupt=True))).rest()
                self._errors.pop(run, None)
                return self._notify(run)
            except RunLocked:
                if run not in self._workers and not state.status:  # a parked run is held only for a moment
                    raise
                await anyio.sleep(POLL_SECONDS)

    async def runs(self, *statuses: str) -> list[RunSummary]:
        """Returns the agent's hosted runs that have one of these statuses, or all, the latest first."""
        if unknown := [status for status in statuses if status not in STATUSES]:
            raise InputError(f"{unknown[0]!r} is no status. They are: {', '.join(STATUSES)}.")
        return await self._archive.hosted(self._program.owns, statuses)

    async def questions(self) -> list[Question]:
        """Returns the open questions, the oldest first."""
        return [summary.question for summary in reversed(await self.runs("waiting")) if summary.question]

    async def updates(self, run: str, after: int = 0) -> AsyncIterator[Update]:
        """Yields a run's updates after that event, until it stops or asks, wherever it is carried on."""
        if type(after) is not int:
            raise InputError(f"`after` takes an event's `seq`, a whole number, not {after!r:.100}.")
        events, _ = await self._read(run)
        while True:
            if (worker := self._workers.get(run)) and worker.run:  # this also gives a reply as it is written
                async for update in worker.run.client.updates(after):
                    yield update
                    after = update.seq if type(update) is Logged else after
            else:
                for update in catch_up(events, after):
                    yield update
                after = max(after, len(events))
                if state_of(events).status:
                    return
            events = await self._next(run, len(events))

    async def wait(self, run: str) -> RunRecord[Output]:
        """Returns a run once it has stopped or asks. If it cannot be carried on, that error is raised."""
        events, _ = await self._read(run)
        while not (folded := fold(events)).state.status:
            while run in self._workers:
                await self._watch(run).wait()
            events = await self._next(run, len(events), opened=False)
        return RunRecord(folded, self._program)

    async def _next(self, run: str, seen: int, opened: bool = True) -> list[ev.Event]:
        """Returns a run's log once it has over `seen` events, or has stopped, or is `opened` here."""
        tail, events = self._store.tail(run), list[ev.Event]()
        while True:
            changed = self._watch(run)
            new = await tail()
            events += new
            if len(events) > seen or (new and state_of(events).status):
                return events
            if opened and (worker := self._workers.get(run)) and worker.run:
                return events
            if error := self._errors.get(run):
                raise error
            self._require_open()
            with anyio.move_on_after(SWEEP_SECONDS if run in self._due else POLL_SECONDS):
                await changed.wait()

    async def _append(self, run: str, make: Callable[[State], ev.Input]) -> None:
        """Logs an input that `make` derives from the run's state, once no process has the run, and queues it."""
        while True:
            self._require_open()
            changed, (events, state) = self._watch(run), await self._read(run)
            if _is_repeated(make(state), events):  # and a stale answer is refused at once, whoever has the run
                return None
            if state.status:
                with suppress(RunLocked):
                    if await self._try_to_append(run, make):
                        self._errors.pop(run, None)
                        return self._queue(run)
            elif error := self._errors.get(run):  # so it will not stop by itself
                raise error
            with anyio.move_on_after(POLL_SECONDS):
                await changed.wait()

    async def _try_to_append(self, run: str, make: Callable[[State], ev.Input]) -> bool:
        opened, events = await self._store.open(run)
        try:
            state, secrets = state_of(events), Secrets(empty=True)
            event = make(state)
            if state.status and not _is_repeated(event, events):
                secrets.learn(state.config, workspace=not state.setup.bare)
                opened.append(sanitized(stamped([event], state.seq)[0], secrets.mask))
                await opened.sync()
            return bool(state.status)
        finally:
            with anyio.CancelScope(shield=True):
                await opened.close()

    async def _read(self, run: str) -> tuple[list[ev.Event], State]:
        """Returns the log and the state of one of this host's runs. Those of any other are not for its clients."""
        if not (isinstance(run, str) and await self._store.has(run)):
            raise InputError(f"There is no run {run!r:.300}.")
        state = state_of(events := await self._store.read(run))
        require_exact(state, run)
        if not self._program.owns(state.setup.program):
            raise InputError(f"Run {run} belongs to the agent {state.setup.program!r}, not to {self._program.name!r}.")
        if state.role != "hosted":
            raise InputError(f"Run {run} was not submitted to a host. Carry it on with agent.resume.")
        return events, state

    def _require_open(self) -> None:
        if not self._is_open:
            raise InputError("The host is closed. Use it inside its `async with`.")

    def _queue(self, *runs: str) -> None:
        """Adds runs to those that are due, and starts as many as the limit allows."""
        self._due.update(dict.fromkeys(runs))
        while self._is_open and len(self._workers) < self._limit:
            if (run := next((run for run in self._due if run not in self._workers), None)) is None:
                return
            del self._due[run]
            self._workers[run] = Worker()
            self._context.copy().run(self._group.start_soon, self._work, run)

    async def _work(self, run: str) -> None:
        worker = self._workers[run]
        try:
            with worker.scope, suppress(RunLocked, AlreadyStopped):  # another process was quicker
                async with self._session() as session:
                    worker.run = await self._opening.resume(session, run, Resumption(recover=True))
                    worker.run.listen(worker.on_event)
                    self._errors.pop(run, None)
                    self._notify(run)
                    await worker.run.rest()
            self._errors.pop(run, None)
        except Exception as error:
            if repr(error) != repr(self._errors.get(run)):
                log.error("Run %s could not be carried on: %s", run, error, exc_info=not isinstance(error, Failure))
            self._errors[run] = error
        finally:
            del self._workers[run]
            self._notify(run)
            self._ended.notify()
        self._queue()

    async def _sweep(self) -> None:
        """Keeps queueing the runs that are due and were not queued here: another process's, or those that failed."""
        pause = SWEEP_SECONDS
        while True:
            await anyio.sleep(pause)
            began = anyio.current_time()
            try:
                failed = set(self._errors)
                due = [each.id for each in reversed(await self.runs("queued"))]
                for run in failed.difference(due, self._workers):  # it has stopped, or another process has it
                    self._errors.pop(run, None)
                self._queue(*(run for run in due if run not in self._workers))
            except Exception as error:  # such as a lack of descriptors, which must not end the service
                log.error("Cannot look for runs to carry on: %s", error, exc_info=not isinstance(error, Failure))
            pause = min(max((anyio.current_time() - began) / SWEEP_SHARE, SWEEP_SECONDS), LONGEST_SWEEP_SECONDS)

    def _watch(self, run: str) -> anyio.Event:
        """Returns what is set when this host next opens or closes the run."""
        return self._watched.setdefault(run, anyio.Event())

    def _notify(self, run: str) -> None:
        if event := self._watched.pop(run, None):
            event.set()


def _is_repeated(new: ev.Input, events: list[ev.Event]) -> bool:
    """Whether the log already has an input's idempotency key."""
    return bool(new.key) and any(event.key == new.key for event in events)
