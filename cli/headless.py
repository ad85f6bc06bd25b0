"""A run with no terminal: answers go to stdout, progress to stderr, and nothing waits for a person."""

import os
import sys
from functools import partial

from runtime.cli import lines
from runtime.cli.chat import Chat, Choices
from runtime.cli.options import SessionOptions
from runtime.cli.plain import Plain
from runtime.cli.slash import END_OF_MESSAGE, menu
from runtime.cli.stdin import Stdin
from runtime.cli.text import out, out_answer, out_json, say, write
from runtime.schemas import updates as up


class Headless:
    """The front end for scripts and pipes."""

    attended = False

    def __init__(self, options: SessionOptions) -> None:
        self.multiline = False
        self._options = options
        self._stdin = Stdin() if options.lines else None
        # Where both streams lead to one screen, replies stream to it; elsewhere stderr never gets the answer.
        self._one_screen = os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
        self._progress = Plain(partial(write, sys.stderr), live=True)
        self._held: list[up.Update] = []
        """The latest reply, until it is known not to be the answer."""
        self._on_screen = ""
        self._answered = False

    async def serve(self, chat: Chat) -> None:
        state = await chat.follower.rest()
        if self._stdin is None:
            return self.conclude(state.answer)
        # A line that was written before the question is no answer to it, so a parked run ends the input.
        while not (chat.run.state.question or chat.scope.cancel_called):
            if (line := await self._line(self._stdin)) is None:
                break
            await lines.enter(chat, line)
            await chat.follower.rest()
        return None

    async def show(self, update: up.Update) -> None:
        options = self._options
        if type(update) is up.Logged:
            if options.json:
                out_json(update.event)
        elif type(update) is up.Notice and update.kind == "settings":
            if not options.quiet:
                say(update.line)
        elif type(update) is up.Stop and update.status == "done":
            self._held = [] if self._text() == update.answer else self._held
            self._answered = False
            self.conclude(update.answer)
            if not (options.quiet or options.json):
                self._report(update)
        elif type(update) is up.Stop or not (options.quiet or options.json):
            self._report(update)

    def conclude(self, answer: str | None) -> None:
        """Prints the final answer, unless that has been done. A run may be done before it is resumed."""
        if answer and not (self._answered or self._options.json or answer == self._on_screen):
            out_answer(answer)
        self._answered = True

    def notify(self, text: str) -> None:
        (say if self._options.json else out)(text)

    def warn(self, text: str) -> None:
        say(text)

    async def pick(self, command: str, choices: Choices) -> None:
        self.notify(menu(command, choices))

    async def ask(self, question: str) -> str:
        return ""

    def suggest(self, text: str) -> None:
        pass

    async def _line(self, stdin: Stdin) -> str | None:
        if not self.multiline:
            return await anext(stdin, None)
        self.multiline, message = False, []
        while (line := await anext(stdin, END_OF_MESSAGE)) != END_OF_MESSAGE:
            message.append(line)
        return "\n".join(message)

    def _report(self, update: up.Update) -> None:
        """Passes an update on to stderr. Unless that is the answer's screen too, a reply waits to be known."""
        stage = update.stage if type(update) is up.ModelCall else ""
        if self._one_screen:
            if type(update) is up.ModelCall and stage in ("sent", "replied"):
                self._on_screen = update.reply.text if update.reply else ""
        elif type(update) is up.Chunk:
            return
        elif type(update) is up.ModelCall and update.reply and stage == "replied":
            self._held = [up.Chunk("text", update.reply.text, seq=update.seq, time=update.time), update]
            return
        elif type(update) is up.Stop or (type(update) is up.ModelCall and not update.final):
            held, self._held = self._held, []
            for each in held:
                self._progress.show(each)
        self._progress.show(update)

    def _text(self) -> str:
        return "".join(update.text for update in self._held if type(update) is up.Chunk)
