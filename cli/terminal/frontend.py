"""The terminal as a front end: it joins the view, the editor and the screen to one run after another."""

import math
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import anyio
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.key_binding import KeyPressEvent
from rich.text import Text

from runtime import __version__
from runtime.adapters.secrets.keys import Secrets
from runtime.cli import lines, questions, slash
from runtime.cli.chat import Chat, Choices, Frontend
from runtime.cli.images import with_images
from runtime.cli.options import SessionOptions
from runtime.cli.queue import MessageQueue
from runtime.cli.slash.settings import MODES
from runtime.cli.terminal import asking, diffs
from runtime.cli.terminal.alerts import Alerts
from runtime.cli.terminal.completion import MENTION, Completions
from runtime.cli.terminal.editor import InputHistory, LineEditor
from runtime.cli.terminal.menu import QuestionMenu
from runtime.cli.terminal.modes import ModeCycle
from runtime.cli.terminal.paint import cut, styled
from runtime.cli.terminal.screen import Frame, TerminalScreen
from runtime.cli.terminal.view import View, hint, is_busy, status_line
from runtime.cli.text import from_home, write
from runtime.cli.waiting import TICK_SECONDS, skip, spinner
from runtime.core.state import State
from runtime.errors import Failure, InputError
from runtime.schemas import events as ev
from runtime.schemas import updates as up
from runtime.view.wording import count, line

LEAVING = "Ctrl-C again leaves."
MULTILINE = "Enter is a new line. Alt-Enter, Ctrl-D or a lone . sends."


class Terminal(Frontend):
    """The interactive front end."""

    attended = True
    _chat: Chat

    def __init__(self, options: SessionOptions, has_task: bool) -> None:
        self._quiet, self._has_task = options.quiet, has_task
        self._asked_for, self._work = anyio.create_memory_object_stream[Callable[[], Awaitable[None]]](math.inf)
        self._editor = LineEditor(lambda *line: self._later(partial(self._enter, *line)), InputHistory(self._masked))
        self._menu = QuestionMenu(self._editor, lambda rows: self._view.block(rows))
        self._alerts = Alerts(partial(write, sys.stdout))
        self._screen = TerminalScreen(self._editor.buffer, self._editor.keys, self._compose)
        self._view = self._new_view()
        self._finished = False
        """The run has stopped since this front end last caught up with it."""
        self._greeted, self._reopened = "", False
        self._pending: list[float] = []
        """When each thing began that the user is waiting for, such as a slash command."""
        self._leaving = False
        """The last key was Ctrl-C, so one more leaves."""
        self._ctrl_c_handled = False

        self._bind_keys()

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
        self._queue, self._modes = MessageQueue(chat.run), ModeCycle(chat.run)
        try:
            with self._alerts.own_title():
                async with anyio.create_task_group() as group:
                    group.start_soon(self._work_in_order)
                    await self._screen.run()
                    group.cancel_scope.cancel()
        finally:
            self._has_task = False
            if kept := len(self._queue.waiting):
                self._view.note(f"The run keeps {count(kept, 'queued message')} for next time.")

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

    async def show_diff(self, patch: str) -> None:
        """Shows a diff in colour: in the pager, if it is longer than the screen."""
        size, changes = self._screen.size, diffs.of_patch(patch)
        if len(rows := diffs.folded(changes, size.columns)) > size.rows:
            await self._screen.page(rows)
        else:
            self._view.block(rows)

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
        self._alerts.see(update)
        if type(update) is up.Configured and update.cause == "resumed":
            self._queue.resumed_at = update.seq
        if type(update) is up.Question and update.kind == "finish" and self._accepts_finish():
            with suppress(InputError):
                await run.answer(update, update.choices[0])
        self._finished |= type(update) is up.Stop
        if type(update) is up.Logged and update.seq == run.state.seq and not self._chat.scope.cancel_called:
            self._caught_up(run.state)
        self._screen.app.invalidate()

    def _caught_up(self, state: State) -> None:
        """Sends the next queued message after a turn; or else signals, and leaves if the task has ended."""
        finished, self._finished = self._finished and state.status == "done", False
        if finished and self._queue.owns_next:
            return self._later(self._queue.send_next)
        self._alerts.show(state, asking=self._question() is not None)
        if self._task_has_ended():
            self._later(self._leave_if_ended)  # not from under a pager or an editor
        return None

    def _task_has_ended(self) -> bool:
        state = self._chat.run.state
        ends = ["limit"] if state.queue else ["done", "limit"]
        if not state.config.agent.confirm_exit:
            ends.append("failed")
        return self._has_task and state.status in ends and not is_busy(state)

    async def _leave_if_ended(self) -> None:
        if self._task_has_ended():
            self._chat.leave()

    def _accepts_finish(self) -> bool:
        """Whether to accept a finish unasked. An attached terminal leaves that to the run's own."""
        return not (self._chat.attached or self._asks_to_finish())

    def _asks_to_finish(self) -> bool:
        """Whether a finish is put to the user. In a conversation, the prompt that follows is question enough."""
        return self._has_task and not self._chat.run.state.queue

    def _greet(self, opened: up.Configured) -> None:
        resumed, config = opened.cause == "resumed", opened.setup.config
        if not self._quiet:
            about = f"run {opened.run} resumed in {config.agent.mode} mode" if resumed else "/help for commands"
            if self._chat.attached:
                about = f"attached to run {opened.run}; Ctrl-D leaves it working"
            place = line(from_home(config.environment.cwd), 200)
            heading = styled("runtime", "bold") + styled(f" {__version__} · {about} · {place}", "dim")
            self._view.block([cut(heading, self._screen.size.columns)])
        if resumed:
            self._view.recap([message for message in self._chat.run.history.messages if message.seq < opened.seq])

    # From the keys

    def _bind_keys(self) -> None:
        buffer, bind = self._editor.buffer, self._editor.keys.add
        here, empty = has_focus(buffer), Condition(lambda: not buffer.text)
        drafting = here & Condition(lambda: not (buffer.complete_state or self._editor.question))
        bind("c-c", filter=here)(self._ctrl_c)
        bind("escape", filter=here)(self._escape)
        bind("c-d", filter=here & empty)(lambda _: self._chat.leave())
        bind("s-tab", filter=here & Condition(lambda: not buffer.complete_state))(self._next_mode)
        bind("tab", filter=drafting & Condition(self._can_enqueue))(self._enqueue)
        bind("up", filter=drafting & empty & Condition(lambda: bool(self._queue.waiting)))(
            lambda _: self._editor.put(self._queue.take_back())
        )
        bind("c-o", filter=here)(lambda _: self._later(self._page_question))
        bind("c-x", "c-e", filter=here)(lambda _: self._later(partial(self._editor.rewrite, self.edit)))
        self._screen.app.key_processor.before_key_press += lambda _: self._menu.before_key()
        self._screen.app.key_processor.after_key_press += self._pressed

    def _later(self, work: Callable[[], Awaitable[None]]) -> None:
        """Queues work behind what earlier keys asked for."""
        self._asked_for.send_nowait(work)

    async def _work_in_order(self) -> None:
        async for work in self._work:
            try:
                await work()
            except Failure as error:
                self.warn(str(error))
            self._screen.app.invalidate()

    async def _enter(self, text: str, seen: int) -> None:
        """Runs a line, which was typed under the question `seen`, or 0."""
        await self._apply_mode()
        run, asked, shown = self._chat.run, self._question(), self._menu.asked
        if slash.is_command(text):
            self._view.echo(text)
        if not (seen == (asked.seq if asked else 0) or slash.is_command(text) or text.startswith("!")):
            if questions.approves(text):
                self.warn(f"`{text.strip()}` was typed before its question, so it answers nothing.")
            elif text.strip():
                run.post(await with_images(text, run.state.config.environment.cwd))
        elif shown and shown.later and questions.kind_of(shown, text) == "batch" and not self._menu.shows_batch:
            await self._page_question()
            self._view.note("That was the whole batch. Choose it again to allow it.")
        elif not (text.strip() or asked or is_busy(run.state)) and self._queue.waiting:
            await self._queue.send_next()
        else:
            self._completions.choices.clear()  # the line may change them
            with self._working():
                await lines.enter(self._chat, text)

    def _next_mode(self, _: KeyPressEvent) -> None:
        try:
            self._modes.advance()
        except InputError as error:
            self.warn(str(error))

    async def _apply_mode(self) -> None:
        try:
            if mode := await self._modes.apply():
                self._chat.mode_before_plan = "confirm"
                self.notify(f"Now in {mode} mode: {MODES[mode]}.")
        except InputError as error:
            self.warn(str(error))

    def _can_enqueue(self) -> bool:
        """Whether Tab queues the draft: it is a message with nothing to complete, and a turn is under way."""
        state, draft = self._chat.run.state, self._editor.buffer.document
        if state.status or (state.question and state.question.kind == "finish"):
            return False
        is_message = bool(draft.text.strip()) and not draft.text.startswith("!") and not slash.is_command(draft.text)
        return is_message and not MENTION.search(draft.text_before_cursor[-1000:])

    def _enqueue(self, _: KeyPressEvent) -> None:
        self._queue.add(self._masked(self._editor.buffer.text.strip("\n").rstrip()))
        self._editor.buffer.append_to_history()
        self._editor.clear()

    async def _page_question(self) -> None:
        if asked := self._menu.asked:
            await self._screen.page(asking.whole(asked, self._screen.size.columns))
            self._menu.paged = self._menu.asked is asked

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
        ours = state.question and not state.status and (self._asks_to_finish() or state.question.kind != "finish")
        return state.question if ours else None

    def _compose(self) -> Frame:
        state, asked = self._chat.run.state, self._question()
        self._menu.switch_to(self._chat.follower.question if asked else None)
        if self._modes.is_due:
            self._later(self._apply_mode)
        live = self._view.live(state, self._chat.run.history.checklist)
        if self._pending and not is_busy(state) and time.monotonic() - self._pending[0] > TICK_SECONDS / 2:
            live += [Text(), cut(styled(spinner("Working"), "cyan"), self._screen.size.columns)]
        if self._menu.asked:
            live += self._menu.rows(self._screen.size)
        elif asked and self._editor.buffer.text:
            live += [Text(), styled("A question is waiting for you to pause.", "yellow")]
        prompt = "$ " if state.config.agent.mode == "human" and not asked else "> "
        timed = self._pending or self._modes.chosen or self._menu.counting_down or (asked and not self._menu.asked)
        moving = is_busy(state) or bool(timed)
        placeholder = self._menu.hint if self._menu.asked else hint(self._chat.run, bool(asked))
        return Frame(live, prompt, placeholder, self._status(), moving)

    def _status(self) -> Text:
        width = self._screen.size.columns
        if self._leaving or self._editor.multiline:
            return cut(styled(f"  {LEAVING if self._leaving else MULTILINE}", "yellow"), width)
        return Text() if self._quiet else cut(status_line(self._chat.run, width, self._modes.chosen), width)
