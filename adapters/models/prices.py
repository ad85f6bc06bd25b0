"""Prices and context windows, from the config or else from litellm's table, which is read without importing it."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from runtime.adapters.models.route import Route
from runtime.schemas.config import ModelInfo
from runtime.schemas.messages import Usage


def info(route: Route) -> ModelInfo:
    row, config = _row(route.name), route.config

    def price(own: float | None, key: str) -> float | None:
        return own if own is not None or key not in row else round(row[key] * 1e6, 9)

    return ModelInfo(
        config.context_window or row.get("max_input_tokens"),
        price(config.input_price, "input_cost_per_token"),
        price(config.output_price, "output_cost_per_token"),
    )


def cost(route: Route, usage: Usage) -> float | None:
    known = info(route)
    if known.input_price is None or known.output_price is None:
        return None
    return (usage.prompt * known.input_price + usage.output * known.output_price) / 1e6


@cache
def _row(name: str) -> dict[str, Any]:
    spec = find_spec("litellm")
    path = Path(spec.origin if spec and spec.origin else "").with_name("model_prices_and_context_window_backup.json")
    table = msgspec.json.decode(path.read_bytes(), type=dict[str, msgspec.Raw])
    raw = table.get(name) or table.get(name.partition("/")[2])
    return msgspec.json.decode(raw, type=dict[str, Any]) if raw else {}
