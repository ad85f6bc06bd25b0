"""The limits that a batch's runs share: total cost, total calls, and the backoff after a rate limit."""

from collections.abc import Sequence
from dataclasses import dataclass

from runtime.core.state import State
from runtime.engine.ports import ModelError
from runtime.schemas import events as ev
from runtime.schemas.messages import Completion

NO_CALL = "withheld", "rate_limit", "interrupted"
"""Unless it was billed, a request that failed so never reached the model."""
LONG_REPLY_TOKENS = 8192


def stake(request: ev.ModelRequested, state: State) -> float:
    """Returns what a request may cost beyond its estimate: the price of the longest reply allowed, or of a long one."""
    info, arguments = state.setup.models.get(request.model), state.config.model.model_kwargs
    tokens = arguments.get("max_completion_tokens") or arguments.get("max_tokens")
    return (tokens if isinstance(tokens, int) else LONG_REPLY_TOKENS) * ((info and info.output_price) or 0) / 1e6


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
    dearest: float | None = None
    """The most that one reply has cost."""

    def requested(self, request: ev.ModelRequested) -> None:
        """Counts a request, at its estimate."""
        self.cost += request.estimate or 0
        self.calls += 1

    def answered(self, request: ev.ModelRequested, reply: Completion | ev.ModelResponded) -> None:
        """Replaces a request's estimate with the cost of its reply."""
        cost = (request.estimate or 0) + reply.uncounted if reply.cost is None else reply.cost
        self.cost += cost - (request.estimate or 0)
        if reply.cost is None and request.estimate is None:
            self.unpriced = request.model
        self.dearest = max(self.dearest or 0, cost)

    def failed(self, request: ev.ModelRequested, failure: ModelError | ev.ModelFailed) -> None:
        """Takes back a failed request's estimate, unless it was billed."""
        self.cost += failure.uncounted
        if not failure.billed:
            self.cost -= request.estimate or 0
            self.calls -= failure.kind in NO_CALL

    def count(self, events: Sequence[ev.Event]) -> None:
        """Adds the requests of one log. A subagent's are in a log of its own."""
        requests = {event.seq: event for event in events if isinstance(event, ev.ModelRequested)}
        for request in requests.values():
            self.requested(request)
        for event in events:
            if isinstance(event, ev.ModelResponded):
                self.answered(requests[event.request], event)
            elif isinstance(event, ev.ModelFailed):
                self.failed(requests[event.request], event)

    def reached(self) -> str:
        """Returns why no more requests may be made, or an empty string."""
        if 0 < self.call_limit <= self.calls:
            return f"The batch's limit of {self.call_limit:,} calls is reached. Raise --total-call-limit."
        if 0 < self.cost_limit <= round(self.cost, 9):
            return f"The batch's cost limit of ${self.cost_limit:g} is reached. Raise --total-cost-limit."
        if self.cost_limit and self.unpriced:
            return (
                f"The price of {self.unpriced} is unknown, so --total-cost-limit cannot hold."
                " Set model.input_price and model.output_price, or use --total-call-limit."
            )
        return ""

    def at_risk(self, in_flight: int, stakes: float) -> bool:
        """Returns whether the next request must wait, because those in flight may or may not reach a limit."""
        if not in_flight:
            return False
        worst = self.cost + max(stakes, in_flight * (self.dearest or 0))
        if self.cost_limit and (self.dearest is None or worst >= self.cost_limit):
            return True
        return bool(self.reached())
