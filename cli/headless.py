"""A run with no terminal: answers go to stdout, progress to stderr, and nothing waits for a person."""

import os
import sys

from runtime.cli import lines
from runtime.cli.chat import Chat, Choices
from runtime.cli.options import SessionOptions
from runtime.cli.plain import Plain
from runtime.cli.slash import END_OF_MESSAGE, menu
from runtime.cli.stdin import Stdin
from runtime.cli.text import out, out_answer, out_json, say
from runtime.core.state import State
from runtime.schemas import events as ev
from runtime.schemas.messages import Delta


class Headless:
    attended = False

    def __init__(self, options: SessionOptions) -> None:
        self.multiline = False
        self._options = options
        self._lines = Stdin() if options.lines else None
        # Where both streams lead to one screen, replies stream to it; elsewhere stderr never gets the answer.
        self._one_screen = os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
        self._progress = Plain(sys.stderr, live=True)
        self._streamed: list[str] = []
        self._held: ev.ModelResponded | None = None
        self._answered = False

    async def attend(self, chat: Chat) -> None:
        run = chat.run
        run.listen(self._hear)
        for notice in () if self._options.quiet else run.notices:
            say(notice)
        state = await run.rest()
        if self._lines is None:
            if state.status == "done" and not (self._answered or self._options.json):
                self._answer(state)  # it was done before it was resumed
            return
        # A line that was written before the question is no answer to it, so a parked run ends the input.
        while (
            not (run.state.question or chat.scope.cancel_called) and (line := await self._line(self._lines)) is not None
        ):
            await lines.enter(chat, line)
            await run.rest()

    def tell(self, text: str) -> None:
        (say if self._options.json else out)(text)

    def warn(self, text: str) -> None:
        say(text)

    async def pick(self, command: str, choices: Choices) -> None:
        self.tell(menu(command, choices))

    async def ask(self, question: str) -> str:
        return ""

    def suggest(self, text: str) -> None:
        pass

    async def _line(self, lines: Stdin) -> str | None:
        if not self.multiline:
            return await anext(lines, None)
        self.multiline, message = False, []
        while (line := await anext(lines, END_OF_MESSAGE)) != END_OF_MESSAGE:
            message.append(line)
        return "\n".join(message)

    def _hear(self, news: ev.Event | Delta, state: State) -> None:
        if self._options.json:
            if not isinstance(news, Delta):
                out_json(news)
        elif isinstance(news, ev.RunStopped) and news.status == "done":
            self._answer(state)
        if not (self._options.quiet or self._options.json):
            self._show(news, state)
        elif isinstance(news, ev.RunStopped) and news.status != "done":
            self._progress.show(news, state)

    def _show(self, news: ev.Event | Delta, state: State) -> None:
        if state.request and state.request.summarize and isinstance(news, Delta | ev.ModelResponded):
            return  # a summary is for the model
        if self._one_screen:
            if isinstance(news, ev.ModelRequested):
                self._streamed.clear()
            elif isinstance(news, Delta) and news.kind == "text":
                self._streamed.append(news.text)
        elif isinstance(news, Delta):
            return
        elif isinstance(news, ev.ModelResponded):
            self._held = news
            return
        elif self._held:
            is_answer = state.finish is not None and state.finish.answer == self._held.reply.text
            if not is_answer or state.status not in (None, "done"):
                self._progress.show(self._held, state)
            if not is_answer or state.status:
                self._held = None
        self._progress.show(news, state)

    def _answer(self, state: State) -> None:
        self._answered = True
        answer = state.finish.answer if state.finish else ""
        if answer and answer != "".join(self._streamed):
            out_answer(answer)
