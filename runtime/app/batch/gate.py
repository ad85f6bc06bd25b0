"""What every request of a batch passes: it keeps to the totals, and slows all runs when one meets a rate limit."""

import math
from dataclasses import dataclass

import anyio

from runtime.app.batch.totals import Totals, stake
from runtime.core.policies.attempts import LONGEST_RATE_LIMIT_SECONDS
from runtime.core.state import State
from runtime.engine.ports import Emit, ModelError, Models
from runtime.schemas import events as ev
from runtime.schemas.messages import Completion, Request

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.25, 30.0
LULL_SECONDS = 300.0
"""After so long with no refusal, the next is of a new rate limit."""
GROWTH = 0.1
"""How much each reply widens the window."""


@dataclass
class Pace:
    """The backoff that a batch's runs share.

    A rate limit pauses all requests, and halves how many may be in flight. Replies raise that again.
    """

    window: float = math.inf
    until: float = 0.0
    why: str = ""
    """The first refusal."""
    round: int = 0
    """The requests that were in flight together meet the same limit, and count as one."""
    pause: float = FIRST_PAUSE_SECONDS
    since: float = math.inf
    """When the first refusal after the last reply came."""
    last: float = -math.inf

    @property
    def hopeless(self) -> str:
        """Why the batch should stop waiting for a rate limit to lift, or an empty string.

        A run gives up on such a limit by itself, but each task in the queue would then wait it out afresh.
        """
        if self.last - self.since < LONGEST_RATE_LIMIT_SECONDS or anyio.current_time() > self.last + LULL_SECONDS:
            return ""
        return f"A rate limit has refused every request for {LONGEST_RATE_LIMIT_SECONDS / 60:g} minutes. {self.why}"

    def refused(self, round: int, in_flight: int, error: ModelError, longest: float) -> None:
        """Pauses all requests for at most `longest` seconds, and halves the window once for each round."""
        now = anyio.current_time()
        self.since, self.last = now if now > self.until + LULL_SECONDS else min(self.since, now), now
        self.until = max(self.until, now + min(max(error.retry_after or 0, self.pause), longest))
        self.why = self.why or str(error)
        if round == self.round:
            self.round, self.window = round + 1, max(min(self.window, in_flight) / 2, 1)
            self.pause = min(self.pause * 2, LONGEST_PAUSE_SECONDS)

    def answered(self, round: int) -> None:
        """Widens the window and resets the pause, unless the request is from before the last rate limit."""
        self.since = math.inf
        if round == self.round:
            self.window, self.pause = self.window + GROWTH, FIRST_PAUSE_SECONDS


class Gate:
    """Model middleware that holds each request of a batch to the shared limits and the backoff."""

    def __init__(self, totals: Totals, pace: Pace) -> None:
        self.totals, self.pace = totals, pace
        self.in_flight, self._stakes = 0, 0.0
        self._queue = anyio.Lock(fast_acquire=True)
        self._landed = anyio.Event()

    @property
    def closed(self) -> str:
        """Why no request will pass again, or an empty string."""
        return "" if self.in_flight else self.totals.reached() or self.pace.hopeless

    def around(self, models: Models) -> Models:
        """Returns `models`, with every request passing through this gate."""
        return _Gated(self, models)

    async def complete(self, models: Models, request: Request, state: State, emit: Emit) -> Completion:
        """Waits for the request's turn, sends it to `models`, and records its cost or its rate limit."""
        intent = state.request or ev.ModelRequested(request.model, request.digest)
        await self._wait_for_turn()
        round, staked = self.pace.round, stake(intent, state)
        self.in_flight += 1
        self._stakes += staked
        self.totals.requested(intent)
        try:
            done = await models.complete(request, state, emit)
        except ModelError as error:
            self.totals.failed(intent, error)
            if error.kind == "rate_limit":
                self.pace.refused(round, self.in_flight, error, state.config.model.max_retry_wait)
            raise
        finally:
            self.in_flight -= 1
            self._stakes -= staked
            self._landed.set()
        self.totals.answered(intent, done)
        self.pace.answered(round)
        return done

    async def _wait_for_turn(self) -> None:
        """Waits until a request may be sent, or raises `ModelError`. Only the first in the queue has to check."""
        try:
            async with self._queue:
                while not self.closed:
                    if self.pace.until > anyio.current_time():
                        await anyio.sleep_until(self.pace.until)
                    elif self.in_flight + 1 > self.pace.window or self.totals.at_risk(self.in_flight, self._stakes):
                        self._landed = anyio.Event()
                        await self._landed.wait()
                    else:
                        return
        except anyio.get_cancelled_exc_class():
            raise ModelError("interrupted", "Interrupted before it was sent.") from None  # so it costs nothing
        raise ModelError("withheld", self.closed)


@dataclass(frozen=True)
class _Gated:
    gate: Gate
    models: Models

    async def complete(self, request: Request, state: State, emit: Emit) -> Completion:
        return await self.gate.complete(self.models, request, state, emit)
