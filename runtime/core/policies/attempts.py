"""Which model to ask next, and after how long a wait: choice, retries and fallbacks."""

import hashlib
from typing import NamedTuple

from runtime.core.state import Failed
from runtime.schemas.config import ModelConfig

FIRST_WAIT_SECONDS = 0.5
LONGEST_BACKOFF_SECONDS = 30.0


class Attempt(NamedTuple):
    model: str
    wait: float = 0.0


def next_attempt(config: ModelConfig, step: int, failures: tuple[Failed, ...]) -> Attempt | None:
    """None when every model has been given up on. A summary's failures do not count: it has its own fallback."""
    for model in dict.fromkeys((choose(config, step), *config.fallbacks)):
        own = [failed.event for failed in failures if failed.model == model and not failed.summary]
        if not own or own[-1].kind == "overflow":  # compaction answers an overflow, and bounds its own tries
            return Attempt(model)
        last = own[-1]
        if last.kind == "stale_reasoning" and sum(event.kind == last.kind for event in own) == 1:
            return Attempt(model)
        if last.kind in ("transient", "rate_limit") and len(own) <= config.max_retries:
            backoff = min(
                FIRST_WAIT_SECONDS * 2 ** min(len(own) - 1, 16), LONGEST_BACKOFF_SECONDS, config.max_retry_wait
            )
            wait = backoff if last.retry_after is None else last.retry_after
            if wait <= config.max_retry_wait:
                return Attempt(model, wait)
    return None


def choose(config: ModelConfig, step: int) -> str:
    models = (config.model_name, *config.alternatives)
    if config.choose == "random":
        step = int.from_bytes(hashlib.sha256(f"{config.seed} {step}".encode()).digest()[:8])
    return models[step % len(models)]


def why_not(config: ModelConfig, failures: tuple[Failed, ...]) -> str:
    last = failures[-1].event
    if last.retry_after and last.retry_after > config.max_retry_wait:
        return f"{last.message} (It asks for a wait of {last.retry_after:g} s, which is over model.max_retry_wait.)"
    return f"{last.message} (Gave up after {len(failures)} attempts.)" if len(failures) > 1 else last.message
