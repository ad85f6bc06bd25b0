"""One thread of an editor, and its run. The run is first written with the first prompt, and opened only when needed."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

import anyio
from acp import schema
from anyio.abc import TaskGroup

from runtime.adapters.tasks import first
from runtime.app.archive import Archive
from runtime.app.run import Run
from runtime.cli import slash
from runtime.cli.acp import commands, prompts
from runtime.cli.acp.lease import Lease
from runtime.cli.acp.outbox import Outbox
from runtime.cli.acp.retelling import follow, retell
from runtime.cli.acp.settings import SessionSettings
from runtime.cli.acp.turn import StopReason, Turn, Watch
from runtime.cli.acp.updates import Narrator
from runtime.cli.slash.settings import MODES
from runtime.core.fold import state_of
from runtime.core.state import State
from runtime.errors import Failure, InputError
from runtime.schemas import events as ev

PARKED = "This waits for your permission. Send /continue to be asked, or a message to reject it."
SLOW_SECONDS = 3
SLOW = "Waiting for the run's MCP servers or its environment to start."


class Session:
    def __init__(
        self, id: str, settings: SessionSettings, mode: str, outbox: Outbox, archive: Archive, group: TaskGroup
    ) -> None:
        self.id, self.outbox = id, outbox
        self._settings, self._archive = settings, archive
        self._narrator = Narrator(outbox.put, mode)
        self._lease = Lease(self._open, group)
        self._turns, self._cancelled = anyio.Lock(), anyio.Event()
        self._opened = False
        self._told: set[str] = set()

    def modes(self) -> schema.SessionModeState:
        """Human mode is listed only for a run that is in it: an editor has a terminal of its own."""
        current = self._narrator.mode
        modes = [
            schema.SessionMode(id=mode, name=mode.capitalize(), description=meaning)
            for mode, meaning in MODES.items()
            if mode != "human" or mode == current
        ]
        return schema.SessionModeState(current_mode_id=current, available_modes=modes)

    def offer_commands(self) -> None:
        self.outbox.put(commands.available())

    async def recall(self, events: Sequence[ev.Event], replay: bool) -> None:
        if not replay:
            return self._narrator.skip(state_of(events))
        state = await retell(events, self._archive.blobs, self._narrator, self.outbox)
        if state.question and state.question.kind == "approval":
            self._narrator.remark(PARKED)
        return None

    async def prompt(self, blocks: Sequence[prompts.Block]) -> StopReason:
        """A prompt that comes during a turn waits for it. A cancel ends all that came before it."""
        cancelled = self._cancelled
        async with self._turns:
            try:
                reason = await self._turn(blocks, cancelled)
            except Failure:
                if not cancelled.is_set():  # the protocol allows no error after a cancel
                    await self._settle()
                    raise
                reason = "cancelled"
            await self._settle()
        return reason

    def cancel(self) -> None:
        self._cancelled.set()
        self._cancelled = anyio.Event()

    async def set_mode(self, mode: str) -> None:
        """It sets nothing going. An action that waits for permission is judged again."""
        if mode not in MODES:
            raise InputError(f"There is no mode {mode!r}. The modes are: {', '.join(MODES)}.")
        if self._turns.locked() or await self._archive.store.has(self.id):
            async with self._lease.use() as run:
                await run.configure({"agent": {"mode": mode}})
                await first(lambda: self._watch.until(lambda state: state.config.agent.mode == mode), self._lease.lost)
        self._settings.choose(mode)
        self._narrator.set_mode(mode)
        await self.outbox.flush()

    async def close(self) -> None:
        """The run is closed before the turn is cancelled, so that an open question parks it."""
        self._lease.release()
        await self._lease.settle()
        self.cancel()
        async with self._turns:
            self._lease.release()  # a turn may have been opening it
            await self._lease.settle()

    async def _settle(self) -> None:
        await self._lease.settle()
        await self.outbox.flush()

    async def _turn(self, blocks: Sequence[prompts.Block], cancelled: anyio.Event) -> StopReason:
        message = await prompts.message(blocks, self._archive.blobs)
        typed = all(isinstance(block, schema.TextContentBlock) for block in blocks)
        self._narrator.begin_turn()
        async with AsyncExitStack() as stack:
            run = await first(lambda: stack.enter_async_context(self._lease.use()), cancelled.wait, self._say_if_slow)
            if run is None or cancelled.is_set():
                return "cancelled"
            try:
                reason = await first(lambda: self._work(run, message, typed), cancelled.wait, self._lease.lost)
                if not cancelled.is_set():
                    return reason or "cancelled"
                run.interrupt()
                await first(run.rest, self._lease.lost)
                return "cancelled"
            except BaseException:
                if not (run.state.status or waits_for_text(run.state)):
                    self._lease.release()  # nobody is following this turn any more
                raise

    async def _say_if_slow(self) -> None:
        """Opening takes as long as the slowest MCP server, or the pull of an image."""
        await anyio.sleep(SLOW_SECONDS)
        self._narrator.remark(SLOW)
        await anyio.sleep_forever()

    async def _work(self, run: Run, message: ev.UserMessage, typed: bool) -> StopReason:
        state = await run.rest()
        for notice in [*self._settings.notices, *run.notices]:
            if notice not in self._told:
                self._narrator.remark(notice)
        text, leaving = message.text, False
        if slash.is_command(text) or state.config.agent.mode == "human":
            if not typed:
                raise InputError("A command takes only typed text. Send it without the mentions and attachments.")
            leaving = await commands.enter(run, text, self._narrator)
        elif waits_for_text(state) and not message.images:
            await commands.answer(run, text, self._narrator)
        else:
            run.post(message)
        self._told.update(self._settings.notices, run.notices)
        if leaving:
            self._lease.release()
            return "end_turn"
        return await Turn(self._watch, self._narrator, self.outbox).see_through()

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[Run]:
        """The run, at rest. The editor is first told what has happened in it elsewhere."""
        store, narrator = self._archive.store, self._narrator
        if await store.has(self.id):
            agent = self._settings.agent(state_of(await store.read(self.id)) if self._opened else None)
            opening = agent.resume(self.id, attended=True, paused=True)
        elif narrator.title:
            raise InputError(f"Run {self.id} has been deleted. Start a new thread.")
        else:
            opening, narrator.seen = self._settings.agent().start(attended=True, id=self.id), 0
        async with opening as run:
            self._watch, self._opened = Watch(run), True
            await follow(run, narrator, self.outbox)
            yield run


def waits_for_text(state: State) -> bool:
    return state.question is not None and state.question.kind in ("question", "limit") and not state.status
