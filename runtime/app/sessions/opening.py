"""Brings a run into a session: stores a new one, or takes a stored one over."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from runtime.adapters.logs.files import require_id
from runtime.app.archive import new_id, stamped
from runtime.app.config.layers import Layer
from runtime.app.config.load import Loaded, load, reload, resolve
from runtime.app.run import Run, well_typed
from runtime.app.sessions import resuming
from runtime.app.sessions.bare import bare_settings
from runtime.app.sessions.session import Session
from runtime.app.setups import changes, require_model
from runtime.app.subagents.delegate import unreported_spend
from runtime.app.wiring import Wiring
from runtime.core.fold import fold
from runtime.core.state import State
from runtime.errors import AlreadyStopped, InputError
from runtime.schemas import events as ev
from runtime.schemas.config import Setup

BLANK = "The task is blank."
APPROVAL = "the approval"
"""The source of the mode in which an approved plan is built."""


class Resumption(NamedTuple):
    """How a run is to be carried on. The first fields are the arguments of `Agent.resume`."""

    message: str | ev.UserMessage = ""
    attended: bool = False
    paused: bool = False
    answer: tuple[bool, str] | None = None
    question: int | None = None
    by: str = ""
    recover: bool = False
    """A host carries the run on. If it has stopped meanwhile, this raises `AlreadyStopped`."""
    interrupt: bool = False
    """A host stops the run, and drops its open actions."""


def id_for(given: str | None) -> str:
    """Returns the id of a new run: the given one, or else a random one. It raises `InputError`."""
    if given == "last":
        raise InputError("`last` stands for the latest run, so it cannot be an id.")
    return new_id() if given is None or given == "" else require_id(given)


class Opening:
    """Opens the runs of one agent, under the settings that it was given."""

    def __init__(self, layers: list[Layer], wiring: Wiring) -> None:
        self.layers, self.wiring = layers, wiring

    async def create(
        self, session: Session, run: str, task: str | ev.UserMessage, attended: bool, role: ev.Role
    ) -> None:
        """Prepares the session for a new run, and stores that run."""
        message = task if isinstance(task, ev.UserMessage) else well_typed(ev.UserMessage(task))
        if isinstance(task, str) and task.isspace():
            raise InputError(BLANK)
        setup = await session.prepare(run, self.settings(), self.layers)
        started = ev.RunStarted(ev.FORMAT, run, setup, attended, role)
        # The task is in the first write, so that no run exists without it.
        first = stamped([started, message] if message.text else [started])
        await session.archive.store.create(run, list(map(session.sanitize, first)))

    async def start(self, session: Session, run: str, task: str | ev.UserMessage, attended: bool, role: ev.Role) -> Run:
        """Stores a new run, and serves it."""
        await self.create(session, run, task, attended, role)
        log, events = await session.archive.store.open(run)
        session.defer(log.close)
        return await session.serve(log, fold(events), unpublished=events)

    async def resume(self, session: Session, name: str, how: Resumption) -> Run:
        """Takes a stored run over, and serves it. If it raises, nothing has been logged."""
        store, run = session.archive.store, await self._find(session, name, how)
        log, events = await store.open(run)
        session.defer(log.close)
        folded = fold(events)
        state = folded.state
        resuming.require_exact(state, run)
        if how.recover and state.status:
            raise AlreadyStopped(f"Run {run} has stopped, so there is nothing to recover.")
        resuming.require_whole_files(state)
        answers = []
        if how.answer:
            (allow, text), asked = how.answer, resuming.require_question(state, how.question)
            answers.append(well_typed(ev.UserAnswered(allow, (asked.action,), text, by=how.by)))
        setup = await self._prepare(session, run, state, answers, how)
        first = resuming.at_takeover(state, setup)
        changed = {} if first == state.setup else changes(state.setup, first)
        inputs: list[ev.Input] = [ev.RunResumed(how.attended, changed, how.paused)]
        if first != setup:
            inputs.append(ev.ConfigChanged(changes(first, setup)))
        inputs += [*await unreported_spend(store, state), *answers]
        if how.message:
            inputs.append(well_typed(resuming.as_input(state, how.message, bool(answers), how.by)))
        if how.interrupt:
            inputs.append(ev.Interrupted())
        return await session.serve(log, folded, *inputs)

    async def _find(self, session: Session, name: str, how: Resumption) -> str:
        """Returns the id of the run to resume. For a log from outside the store, that is a new run."""
        archive = session.archive
        run = await archive.find(name, cwd=self.cwd, prefix=False)
        if not isinstance(run, Path):
            return run
        recording = await archive.read(str(run))
        if how.answer:
            raise InputError(f"{run} is an untrusted log, so nothing that it proposes can be approved.")
        require_model(self.settings().config)
        return await archive.fork(recording.events, foreign=True)

    async def _prepare(
        self, session: Session, run: str, state: State, answers: Sequence[ev.UserAnswered], how: Resumption
    ) -> Setup:
        if state.foreign:
            return await session.prepare(run, self.settings(), self.layers, resumed=True)
        resuming.require_owner(state, self.wiring.program)
        old, loaded = self._carried_over(state.setup, by_host=how.recover or how.interrupt)
        building = (how.recover or answers) and state.setup.sources.get("agent.mode") == APPROVAL
        if loaded.config.agent.mode == "plan" and (building or resuming.approves_plan(state, answers)):
            loaded = resolve([*loaded.layers, Layer(APPROVAL, {"agent": {"mode": "confirm"}})], loaded.notices)
        setup = await session.prepare(run, loaded, self.layers, old, resumed=True)
        drops_actions = not answers[0].allow if answers else how.message or how.interrupt
        if not drops_actions:
            resuming.require_tools(state, setup)
        return setup

    def _carried_over(self, logged: Setup, by_host: bool) -> tuple[Setup, Loaded]:
        """Returns what a run keeps of its setup, and the settings under which it goes on.

        A named agent's host gives it those of a new run, so that what a deploy has taken away holds for no run. An
        unnamed one may have taken another agent's run, so there only what would spare a question lapses.
        """
        if not (by_host and self.wiring.program.given_name):
            return replace(logged, named=()) if by_host else logged, self.settings(logged)
        workspace = Layer("log", {"environment": {"cwd": logged.config.environment.cwd}})
        loaded = self.settings() if logged.bare else load([workspace, *self.layers])
        return replace(logged, named=(), sources={}), loaded

    def settings(self, logged: Setup | None = None) -> Loaded:
        """Returns the settings for a new run, or for one that has logged a setup."""
        if self.wiring.parent:  # it gives every setting, so no file is read, and none is kept from the log
            return resolve(self.layers)
        if not self.wiring.program.bare:
            return reload(logged.config, self.layers, logged.sources) if logged else load(self.layers)
        return self.wiring.program.recent(bare_settings, self.layers, logged.config if logged else None)

    @property
    def cwd(self) -> str:
        """The folder that the given settings name, or else the current one."""
        tables = (layer.values.get("environment") for layer in reversed(self.layers))
        return next((str(table["cwd"]) for table in tables if isinstance(table, dict) and table.get("cwd")), ".")
