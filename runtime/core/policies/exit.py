"""The exit policy: go on, ask or stop, from the limits and the run's progress."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Literal, Self

from msgspec import Struct

from runtime.core.history import History, Trace
from runtime.core.past import Past, PastAction
from runtime.core.state import Finish, State
from runtime.schemas.actions import Action
from runtime.schemas.config import AgentConfig

LONGEST_CYCLE_STEPS = 4
STUCK_FACTOR_WITH_A_JOB = 3
"""A loop may then be watching the job. But a server runs all day, and must not excuse every loop."""
WAITING = re.compile(r"(?:^|[;&|(\n]|\bdo\b)\s*(?:sleep|wait)\b")


class Progress(Struct, frozen=True):
    """The input of an exit policy: before each request, and when the model proposes to finish."""

    config: AgentConfig
    steps: int = 0
    cost: float = 0.0
    seconds: float = 0.0
    format_errors: int = 0
    finish: Finish | None = None
    traces: tuple[Trace, ...] = ()
    """The latest actions and results, since the last user message."""
    jobs: int = 0
    tokens: int = 0
    fruitless: int = 0
    """The compactions in a row between which no action brought a new result."""
    bad_answers: int = 0
    """The answers of this turn that did not fit their schema, or were sent back."""
    past: Sequence[PastAction] = ()
    """The run's actions so far, as in `Case.past`."""

    @classmethod
    def of(cls, state: State, history: History, finishing: bool = True) -> Self:
        """Returns a run's progress. Unless `finishing`, a proposal to finish is left out."""
        return cls(
            state.config.agent, state.step, state.spend.cost, state.elapsed, state.format_errors,
            state.finish if finishing else None, tuple(history.traces), len(state.jobs), state.spend.usage.total,
            history.fruitless, history.bad_answers, Past(history.past, state),
        )  # fmt: skip


class Ruling(Struct, frozen=True):
    """An exit policy's decision, with its reason and the limit that it concerns."""

    decision: Literal["continue", "warn", "check", "retry", "ask", "stop"]
    """On a proposed finish, `check` runs the check, `retry` sends the model the reason, and `ask` asks the user.
    Any other lets the finish stand."""
    reason: str = ""
    limit: str = "policy"


def limit_ruling(progress: Progress) -> Ruling | None:
    """Returns the ruling that holds under any exit policy, if there is one.

    Limits block requests, so they do not block a finish; its check does.
    """
    config = progress.config
    if progress.finish:
        due = config.check and config.mode != "plan"  # a run that only reads could not mend what it finds
        return Ruling("check") if due and not progress.finish.checked else None
    if 0 < config.wall_time_limit_seconds <= progress.seconds:
        return Ruling("stop", f"The time limit of {config.wall_time_limit_seconds:g} s is reached.", "time")
    if 0 < config.token_limit <= progress.tokens:
        return Ruling("stop", f"The limit of {config.token_limit:,} tokens is reached ({progress.tokens:,}).", "tokens")
    if progress.bad_answers > config.answer_retries:
        return Ruling("stop", f"No answer was accepted in {progress.bad_answers} tries.", "answers")
    if 0 < config.step_limit <= progress.steps:
        return Ruling("ask", f"The step limit of {config.step_limit} is reached.", "steps")
    if 0 < config.cost_limit <= progress.cost:
        return Ruling("ask", f"The cost limit of ${config.cost_limit:g} is reached (${progress.cost:.4g}).", "cost")
    return None


def exit_policy(progress: Progress) -> Ruling:
    """Returns the built-in ruling, from the limits, the unusable replies and loop detection."""
    config = progress.config
    if progress.finish:
        return Ruling("ask", "The model wants to finish.") if config.confirm_exit else Ruling("stop")
    if ruling := limit_ruling(progress):
        return ruling
    if 0 < config.max_consecutive_format_errors <= progress.format_errors:
        how = "with the same mistake" if config.forgive_slips else "in a row"
        return Ruling("stop", f"{progress.format_errors} replies {how} could not be used.", "format")
    return _stuck(progress) if config.stuck_limit else Ruling("continue")


def _stuck(progress: Progress) -> Ruling:
    """Detects a run that is stuck in a loop.

    A short cycle shows in the latest steps. One that is longer than the window shows in the compactions.
    """
    limit = max(progress.config.stuck_limit, 3) * (STUCK_FACTOR_WITH_A_JOB if progress.jobs else 1)
    rounds = _rounds(progress)
    if progress.fruitless > rounds:
        rounds, sign = progress.fruitless, f"the context has filled {progress.fruitless} times with nothing new"
    else:
        sign = f"the same actions have now had the same results {rounds} times"
    if rounds >= limit:
        return Ruling("stop", f"The run is stuck: {sign}.", "stuck")
    if rounds >= max(limit - 2, 2):
        return Ruling("warn", f"{sign.capitalize()}. Try another way, or say what blocks you.", "stuck")
    return Ruling("continue")


def _waits(action: Action, jobs: int) -> bool:
    if action.tool == "job":
        return jobs > 0 and action.arguments.get("action") == "wait"
    return bool(WAITING.search(str(action.arguments.get("command"))))


def _rounds(progress: Progress) -> int:
    """Counts the repetitions of the latest cycle of steps. A cycle that waits is polling, and does not count."""
    traces = progress.traces
    if len({trace.fingerprint for trace in traces}) == len(traces):
        return 1
    steps = [list(step) for _, step in groupby(reversed(traces), lambda trace: trace.step)]
    marks = [[trace.fingerprint for trace in step] for step in steps]
    most = 1
    for length in range(1, min(LONGEST_CYCLE_STEPS, len(steps)) + 1):
        if any(_waits(trace.action, progress.jobs) for trace in steps[length - 1]):
            break
        rounds = 1
        while marks[rounds * length : (rounds + 1) * length] == marks[:length]:
            rounds += 1
        most = max(most, rounds)
    return most
