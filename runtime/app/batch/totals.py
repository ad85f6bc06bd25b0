"""The limits that a batch's runs share: total cost, total calls, and the backoff after a rate limit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import anyio
from msgspec.structs import replace

from runtime.adapters.models.ceilings import Ceiling, ceiling
from runtime.core.policies.attempts import LONGEST_RATE_LIMIT_SECONDS
from runtime.core.state import State
from runtime.engine.ports import Emit, ModelError, Models
from runtime.schemas import events as ev
from runtime.schemas.messages import Completion, Request

NO_CALL = "withheld", "rate_limit", "interrupted"
"""Unless it was billed, a request that failed so never reached the model."""
LONG_REPLY_TOKENS, SHARES = 16_384, 8
"""A reply may have an eighth of what is left; or these tokens, for which it waits if others are in flight."""
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.25, 30.0
QUIET_SECONDS = 300.0
"""After so long with no refusal, the next is of a new rate limit."""
GROWTH = 0.1
"""How much each reply widens the window."""


def capped(request: Request, worst: Ceiling, tokens: int) -> Request:
    """Returns the request with its reply held to so many tokens, unless it is already."""
    is_held = tokens == worst.tokens and (worst.is_chosen or worst.is_listed)
    return request if is_held or not worst.price else replace(request, max_tokens=tokens)


@dataclass
class Totals:
    """What a batch's runs have spent together, and the limits on that.

    A request counts at its estimate from the moment it is made, so one that is cut off has been counted.
    """

    cost_limit: float = 0.0
    call_limit: int = 0
    cost: float = 0.0
    calls: int = 0
    unpriced: str = ""
    """A model that has given a reply of unknown cost."""
    max_reply_cost: float | None = None
    """The most that one reply has cost."""
    exhausted: bool = False
    """What is left of the cost limit was too little for a request."""

    def on_request(self, request: ev.ModelRequested) -> None:
        """Counts a request, at its estimate."""
        self.cost += request.estimate or 0
        self.calls += 1

    def on_reply(self, request: ev.ModelRequested, reply: Completion | ev.ModelResponded) -> None:
        """Replaces a request's estimate with the cost of its reply."""
        cost = (request.estimate or 0) + reply.uncounted if reply.cost is None else reply.cost
        self.cost += cost - (request.estimate or 0)
        if reply.cost is None and request.estimate is None:
            self.unpriced = request.model
        self.max_reply_cost = max(self.max_reply_cost or 0, cost)

    def on_failure(self, request: ev.ModelRequested, failure: ModelError | ev.ModelFailed) -> None:
        """Takes back a failed request's estimate, unless it was billed."""
        self.cost += failure.uncounted
        if not failure.billed:
            self.cost -= request.estimate or 0
            if failure.kind in NO_CALL:
                self.calls -= 1

    def count(self, events: Sequence[ev.Event]) -> None:
        """Adds the requests of one log. A subagent's are in a log of its own."""
        requests = {event.seq: event for event in events if isinstance(event, ev.ModelRequested)}
        for request in requests.values():
            self.on_request(request)
        for event in events:
            if isinstance(event, ev.ModelResponded):
                self.on_reply(requests[event.request], event)
            elif isinstance(event, ev.ModelFailed):
                self.on_failure(requests[event.request], event)

    def reached(self) -> str:
        """Returns why no more requests may be made, or an empty string."""
        if 0 < self.call_limit <= self.calls:
            return f"The batch's limit of {self.call_limit:,} calls is reached. Raise --total-call-limit."
        if self.exhausted or 0 < self.cost_limit <= round(self.cost, 9):
            return self.out_of_money()
        if self.cost_limit and self.unpriced:
            return (
                f"The price of {self.unpriced} is unknown, so --total-cost-limit cannot hold."
                " Set model.input_price and model.output_price, or use --total-call-limit."
            )
        return ""

    def admit(self, worst: Ceiling, estimate: float, in_flight: int, reserves: float) -> int | None:
        """Returns how many tokens the next request's reply may have, or None if it must wait for those in flight.

        A request reserves its worst case, so the total cannot pass the limit. Its reply is capped at a share of what is
        left, so that several can be in flight. It raises `ModelError` if the request can never be sent.
        """
        tokens, why = worst.tokens, self.reached()
        if self.cost_limit and not why:
            # Where no price is known beforehand, the replies so far are all that there is to go by.
            left = self.cost_limit - self.cost - max(reserves, in_flight * (self.max_reply_cost or 0))
            if in_flight and (self.max_reply_cost is None or left <= 0):
                return None
            left = round(left - estimate - worst.prompt, 9)
            room = int(round(left / worst.price, 3)) if worst.price else worst.tokens
            if not worst.is_chosen:  # a power of two, since a change may cost the prompt cache
                tokens = min(tokens, max(1 << max(room // SHARES, 1).bit_length() - 1, LONG_REPLY_TOKENS))
            if in_flight and room < tokens:
                return None
            if left < 0 or room < worst.least_tokens:
                self.exhausted = not in_flight
                why = self.out_of_money()
            tokens = min(tokens, room)
        if why and not in_flight:
            raise ModelError("withheld", why)
        return None if why else tokens

    def out_of_money(self) -> str:
        """Returns what the user is told at the cost limit."""
        unspent = ", or too near for another request" if round(self.cost, 9) < self.cost_limit else ""
        return f"The batch's cost limit of ${self.cost_limit:g} is reached{unspent}. Raise --total-cost-limit."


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

    def __init__(self, totals: Totals, pace: Backoff) -> None:
        self.totals, self.pace = totals, pace
        self.in_flight, self._reserves = 0, 0.0
        self._queue = anyio.Lock(fast_acquire=True)
        self._request_ended = anyio.Event()

    @property
    def closed(self) -> str:
        """Why no request will pass again, or an empty string."""
        return "" if self.in_flight else self.totals.reached() or self.pace.give_up_reason

    def around(self, models: Models) -> Models:
        """Returns `models`, with every request passing through this gate."""
        return _Gated(self, models)

    async def complete(self, models: Models, request: Request, state: State, emit: Emit) -> Completion:
        """Waits for the request's turn, sends it to `models`, and records its cost or its rate limit."""
        intent = state.request or ev.ModelRequested(request.model, request.digest)
        worst = ceiling(request, intent.estimate or 0, state) if self.totals.cost_limit else Ceiling()
        tokens = await self._wait_for_turn(worst, intent.estimate or 0)
        round, reserved = self.pace.round, worst.cost(tokens)
        self.in_flight += 1
        self._reserves += reserved
        self.totals.on_request(intent)
        try:
            done = await models.complete(capped(request, worst, tokens), state, emit)
        except ModelError as error:
            self.totals.on_failure(intent, error)
            if error.kind == "rate_limit":
                self.pace.on_rate_limit(round, self.in_flight, error, state.config.model.max_retry_wait)
            raise
        finally:
            self.in_flight -= 1
            self._reserves -= reserved
            self._request_ended.set()
        self.totals.on_reply(intent, done)
        self.pace.on_reply(round)
        return done

    async def _wait_for_turn(self, worst: Ceiling, estimate: float) -> int:
        """Waits until a request may be sent and returns its reply's tokens, or raises `ModelError`.

        Only the first in the queue has to check.
        """
        try:
            async with self._queue:
                while not self.closed:
                    if self.pace.until > anyio.current_time():
                        await anyio.sleep_until(self.pace.until)
                        continue
                    tokens = self.totals.admit(worst, estimate, self.in_flight, self._reserves)
                    if tokens is not None and self.in_flight + 1 <= self.pace.window:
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
