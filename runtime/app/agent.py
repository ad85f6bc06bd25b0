"""`Agent`: the library's entry point, from which runs are started, resumed, forked and hosted."""

import copy
import dataclasses
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypedDict, Unpack, overload

import anyio
from typing_extensions import TypeForm, TypeVar

from runtime.adapters import folders
from runtime.adapters.hooks.functions import Functions, Given
from runtime.adapters.tools.context import Deps
from runtime.adapters.tools.tool import Tool
from runtime.app.archive import Archive
from runtime.app.config.layers import Layer
from runtime.app.config.load import Spec, explicit
from runtime.app.run import Output, Run
from runtime.app.services import Services, stored_in
from runtime.app.sessions.opening import BLANK, Opening, Resumption, id_for
from runtime.app.sessions.resuming import require_named
from runtime.app.sessions.session import Session
from runtime.app.wiring import Program, Wiring
from runtime.core.policies import ConfirmPolicy, ExitPolicy, Policies
from runtime.errors import InputError
from runtime.schemas import events as ev

if TYPE_CHECKING:
    from runtime.app.host import Host
    from runtime.app.replay.replay import Replay
    from runtime.app.replay.today import Today

D = TypeVar("D", default=Any)
T = TypeVar("T")


class Options(TypedDict, total=False):
    """The keyword arguments that `Agent.bare` shares with `Agent`."""

    model: str
    tools: Sequence[Tool | Callable[..., Any]]
    confirm: ConfirmPolicy | None
    exit: ExitPolicy | None
    hooks: Given | None
    name: str
    home: str | os.PathLike[str] | None
    services: Services | None


class Agent(Generic[Deps, Output]):
    """Settings, tools and policies, from which any number of runs can be opened."""

    def __init__(
        self,
        *config: Spec,
        model: str = "",
        tools: Sequence[Tool | Callable[..., Any]] = (),
        confirm: ConfirmPolicy | None = None,
        exit: ExitPolicy | None = None,
        hooks: Given | None = None,
        output: type[Output] | dict[str, Any] | None = None,
        name: str = "",
        home: str | os.PathLike[str] | None = None,
        services: Services | None = None,
    ) -> None:
        """Makes a coding agent. Only an agent of the same `name` can carry on the runs of one that has a name."""
        layers = explicit([*config, *([{"model": {"model_name": model}}] if model else [])])
        services = services or Services()
        if home:
            services = dataclasses.replace(services, home=Path(home).absolute())
        program = Program(tuple(tools), Policies(confirm, exit), output, name, hooks=Functions(hooks))
        self._opening = Opening(layers, Wiring(services, program))

    @overload
    @staticmethod
    def bare(
        *config: Spec, instructions: str = ..., deps_type: type[D] = ..., output: None = ..., **options: Unpack[Options]
    ) -> "Agent[D, str]": ...
    @overload
    @staticmethod
    def bare(
        *config: Spec,
        instructions: str = ...,
        deps_type: type[D] = ...,
        output: dict[str, Any],
        **options: Unpack[Options],
    ) -> "Agent[D, Any]": ...
    @overload
    @staticmethod
    def bare(
        *config: Spec,
        instructions: str = ...,
        deps_type: type[D] = ...,
        output: type[T],
        **options: Unpack[Options],
    ) -> "Agent[D, T]": ...
    @overload
    @staticmethod
    def bare(
        *config: Spec,
        instructions: str = ...,
        deps_type: type[D] = ...,
        output: TypeForm[T],
        **options: Unpack[Options],
    ) -> "Agent[D, T]": ...
    @staticmethod
    def bare(
        *config: Spec, instructions: str = "", deps_type: Any = None, output: Any = None, **options: Unpack[Options]
    ) -> "Agent[Any, Any]":
        """Makes an agent with no built-in tool, prompt, workspace or snapshot, which reads no config file.

        `output` is the answer's type, or its JSON Schema. `deps_type` lets a type checker check each `deps=`.
        """
        agent: Agent[Any, Any] = Agent(*config, output=output, **options)
        return agent.derive(program=dataclasses.replace(agent.program, bare=True, instructions=instructions))

    @property
    def layers(self) -> list[Layer]:
        """The settings that it was given."""
        return self._opening.layers

    @property
    def name(self) -> str:
        """What its runs log as `setup.program`: the name that it was given, or else one made of its tools'."""
        return self.program.name

    @property
    def program(self) -> Program:
        """Its tools, policies, instructions and output type."""
        return self._opening.wiring.program

    @property
    def services(self) -> Services:
        """What its runs are wired to."""
        return self._opening.wiring.services

    def derive(self, *config: Spec, services: Services | None = None, program: Program | None = None) -> Self:
        """Returns an agent like this one, with more settings, other services or other code."""
        derived = copy.copy(self)
        wiring = Wiring(services or self.services, program or self.program)
        derived._opening = Opening(explicit([*self.layers, *config]), wiring)
        return derived

    @asynccontextmanager
    async def start(
        self,
        task: str | ev.UserMessage = "",
        *,
        deps: Deps | None = None,
        attended: bool = False,
        role: ev.Role = "main",
        id: str = "",
    ) -> AsyncIterator[Run[Deps, Output]]:
        """Opens a new run. If it is `attended`, questions wait for an answer; if not, they park it."""
        async with self._session(deps) as session:
            yield await self._opening.start(session, id_for(id), task, attended, role)

    @asynccontextmanager
    async def resume(
        self,
        name: str = "last",
        message: str | ev.UserMessage = "",
        *,
        deps: Deps | None = None,
        attended: bool = False,
        paused: bool = False,
        answer: tuple[bool, str] | None = None,
        question: int | None = None,
        by: str = "",
    ) -> AsyncIterator[Run[Deps, Output]]:
        """Carries a run on. An untrusted log, from outside the store, becomes a new run with only its conversation.

        `name` is a whole id, `last`, or a log's path. If it is `paused`, the model does nothing until it is told to.

        `answer` is a yes or a no, with its reason, for the action that the run is parked on, and `by` says whose it
        is. A yes must give the `seq` of its `question`. If that is no longer open, this raises `StaleAnswer`.
        """
        require_named(answer, question, name)
        async with self._session(deps) as session:
            yield await self._opening.resume(session, name, Resumption(message, attended, paused, answer, question, by))

    @asynccontextmanager
    async def fork(
        self,
        name: str,
        message: str = "",
        *,
        deps: Deps | None = None,
        step: int | None = None,
        seq: int | None = None,
        into: str | os.PathLike[str] | None = None,
        tools: Literal["recorded", "live"] | None = None,
        attended: bool = False,
    ) -> AsyncIterator[Run[Deps, Output]]:
        """Carries on a copy of a run, from a step or an event. With `into`, it works there, on that moment's files.

        An open call of the program's tools that the parent went on to make takes its result, and does not run again.
        With `tools="recorded"`, so do later calls that are the same as the parent's; with `live`, none does.
        """
        from runtime.app.travel.fork import fork

        self._require_deps(deps)
        require_named(None, None, name)
        archive = Archive(self.services)
        recording = await archive.read(name, prefix=False)
        folder = Path(into).resolve() if into else None
        run = await fork(archive, recording, len(recording.until(step, seq)), folder, tools=tools)
        async with self.resume(run, message, deps=deps, attended=attended) as opened:
            yield opened

    async def arun(self, task: str, *, deps: Deps | None = None, id: str = "") -> Run[Deps, Output]:
        """Runs a task until it stops."""
        if not task:
            raise InputError(BLANK)
        async with self.start(task, deps=deps, id=id) as run:
            await run.rest()
        return run

    def run(self, task: str, *, deps: Deps | None = None, id: str = "") -> Run[Deps, Output]:
        """Runs a task until it stops, for a program that is not async."""
        return anyio.run(partial(self.arun, task, deps=deps, id=id))

    @asynccontextmanager
    async def host(
        self, *, deps: Deps | None = None, limit: int = 50, database: str = "", grace: float = 10
    ) -> AsyncIterator["Host[Output]"]:
        """Owns this agent's runs for a service, and carries on up to `limit` at once.

        With `database`, a PostgreSQL URL, the logs are kept there, and any number of replicas can share them. When the
        block ends, running actions have `grace` seconds to finish.
        """
        from runtime.app.host import Host

        self._require_deps(deps)
        async with stored_in(database, self.services) as services:
            agent = self.derive(services=services)
            async with Host[Output](agent._opening, partial(agent._session, deps), limit, grace) as host:
                yield host

    async def replay(
        self,
        log: str | os.PathLike[str],
        *,
        tools: Literal["recorded", "live"] = "recorded",
        deps: Deps | None = None,
        files: str | os.PathLike[str] = "",
    ) -> "Replay":
        """Drives this agent with the replies and the user's inputs of a log, a bundle or a run; returns what differs.

        No model is called. `live` tools run on `deps`, and in a scratch copy of the run's starting files or of `files`.
        """
        from runtime.app.replay.replay import replay
        from runtime.app.replay.source import recorded

        async with recorded(self.services, os.fspath(log), self._opening.cwd) as (archive, recording):
            return await replay(archive, recording, self.today(), tools, deps, os.fspath(files))

    def today(self, upgraded: bool = False) -> "Today":
        """Returns this agent in the form that a recording drives."""
        from runtime.app.replay.today import Today

        above = [] if self.program.bare else folders.down_to(folders.real(self._opening.cwd))[::-1]
        return Today(lambda _: self._opening.settings(), self.program, self.layers, upgraded, above)

    def _session(self, deps: Deps | None) -> Session:
        wiring = self._opening.wiring
        if wiring.parent:
            return Session(wiring, _Subagent)
        self._require_deps(deps)
        return Session(wiring._replace(deps=deps), _Subagent)

    def _require_deps(self, deps: Deps | None) -> None:
        """Raises `InputError` now for missing dependencies, and not once an approval has been used up."""
        if deps is None and (needy := [tool.spec.name for tool in self.program.tools if tool.needs_deps]):
            raise InputError(f"The tool {needy[0]} needs dependencies. Give them with deps=, on a resume too.")


class _Subagent(Agent):
    """An agent whose parent gives it its settings and its wiring."""

    def __init__(self, layers: list[Layer], wiring: Wiring) -> None:
        self._opening = Opening(layers, wiring)
