"""The terminal as a front end: it joins the view, the editor and the screen to one run after another."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import anyio
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.key_binding import KeyPressEvent
from rich.text import Text

from runtime import __version__
from runtime.adapters.secrets.keys import Secrets
from runtime.cli import lines, questions, slash
from runtime.cli.chat import Chat, Choices, Frontend
from runtime.cli.options import SessionOptions
from runtime.cli.terminal import cards
from runtime.cli.terminal.completion import Completions
from runtime.cli.terminal.editor import InputHistory, LineEditor
from runtime.cli.terminal.paint import cut, styled
from runtime.cli.terminal.screen import Frame, TerminalScreen
from runtime.cli.terminal.view import View, hint, is_busy, status_line
from runtime.cli.text import from_home
from runtime.cli.waiting import TICK_SECONDS, skip, spinner
from runtime.core.state import State
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas import updates as up
from runtime.view.wording import line

LEAVING = "Ctrl-C again leaves."
MULTILINE = "Enter is a new line. Alt-Enter, Ctrl-D or a lone . sends."


class Terminal(Frontend):
    """The interactive front end."""

    attended = True
    _chat: Chat

    def __init__(self, options: SessionOptions, has_task: bool) -> None:
        self._quiet, self._has_task = options.quiet, has_task
        self._submitted, self._lines = anyio.create_memory_object_stream[tuple[str, int]](math.inf)
        self._editor = LineEditor(lambda *line: self._submitted.send_nowait(line), InputHistory(self._masked))
        self._screen = TerminalScreen(self._editor.buffer, self._editor.keys, self._compose)
        self._view = self._new_view()
        self._card: tuple[object, list[Text]] = None, []
        self._printed: object = None
        self._greeted, self._reopened = "", False
        self._pending: list[float] = []
        """When each thing began that the user is waiting for, such as a slash command."""
        self._leaving = self._ctrl_c_handled = False
        """The last key was Ctrl-C, so one more leaves."""

        buffer, bind = self._editor.buffer, self._editor.keys.add
        bind("c-c", filter=has_focus(buffer))(self._ctrl_c)
        bind("escape", filter=has_focus(buffer))(self._escape)
        no_menu = Condition(lambda: not buffer.complete_state)
        bind("s-tab", filter=has_focus(buffer) & no_menu)(lambda _: self._submitted.send_nowait(("/plan", 0)))
        bind("c-d", filter=has_focus(buffer) & Condition(lambda: not buffer.text))(lambda _: self._chat.leave())
        self._screen.app.key_processor.after_key_press += self._pressed

    @property
    def multiline(self) -> bool:
        """Whether Enter adds a line to the message, rather than sending it."""
        return self._editor.multiline

    @multiline.setter
    def multiline(self, on: bool) -> None:
        self._editor.multiline = on

    async def serve(self, chat: Chat) -> None:
        """Runs the prompt for one run, until the terminal closes or the chat is left."""
        self._chat, self._view = chat, self._new_view()
        self._editor.buffer.completer = self._completions = Completions(chat, self._working)
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(self._pass_lines)
                await self._screen.run()
                group.cancel_scope.cancel()
        finally:
            self._has_task = False

    def notify(self, text: str) -> None:
        """Shows a slash command's output."""
        self._view.note(text, "")

    def warn(self, text: str) -> None:
        """Shows a problem, in yellow."""
        self._view.note(text, "yellow")

    async def pick(self, command: str, choices: Choices) -> None:
        """Opens the completion menu on a slash command's arguments."""
        self._completions.choices[command] = choices
        self.suggest(f"{command} ")
        self._editor.buffer.start_completion(select_first=False)

    async def ask(self, question: str) -> str:
        """Reads one line while no run is open."""
        return await self._screen.ask(question)

    async def edit(self, text: str) -> str:
        """Opens a text in the user's editor, and returns what they saved."""
        return await self._screen.edit(text)

    def suggest(self, text: str) -> None:
        """Puts a text in the prompt, unless the user has typed something."""
        self._editor.suggest(text)

    def _masked(self, text: str) -> str:
        return Secrets(self._chat.run.state.config).mask_text(text)

    def _new_view(self) -> View:
        return View(self._screen.print, lambda: self._screen.size.columns, self._quiet)

    # From the run

    async def show(self, update: up.Update) -> None:
        """Draws an update, and leaves once a task from the command line has ended."""
        run = self._chat.run
        if type(update) is up.Configured:
            self._reopened = update.cause != "changed" and update.run == self._greeted  # as after /undo
            if update.run != self._greeted:
                self._greeted = update.run
                self._greet(update)
        if not (self._reopened and type(update) is up.Notice and update.kind == "settings"):
            self._view.show(update)
        if type(update) is up.Question and update.kind == "finish" and not self._has_task:
            with suppress(InputError):  # in a conversation, the prompt that follows is question enough
                await run.answer(update, update.choices[0])
        if type(update) is up.Logged and update.seq == run.state.seq:
            ends = ("done", "limit") if run.state.config.agent.confirm_exit else ("done", "limit", "failed")
            if self._has_task and run.state.status in ends and not is_busy(run.state):
                self._chat.leave()
        self._screen.app.invalidate()

    def _greet(self, opened: up.Configured) -> None:
        resumed, config = opened.cause == "resumed", opened.setup.config
        if not self._quiet:
            about = f"run {opened.run} resumed in {config.agent.mode} mode" if resumed else "/help for commands"
            place = line(from_home(config.environment.cwd), 200)
            heading = styled("runtime", "bold") + styled(f" {__version__} · {about} · {place}", "dim")
            self._view.block([cut(heading, self._screen.size.columns)])
        if resumed:
            self._view.recap([message for message in self._chat.run.history.messages if message.seq < opened.seq])

    # From the keys

    async def _pass_lines(self) -> None:
        async for text, seen in self._lines:
            run, asked = self._chat.run, self._question()
            if slash.is_command(text):
                self._view.echo(text)
            if seen == (asked.seq if asked else 0) or slash.is_command(text) or text.startswith("!"):
                self._completions.choices.clear()  # the line may change them
                with self._working():
                    await lines.enter(self._chat, text)
            elif questions.approves(text):
                self.warn(f"`{text.strip()}` was typed before its question, so it answers nothing.")
            elif text.strip():
                run.post(ev.UserMessage(text))
            self._screen.app.invalidate()

    @contextmanager
    def _working(self) -> Iterator[None]:
        self._pending.append(began := time.monotonic())
        self._screen.app.invalidate()
        try:
            yield
        finally:
            self._pending.remove(began)
            self._screen.app.invalidate()

    def _pressed(self, _: object) -> None:
        self._leaving, self._ctrl_c_handled = self._ctrl_c_handled, False
        self._editor.pressed()

    def _ctrl_c(self, _: KeyPressEvent) -> None:
        if skip():
            return
        state, self._ctrl_c_handled = self._chat.run.state, True
        answering = self._editor.question and self._editor.buffer.text
        if self._leaving:
            self._chat.interrupted = True
            self._chat.leave()
        elif not answering and (is_busy(state) or ((asked := self._question()) and asked.action)):
            self._chat.run.post(ev.Interrupted())
        else:
            self._editor.clear()

    def _escape(self, _: KeyPressEvent) -> None:
        if self._editor.buffer.complete_state:
            self._editor.buffer.cancel_completion()
        elif not skip() and is_busy(self._chat.run.state):
            self._chat.run.post(ev.Interrupted())

    # To the screen

    def _question(self) -> ev.UserAsked | None:
        """Returns the open question, if it is the user's to answer."""
        state = self._chat.run.state
        ours = state.question and not state.status and (self._has_task or state.question.kind != "finish")
        return state.question if ours else None

    def _compose(self) -> Frame:
        state, asked = self._chat.run.state, self._question()
        shown = self._chat.follower.question if asked else None
        self._editor.switch_to(shown.seq if shown else 0)
        live = self._view.live(state, self._chat.run.history.checklist)
        if self._pending and not is_busy(state) and time.monotonic() - self._pending[0] > TICK_SECONDS / 2:
            live += [Text(), cut(styled(spinner("Working"), "cyan"), self._screen.size.columns)]
        if shown and self._editor.question:
            live += self._question_card(state, shown)
        elif asked and self._editor.buffer.text:
            live += [Text(), styled("A question is waiting for you to pause.", "yellow")]
        prompt = "$ " if state.config.agent.mode == "human" and not asked else "> "
        moving = is_busy(state) or bool(self._pending or (asked and not self._editor.question))
        placeholder = "" if self._editor.question else hint(self._chat.run, bool(asked))
        return Frame(live, prompt, placeholder, self._status(), moving)

    def _question_card(self, state: State, asked: up.Question) -> list[Text]:
        """Returns a question's rows for the live area. What does not fit there goes to the scrollback."""
        size, question = self._screen.size, (state.run, self._editor.question)
        if self._card[0] != (question, size):
            body, choices = cards.question(asked, size.columns)
            rows = next(rows for rows in ([Text(), *body, *choices], choices, []) if len(rows) <= max(size.rows, 0))
            if len(rows) <= len(choices) and self._printed != question:
                self._view.block(body if rows else body + choices)
                self._printed = question
            self._card = (question, size), rows
        return self._card[1]

    def _status(self) -> Text:
        width = self._screen.size.columns
        if self._leaving or self._editor.multiline:
            return cut(styled(f"  {LEAVING if self._leaving else MULTILINE}", "yellow"), width)
        return Text() if self._quiet else cut(status_line(self._chat.run, width), width)
