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
from runtime.app.replay.today import Rig
from runtime.core.reducer import begin
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.actions import ANSWER_TOOL, Action
from runtime.schemas.config import Setup
from runtime.schemas.messages import Call, Reply
from runtime.testing import strategies
from runtime.testing.plays import Mishap, Move, Play, PlayedRun
from runtime.testing.simulator import rig_of
from runtime.testing.values import Values, each_of, landmarks_of, moments_of

SAFE_PATHS = "notes.txt", "data/notes.txt"
"""The user's own tools really run, so no path that they are given leads out of a folder."""
Trouble = Literal["invalid", "rejection", "interrupt", "crash"]


def agent_runs(
    agent: Agent,
    deps: Callable[[], Any] | None = None,
    *,
    start: str | os.PathLike[str] | None = None,
    task: str = "Do the task.",
    arguments: Mapping[str, st.SearchStrategy[Any]] | None = None,
    by: Sequence[Trouble] = get_args(Trouble),
    max_calls: int = 12,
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
    rig = agent.today().rig(begin(recorded[0]).setup) if recorded else rig_of(agent)
    require_deps(rig, deps)
    seen = (
        [value for action in Behaviour(recorded).actions.values() for value in action.arguments.values()]
        if start
        else []
    )
    marks = [*landmarks_of(rig.policies.own_confirm, *agent.program.functions), *seen]
    named = {**moments_of(*agent.program.functions), **_checked(arguments or {}, rig.setup)}
    moves, last = _moves(rig.setup, Values(marks, named, SAFE_PATHS), by, max_calls)
    # A recording is taken up where its model is about to reply, or at its end.
    cuts = [event.seq for event in recorded if isinstance(event, ev.ModelRequested)]

    @st.composite
    def runs(draw: st.DrawFn) -> PlayedRun:
        prefix = recorded[: draw(st.sampled_from([*cuts, len(recorded)]))] if recorded else []
        reply, script, errors = draw(last), draw(moves), list[Exception]()
        run = anyio.run(_play, agent, rig, deps() if deps else None, prefix or task, script, reply, errors)
        note(_Saved(run))
        if errors:
            note(repr(run))
            raise errors[0]
        return run

    return runs()


def replayed(agent: Agent, log: str | os.PathLike[str], deps: Any = None) -> PlayedRun:
    """Return a recording as today's agent plays it, with its own tools live. It pins a failure of `agent_runs`."""
    events, errors = Reader(Path(log)).read(), list[Exception]()
    rig = agent.today().rig(begin(events[0]).setup)
    require_deps(rig, deps)
    run = anyio.run(_play, agent, rig, deps, events, (), None, errors)
    if errors:
        raise errors[0]
    return run


class _Saved(NamedTuple):
    """A note that saves its run when it is printed, which hypothesis does only for the failure that it reports."""

    run: PlayedRun

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(f"The run is saved. To see it: runtime inspect {self.run.save()}")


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

    def call(action: Action) -> Call:
        return Call("", action.tool, json.dumps(action.arguments))

    last = st.just(Reply("Done."))
    if (answer := setup.tool(ANSWER_TOOL)) and setup.takes_answer(ANSWER_TOOL):
        last = values.for_tool(answer).map(lambda fields: Reply(calls=(call(Action(ANSWER_TOOL, fields)),)))
    tools = [tool for tool in setup.offered if not setup.takes_answer(tool.name)]
    if setup.config.model.dialect == "text":
        tools = [tool for tool in tools if tool.name == "bash"]
    if not tools:
        return st.just([]), last
    good = strategies.actions(tools, values=values)
    kinds: dict[str, st.SearchStrategy[Any]] = {
        "new": good.map(call),
        "again": st.integers(0, most),
        "finish": st.none(),
    }
    kinds |= {"invalid": strategies.invalid_calls(tools, good)} if "invalid" in by else {}
    # The simplest move is none at all, so that shrinking a move that does not matter takes it out.
    weighted = ["none"] + ["new"] * 10 + ["again"] * 3 + [*kinds]
    kinds["none"] = st.just("none")
    mishaps = [mishap for mishap in get_args(Mishap) if mishap.partition(" ")[0] in by]
    rejected = st.sampled_from([False, False, "rejection" in by])
    what = st.sampled_from(weighted).flatmap(kinds.__getitem__)
    move = each_of(st.booleans(), rejected, st.sampled_from([""] * 8 + mishaps), what)
    # Hypothesis favours short lists, and most bugs take several calls. A least length would slow the shrinking.
    drawn = each_of(*[st.lists(move, max_size=most)] * 2).map(lambda halves: [*halves[0], *halves[1]][:most])

    def moves(each: list[list[Any]]) -> list[Move]:
        made: list[Move] = []
        for joins, rejected, mishap, what in each:
            if isinstance(what, int):  # the model repeats an earlier call
                made += [Move(made[-1 - what % len(made)].call, joins, rejected, mishap)] if made else []
            elif what != "none":
                made.append(Move(what, joins, rejected, mishap))
        return made

    return drawn.map(moves), last


async def _play(
    agent: Agent, rig: Rig, deps: Any, start: str | Sequence[ev.Event], moves: Sequence[Move], last: Reply | None,
    errors: list[Exception],
) -> PlayedRun:  # fmt: skip
    """Begin a run with a task or a recording, and unless `last` is None, carry it on with the moves."""
    async with without_files(rig, deps) as tools:
        if isinstance(start, str):
            driver = Driver(ev.RunStarted(ev.FORMAT, "generated", rig.setup, attended=True), rig.policies)
            driver.log(ev.UserMessage(start))
        else:
            first = begin(start[0]).setup
            playback = Playback(start, lambda now, _: rig if now is first else agent.today().rig(first, now), tools)
            await playback.play()
            driver = playback.driver
            errors += (error for _, error in playback.errors)
        driver.engine.policies = replace(driver.engine.policies, report=errors.append)
        if last:
            await Play(driver, tools, moves, last).play()
    answer, shape = driver.state.answer, agent.program.shape
    output = shape.read(answer.encode()) if shape and answer is not None else answer
    return PlayedRun(driver.events, deps, output, driver.engine.run)
