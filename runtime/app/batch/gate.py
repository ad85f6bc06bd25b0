"""Holds each request of a batch to the shared limits, and to the backoff after a rate limit."""

import math
from dataclasses import dataclass

import anyio

from runtime.adapters.models.ceilings import Ceiling, ceiling
from runtime.app.batch.totals import Totals, capped
from runtime.core.policies.attempts import LONGEST_RATE_LIMIT_SECONDS
from runtime.core.state import State
from runtime.engine.ports import Emit, ModelError, Models
from runtime.schemas import events as ev
from runtime.schemas.messages import Completion, Request

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.25, 30.0
QUIET_SECONDS = 300.0
"""After so long with no refusal, the next is of a new rate limit."""
GROWTH = 0.1
"""How much each reply widens the window."""


@dataclass
class Backoff:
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
    def give_up_reason(self) -> str:
        """Why the batch should stop waiting for a rate limit to lift, or an empty string.

        A run gives up on such a limit by itself, but each task in the queue would then wait it out afresh.
        """
        if self.last - self.since < LONGEST_RATE_LIMIT_SECONDS or anyio.current_time() > self.last + QUIET_SECONDS:
            return ""
        return f"A rate limit has refused every request for {LONGEST_RATE_LIMIT_SECONDS / 60:g} minutes. {self.why}"

    def on_rate_limit(self, round: int, in_flight: int, error: ModelError, longest: float) -> None:
        """Pauses all requests for at most `longest` seconds, and halves the window once for each round."""
        now = anyio.current_time()
        self.since = now if now > self.until + QUIET_SECONDS else min(self.since, now)
        self.last = now
        self.until = max(self.until, now + min(max(error.retry_after or 0, self.pause), longest))
        self.why = self.why or str(error)
        if round == self.round:
            self.round, self.window = round + 1, max(min(self.window, in_flight) / 2, 1)
            self.pause = min(self.pause * 2, LONGEST_PAUSE_SECONDS)

    def on_reply(self, round: int) -> None:
        """Widens the window and resets the pause, unless the request is from before the last rate limit."""
        self.since = math.inf
        if round == self.round:
            self.window, self.pause = self.window + GROWTH, FIRST_PAUSE_SECONDS


class Gate:
    """Model middleware that holds each request of a batch to the shared limits and the backoff."""

    def __init__(self, totals: Totals, backoff: Backoff) -> None:
        self.totals, self.backoff = totals, backoff
        self.in_flight, self._reserves = 0, 0.0
        self._queue = anyio.Lock(fast_acquire=True)
        self._request_ended = anyio.Event()

    @property
    def closed(self) -> str:
        """Why no request will pass again, or an empty string."""
        return "" if self.in_flight else self.totals.reached() or self.backoff.give_up_reason

    def around(self, models: Models) -> Models:
        """Returns `models`, with every request passing through this gate."""
        return _Gated(self, models)

    async def complete(self, models: Models, request: Request, state: State, emit: Emit) -> Completion:
        """Waits for the request's turn, sends it to `models`, and records its cost or its rate limit."""
        intent = state.request or ev.ModelRequested(request.model, request.digest)
        worst = ceiling(request, intent.estimate or 0, state) if self.totals.cost_limit else Ceiling()
        tokens = await self._wait_for_turn(worst, intent.estimate or 0)
        round, reserved = self.backoff.round, worst.cost(tokens)
        self.in_flight += 1
        self._reserves += reserved
        self.totals.on_request(intent)
        try:
            done = await models.complete(capped(request, worst, tokens), state, emit)
        except ModelError as error:
            self.totals.on_failure(intent, error)
            if error.kind == "rate_limit":
                self.backoff.on_rate_limit(round, self.in_flight, error, state.config.model.max_retry_wait)
            raise
        finally:
            self.in_flight -= 1
            self._reserves -= reserved
            self._request_ended.set()
        self.totals.on_reply(intent, done)
        self.backoff.on_reply(round)
        return done

    async def _wait_for_turn(self, worst: Ceiling, estimate: float) -> int:
        """Waits until a request may be sent and returns its reply's tokens, or raises `ModelError`.

        Only the first in the queue has to check.
        """
        try:
            async with self._queue:
                while not self.closed:
                    if self.backoff.until > anyio.current_time():
                        await anyio.sleep_until(self.backoff.until)
                        continue
                    tokens = self.totals.admit(worst, estimate, self.in_flight, self._reserves)
                    if tokens is not None and self.in_flight + 1 <= self.backoff.window:
                        return tokens
                    self._request_ended = anyio.Event()
                    await self._request_ended.wait()
        except anyio.get_cancelled_exc_class():
            raise ModelError("interrupted", "Interrupted before it was sent.") from None  # so it costs nothing
        raise ModelError("withheld", self.closed)


@dataclass(frozen=True)
class _Gated:
    gate: Gate
    models: Models

    async def complete(self, request: Request, state: State, emit: Emit) -> Completion:
        return await self.gate.complete(self.models, request, state, emit)
