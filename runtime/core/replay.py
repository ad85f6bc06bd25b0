"""Makes every decision of a log again, each on its recorded prefix. Nothing here can reach a model or a shell."""

from collections.abc import Iterator, Sequence
from typing import get_args

from msgspec import Struct
from msgspec.structs import replace

from runtime.core.decide import decide
from runtime.core.fold import walk
from runtime.core.policies import Policies
from runtime.schemas import events as ev

DECISIONS = frozenset(get_args(ev.Decision))


class Difference(Struct, frozen=True):
    step: int
    recorded: ev.Event
    recomputed: ev.Decision | None


def replay(events: Sequence[ev.Event], policies: Policies) -> Iterator[Difference]:
    for run, recorded in zip(walk(events), events[1:], strict=False):
        if type(recorded) in DECISIONS:
            again = decide(run.state, run.history, policies)
            if again is None or replace(again, seq=recorded.seq, time=recorded.time) != recorded:
                yield Difference(run.state.step, recorded, again)
