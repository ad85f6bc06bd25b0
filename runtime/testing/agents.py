"""`agent_runs`: the strategy that plays an arbitrary model against a user's agent."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import anyio
from hypothesis import note
from hypothesis import strategies as st
from msgspec.structs import replace

from runtime.adapters.logs.files import Reader
from runtime.app.agent import Agent
from runtime.app.replay.behaviour import Behaviour
from runtime.app.replay.driver import Driver
from runtime.app.replay.live import require_deps, without_files
from runtime.app.replay.playback import Playback
from runtime.app.replay.today import ResolvedAgent
from runtime.core.reducer import begin
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.actions import ANSWER_TOOL, Action
from runtime.schemas.config import Setup
from runtime.schemas.messages import Call, Reply
from runtime.testing import strategies
from runtime.testing.constants import constants_of
from runtime.testing.plays import Fault, Move, Play, PlayedRun, Repeat, call_of
from runtime.testing.regression import COUNTEREXAMPLE
from runtime.testing.simulator import resolve_agent, saved
from runtime.testing.values import Values, each_of, time_strategies

SAFE_PATHS = "notes.txt", "data/notes.txt"
"""The user's own tools really run, so no path that they are given leads out of a folder."""
MAX_VARIANTS = 5
Trouble = Literal["invalid", "rejection", "interrupt", "crash"]


def agent_runs(
    agent: Agent,
    deps: Callable[[], Any] | None = None,
    *,
    start: str | os.PathLike[str] | None = None,
    task: str = "Do the task.",
    arguments: Mapping[str, st.SearchStrategy[Any]] | None = None,
    by: Sequence[Trouble] = get_args(Trouble),
    max_calls: int = 24,
) -> st.SearchStrategy[PlayedRun]:
    """Draw runs in which an arbitrary model and user meet the agent's real policies and its own tools.

    Each run gets new `deps()`. With `start`, it begins as that recording does, up to any of its steps. `arguments` has
    the strategies for arguments of these names, and `by` says what may go wrong.
    """
    if deps is not None and not callable(deps):
        raise InputError(f"deps must make new dependencies for each run, as a class does. It is {deps!r}.")
    if unknown := set(by) - set(get_args(Trouble)):
        raise InputError(f"`by` takes {', '.join(get_args(Trouble))}, not {min(unknown)!r}.")
    recorded = Reader(Path(start)).read() if start else []
    resolved = agent.today().resolve(begin(recorded[0]).setup) if recorded else resolve_agent(agent)
    require_deps(resolved, deps)
    seen = (
        [value for action in Behaviour(recorded).actions.values() for value in action.arguments.values()]
        if start
        else []
    )
    marks = [*constants_of(resolved.policies.own_confirm, *agent.program.functions), *seen]
    named = {**time_strategies(*agent.program.functions), **_checked(arguments or {}, resolved.setup)}
    moves, last = _moves(resolved.setup, Values(marks, named, SAFE_PATHS), by, max_calls)
    # A recording is taken up where its model is about to reply, or at its end.
    cuts = [event.seq for event in recorded if isinstance(event, ev.ModelRequested)]

    @st.composite
    def runs(draw: st.DrawFn) -> PlayedRun:
        prefix = recorded[: draw(st.sampled_from([*cuts, len(recorded)]))] if recorded else []
        reply, script, errors = draw(last), draw(moves), list[Exception]()
        run = anyio.run(_play, agent, resolved, deps() if deps else None, prefix or task, script, reply, errors)
        note(_Saved(run))
        if errors:
            note(repr(run))
            raise errors[0]
        return run

    return runs()


def replayed(agent: Agent, log: str | os.PathLike[str], deps: Any = None) -> PlayedRun:
    """Return a recording as today's agent plays it, with its own tools live. It pins a failure of `agent_runs`."""
    events, errors = Reader(Path(log)).read(), list[Exception]()
    resolved = agent.today().resolve(begin(events[0]).setup)
    require_deps(resolved, deps)
    run = anyio.run(_play, agent, resolved, deps, events, (), None, errors)
    if errors:
        raise errors[0]
    return run


class _Saved(NamedTuple):
    """A note that saves its run when it is printed, which hypothesis does only for the failure that it reports."""

    run: PlayedRun

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        last = self.run.events[-1]
        path = saved([*self.run.events, ev.Noted(COUNTEREXAMPLE, seq=last.seq + 1, time=last.time)])
        printer.text(f"The run is saved. To see it: runtime inspect {path}")


def _checked(arguments: Mapping[str, st.SearchStrategy[Any]], setup: Setup) -> Mapping[str, st.SearchStrategy[Any]]:
    schemas = json.dumps([tool.parameters for tool in setup.offered])
    for name, strategy in arguments.items():
        if f"{json.dumps(name)}: {{" not in schemas or not isinstance(strategy, st.SearchStrategy):
            raise InputError(f"`arguments` takes a strategy for each name that a tool has, not {name!r}: {strategy!r}.")
    return arguments


def _moves(
    setup: Setup, values: Values, by: Sequence[Trouble], most: int
) -> tuple[st.SearchStrategy[list[Move]], st.SearchStrategy[Reply]]:
    """Return the strategies for a run's moves, and for the reply that ends a turn."""
    last = st.just(Reply("Done."))
    if (answer := setup.tool(ANSWER_TOOL)) and setup.takes_answer(ANSWER_TOOL):
        last = values.for_tool(answer).map(lambda fields: Reply(calls=(call_of(Action(ANSWER_TOOL, fields)),)))
    tools = [tool for tool in setup.offered if not setup.takes_answer(tool.name)]
    if setup.config.model.dialect == "text":
        tools = [tool for tool in tools if tool.name == "bash"]
    if not tools:
        return st.just([]), last
    good = strategies.actions(tools, values=values)
    some = st.integers(0, MAX_VARIANTS - 1)
    kinds: dict[str, st.SearchStrategy[Sequence[Call | Repeat | None]]] = {
        "none": st.just(()),  # the simplest, so that shrinking a move that does not matter takes it out
        "new": good.map(lambda action: [call_of(action)]),
        "again": some.map(lambda back: [Repeat(back)]),
        "varied": each_of(some, some, some, good).map(lambda drawn: _varied(*drawn)),
        "finish": st.just([None]),
    }
    kinds |= {"invalid": strategies.invalid_calls(tools, good).map(lambda call: [call])} if "invalid" in by else {}
    weighted = ["none"] + ["new"] * 6 + ["again"] * 2 + ["varied"] * 6 + [*kinds][1:]
    faults = [fault for fault in get_args(Fault) if fault.partition(" ")[0] in by]
    rejected = st.sampled_from([False, False, "rejection" in by])
    calls = st.sampled_from(weighted).flatmap(kinds.__getitem__)
    move = each_of(st.booleans(), rejected, st.sampled_from([""] * 8 + faults), calls)

    def moves(halves: list[list[Any]]) -> list[Move]:
        return [Move(call, *how) for half in halves for *how, calls in half for call in calls][:most]

    # Hypothesis favours short lists, and most bugs take several calls. A least length would slow the shrinking.
    return each_of(*[st.lists(move, max_size=most // 2 + 1)] * 2).map(moves), last


def _varied(more: int, back: int, first: int, donor: Action) -> list[Repeat]:
    """Return several variants of an earlier call. Drawing a call costs more than playing one."""
    return [Repeat(back, donor, first + n) for n in range(more + 1)]


async def _play(
    agent: Agent, resolved: ResolvedAgent, deps: Any, start: str | Sequence[ev.Event], moves: Sequence[Move],
    last: Reply | None, errors: list[Exception],
) -> PlayedRun:  # fmt: skip
    """Begin a run with a task or a recording, and unless `last` is None, carry it on with the moves."""
    async with without_files(resolved, deps) as tools:
        if isinstance(start, str):
            driver = Driver(ev.RunStarted(ev.FORMAT, "generated", resolved.setup, attended=True), resolved.policies)
            driver.log(ev.UserMessage(start))
        else:
            first = begin(start[0]).setup
            playback = Playback(
                start, lambda now, _: resolved if now is first else agent.today().resolve(first, now), tools
            )
            await playback.play()
            driver = playback.driver
            errors += (error for _, error in playback.errors)
        driver.engine.policies = replace(driver.engine.policies, report=errors.append)
        if last:
            await Play(driver, tools, moves, last).play()
    answer, shape = driver.state.answer, agent.program.shape
    output = shape.read(answer.encode()) if shape and answer is not None else answer
    return PlayedRun(driver.events, deps, output, driver.engine.run)
