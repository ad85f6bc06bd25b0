"""A run as a person would tell it: turns, steps, and what came of each action. The inspector and the exports read this.

It grows an event at a time, so its structs are the only ones here that are not frozen.
"""

from bisect import bisect_left
from collections.abc import Iterator

from msgspec import Struct

from runtime.core.state import State
from runtime.schemas import events as ev
from runtime.schemas.actions import Action, Facts, Outcome, Verdict
from runtime.schemas.messages import Reply, Usage
from runtime.view.notices import Aside

ENDINGS = {"skipped": "not run", "unknown": "outcome unknown", "timeout": "timed out"}


class Said(Struct):
    """A message of the person's."""

    seq: int
    time: float
    text: str
    images: int
    opens_turn: bool
    """If not, it steers a model that is at work."""


class Act(Struct):
    """An action, with all that became of it."""

    seq: int
    time: float
    id: int
    action: Action
    by: str
    call_id: str
    facts: Facts | None = None
    verdict: Verdict | None = None
    question: str = ""
    answer: ev.UserAnswered | None = None
    started: float | None = None
    ended: float | None = None
    outcome: Outcome | None = None
    shown: str | None = None
    """What the model was told of it."""
    child: str = ""
    child_story: "Transcript | None" = None
    """None until it is looked up, and if its log is missing."""

    @property
    def failed(self) -> bool:
        return self.outcome is not None and failed(self.outcome)

    @property
    def troubled(self) -> bool:
        return self.failed or (self.verdict is not None and self.verdict.decision == "deny")

    @property
    def key(self) -> str:
        """A command that came as text has no call id, and other formats need one."""
        return self.call_id or f"action_{self.id}"

    @property
    def result(self) -> str:
        """In a word or two."""
        if self.outcome is None:
            return "waiting" if self.question and not self.answer else "unfinished" if self.started else "not started"
        return result(self.outcome)


class Exchange(Struct):
    """A request and what came of it: a step, a summary for a compaction, or an attempt that failed."""

    seq: int
    time: float
    model: str
    step: int
    """The step that it is, or would have been."""
    summary: bool
    context: int
    """Its size in tokens: the provider's count if `usage` has one, or else an estimate."""
    ended: float | None = None
    reply: Reply | None = None
    failure: ev.ModelFailed | None = None
    usage: Usage | None = None
    cost: float | None = None
    estimated: bool = False
    spent: float = 0.0
    """For a step: the run's cost until the next step's reply."""
    rejection: str = ""
    acts: list[Act] = []

    @property
    def is_step(self) -> bool:
        return self.reply is not None and not self.summary

    @property
    def troubled(self) -> bool:
        return bool(self.failure or self.rejection) or any(act.troubled for act in self.acts)

    @property
    def counted(self) -> bool:
        return bool(self.usage and self.usage.prompt)


Entry = Said | Exchange | Act | Aside
"""An `Act` stands alone if it is the person's command or the check."""


class Transcript(Struct):
    state: State
    """At the end."""
    time: float
    system: str = ""
    entries: list[Entry] = []
    gaps: list[tuple[int, int]] = []
    """The events between each of these pairs were taken back by a rewind."""

    @property
    def status(self) -> str:
        return self.state.status or ("waiting" if self.state.question else "unfinished")

    @property
    def task(self) -> str:
        return next((entry.text for entry in self.entries if isinstance(entry, Said)), "")

    def steps(self) -> list[Exchange]:
        return [entry for entry in self.entries if isinstance(entry, Exchange) and entry.is_step]

    def acts(self) -> Iterator[Act]:
        for entry in self.entries:
            yield from acts_of(entry)

    def turns(self) -> list[list[Entry]]:
        turns: list[list[Entry]] = [[]]
        for entry in self.entries:
            if isinstance(entry, Said) and entry.opens_turn and any(not isinstance(e, Aside) for e in turns[-1]):
                turns.append([])
            turns[-1].append(entry)
        return turns

    def undone(self, seq: int) -> bool:
        """Whether a rewind has taken that event out of the conversation."""
        at = bisect_left(self.gaps, (seq, 0))
        return at > 0 and seq < self.gaps[at - 1][1]


def acts_of(entry: Entry) -> list[Act]:
    return entry.acts if isinstance(entry, Exchange) else [entry] if isinstance(entry, Act) else []


def failed(outcome: Outcome) -> bool:
    return outcome.ended not in ("skipped", "interrupted") and bool(outcome.code or outcome.error or outcome.ended)


def result(outcome: Outcome) -> str:
    if outcome.ended:
        return ENDINGS.get(outcome.ended, outcome.ended)
    return f"exit {outcome.code}" if outcome.code else "error" if outcome.error else "job" if outcome.job else "ok"
