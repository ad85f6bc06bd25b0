"""The limits that a batch's runs share: total cost and total calls."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from runtime.adapters.models.ceilings import Ceiling
from runtime.engine.ports import ModelError
from runtime.schemas import events as ev
from runtime.schemas.messages import Completion, Request

NO_CALL = "withheld", "rate_limit", "interrupted"
"""Unless it was billed, a request that failed so never reached the model."""
LONG_REPLY_TOKENS, SHARES = 16_384, 8
"""A reply may have an eighth of what is left; or these tokens, for which it waits if others are in flight."""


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
