"""Opens runs: new ones, and old ones again."""

import dataclasses
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import anyio

from runtime.adapters.tools.tool import Tool
from runtime.app.archive import Archive, new_id, stamped
from runtime.app.config.layers import Layer
from runtime.app.config.load import Loaded, Spec, explicit, load, reload, resolve
from runtime.app.run import Run
from runtime.app.services import Services
from runtime.app.session import Session, Wiring
from runtime.app.setups import changes, require_model
from runtime.app.subagents.delegate import unreported_spend
from runtime.core.fold import fold
from runtime.core.policies import ConfirmPolicy, ExitPolicy, Policies
from runtime.core.state import State
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.config import Setup

BLANK = "The task is blank."


def require_question(state: State) -> ev.UserAsked:
    """Returns the question that a run is parked on, or raises `InputError`."""
    if state.foreign or not (state.question and state.question.action):
        raise InputError(f"Run {state.run} is not waiting for an approval.")
    return state.question


def _require_whole_files(run: str, rewind: ev.RewindStarted | None) -> None:
    if rewind:
        undo = f"runtime rewind {run} --undo"
        advice = undo if rewind.undoes else f"runtime rewind {run} --step {rewind.step}\nOr reverse it: {undo}"
        raise InputError(f"A rewind of run {run} was cut short, with its files half restored. Finish it: {advice}")


class Agent:
    """Settings, tools and policies, from which any number of runs can be opened."""

    def __init__(
        self,
        *config: Spec,
        model: str = "",
        tools: Sequence[Tool | Callable[..., Any]] = (),
        confirm: ConfirmPolicy | None = None,
        exit: ExitPolicy | None = None,
        home: str | os.PathLike[str] | None = None,
        services: Services | None = None,
    ) -> None:
        self.layers = explicit([*config, *([{"model": {"model_name": model}}] if model else [])])
        services = services or Services()
        if home:
            services = dataclasses.replace(services, home=Path(home).absolute())
        self._wiring = Wiring(services, tools, Policies(confirm, exit))

    @property
    def services(self) -> Services:
        """What its runs are wired to."""
        return self._wiring.services

    def derive(self, *config: Spec, services: Services | None = None) -> "Agent":
        """Returns an agent like this one, with more settings or other services."""
        _, tools, policies, _ = self._wiring
        return Agent(
            *self.layers, *config, tools=tools, confirm=policies.own_confirm, exit=policies.own_exit,
            services=services or self.services,
        )  # fmt: skip

    @asynccontextmanager
    async def start(
        self,
        task: str | ev.UserMessage = "",
        *,
        attended: bool = False,
        role: ev.Role = "main",
        id: str = "",
    ) -> AsyncIterator[Run]:
        """Opens a new run. If it is `attended`, questions wait for an answer; if not, they park it."""
        if isinstance(task, str) and task.isspace():
            raise InputError(BLANK)
        async with Session(self._wiring, _Subagent) as session:
            run = id or new_id()
            setup = await session.prepare(run, self._settings())
            started = ev.RunStarted(ev.FORMAT, run, setup, attended, role)
            message = ev.UserMessage(task) if isinstance(task, str) else task
            # The task is in the first write, so that no run exists without it.
            first = stamped([started, message] if message.text else [started])
            await session.archive.store.create(run, list(map(session.sanitize, first)))
            log, events = await session.archive.store.open(run)
            session.defer(log.close)
            yield await session.serve(log, fold(events), unpublished=events)

    @asynccontextmanager
    async def resume(
        self,
        name: str = "last",
        message: str | ev.UserMessage = "",
        *,
        attended: bool = False,
        paused: bool = False,
        answer: tuple[bool, str] | None = None,
    ) -> AsyncIterator[Run]:
        """Carries a run on. An untrusted log, from outside the store, becomes a new run with only its conversation.

        `answer` is a yes or a no, with its reason, for the action that the run is parked on. If it is `paused`, the
        model does nothing until it is told to.
        """
        async with Session(self._wiring, _Subagent) as session:
            archive = session.archive
            run = await archive.find(name, cwd=self._cwd())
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
            _require_whole_files(run, state.rewinding)
            answers = [ev.UserAnswered(answer[0], (require_question(state).action,), answer[1])] if answer else []
            if state.foreign:
                setup = await session.prepare(run, self._settings(), resumed=True)
            else:
                loaded = self._settings(state.setup)
                approves_plan = answer and answer[0] and state.question and state.question.kind == "plan"
                if approves_plan and loaded.config.agent.mode == "plan":
                    loaded = resolve(
                        [*loaded.layers, Layer("the approval", {"agent": {"mode": "confirm"}})], loaded.notices
                    )
                setup = await session.prepare(run, loaded, state.setup, resumed=True)
            inputs: list[ev.Input] = [ev.RunResumed(attended, changes(state.setup, setup), paused)]
            inputs += await unreported_spend(archive.store, state)
            inputs += answers
            if message:
                inputs.append(ev.UserMessage(message) if isinstance(message, str) else message)
            yield await session.serve(log, folded, *inputs)

    @asynccontextmanager
    async def fork(
        self,
        name: str,
        message: str = "",
        *,
        step: int | None = None,
        seq: int | None = None,
        into: str | os.PathLike[str] | None = None,
        attended: bool = False,
    ) -> AsyncIterator[Run]:
        """Carries on a copy of a run, from a step or an event. With `into`, it works there, on that moment's files."""
        from runtime.app.travel.fork import fork

        archive = Archive(self.services)
        recording = await archive.read(name)
        run = await fork(archive, recording, len(recording.until(step, seq)), Path(into).resolve() if into else None)
        async with self.resume(run, message, attended=attended) as opened:
            yield opened

    async def arun(self, task: str) -> Run:
        """Runs a task until it stops."""
        if not task:
            raise InputError(BLANK)
        async with self.start(task) as run:
            await run.rest()
        return run

    def run(self, task: str) -> Run:
        """Runs a task until it stops, for a program that is not async."""
        return anyio.run(self.arun, task)

    def _settings(self, logged: Setup | None = None) -> Loaded:
        return reload(logged.config, self.layers, logged.sources) if logged else load(self.layers)

    def _cwd(self) -> str:
        tables = (layer.values.get("environment") for layer in reversed(self.layers))
        return next((str(table["cwd"]) for table in tables if isinstance(table, dict) and table.get("cwd")), ".")


class _Subagent(Agent):
    """An agent whose parent gives it every setting, so it reads no file, and keeps none from its log."""

    def __init__(self, layers: list[Layer], wiring: Wiring) -> None:
        self.layers, self._wiring = layers, wiring

    def _settings(self, logged: Setup | None = None) -> Loaded:
        return resolve(self.layers)
