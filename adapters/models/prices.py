"""Prices and context windows: the config's, or else the table's."""

import re

from runtime.adapters.models.route import Route
from runtime.adapters.models.table import Row
from runtime.schemas.config import ModelInfo
from runtime.schemas.messages import Usage

INPUT, OUTPUT = "input_cost_per_token", "output_cost_per_token"
CACHE_READ, CACHE_WRITE = "cache_read_input_token_cost", "cache_creation_input_token_cost"
THRESHOLD = re.compile(rf"{INPUT}_above_(\d+)k_tokens")
MILLION = 1e6


def info(route: Route) -> ModelInfo:
    """Returns a model's context window, and its prices per million tokens."""
    rates = _rates(route, 1)
    prices = [round(rates[key] * MILLION, 9) if key in rates else None for key in (INPUT, OUTPUT)]
    estimated = bool(route.row.get("estimated")) and None in (route.config.input_price, route.config.output_price)
    return ModelInfo(
        route.config.context_window or route.row.get("max_input_tokens") or None, prices[0], prices[1], estimated
    )


def cost(route: Route, usage: Usage) -> float | None:
    """Returns a request's cost in USD, or None if the model has no known price."""
    rates = _rates(route, usage.prompt)
    if INPUT not in rates or OUTPUT not in rates:
        return None
    tokens = {INPUT: usage.input, OUTPUT: usage.output, CACHE_READ: usage.cache_read, CACHE_WRITE: usage.cache_write}
    return round(sum(count * rates.get(key, rates[INPUT]) for key, count in tokens.items()), 12)


def dearest(route: Route, prompt: int) -> tuple[float, float]:
    """Returns the most USD that a token of a prompt of this size may cost, and that of a token of its reply."""
    rates = _rates(route, prompt)
    return max(rates.get(INPUT, 0), rates.get(CACHE_WRITE, 0)), rates.get(OUTPUT, 0)


def _rates(route: Route, prompt: int) -> dict[str, float]:
    """Returns the USD per token for a prompt of this size. A price of the user's own holds for cached tokens too."""
    config = route.config
    rates = _listed(route.row, prompt, config.model_kwargs.get("service_tier"))
    if config.input_price is not None:
        rates |= dict.fromkeys((INPUT, CACHE_READ, CACHE_WRITE), config.input_price / MILLION)
    if config.output_price is not None:
        rates[OUTPUT] = config.output_price / MILLION
    return rates


def _listed(row: Row, prompt: int, service_tier: object) -> dict[str, float]:
    """Returns the table's rates.

    The size of the prompt picks one tier for the whole request.
    """
    if tiers := row.get("tiered_pricing"):
        row = row | next((tier for tier in tiers if prompt <= tier["range"][1]), tiers[-1])
    passed = [int(found[1]) for found in map(THRESHOLD.fullmatch, row) if found and prompt > int(found[1]) * 1000]
    sizes = ["", *(f"_above_{size}k_tokens" for size in sorted(passed))]
    suffixes = [size + service for size in sizes for service in ("", f"_{service_tier}")]
    return {
        key: row[key + suffix]
        for key in (INPUT, OUTPUT, CACHE_READ, CACHE_WRITE)
        for suffix in suffixes
        if row.get(key + suffix) is not None
    }
