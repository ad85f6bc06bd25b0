"""A run with no terminal: answers go to stdout, progress to stderr, and nothing waits for a user."""

import os
import sys
from functools import partial

from runtime.cli import lines
from runtime.cli.chat import Chat, Frontend
from runtime.cli.options import SessionOptions
from runtime.cli.plain import PlainRenderer
from runtime.cli.slash import END_OF_MESSAGE
from runtime.cli.stdin import Stdin
from runtime.cli.text import out, out_answer, out_json, say, write
from runtime.schemas import updates as up


class Headless(Frontend):
    """The front end for scripts and pipes."""

    def __init__(self, options: SessionOptions) -> None:
        self._options = options
        self._stdin = Stdin() if options.lines else None
        # Where both streams lead to one screen, replies stream to it; elsewhere stderr never gets the answer.
        self._one_screen = os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
        self._progress = PlainRenderer(partial(write, sys.stderr), live=True)
        self._held = ""
        """The latest reply, until it is known not to be the answer."""
        self._on_screen = ""
        self._answered = False

    async def serve(self, chat: Chat) -> None:
        """Waits for the task to end or, with `--lines`, runs each line of stdin in turn."""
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
        """Prints an update: as JSON or as the answer on stdout, or as progress on stderr."""
        options = self._options
        if type(update) is up.Logged:
            if options.json:
                out_json(update.event)
        elif type(update) is up.Notice and update.kind == "settings":
            if not options.quiet:
                say(update.line)
        elif type(update) is up.Stop and update.status == "done":
            if self._held == update.answer:
                self._held = ""
            self._answered = False
            self.conclude(update.answer)
            if not (options.quiet or options.json):
                self._report(update)
        elif type(update) is up.Question and update.kind == "plan" and not options.json:
            out_answer(update.text)  # it is what such a run is for
        elif type(update) is up.Stop or not (options.quiet or options.json):
            self._report(update)

    def conclude(self, answer: str | None) -> None:
        """Prints the final answer, unless that has been done. A run may be done before it is resumed."""
        if answer and not (self._answered or self._options.json or answer == self._on_screen):
            out_answer(answer)
        self._answered = True

    def notify(self, text: str) -> None:
        """Prints a slash command's output: on stdout, unless that holds JSON."""
        (say if self._options.json else out)(text)

    def warn(self, text: str) -> None:
        """Prints a problem on stderr."""
        say(text)

    async def _line(self, stdin: Stdin) -> str | None:
        if not self.multiline:
            return await anext(stdin, None)
        self.multiline, message = False, []
        while (line := await anext(stdin, END_OF_MESSAGE)) != END_OF_MESSAGE:
            message.append(line)
        return "\n".join(message)

    def _report(self, update: up.Update) -> None:
        """Shows an update as progress on stderr.

        Unless stdout is the same screen, a reply is held until it is known not to be the answer.
        """
        if self._one_screen:
            if type(update) is up.ModelCall and update.stage in ("sent", "replied"):
                self._on_screen = update.reply.text if update.reply else ""
        elif type(update) is up.Chunk:
            return
        elif type(update) is up.ModelCall and update.reply and update.stage == "replied":
            self._held = update.reply.text
        elif self._held and (type(update) is up.Stop or (type(update) is up.ModelCall and not update.final)):
            say(self._held.removesuffix("\n"))
            self._held = ""
        self._progress.show(update)
