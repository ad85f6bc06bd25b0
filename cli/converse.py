"""Holds runs open for `start` and `resume`: picks the front, passes signals on, and gives the exit code."""

import os
import signal
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from pathlib import Path

import anyio
import typer

from runtime.adapters import registry
from runtime.adapters.agent import Agent
from runtime.adapters.config.layers import Layer
from runtime.adapters.formats import FORMATS
from runtime.adapters.mcp.onlooker import onlooker, telling
from runtime.adapters.run import Run
from runtime.adapters.setups import NoModel
from runtime.cli.chat import Chat, Front, Opening, is_empty
from runtime.cli.diagnostics import listener, logging_to
from runtime.cli.images import image
from runtime.cli.options import LIMIT_FLAGS, Talk
from runtime.cli.questions import asked_about
from runtime.cli.signals import GRACE_SECONDS, stop_signals
from runtime.cli.text import say
from runtime.cli.waiting import skip, skippable, waiting
from runtime.core.state import State
from runtime.errors import Failure, InputError
from runtime.schemas import events as ev

EXIT_CODES = {"done": 0, "failed": 1, "limit": 3, "waiting": 4, "interrupted": 130, None: 130}


def attended(talk: Talk) -> bool:
    terminal = sys.stdin.isatty() and sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    return terminal and not (talk.json or talk.lines)


async def message(text: str | None, talk: Talk) -> ev.UserMessage | None:
    if text is not None and talk.task is not None:
        raise InputError("The task is given twice: as an argument, and with --task.")
    text = talk.task if text is None else text
    if text is None:
        if talk.image:
            raise InputError('--image goes with a message, such as "What is wrong in this picture?"')
        return None
    if not text.strip():
        raise InputError("The task is blank.")
    return ev.UserMessage(text, tuple([await image(path) for path in talk.image or ()]))


async def hold(open_run: Callable[[Agent], Opening], layers: Sequence[Layer], talk: Talk, has_task: bool) -> None:
    """With a task, the program ends when that is done; with none, when the person leaves."""
    if talk.output and (talk.output.is_dir() or not os.access(talk.output.parent, os.W_OK)):
        raise InputError(f"Cannot write {talk.output}. Name a file in a folder that exists.")
    if attended(talk):
        from runtime.cli.terminal.front import Terminal

        front: Front = Terminal(talk, has_task)
    else:
        from runtime.cli.headless import Headless

        front = Headless(talk)
    if front.attended or not talk.quiet:
        onlooker.set(skippable if front.attended else telling(say))
    host = Host(front, layers, talk)
    with logging_to(front.warn, talk.verbose):
        try:
            await host.serve(open_run(Agent(*layers)))
        except NoModel:
            if (found := _find_model(front)) is None:
                raise
            await host.serve(open_run(Agent(*layers, *found)))
    if host.last and talk.output:
        await _export(host.last, talk.output)
    if host.last and (advice := way_back(host.last.state, front.attended)):
        say("\n" * front.attended + advice)
    if host.interrupted or host.chat is None:
        raise typer.Exit(EXIT_CODES["interrupted"])
    raise typer.Exit(_exit_code(host.chat.run.state, front.attended or talk.lines))


class Host:
    """Opens one run after another, as slash commands ask for them."""

    def __init__(self, front: Front, layers: Sequence[Layer], talk: Talk) -> None:
        self.chat: Chat | None = None
        self.last: Run | None = None
        """The latest run in which anything happened."""
        self.interrupted = False
        self._front, self._layers, self._talk = front, layers, talk

    async def serve(self, opening: Opening | None) -> None:
        error = None
        async with anyio.create_task_group() as group:
            group.start_soon(self._pass_signals, group.cancel_scope)
            try:
                while opening and not self.interrupted:
                    opening = await self._attend(opening)
            except Failure as failure:  # which the task group would wrap
                error = failure
            group.cancel_scope.cancel()
        if error:
            raise error

    async def _attend(self, opening: Opening) -> Opening | None:
        async with AsyncExitStack() as stack:
            async with self._waiting("Opening the run"):
                run = await stack.enter_async_context(opening)
            chat = self.chat = Chat(run, self._front, self._layers)
            if self._talk.verbose:
                run.listen(listener(self._front.warn if sys.stderr.isatty() else say))
            with chat.scope:
                if not self.interrupted:
                    await self._front.attend(chat)
            chat.scope.cancel()
            async with self._waiting("Closing the run"):
                await stack.aclose()
        self.interrupted |= chat.interrupted
        if is_empty(run.state):
            await run.archive.remove([run.id])  # or it would be the `last` that `resume` takes
        else:
            self.last = run
        return chat.then and _or_back(chat.then, chat)

    def _waiting(self, doing: str) -> AbstractAsyncContextManager[None]:
        return waiting(doing) if self._front.attended else nullcontext()

    async def _pass_signals(self, everything: anyio.CancelScope) -> None:
        with anyio.open_signal_receiver(*stop_signals()) as signals:
            async for number in signals:
                if number == signal.SIGINT and skip():
                    continue
                self.interrupted = True
                if self.chat and not self.chat.scope.cancel_called:
                    self.chat.leave()
                else:
                    grace = GRACE_SECONDS if self.chat else 0
                    everything.deadline = min(everything.deadline, anyio.current_time() + grace)


@asynccontextmanager
async def _or_back(opening: Opening, chat: Chat) -> AsyncIterator[Run]:
    """The run that was asked for; or, if that cannot be opened, the one that was left."""
    async with AsyncExitStack() as stack:
        try:
            run = await stack.enter_async_context(opening)
        except Failure as error:
            chat.front.warn(str(error))
            back = chat.agent().start(attended=chat.front.attended) if is_empty(chat.run.state) else chat.reopened()
            run = await stack.enter_async_context(back)
        yield run


def _find_model(front: Front) -> list[Layer] | None:
    from runtime.cli import firstrun

    if found := firstrun.from_key():
        front.warn(found[1])
        return [found[0]]
    if not front.attended:
        return None
    signal.signal(signal.SIGINT, signal.default_int_handler)  # the questions block, so Ctrl-C must break in
    firstrun.set_up()
    return []


@waiting("Exporting")
async def _export(run: Run, path: Path) -> None:
    content = await registry.load("mini", "format", FORMATS)(await run.archive.read(run.id), run.archive)
    try:
        path.write_bytes(content)
    except OSError as error:
        retry = f"runtime export {run.id} --format mini -o FILE"
        raise Failure(f"Cannot write {path}: {error.strerror}. The run is kept: {retry}") from None


def _exit_code(state: State, conversing: bool) -> int:
    """Someone who leaves at the prompt has kept nothing waiting."""
    return 0 if conversing and state.status == "waiting" and not state.question else EXIT_CODES[state.status]


def way_back(state: State, attended: bool) -> str:
    resume = f"runtime resume {state.run}"
    if state.status == "done" and not attended:
        return ""
    if state.question and asked_about(state) and state.status == "waiting":
        if state.question.kind == "question":
            return f'To answer: {resume} "ANSWER"'
        return f'To allow it:  {resume} --approve\nTo reject it: {resume} --reject "WHY"'
    flag = LIMIT_FLAGS.get(state.limit.limit if state.limit else "")
    return f"To carry on: {resume}" + (f" {flag} MORE" if flag else "")
