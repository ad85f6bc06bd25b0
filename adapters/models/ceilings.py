"""The most that a request can cost, for a limit that must hold before its reply is known."""

from functools import cache
from typing import NamedTuple

from runtime.adapters.models import prices
from runtime.adapters.models.body import OUTPUT_LIMITS, REPLY
from runtime.adapters.models.route import route
from runtime.adapters.secrets.keys import Secrets
from runtime.core.state import State
from runtime.core.tokens import BYTES_PER_TOKEN
from runtime.schemas.messages import Request

UNLISTED_TOKENS, LEAST_TOKENS, LEAST_THINKING_TOKENS = 8192, 256, 4096


class Ceiling(NamedTuple):
    """The worst case of one request. The default is that of a model with no known price."""

    prompt: float = 0.0
    """The most that its prompt may cost beyond its estimate, in USD."""
    price: float = 0.0
    """Of one token of its reply."""
    tokens: int = 0
    """The longest reply."""
    least_tokens: int = 0
    """With room for fewer, it is not worth sending."""
    is_chosen: bool = False
    """The user set `tokens`."""
    is_listed: bool = False
    """`tokens` is the model's own limit."""

    def cost(self, tokens: int) -> float:
        """Returns the most that it may cost beyond its estimate, with a reply of so many tokens."""
        return self.prompt + tokens * self.price


def ceiling(request: Request, estimate: float, state: State) -> Ceiling:
    """Returns a request's worst case: nothing is read from the cache, and each new byte is a token."""
    info, model = state.setup.model(request.model), state.config.model
    if info.input_price is None or info.output_price is None:
        return Ceiling()
    resolved = route(state.config, request.model, _keys())
    estimated = round(estimate / info.input_price * prices.MILLION) if info.input_price else 0
    new = _new_bytes(request)
    prompt = estimated + new - new // BYTES_PER_TOKEN
    prompt_price, price = prices.dearest(resolved, prompt)

    arguments = model.model_kwargs
    chosen = next((most for name in OUTPUT_LIMITS if isinstance(most := arguments.get(name), int)), 0)
    listed = resolved.row.get("max_output_tokens") or 0
    tokens = chosen or listed or min(UNLISTED_TOKENS, (info.context_window or 1 << 30) // 5)
    least = LEAST_TOKENS
    if model.reasoning not in ("", "off") or arguments.keys() & {"thinking", "reasoning_effort"}:
        budget = thinking.get("budget_tokens") if isinstance(thinking := arguments.get("thinking"), dict) else 0
        least = LEAST_THINKING_TOKENS + (budget if isinstance(budget, int) else 0)
    return Ceiling(max(prompt * prompt_price - estimate, 0), price, tokens, min(least, tokens), chosen > 0, listed > 0)


def _new_bytes(request: Request) -> int:
    """Returns the size of the messages that no provider has counted yet, but for the system prompt, which is prose."""
    size = 0
    for message in reversed(request.messages[1:] or request.messages):
        size += len(message)
        if REPLY in message:
            break
    return size


@cache
def _keys() -> Secrets:
    """Returns the keys that a route is made with. Prices do not depend on them."""
    return Secrets()
