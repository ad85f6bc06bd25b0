"""Builds requests, and estimates their size."""

import hashlib

import msgspec

from runtime.core.history import History
from runtime.core.state import State
from runtime.core.tokens import BYTES_PER_TOKEN, text_tokens
from runtime.core.wire import render_tool
from runtime.schemas import events as ev
from runtime.schemas.messages import Request


def step_request(state: State, history: History, model: str) -> ev.ModelRequested:
    """Returns the decision to send the next step's request."""
    tools = offered(state)
    digest = history.wire(model, bool(tools)).digest(tools)
    return intent(state, model, digest, context_tokens(state, history))


def build(state: State, history: History, model: str) -> Request:
    """Builds a step's request from the history."""
    tools = offered(state)
    wire = history.wire(model, bool(tools))
    messages, images = tuple(wire.encoded), tuple(wire.images)
    return Request(model, messages, tools, wire.digest(tools), state.answered, images, _quirks(state, model), state.run)


def single(state: State, model: str, text: str) -> Request:
    """Builds a request that stands outside the conversation."""
    message = msgspec.json.encode({"role": "user", "content": text})
    digest = hashlib.sha256(message).hexdigest()[:16]
    return Request(model, (message,), (), digest, state.answered, (), _quirks(state, model), state.run)


def _quirks(state: State, model: str) -> tuple[str, ...]:
    return tuple(quirk for name, quirk in state.quirks if name == model)


def offered(state: State) -> tuple[bytes, ...]:
    """Returns the encoded tools that a request offers."""
    return tuple(map(render_tool, state.setup.offered)) if state.config.model.dialect == "tools" else ()


def intent(state: State, model: str, digest: str, tokens: int, summarize: int = 0) -> ev.ModelRequested:
    """Returns the decision to send a request of about so many tokens."""
    price = state.setup.model(model).input_price
    estimate = None if price is None else round(tokens * price / 1e6, 6)
    return ev.ModelRequested(model, digest, estimate, summarize, tokens if state.config.agent.token_limit else 0)


def fixed_tokens(state: State, history: History) -> int:
    """Estimates the system prompt and the tools, which no compaction can shrink."""
    return text_tokens(history.system) + sum(map(len, offered(state))) // BYTES_PER_TOKEN


def context_tokens(state: State, history: History) -> int:
    """Returns what the provider last counted, plus an estimate of what has been added since."""
    tokens, count = history.measured
    return (tokens or fixed_tokens(state, history)) + history.tokens_from(count)
