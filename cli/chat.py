"""The user's side of an open run, which the terminal, headless mode and editors share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import TYPE_CHECKING

import anyio

from runtime.adapters.secrets.settings import unmasked_settings
from runtime.app.agent import Agent
from runtime.app.archive import Archive
from runtime.app.attach.protocol import INTERRUPTED
from runtime.app.client import Follower, RunClient
from runtime.app.config.check import flattened
from runtime.app.config.layers import Layer, merged
from runtime.app.config.load import load
from runtime.app.run import Run
from runtime.cli.text import columns
from runtime.core.patch import tree
from runtime.core.state import State
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.updates import Update

if TYPE_CHECKING:
    from runtime.adapters.mcp.server import Server

Opening = AbstractAsyncContextManager["Run | Guest"]
Choices = dict[str, str]
"""A slash command's arguments, each with what it means."""


class Frontend:
    """The base of the front ends, with defaults for one that has no prompt. A front end outlasts any one run."""

    attended = False
    multiline = False
    """The next message may have several lines."""

    async def serve(self, chat: "Chat") -> None:
        """Passes lines on to the run, until the input or the task ends, or it is cancelled."""

    async def show(self, update: Update) -> None:
        """Draws an update."""

    def notify(self, text: str) -> None:
        """Shows a slash command's output."""

    def warn(self, text: str) -> None:
        """Shows a problem."""

    async def show_diff(self, patch: str) -> None:
        """Shows a unified diff."""
        self.notify(patch)

    async def pick(self, command: str, choices: Choices) -> None:
        """Offers the arguments that a slash command can take."""
        self.notify(columns([(f"{command} {choice}", meaning) for choice, meaning in choices.items()]))

    async def ask(self, question: str) -> str:
        """Reads one line while no run is open. It is blank if nobody answers."""
        return ""

    async def edit(self, text: str) -> str:
        """Returns a text as the user has rewritten it."""
        raise InputError("There is no editor here. Say what to change instead.")

    def suggest(self, text: str) -> None:
        """Puts a text in the prompt, for the user to edit and send."""


def is_empty(state: State) -> bool:
    """Whether nothing has happened in a run, so that it is not worth keeping."""
    return not (state.title or state.last_action or state.step or state.forked_from)


def just_interrupted(state: State) -> bool:
    """Whether the user has just stopped the run. A crash, a fork and a rewind give a reason; Ctrl-C none."""
    return state.status == "interrupted" and not state.reason


class Guest(ABC):
    """A connection to a run that another process has open. The host opens it in place of a `Run`."""

    client: RunClient
    archive: Archive
    servers: Mapping[str, "Server"]

    @abstractmethod
    async def join(self, follower: Follower, frontend: Frontend, layers: Sequence[Layer]) -> "Chat":
        """Returns the chat for it."""


class Chat:
    """One open run, joined to a front end. The archive and the MCP servers are the host's, for slash commands."""

    attached = False
    """Another process has the run open."""

    def __init__(self, run: Run | Guest, follower: Follower, frontend: Frontend, layers: Sequence[Layer]) -> None:
        self.run: RunClient = run.client
        self.archive, self.servers = run.archive, run.servers
        self.follower, self.frontend, self.layers = follower, frontend, layers
        self.scope = anyio.CancelScope()
        self.then: Opening | None = None
        self.interrupted = False
        """The user left with Ctrl-C."""
        self.mode_before_plan = "confirm"
        self.detaching = False
        """The front end is to end, and the run to go on."""
        self.leaves_it_live = False
        """Another process has the run, and still had it when this chat was left."""

    async def serve(self) -> None:
        """Shows the run in the front end, and runs that until the chat is left."""
        self.follower.follow(self.run)
        with self.scope:
            await self.frontend.serve(self)

    def leave(self, then: Opening | None = None) -> None:
        """Closes the run. `then` is opened once it is closed; with none, the program ends."""
        self.then = then
        self.scope.cancel()

    def detach(self) -> None:
        """Ends the front end, and leaves the run working."""
        self.detaching = True
        self.leave()

    async def at_owner(self, line: str) -> str | None:
        """Runs a slash command in the process that has the run open, if that is another. Otherwise returns None."""
        return None

    def released(self) -> AbstractAsyncContextManager[None]:
        """Returns a context manager inside which nobody has the run open, once this chat is left."""
        return nullcontext()

    def continue_run(self) -> None:
        """Continues a stopped run. After Ctrl-C, the model is told that it was interrupted."""
        notice = [ev.Noted(INTERRUPTED)] if just_interrupted(self.run.state) else []
        self.run.post(*notice, ev.UserContinued())

    def agent(self) -> Agent:
        """Returns an agent with this run's present settings. The project's grants are read afresh."""
        settings = flattened(tree(self.run.state.config))
        del settings["policy"]["grants"]
        return Agent(Layer("log", unmasked_settings(settings, merged(load(self.layers).layers))))

    def reopened(self) -> Opening:
        """Returns a context manager that opens this run again, paused."""
        return self.agent().resume(self.run.id, attended=self.frontend.attended, paused=True)
