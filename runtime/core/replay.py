"""Makes every decision of a log again, each on its recorded prefix. Nothing here can reach a model or a shell."""

from collections.abc import Callable, Iterator, Sequence
from typing import get_args

import msgspec
from msgspec.structs import asdict, replace

from runtime.core.decide import decide
from runtime.core.fold import Fold, walk
from runtime.core.policies import Policies
from runtime.core.text import join
from runtime.schemas import events as ev
from runtime.schemas.actions import Action
from runtime.schemas.config import Setup

DECISIONS = frozenset(get_args(ev.Decision))


class Difference(msgspec.Struct, frozen=True):
    """A recorded decision that would now be made otherwise."""

    step: int
    seq: int
    decision: str
    """The type of the recorded event."""
    command: str
    """The action that it is about, if there is one."""
    before: str
    after: str
    also: tuple[int, ...] = ()
    """The later steps at which the same cause shows again."""


def replay(
    events: Sequence[ev.Event],
    policies: Callable[[Setup], Policies] = lambda _: Policies(),
    overlay: Callable[[Setup], Setup] = lambda setup: setup,
    after: int = 0,
) -> list[Difference]:
    """Returns what would be decided otherwise after event `after`, with `overlay` laid over each recorded setup."""
    first: dict[object, Difference] = {}
    again: dict[object, list[int]] = {}
    for cause, run, recorded, now in _mismatches(events, policies, overlay, after):
        step = run.state.step + (run.state.response is None and isinstance(recorded, ev.ModelRequested))
        if cause in first:
            again[cause].append(step)
            continue
        item = run.state.action(getattr(recorded, "action", 0))
        command = _command(item.action) if item else ""
        before, then = _in_words(recorded, run), _in_words(now, run)
        first[cause] = Difference(step, recorded.seq, ev.tag(recorded), command, before, then)
        again[cause] = []
    return [replace(difference, also=tuple(dict.fromkeys(again[cause]))) for cause, difference in first.items()]


def _mismatches(
    events: Sequence[ev.Event], policies: Callable[[Setup], Policies], overlay: Callable[[Setup], Setup], after: int
) -> Iterator[tuple[object, Fold, ev.Event, ev.Decision | None]]:
    seen = None
    for run, recorded in zip(walk(events), events[1:], strict=False):
        if type(recorded) not in DECISIONS or recorded.seq <= after:
            continue
        if run.state.setup is not seen:
            seen, setup = run.state.setup, overlay(run.state.setup)
            judges = policies(setup)
        now = decide(replace(run.state, setup=setup), run.history, judges)
        if isinstance(now, ev.ActionJudged) and isinstance(recorded, ev.ActionJudged) and now.action == recorded.action:
            # Each verdict is a cause of its own. The same verdict by another rule changes nothing.
            if now.verdict.decision != recorded.verdict.decision:
                yield recorded.seq, run, recorded, now
        elif now is None or replace(now, seq=recorded.seq, time=recorded.time) != recorded:
            yield (type(now), type(now) is type(recorded), getattr(now, "limit", "")), run, recorded, now


def _command(action: Action) -> str:
    if action.tool == "bash":
        return str(action.arguments.get("command", action.tool))
    return f"{action.tool} {msgspec.json.encode(action.arguments).decode()}"


def _in_words(event: ev.Event | None, run: Fold) -> str:
    match event:
        case None:
            return "nothing"
        case ev.ActionJudged(verdict=verdict):
            return f"{verdict.decision} ({verdict.rule})"
        case ev.ObservationShown() if (item := run.state.action(event.action)) and item.outcome:
            return join(event.text, item.outcome.output)
        case ev.PromptRendered():
            task = run.history.task.text if run.history.task else ""
            return f"{join(event.system, run.state.setup.instructions)}\n---\n{join(event.task, task)}"
        case ev.ReplyRejected() | ev.ModelWarned():
            return f"{ev.tag(event)}: {event.text}"
    fields = (f"{name}={value}" for name, value in asdict(event).items() if value and name not in ("seq", "time"))
    return " ".join([ev.tag(event), *fields])
