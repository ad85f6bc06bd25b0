"""Plays a script of calls, answers and faults against a user's real agent, and prints the result as a transcript."""

import json
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from runtime.app.replay.behaviour import Behaviour, subject_of
from runtime.app.replay.driver import Driver, no_snapshot
from runtime.app.replay.live import LiveTools
from runtime.core import pending
from runtime.core.fold import Fold
from runtime.core.past import PastAction
from runtime.core.state import OpenAction, SnapshotDue, State
from runtime.schemas import events as ev
from runtime.schemas.actions import Action, Outcome
from runtime.schemas.messages import Call, Reply
from runtime.testing.simulator import plain_facts, saved
from runtime.view.wording import line

Fault = Literal["", "crash before", "crash after", "interrupt before", "interrupt after"]
"""It hits an action that has started: before its tool has had any effect, or after."""
MAX_ROUNDS = 1000
MORE = "Go on."


class Repeat(NamedTuple):
    """An earlier call again, and if there is one, a call that the policy allowed: a limit breaks where it gives way."""

    back: int
    """Which of them, counted from the latest."""
    donor: Action | None = None
    """It gives one argument, or one field of one, another value. With no earlier call of its tool, it is the call."""
    variant: int = 0

    def call(self, past: Sequence[PastAction]) -> Call | None:
        """Return the call, or None if there is nothing to repeat."""
        action = self.donor
        earlier = [each for each in past if each.decision and (not action or each.action.tool == action.tool)]
        if earlier := [each for each in earlier if each.decision == "allow"] or earlier:
            repeated = earlier[-1 - self.back % len(earlier)]
            action = repeated.sent or repeated.action
            if self.donor and (variants := list(_variants(action.arguments, self.donor.arguments))):
                action = Action(action.tool, variants[self.variant % len(variants)])
        return call_of(action) if action else None


def _variants(value: Any, donor: Any) -> Iterator[Any]:
    """Yield each value that has one part of the donor's, however deep, in place of its own."""
    if isinstance(value, dict) and isinstance(donor, dict):
        for key in donor:
            yield from (value | {key: each} for each in _variants(value.get(key), donor[key]))
    elif isinstance(value, list) and isinstance(donor, list) and value and donor:
        for at, pair in enumerate(zip(value, donor, strict=False)):
            yield from ([*value[:at], each, *value[at + 1 :]] for each in _variants(*pair))
    elif value != donor:
        yield donor


def call_of(action: Action) -> Call:
    """Return the model's call for an action."""
    return Call("", action.tool, json.dumps(action.arguments))


class Move(NamedTuple):
    """One call of the model's, with what becomes of it. With no call, the model tries to finish."""

    call: Call | Repeat | None
    joins: bool = False
    """It is in the same reply as the move before it."""
    rejected: bool = False
    """The user says no, if they are asked."""
    fault: Fault = ""


@dataclass(repr=False)
class PlayedRun:
    """A generated run, after its end. It prints as a transcript."""

    events: list[ev.Event]
    deps: Any
    """What its tools worked on."""
    output: Any
    """The final answer as the agent's output type, or None if the run is not done."""
    _run: Fold

    @property
    def state(self) -> State:
        """The run's status, step and spend."""
        return self._run.state

    @property
    def past(self) -> Sequence[PastAction]:
        """Every action, with what became of it."""
        return self._run.past

    def save(self, path: Path | None = None) -> Path:
        """Write the log, by default to a temporary file of its own, and return its path."""
        return saved(self.events, path)

    def __repr__(self) -> str:
        return "\n".join(["<run", *(f"  {each}" for each in transcript(self.events)), ">"])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Hypothesis would print a dataclass field by field."""
        first, *rest = repr(self).split("\n")
        printer.text(first)
        for each in rest:
            printer.break_()
            printer.text(each)


class Play:
    """The model, the user and the machine of one generated run. Only the user's own tools really run."""

    def __init__(self, driver: Driver, tools: LiveTools, moves: Sequence[Move], last: Reply) -> None:
        """`last` is what the model says once it has no moves left."""
        self._driver, self._tools, self._moves, self._last = driver, tools, deque(moves), last
        self._by_action: dict[int, Move] = {}

    async def play(self) -> None:
        """Carry the run on until it has stopped and no move is left."""
        driver = self._driver
        driver.decide()
        for _ in range(MAX_ROUNDS):
            state = driver.state
            if waits := driver.waits:
                driver.give(*await self._reports(waits[0]))
            elif (question := state.question) and question.action:
                rejected = self._by_action.get(question.action, Move(None)).rejected
                driver.give(ev.UserAnswered(not rejected, (question.action,), by="user"))
            elif question and not state.status:
                driver.give(ev.UserAnswered(question.kind == "finish"))
            elif state.status == "interrupted":
                driver.give(ev.UserContinued())
            elif state.status == "done" and self._moves:
                driver.give(ev.UserMessage(MORE))
            else:
                return
        raise AssertionError("The run does not come to a stop.")

    async def _reports(self, effect: pending.Effect) -> list[ev.Input]:
        state = self._driver.state
        item = state.action(getattr(effect, "action", 0))
        match effect:
            case pending.CallModel(seq):
                summary = state.request and state.request.summarize
                return [ev.ModelResponded(seq, Reply("A summary.") if summary else self._reply(state), cost=0.0)]
            case pending.Observe(number) if item:
                return [ev.FactsObserved(number, plain_facts(item.action, state.setup))]
            case pending.Perform() if item:
                return await self._perform(item)
            case pending.RunHooks():
                return [await self._driver.carry_out(effect, tools=self._tools)]
            case pending.Wait(retry):
                return [ev.DeadlinePassed(retry)]
            case SnapshotDue():
                return [no_snapshot(effect)]
        raise AssertionError(f"Nothing here can carry out {effect}.")

    def _reply(self, state: State) -> Reply:
        past = [each for each in self._driver.engine.run.past if not state.setup.takes_answer(each.action.tool)]
        calls: list[Call] = []
        self._by_action = {}
        while self._moves and (not calls or (self._moves[0].joins and self._moves[0].call)):
            move = self._moves.popleft()
            if move.call is None:
                break
            call = move.call.call(past) if isinstance(move.call, Repeat) else move.call
            if call := call or (calls[-1] if calls else None):  # in the first reply, it can repeat only that reply
                calls.append(call)
                self._by_action[state.last_action + len(calls)] = move
        if not calls:
            return self._last
        if state.config.model.dialect == "text":
            return Reply(f"```bash\n{_command(calls[0])}\n```")
        return Reply(calls=tuple(calls), finish_reason="tool_calls")

    async def _perform(self, item: OpenAction) -> list[ev.Input]:
        move = self._by_action.get(item.id, Move(None))
        self._by_action[item.id] = move._replace(fault="")  # an action that is called again goes through
        report: ev.Input = ev.ActionFinished(item.id, Outcome("ok", 0))
        if not (move.fault.endswith("before") or self._tools.obstacle(item.action)):
            report = await self._driver.carry_out(pending.Perform(item.id), tools=self._tools)
        if not move.fault:
            return [report]
        if move.fault.startswith("crash"):
            return [ev.RunResumed(attended=True)]
        cut_short = Outcome(error="It was interrupted.", ended="interrupted")
        running = (each for each in self._driver.state.actions if each.stage == "running")
        return [ev.Interrupted(), *(ev.ActionFinished(each.id, cut_short) for each in running)]


def _command(call: Call) -> str:
    try:
        return str(json.loads(call.arguments)["command"])
    except (ValueError, LookupError, TypeError):
        return call.arguments


def transcript(events: Sequence[ev.Event]) -> list[str]:
    """Return a line for each message, action and ending of a run."""
    behaviour, lines = Behaviour(events), dict[int, str]()
    notes: dict[int, list[str]] = {number: [] for number in behaviour.slots}
    running: set[int] = set()
    for event in events:
        match event:
            case ev.UserMessage():
                lines[event.seq] = f"user: {line(event.text, 80)}"
            case ev.ActionJudged(number, verdict):
                notes[number].append(f"{verdict.decision} ({verdict.rule})")
            case ev.UserAnswered(allow, (number, *_)) if number in notes:
                notes[number].append("approved" if allow else "rejected")
            case ev.ActionStarted(number) | ev.ActionResumed(number):
                running.add(number)
            case ev.RunResumed():
                for number in running:
                    notes[number].append("crash")
            case ev.ActionFinished(number, outcome):
                notes[number].append(line(f"error: {outcome.error}" if outcome.error else outcome.output or "ok", 80))
            case ev.ActionSkipped(number, reason) if not notes[number]:
                notes[number].append(f"not run: {line(reason.partition(chr(10))[0], 80)}")
            case ev.ObservationShown(number):
                running.discard(number)
            case ev.RunStopped(status, reason):
                lines[event.seq] = f"{status}: {line(reason, 80)}" if reason else status
    for number, slot in behaviour.slots.items():
        seq, _ = behaviour.parts[slot]["call"]
        told = " -> ".join([f"step {slot.step}: {line(subject_of(behaviour.actions[slot]), 160)}", *notes[number]])
        lines[seq] = f"{lines[seq]}\n{told}" if seq in lines else told
    return [each for seq in sorted(lines) for each in lines[seq].split("\n")]
