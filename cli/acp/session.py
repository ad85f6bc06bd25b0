"""One thread of an editor, and its run. The run is first written with the first prompt, and opened only when needed."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import cast

import anyio
from acp import schema
from anyio.abc import TaskGroup

from runtime.adapters.tasks import first
from runtime.app.archive import Archive
from runtime.app.client import Follower
from runtime.app.run import Run
from runtime.cli import questions, slash
from runtime.cli.acp import commands, prompts
from runtime.cli.acp.lease import Lease
from runtime.cli.acp.settings import SessionSettings
from runtime.cli.acp.turn import StopReason, Turn
from runtime.cli.acp.updates import Narrator, Outbox
from runtime.cli.chat import Chat, Frontend
from runtime.cli.slash.settings import MODES
from runtime.core.fold import fold, state_of
from runtime.core.state import State
from runtime.errors import Failure, InputError
from runtime.schemas import events as ev
from runtime.schemas import updates as up
from runtime.view.updates import catch_up

PARKED = "This waits for your permission. Send /continue to be asked, or a message to reject it."
SLOW_SECONDS = 3
SLOW = "Waiting for the run's MCP servers or its environment to start."


class Session:
    def __init__(
        self, id: str, settings: SessionSettings, mode: str, outbox: Outbox, archive: Archive, group: TaskGroup
    ) -> None:
        self.id, self.outbox = id, outbox
        self._settings, self._archive = settings, archive
        self._narrator = Narrator(outbox, archive.blobs, mode)
        self._lease = Lease(self._open, group)
        self._turns, self._cancelled = anyio.Lock(), anyio.Event()
        self._opened = False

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
        for update in catch_up(events):
            await self._narrator.show(update, past=True)
        run = fold(events)
        self._narrator.measure(run.state, run.history)
        if run.state.question and run.state.question.kind == "approval":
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
                    await self._flush()
                    raise
                reason = "cancelled"
            await self._flush()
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
                until = self._chat.follower.until
                await first(lambda: until(lambda: run.state.config.agent.mode == mode), self._lease.lost)
        self._settings.choose(mode)
        self._narrator.set_mode(mode)
        await self.outbox.flush()

    async def close(self) -> None:
        """The run is closed before the turn is cancelled, so that an open question parks it."""
        self._lease.release()
        await self._lease.wait_closed()
        self.cancel()
        async with self._turns:
            self._lease.release()  # a turn may have been opening it
            await self._lease.wait_closed()

    async def _flush(self) -> None:
        await self._lease.wait_closed()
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
                reason = await first(lambda: self._work(self._chat, message, typed), cancelled.wait, self._lease.lost)
                if not cancelled.is_set():
                    return reason or "cancelled"
                run.interrupt()
                await first(self._chat.follower.rest, self._lease.lost)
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

    async def _work(self, chat: Chat, message: ev.UserMessage, typed: bool) -> StopReason:
        state = await chat.follower.rest()
        self._narrator.forget_stop()
        for notice in self._settings.notices:
            self._narrator.warn_once(notice)
        if slash.is_command(message.text) or state.config.agent.mode == "human":
            if not typed:
                raise InputError("A command takes only typed text. Send it without the mentions and attachments.")
            await commands.enter(chat, message.text)
        elif waits_for_text(state) and not message.images and (question := chat.follower.question):
            try:
                await questions.answer(chat.run, question, message.text)
            except InputError as error:
                self._narrator.remark(str(error))
        else:
            chat.run.post(message)
        if chat.scope.cancel_called:
            self._lease.release()
            return "end_turn"
        return await Turn(chat, self._narrator).finish()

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

        async def show(update: up.Update) -> None:
            await narrator.show(update, past=update.seq <= opened_at)
            if type(update) in (up.StepEnded, up.Stop) and update.seq > opened_at and run.state.step:
                narrator.measure(run.state, run.history)

        async with Follower(show) as follower, opening as run:
            opened_at, self._opened = run.state.seq, True
            self._chat = Chat(run, follower, cast(Frontend, commands.Thread(narrator)), ())
            follower.follow(run.client, narrator.seen)
            yield run


def waits_for_text(state: State) -> bool:
    return state.question is not None and state.question.kind in ("question", "limit") and not state.status
