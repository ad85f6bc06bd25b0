"""Runs `start` and `resume`: picks the front end, handles signals, and gives the exit code."""

import os
import signal
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from pathlib import Path

import anyio
import typer

from runtime.adapters import registry
from runtime.adapters.mcp.startup import reporting_to, startup_progress
from runtime.adapters.tasks import first
from runtime.app.agent import Agent
from runtime.app.attach.server import RunServer
from runtime.app.client import Follower
from runtime.app.config.layers import Layer
from runtime.app.export import FORMATS
from runtime.app.run import Run
from runtime.app.setups import NoModel
from runtime.cli.chat import Chat, Frontend, Guest, Opening, is_empty
from runtime.cli.diagnostics import listener, logging_to
from runtime.cli.hints import EXIT_CODES, announce, attach_hint, resume_hint
from runtime.cli.images import image
from runtime.cli.onboarding.once import RepeatFilter, given, remember
from runtime.cli.options import SessionOptions
from runtime.cli.signals import GRACE_SECONDS, HANGUP_SECONDS, stop_signals
from runtime.cli.text import say
from runtime.cli.waiting import skip, skippable, waiting
from runtime.core.state import State
from runtime.errors import Failure, InputError, RunLocked
from runtime.schemas import events as ev

FOR_CLIENTS = {"/mcp", "/status"}
"""The slash commands about what only this process has."""


def attended(options: SessionOptions) -> bool:
    """Whether questions wait for an answer: from this terminal, or from one that attaches."""
    return options.detach or at_terminal(options)


def at_terminal(options: SessionOptions) -> bool:
    """Whether the run is shown in the interactive terminal."""
    terminal = sys.stdin.isatty() and sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    return terminal and not (options.json or options.lines or options.detach)


async def message(text: str | None, options: SessionOptions) -> ev.UserMessage | None:
    """Returns the message that the argument or `--task` gives, with its images, if there is one."""
    if text is not None and options.task is not None:
        raise InputError("The task is given twice: as an argument, and with --task.")
    text = options.task if text is None else text
    if text is None:
        if options.image:
            raise InputError('--image goes with a message, such as "What is wrong in this picture?"')
        return None
    if not text.strip():
        raise InputError("The task is blank.")
    return ev.UserMessage(text, tuple([await image(path) for path in options.image or ()]))


async def run_session(
    open_run: Callable[[Agent], Opening], layers: Sequence[Layer], options: SessionOptions, has_task: bool
) -> None:
    """Opens a run in a front end, and exits with its code.

    With a task, the program ends when that is done; with none, when the user leaves.
    """
    if options.output and (options.output.is_dir() or not os.access(options.output.parent, os.W_OK)):
        raise InputError(f"Cannot write {options.output}. Name a file in a folder that exists.")
    if options.detach and options.lines:
        raise InputError("--lines reads stdin, which --detach gives up. Use one or the other.")
    host = Host(layers, options, has_task)
    frontend, terminal = host.frontend, at_terminal(options)
    if terminal or not options.quiet:
        startup_progress.set(skippable if terminal else reporting_to(say))
    with logging_to(lambda text: host.frontend.warn(text), options.verbose):
        try:
            await host.serve(open_run(Agent(*layers)))
        except NoModel:
            if (found := _find_model(frontend, terminal)) is None:
                raise
            await host.serve(open_run(Agent(*layers, *found)))
    if host.last and options.output:
        await _export(host.last, options.output)
    if host.last and (advice := resume_hint(host.last.state, frontend.attended)):
        say(f"\n{advice}" if frontend.attended else advice)
    if host.chat and host.chat.leaves_it_live:
        say(f"\n{attach_hint(host.chat.run.state)}")
        raise typer.Exit(EXIT_CODES["interrupted"] if host.interrupted else 0)
    if host.interrupted or host.chat is None:
        raise typer.Exit(EXIT_CODES["interrupted"])
    raise typer.Exit(_exit_code(host.chat.run.state, frontend.attended or options.lines))


class Host:
    """Opens one run after another, as slash commands ask for them, and serves each on its socket."""

    def __init__(self, layers: Sequence[Layer], options: SessionOptions, has_task: bool) -> None:
        self.chat: Chat | None = None
        self.last: Run | None = None
        """The latest run in which anything happened, unless another process has it."""
        self.interrupted = False
        self._layers, self._options, self._has_task = layers, options, has_task
        self._server, self._unreachable = RunServer(self), ""
        self.frontend = self._detached() if options.detach else _frontend(options, has_task)

    async def serve(self, opening: Opening | None) -> None:
        """Serves a run, and each that follows it, until the user leaves or a signal arrives."""
        with anyio.CancelScope() as everything:
            await first(lambda: self._serve_each(opening), lambda: self._pass_signals(everything))

    async def run_command(self, line: str) -> str:
        """Runs a slash command for an attached client, and returns its output."""
        from runtime.cli import slash

        name, _, argument = line.partition(" ")
        if not (self.chat and name in FOR_CLIENTS and (found := slash.find(name))):
            raise InputError(f"{name} is not a command that the run's process runs for a client.")
        return await found.handler(self.chat, argument.strip()) or ""

    def lend_run(self) -> None:
        """Closes the run for an attached client, and opens it again when that has finished."""
        if self.chat:
            self.chat.leave(self._reopen_when_returned(self.chat))

    def close_run(self) -> None:
        """Closes the run, as an attached client asks."""
        if self.chat:
            self.chat.leave()

    @asynccontextmanager
    async def _reopen_when_returned(self, chat: Chat) -> AsyncIterator[Run | Guest]:
        async with self._waiting("An attached terminal is rewinding the run"):
            await self._server.returned()
        async with chat.reopened() as run:
            yield run

    async def _serve_each(self, opening: Opening | None) -> None:
        async with self._server:
            while opening and not self.interrupted:
                opening = await self._serve_run(opening)
                self._has_task = False

    async def _serve_run(self, opening: Opening) -> Opening | None:
        repeats = RepeatFilter(lambda update: self.frontend.show(update))
        async with Follower(repeats.show) as follower, AsyncExitStack() as stack:
            async with self._waiting("Opening the run"):
                run = await stack.enter_async_context(opening)
            if isinstance(run, Run):
                chat = self.chat = Chat(run, follower, self.frontend, self._layers)
                stack.callback(self._server.withdraw)
                self._listen(run)
                if not (self._options.quiet or self._options.detach):
                    repeats.begin(run.state.setup, self.frontend.attended)
            else:
                self._server.dismiss()
                chat = self.chat = await run.join(follower, self.frontend, self._layers)
            if self.interrupted:
                chat.leave()
            await chat.serve()
            while chat.detaching and not self.interrupted:
                await self._serve_detached(chat)
            chat.scope.cancel()
            async with self._waiting("Closing the run"):
                await stack.aclose()
        self.interrupted |= chat.interrupted
        if not isinstance(run, Run):
            self.last = None
        elif is_empty(run.state):
            await run.archive.store.remove(run.id)  # or it would be the `last` that `resume` takes
        else:
            self.last = run
        return chat.then and _open_or_return(chat.then, chat)

    def _listen(self, run: Run) -> None:
        if self._options.verbose:
            run.listen(listener(lambda text: self.frontend.warn(text) if sys.stderr.isatty() else say(text)))
        try:
            self._server.serve(run)
            self._unreachable = ""
        except OSError as error:
            self._unreachable = f"Run {run.id} cannot be detached, since its socket cannot be made: {error.strerror}."
            if self._options.detach:
                raise Failure(f"{self._unreachable} To carry it on here: runtime resume {run.id}") from None

    async def _serve_detached(self, chat: Chat) -> None:
        """Serves the run on after `/detach`: with no terminal, unless nobody could attach."""
        chat.detaching, chat.scope = False, anyio.CancelScope()
        if self._unreachable:
            self.frontend.warn(self._unreachable)
        else:
            self.frontend = chat.frontend = self._detached()
        with chat.scope:
            await self.frontend.serve(chat)

    def _detached(self) -> Frontend:
        from runtime.cli.hosting.detached import Detached

        def on_detach(state: State) -> None:
            if self._options.detach:
                announce(state.run, self._options)
            if not self._options.quiet:
                say(attach_hint(state) if self._options.detach else f"\n{attach_hint(state)}")

        return Detached(self._server, self._has_task, on_detach, self._options.quiet)

    def _waiting(self, doing: str) -> AbstractAsyncContextManager[None]:
        return waiting(doing) if self.frontend.attended else nullcontext()

    async def _pass_signals(self, everything: anyio.CancelScope) -> None:
        with anyio.open_signal_receiver(*stop_signals()) as signals:
            async for number in signals:
                if number == signal.SIGINT and skip():
                    continue
                if number == signal.SIGHUP:
                    await anyio.sleep(HANGUP_SECONDS)
                self.interrupted = True
                if self.chat and not self.chat.scope.cancel_called:
                    self.chat.leave()
                else:
                    grace = GRACE_SECONDS if self.chat else 0
                    everything.deadline = min(everything.deadline, anyio.current_time() + grace)


@asynccontextmanager
async def _open_or_return(opening: Opening, chat: Chat) -> AsyncIterator[Run | Guest]:
    """Opens the run that was asked for, or attaches if it is live; or, if that fails, opens the one that was left."""
    async with AsyncExitStack() as stack:
        try:
            run = await stack.enter_async_context(opening)
        except Failure as error:
            run = await stack.enter_async_context(_fallback(error, chat))
        yield run


def _fallback(error: Failure, chat: Chat) -> Opening:
    if isinstance(error, RunLocked) and error.attachable and chat.frontend.attended and sys.stdout.isatty():
        from runtime.cli.hosting.attached import attached

        return attached(error.run, Agent(*chat.layers))
    chat.frontend.warn(str(error))
    return chat.agent().start(attended=chat.frontend.attended) if is_empty(chat.run.state) else chat.reopened()


def _frontend(options: SessionOptions, has_task: bool) -> Frontend:
    if at_terminal(options):
        from runtime.cli.terminal.frontend import Terminal

        return Terminal(options, has_task)
    from runtime.cli.hosting.headless import Headless

    return Headless(options)


def _find_model(frontend: Frontend, terminal: bool) -> list[Layer] | None:
    from runtime.cli.onboarding import firstrun

    if found := firstrun.from_key():
        if not given(found[1], [found[1]]):
            frontend.warn(found[1])
            remember(found[1], [found[1]])
        return [found[0]]
    if not terminal:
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
    """Returns the exit code for a run's state. Leaving at an idle prompt is a success."""
    return 0 if conversing and state.status == "waiting" and not state.question else EXIT_CODES[state.status]
