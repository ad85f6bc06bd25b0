"""Hypothesis strategies for whole runs: made up from nothing, or made from one real recording."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from runtime.adapters.logs.files import Reader
from runtime.core.fold import state_of, walk
from runtime.core.policies import Policies
from runtime.core.replay import DECISIONS
from runtime.core.state import State
from runtime.schemas import events as ev
from runtime.schemas.actions import Action, Facts, Outcome
from runtime.schemas.config import Setup
from runtime.schemas.messages import Completion
from runtime.testing import moves
from runtime.testing.agents import agent_runs as agent_runs
from runtime.testing.agents import replayed as replayed
from runtime.testing.simulator import Simulator, World, setup_of

Disturbance = Literal["crash", "interrupt", "rejection", "limit"]


def machine(*setups: Setup, policies: Policies | None = None) -> type[RuleBasedStateMachine]:
    """Return a state machine that does to a run all that models, people and machines do. Its `TestCase` is a test."""

    class Machine(RuleBasedStateMachine):
        run: Simulator | None = None

        @initialize(data=st.data(), attended=st.booleans(), instant=st.booleans())
        def start(self, data: st.DataObject, attended: bool, instant: bool) -> None:
            setup = data.draw(st.sampled_from(setups or [setup_of()]))
            self.run = Simulator(setup, policies, attended=attended, instant_facts=instant)
            self.run.post(ev.UserMessage("Fix the bug. <<0>>"))

        def teardown(self) -> None:
            if self.run and not self.run.process.dead:
                self.run.settle()

    def as_rule(move: moves.Move) -> object:
        def step(self: Machine, data: st.DataObject) -> None:
            if self.run:
                move(self.run, data.draw)
                for _ in range(data.draw(st.integers(0, 3))):  # so that the next move meets the run somewhere else
                    moves.report(self.run, data.draw)

        step.__name__ = move.__name__
        return rule(data=st.data())(step)

    return type("Machine", (Machine,), {move.__name__: as_rule(move) for move in moves.MOVES})


@st.composite
def logs(draw: st.DrawFn, setup: Setup | None = None, policies: Policies | None = None) -> list[ev.Event]:
    """Draw the log of a run to which anything may have happened, and which may be in the middle of anything."""
    run = Simulator(setup or setup_of(), policies)
    run.post(ev.UserMessage("Fix the bug."))
    for move in draw(st.lists(st.sampled_from((moves.work,) * 5 + moves.MOVES), max_size=12)):
        move(run, draw)
    return run.events


class Recorded(World):
    """A model that gives a log's replies in order, and tools that answer each action as they did there."""

    def __init__(self, events: Sequence[ev.Event]) -> None:
        self._replies: list[Completion] = []
        self._facts: dict[str, Facts] = {}
        self._outcomes: dict[tuple[int, str], Outcome] = {}
        for run, event in zip(walk(events), events, strict=True):
            match event:
                case ev.ModelResponded() if run.state.step > len(self._replies):
                    self._replies.append(Completion(event.reply, event.usage, event.cost))
                case ev.FactsObserved(number) if item := run.state.action(number):
                    self._facts[repr(item.action)] = event.facts
                case ev.ActionFinished(number) if item := run.state.action(number):
                    self._outcomes[run.state.step, repr(item.action)] = event.outcome

    def reply(self, state: State) -> Completion:
        """Return the reply that was recorded for this step."""
        recorded = state.step < len(self._replies) and not (state.request and state.request.summarize)
        return self._replies[state.step] if recorded else super().reply(state)

    def facts(self, action: Action, state: State) -> Facts:
        """Return the facts that were recorded for this action."""
        return self._facts.get(repr(action)) or super().facts(action, state)

    def outcome(self, action: Action, state: State) -> Outcome:
        """Return the outcome that was recorded for this action at this step."""
        return self._outcomes.get((state.step, repr(action))) or super().outcome(action, state)


def disturbed(
    log: str | os.PathLike[str] | Sequence[ev.Event],
    by: Sequence[Disturbance] = ("crash", "interrupt", "rejection", "limit"),
    policies: Policies | None = None,
) -> st.SearchStrategy[Simulator]:
    """Draw a real run with something gone wrong at any point, carried on to its end with the recorded replies."""
    events = Reader(Path(log)).read() if isinstance(log, str | os.PathLike) else list(log)
    world = Recorded(events)
    # Only a crash can fall between an input and the decisions that follow from it.
    calm = [seq for seq in range(2, len(events) + 1) if seq == len(events) or type(events[seq]) not in DECISIONS]

    @st.composite
    def runs(draw: st.DrawFn) -> Simulator:
        how = draw(st.sampled_from(by))
        at = draw(st.integers(2, len(events)) if how == "crash" else st.sampled_from(calm))
        start = events[:at]
        if how == "crash":
            state = state_of(start)
            start.append(ev.RunResumed(state.attended or state.left, seq=at + 1, time=state.time + 3600))
        run = Simulator(start, policies, world)
        if how == "interrupt":
            run.post(ev.Interrupted())
            run.settle()
            run.post(ev.UserContinued())
        elif how == "rejection":
            run.post(ev.ConfigChanged({"config": {"agent": {"mode": "confirm"}}}))
            run.crash(attended=True)
            run.settle(reject=draw(st.integers(1, 3)))
        elif how == "limit":
            limit = draw(st.sampled_from(("step_limit", "cost_limit", "wall_time_limit_seconds")))
            reached = {"step_limit": max(run.state.step, 1), "cost_limit": 1e-9, "wall_time_limit_seconds": 1e-9}
            run.post(ev.ConfigChanged({"config": {"agent": {limit: reached[limit]}}}))
        run.settle()
        return run

    return runs()
