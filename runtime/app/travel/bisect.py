"""Finds the first step after which a command fails."""

import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Literal, NamedTuple

from runtime.adapters.secrets.scrubber import Scrubber
from runtime.adapters.snapshots.replica import Replica
from runtime.adapters.snapshots.snapshot import Snapshot
from runtime.adapters.tasks import Countdown, first
from runtime.app.environments import OutputTail
from runtime.app.travel.changes import no_snapshot
from runtime.app.travel.containers import scratch_inside
from runtime.app.travel.scratch import scratch
from runtime.app.travel.timeline import live, live_steps, spans
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.config import Config, Setup

KEPT_CHARS = 4000
SEARCHED_BYTES = 100_000
"""Far more than is kept, since a key that is cut would go unrecognised."""
NOT_FOUND = 127


class Point(NamedTuple):
    """One state of the files."""

    step: int
    snapshot: Snapshot
    by: Literal["agent", "person", "uncertain"] = "agent"
    """If not the agent, the step did not make it: it came about some time after that step."""


class Trial(NamedTuple):
    """The result of running the command on one state of the files."""

    code: int | None
    """None if it timed out."""
    output: str
    borrowed: list[str]


def points(events: Sequence[ev.Event]) -> list[Point]:
    """Returns the starting files, and each different state since. Steps that were rewound are left out."""
    live_seqs, every = {event.seq for event in live(events)}, spans(events)
    if (first := every[0].after) is None:
        raise InputError("This run has no snapshots, so there are no files to try.")
    found = [Point(0, first)]

    def add(point: Point) -> None:
        if point.snapshot.tree != found[-1].snapshot.tree:
            if len(found) > 1 and point.by == found[-1].by == "agent" and point.step == found[-1].step:
                found.pop()  # a step's actions count together
            found.append(point)

    for span in every:
        is_undone = (span.work[-1].seq if span.work else span.start) not in live_seqs
        if span.is_rewind or is_undone or not span.may_be_the_runs:
            continue
        if not span.before:
            raise no_snapshot(span)
        if span.before.tree != found[-1].snapshot.tree:
            step = step_before(events, span.step) if span.work else span.step
            add(Point(max(step, found[-1].step), span.before, "person"))
        if span.after and span.after.tree != span.before.tree:
            if span.work and span.work[0].step != span.step:
                raise InputError(f"There is no snapshot of the files after step {span.work[0].step}.")
            add(Point(span.step, span.after, "agent" if span.work and not span.broken else "uncertain"))
    add(Point(live_steps(events)[-1], every[-1].before or first, "person"))
    return found


def step_before(events: Sequence[ev.Event], step: int) -> int:
    """Returns the last step before `step` that no rewind has undone."""
    return max((other for other in live_steps(events) if other < step), default=0)


async def trial(replica: Replica, point: Point, last: Point, config: Config, command: str, seconds: float) -> Trial:
    """Runs the command in a scratch copy of one state, for at most `seconds`."""
    tail, scrub = OutputTail(SEARCHED_BYTES), Scrubber(Setup(config))
    if point.snapshot.remote:
        opening = scratch_inside(replica.store, point.snapshot, config)
    else:
        opening = scratch(replica, point.snapshot, config, [command], last.snapshot)
    async with opening as copy:
        code = await first(lambda: copy.environment.run(command, tail), Countdown(seconds).wait)
    return Trial(code, scrub.keys(tail.content)[-KEPT_CHARS:], copy.borrowed)


async def search(count: int, fails: Callable[[int], Awaitable[bool]], spare_seconds: float) -> tuple[int, int]:
    """Returns the first state that fails after one that passes (0 if none passes), and how many were left untried.

    The last of the `count` states is known to fail. Binary search can miss an earlier failure that was fixed again, so
    the states that it skipped are tried too, for up to `spare_seconds`. `fails` is called at most once for each state.
    """

    async def scan(states: Sequence[int], until: bool) -> tuple[int, int]:
        deadline = time.monotonic() + spare_seconds
        for done, state in enumerate(states):
            if time.monotonic() >= deadline:
                return 0, len(states) - done
            if await fails(state) == until:
                return state, 0
        return 0, 0

    good, bad = 0, count - 1
    if await fails(0):  # as it does when the task is to make it pass
        good, untried = await scan(range(1, bad), until=False)
        if not good:
            return 0, untried
    skipped: list[int] = []
    while bad - good > 1:
        if await fails(middle := (good + bad) // 2):
            bad = middle
        else:
            skipped += range(good + 1, middle)
            good = middle
    earlier, untried = await scan(skipped, until=True)
    return earlier or bad, untried
