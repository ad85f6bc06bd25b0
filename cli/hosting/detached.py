"""The front end of a run that has left its terminal. It shows nothing, and decides when the process ends."""

import math
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

import anyio

from runtime.adapters.logs import handover
from runtime.adapters.logs.files import FileStore
from runtime.adapters.tasks import first
from runtime.app.archive import Archive
from runtime.app.attach.protocol import is_idle
from runtime.app.attach.server import RunServer
from runtime.app.run import LocalClient
from runtime.cli.chat import Chat, Frontend
from runtime.cli.hosting import launcher
from runtime.cli.queue import MessageQueue
from runtime.cli.text import say
from runtime.core.state import State
from runtime.errors import Failure, InputError
from runtime.schemas import updates as up


class Detached(Frontend):
    """Keeps a run open while it works, while a terminal is attached, and for a while when it waits."""

    attended = True
    _chat: Chat

    def __init__(self, server: RunServer, has_task: bool, on_detach: Callable[[State], None], quiet: bool) -> None:
        """`on_detach` is called just before the terminal is given up."""
        self._on_detach: Callable[[State], None] | None = on_detach
        self._server, self._has_task, self._quiet = server, has_task, quiet
        self._turn_ended = False
        self._idle_since: float | None = None
        """When the run last came to rest. A client that only reads does not reset it."""
        self._left_alone = has_task
        """No terminal was attached for its latest turn, so nobody is expected back once that has stopped."""

    async def serve(self, chat: Chat) -> None:
        """Returns when the run is to be closed."""
        self._chat, self._queue = chat, MessageQueue(chat.run)
        if self._on_detach:
            assert isinstance(chat.run, LocalClient)
            await chat.run.flush()  # so that the id is that of a run which has its message
            await chat.follower.until(lambda: True)
            self._on_detach(chat.run.state)
            self._on_detach = None
            launcher.release(FileStore(chat.archive.home).path(chat.run.id).with_name("stderr"))
        else:
            self._left_alone = False  # a terminal has just rewound it, and is about to attach again
        await self._advance()
        while not await first(self._idle_timeout, self._server.changed.wait) or self._is_needed():
            pass
        self._server.withdraw()  # at once, so that no input is taken only to be interrupted

    async def show(self, update: up.Update) -> None:
        """Follows the run's turns. Notices about the settings go to stderr."""
        if type(update) is up.Notice and update.kind == "settings" and not self._quiet:
            say(update.line)
        elif type(update) is up.Stop:
            self._left_alone, self._turn_ended = not self._server.held, True
        elif type(update) is up.Logged and update.seq == self._chat.run.state.seq:
            self._idle_since = None
            await self._advance()
            self._server.changed.notify()

    def warn(self, text: str) -> None:
        """Writes a problem to stderr."""
        say(text)

    def _is_needed(self) -> bool:
        return self._server.held or self._server.busy or not is_idle(self._chat.run.state)

    async def _advance(self) -> None:
        """Does what a terminal would do unasked: accepts a finish, and sends the next queued message."""
        if (question := self._chat.follower.question) and question.kind == "finish":
            with suppress(InputError):
                await self._chat.run.answer(question, question.choices[0])
        elif self._chat.run.state.status == "done" and self._turn_ended:
            try:
                await self._queue.send_next()
            except InputError as error:  # an image that it names is unusable, so it stays queued
                self.warn(str(error))
        self._turn_ended = False

    async def _idle_timeout(self) -> bool:
        """Returns once the run, as it is now, has waited long enough."""
        state = await self._chat.follower.rest()
        await self._chat.run.rest()  # showing its stop may have set it going again
        if self._is_needed():
            self._idle_since = None
            await anyio.sleep_forever()
        if state.status and self._left_alone and (self._has_task or not state.jobs):
            return True
        if self._idle_since is None:
            self._idle_since = anyio.current_time()
        with anyio.CancelScope(deadline=self._idle_since + (state.config.agent.park_after_seconds or math.inf)):
            if state.status and not state.jobs:  # nothing is lost by closing it, so `rewind` or `rm` may have it
                await handover.offer(FileStore(self._chat.archive.home).path(state.run))
            else:
                await anyio.sleep_forever()
        return True


async def resume_detached(run: str, *arguments: str, archive: Archive | None = None) -> None:
    """Resumes a run in a process of its own, and returns once that listens. Raises what `runtime resume` would say.

    `arguments` are that command's. With `--paused`, the run only waits for clients.
    """
    environ = os.environ | {"RUNTIME_HOME": str((archive or Archive()).home)}
    argv = [sys.executable, "-P", "-m", "runtime", "resume", "--detach", "--quiet", run, *arguments]
    done = await anyio.run_process(argv, stdin=subprocess.DEVNULL, env=environ, check=False)
    if done.returncode:
        error = InputError if done.returncode == InputError.exit_code else Failure
        raise error(done.stderr.decode(errors="replace").strip().removeprefix("runtime: "))
