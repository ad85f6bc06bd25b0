"""Opens runs: new ones, and old ones again."""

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

from runtime.adapters.hooks.functions import Functions, Given
from runtime.adapters.tools.context import Deps
from runtime.adapters.tools.tool import Tool
from runtime.app.archive import Archive, new_id, stamped
from runtime.app.bare import bare_settings
from runtime.app.config.layers import Layer
from runtime.app.config.load import Loaded, Spec, explicit, load, reload, resolve
from runtime.app.resuming import (
    approves_plan,
    as_input,
    require_named,
    require_owner,
    require_question,
    require_tools,
    require_whole_files,
)
from runtime.app.run import Output, Run
from runtime.app.services import Services
from runtime.app.session import Session
from runtime.app.setups import changes, require_model
from runtime.app.subagents.delegate import unreported_spend
from runtime.app.wiring import Program, Wiring
from runtime.core.fold import fold
from runtime.core.policies import ConfirmPolicy, ExitPolicy, Policies
from runtime.errors import AlreadyStopped, InputError
from runtime.schemas import events as ev
from runtime.schemas.config import Setup

if TYPE_CHECKING:
    from runtime.app.host import Host
    from runtime.app.replay.replay import Replay
    from runtime.app.replay.today import Today

BLANK = "The task is blank."
APPROVAL = "the approval"
"""The source of the mode in which an approved plan is built."""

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
        self.layers = explicit([*config, *([{"model": {"model_name": model}}] if model else [])])
        services = services or Services()
        if home:
            services = dataclasses.replace(services, home=Path(home).absolute())
        program = Program(tuple(tools), Policies(confirm, exit), output, name, hooks=Functions(hooks))
        self._wiring = Wiring(services, program)
        self._parsed: Loaded | None = None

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
        program = dataclasses.replace(agent.program, bare=True, instructions=instructions)
        agent._wiring = agent._wiring._replace(program=program)
        return agent

    @property
    def name(self) -> str:
        """What its runs log as `setup.program`: the name that it was given, or else those of its tools."""
        return self.program.name

    @property
    def program(self) -> Program:
        """Its tools, policies, instructions and output type."""
        return self._wiring.program

    @property
    def services(self) -> Services:
        """What its runs are wired to."""
        return self._wiring.services

    def derive(self, *config: Spec, services: Services | None = None, program: Program | None = None) -> Self:
        """Returns an agent like this one, with more settings, other services or other code."""
        derived = copy.copy(self)
        derived.layers, derived._parsed = explicit([*self.layers, *config]), None
        derived._wiring = Wiring(services or self.services, program or self.program)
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
            run = id or new_id()
            await self._create(session, run, task, attended, role)
            log, events = await session.archive.store.open(run)
            session.defer(log.close)
            yield await session.serve(log, fold(events), unpublished=events)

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
        recover: bool = False,
    ) -> AsyncIterator[Run[Deps, Output]]:
        """Carries a run on. An untrusted log, from outside the store, becomes a new run with only its conversation.

        `name` is a whole id, `last`, or a log's path. If it is `paused`, the model does nothing until it is told to.
        With `recover`, a run that has stopped is left as it is, and this raises `AlreadyStopped`.

        `answer` is a yes or a no, with its reason, for the action that the run is parked on, and `by` says whose it
        is. A yes must give the `seq` of its `question`. If that is no longer open, this raises `StaleAnswer`.
        """
        require_named(answer, question, name)
        async with self._session(deps) as session:
            archive = session.archive
            run = await archive.find(name, cwd=self._cwd(), prefix=False)
            if isinstance(run, Path):
                recording = await archive.read(str(run))
                if answer:
                    raise InputError(f"{run} is an untrusted log, so nothing that it proposes can be approved.")
                require_model(self._settings().config)
                run = await archive.fork(recording.events, foreign=True)
            log, events = await archive.store.open(run)
            session.defer(log.close)
            folded = fold(events)
            state = folded.state
            if recover and state.status:
                raise AlreadyStopped(f"Run {run} has stopped, so there is nothing to recover.")
            require_whole_files(state)
            asked = require_question(state, question) if answer else None
            answers = [ev.UserAnswered(answer[0], (asked.action,), answer[1], by=by)] if answer and asked else []
            if state.foreign:
                setup = await session.prepare(run, self._settings(), self.layers, resumed=True)
            else:
                require_owner(state, self.program)
                loaded = self._settings(state.setup)
                building = (recover or answers) and state.setup.sources.get("agent.mode") == APPROVAL
                if loaded.config.agent.mode == "plan" and (building or approves_plan(state, answers)):
                    approval = Layer(APPROVAL, {"agent": {"mode": "confirm"}})
                    loaded = resolve([*loaded.layers, approval], loaded.notices)
                setup = await session.prepare(run, loaded, self.layers, state.setup, resumed=True)
                if answer[0] if answer else not message:  # a no or a message drops the open actions anyway
                    require_tools(state, setup)
            inputs: list[ev.Input] = [ev.RunResumed(attended, changes(state.setup, setup), paused)]
            inputs += await unreported_spend(archive.store, state)
            inputs += answers
            if message:
                inputs.append(as_input(state, message, answered=bool(answers)))
            yield await session.serve(log, folded, *inputs)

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
        from runtime.app.host import Host, Launcher, stored_in

        self._require_deps(deps)
        async with stored_in(database, self.services) as services:
            agent = self.derive(services=services)

            async def create(task: str, run: str) -> None:
                async with agent._session(deps) as session:
                    await agent._create(session, run, task, False, "hosted")

            launcher = Launcher(create, partial(agent.resume, deps=deps, recover=True))
            async with Host[Output](Archive(services), self.program, launcher, limit, grace) as host:
                yield host

    async def _create(
        self, session: Session, run: str, task: str | ev.UserMessage, attended: bool, role: ev.Role
    ) -> None:
        if isinstance(task, str) and task.isspace():
            raise InputError(BLANK)
        setup = await session.prepare(run, self._settings(), self.layers)
        started = ev.RunStarted(ev.FORMAT, run, setup, attended, role)
        message = ev.UserMessage(task) if isinstance(task, str) else task
        # The task is in the first write, so that no run exists without it.
        first = stamped([started, message] if message.text else [started])
        await session.archive.store.create(run, list(map(session.sanitize, first)))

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

        async with recorded(self.services, os.fspath(log), self._cwd() or ".") as (archive, recording):
            return await replay(archive, recording, self.today(), tools, deps, os.fspath(files))

    def today(self, upgraded: bool = False) -> "Today":
        """Returns this agent in the form that a recording drives."""
        from runtime.app.replay.today import Today

        return Today(lambda _: self._settings(), self.program, self.layers, upgraded)

    def _session(self, deps: Deps | None) -> Session:
        if self._wiring.parent:
            return Session(self._wiring, _Subagent)
        self._require_deps(deps)
        return Session(self._wiring._replace(deps=deps), _Subagent)

    def _require_deps(self, deps: Deps | None) -> None:
        """Raises `InputError` now for missing dependencies, and not once an approval has been used up."""
        if deps is None and (needy := [tool.spec.name for tool in self.program.tools if tool.needs_deps]):
            raise InputError(f"The tool {needy[0]} needs dependencies. Give them with deps=, on a resume too.")

    def _settings(self, logged: Setup | None = None) -> Loaded:
        if not self.program.bare:
            return reload(logged.config, self.layers, logged.sources) if logged else load(self.layers)
        if logged:
            return bare_settings(self.layers, logged.config)
        self._parsed = self._parsed or bare_settings(self.layers)  # no file is read, so they cannot have changed
        return self._parsed

    def _cwd(self) -> str:
        tables = (layer.values.get("environment") for layer in reversed(self.layers))
        return next((str(table["cwd"]) for table in tables if isinstance(table, dict) and table.get("cwd")), ".")


class _Subagent(Agent):
    """An agent whose parent gives it every setting, so it reads no file, and keeps none from its log."""

    def __init__(self, layers: list[Layer], wiring: Wiring) -> None:
        self.layers, self._wiring = layers, wiring

    def _settings(self, logged: Setup | None = None) -> Loaded:
        return resolve(self.layers)
