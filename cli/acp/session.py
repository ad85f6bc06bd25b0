"""One thread of an editor, and its run. The run is first written with the first prompt, and opened only when needed."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from operator import attrgetter

import anyio
from acp import schema
from anyio.abc import TaskGroup

from runtime.adapters.tasks import first
from runtime.app.archive import Archive
from runtime.app.client import Follower
from runtime.app.config.load import load
from runtime.app.export.markdown import fenced
from runtime.app.run import Run
from runtime.cli import lines, questions, slash
from runtime.cli.acp import prompts
from runtime.cli.acp.drafts import Drafts
from runtime.cli.acp.lease import RunLease
from runtime.cli.acp.pickers import SETTINGS, Pickers
from runtime.cli.acp.settings import SessionSettings, layer_for
from runtime.cli.acp.turn import PERMISSIONS, PromptTurn, StopReason
from runtime.cli.acp.updates import Outbox, UpdateTranslator
from runtime.cli.chat import Chat, Frontend
from runtime.cli.slash.settings import MODES
from runtime.core.fold import fold, state_of
from runtime.core.state import State
from runtime.errors import Failure, InputError
from runtime.schemas import events as ev
from runtime.schemas import updates as up
from runtime.schemas.config import Config
from runtime.view.updates import catch_up

PARKED = "This waits for your permission. Send /continue to be asked, or a message to reject it."
SLOW_SECONDS = 3
SLOW = "Waiting for the run's MCP servers or its environment to start."
OFFERED = [
    "/compact", "/context", "/continue", "/cost", "/diff", "/drop", "/export", "/init", "/jobs", "/mcp", "/mode",
    "/model", "/output", "/plan", "/quit", "/review", "/status", "/tool", "/tools",
]  # fmt: skip


class AcpSession:
    """An editor's thread: its settings, its turns, and its lease on the run."""

    def __init__(
        self, id: str, settings: SessionSettings, pickers: Pickers, outbox: Outbox, archive: Archive, group: TaskGroup
    ) -> None:
        self.id, self.outbox, self.pickers = id, outbox, pickers
        self._settings, self._archive = settings, archive
        self._translator = UpdateTranslator(outbox, archive.blobs, pickers)
        self._drafts, self._began = Drafts(archive.home), pickers.values
        self._lease = RunLease(self._open, group)
        self._turns, self._cancelled = anyio.Lock(), anyio.Event()
        self._opened = False

    def offer_commands(self) -> None:
        """Sends the editor the list of slash commands."""
        config = Config()
        with suppress(Failure):  # opening the run says what is wrong
            config = load(self._settings.agent().layers).config
        self.outbox.put(_available_commands(config))

    async def catch_up_with(self, events: Sequence[ev.Event], replay: bool) -> None:
        """Catches up with a stored run. With `replay`, the editor is sent its conversation."""
        if not replay:
            return self._translator.skip(state_of(events))
        for update in catch_up(events):
            await self._translator.show(update, past=True)
        run = fold(events)
        self._translator.measure(run.state, run.history)
        if run.state.question and run.state.question.kind in PERMISSIONS:
            self._translator.remark(PARKED)
        return None

    async def prompt(self, blocks: Sequence[prompts.Block]) -> StopReason:
        """Runs one turn, and returns why it stopped.

        A prompt that comes during a turn waits for it. A cancel ends all that came before it.
        """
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
        """Cancels every prompt that has arrived so far."""
        self._cancelled.set()
        self._cancelled = anyio.Event()

    async def pick(self, picker: str, value: str) -> None:
        """Changes the mode or the model, and starts no work. An action that waits for permission is judged again."""
        if picker not in SETTINGS:
            raise InputError(f"There is no option {picker!r}. The options are: {', '.join(SETTINGS)}.")
        if picker == "mode" and value not in MODES:
            raise InputError(f"There is no mode {value!r}. The modes are: {', '.join(MODES)}.")
        if picker == "model" and value not in self.pickers.models:
            raise InputError(f"The model {value!r} is not on offer. To use it all the same, send /model {value}")
        if self._turns.locked() or await self._archive.store.has(self.id):
            async with self._lease.use() as run:
                await run.configure(layer_for(picker, value))
                setting, until = attrgetter(".".join(SETTINGS[picker])), self._chat.follower.until
                await first(lambda: until(lambda: setting(run.state.config) == value), self._lease.lost)
        self._settings.choose(picker, value)
        self._translator.set_pickers(**self.pickers.values | {picker: value})
        self.keep_draft()
        await self.outbox.flush()

    def keep_draft(self) -> None:
        """Until something is said in the thread, keeps it outside the runs, so that another process can load it."""
        if self._translator.title:
            return self._drafts.remove(self.id)
        now, picked = self.pickers.values, self._settings.picked  # a slash command changes only the first
        changed = {name: value for name, value in now.items() if name in picked or value != self._began[name]}
        return self._drafts.put(self.id, changed)

    async def close(self) -> None:
        """Closes the run and then cancels the turn, in that order so that an open question parks the run."""
        self._lease.release()
        await self._lease.wait_closed()
        self.cancel()
        async with self._turns:
            self._lease.release()  # a turn may have been opening it
            await self._lease.wait_closed()

    async def _flush(self) -> None:
        self.keep_draft()
        await self._lease.wait_closed()
        await self.outbox.flush()

    async def _turn(self, blocks: Sequence[prompts.Block], cancelled: anyio.Event) -> StopReason:
        message = await prompts.message(blocks, self._archive.blobs)
        typed = all(isinstance(block, schema.TextContentBlock) for block in blocks)
        self._translator.begin_turn()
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
                if not (run.state.status or _waits_for_text(run.state)):
                    self._lease.release()  # nobody is following this turn any more
                raise

    async def _say_if_slow(self) -> None:
        """Explains a slow start: opening takes as long as the slowest MCP server, or the pull of an image."""
        await anyio.sleep(SLOW_SECONDS)
        self._translator.remark(SLOW)
        await anyio.sleep_forever()

    async def _work(self, chat: Chat, message: ev.UserMessage, typed: bool) -> StopReason:
        state = await chat.follower.rest()
        self._translator.forget_stop()
        for notice in self._settings.notices:
            self._translator.warn_once(notice)
        if slash.is_command(message.text) or state.config.agent.mode == "human":
            if not typed:
                raise InputError("A command takes only typed text. Send it without the mentions and attachments.")
            await _enter(chat, message.text)
        elif _waits_for_text(state) and not message.images and (question := chat.follower.question):
            try:
                await questions.answer(chat.run, question, message.text)
            except InputError as error:
                self._translator.remark(str(error))
        else:
            chat.run.post(message)
        if chat.scope.cancel_called:
            self._lease.release()
            return "end_turn"
        return await PromptTurn(chat, self._translator).finish()

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[Run]:
        """Opens the run, paused. The editor is first sent what other processes have logged in it."""
        store, translator = self._archive.store, self._translator
        if await store.has(self.id):
            agent = self._settings.agent(state_of(await store.read(self.id)) if self._opened else None)
            opening = agent.resume(self.id, attended=True, paused=True)
        elif translator.title:
            raise InputError(f"Run {self.id} has been deleted. Start a new thread.")
        else:
            opening, translator.seen = self._settings.agent().start(attended=True, id=self.id), 0

        async def show(update: up.Update) -> None:
            await translator.show(update, past=update.seq <= opened_at)
            if type(update) in (up.StepEnded, up.Stop) and update.seq > opened_at and run.state.step:
                translator.measure(run.state, run.history)

        async with Follower(show) as follower, opening as run:
            opened_at, self._opened = run.state.seq, True
            self._chat = Chat(run, follower, EditorFrontend(translator), ())
            follower.follow(run.client, translator.seen)
            yield run


def _waits_for_text(state: State) -> bool:
    """Whether the run has an open question that the next prompt answers."""
    return state.question is not None and state.question.kind in ("question", "limit") and not state.status


def _offered(config: Config) -> list[slash.SlashCommand]:
    """Returns the built-in commands that an editor has a use for, and those of Markdown files."""
    known = slash.available(config, afresh=True)
    return [command for command in known if command.names[0] in OFFERED or command not in slash.commands()]


def _available_commands(config: Config) -> schema.AvailableCommandsUpdate:
    """Returns the list of slash commands that an editor can offer."""

    def described(command: slash.SlashCommand) -> schema.AvailableCommand:
        hint = schema.AvailableCommandInput(schema.UnstructuredCommandInput(hint=command.usage))
        name = command.names[0].removeprefix("/")
        return schema.AvailableCommand(name=name, description=command.help, input=hint if command.usage else None)

    return schema.AvailableCommandsUpdate(available_commands=list(map(described, _offered(config))))


async def _enter(chat: Chat, line: str) -> None:
    """Runs a line as the terminal would, but refuses the slash commands that an editor has no use for."""
    if slash.is_command(line) and not slash.find(name := line.split()[0], _offered(chat.run.state.config)):
        raise InputError(f"There is no command {name} in an editor. There are: {', '.join(OFFERED)}.")
    await lines.enter(chat, line)


class EditorFrontend(Frontend):
    """The part of `Frontend` that slash commands use, shown in an editor's thread."""

    attended = True

    def __init__(self, translator: UpdateTranslator) -> None:
        self._translator = translator

    def notify(self, text: str) -> None:
        """Shows a command's output as a code block."""
        self._translator.say(fenced(text))

    def warn(self, text: str) -> None:
        """Shows a problem."""
        self._translator.remark(text)
