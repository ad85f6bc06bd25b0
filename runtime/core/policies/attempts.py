"""Which model to ask next, and after how long a wait: choice, retries and fallbacks."""

import hashlib
from typing import NamedTuple

from runtime.core.state import Failed
from runtime.schemas.config import ModelConfig
from runtime.schemas.events import ModelFailed

FIRST_WAIT_SECONDS = {"transient": 0.5, "rate_limit": 2.0}
"""It doubles each time. Rate limits are counted by the minute, which five waits should outlast."""
LONGEST_BACKOFF_SECONDS = 30.0
LONGEST_RATE_LIMIT_SECONDS = 3600.0
"""One that lasts longer is a quota, and waiting it out ends."""
REPAIRS = {"stale_reasoning": 1, "bad_image": 2, "quirk": 8}
"""After these failures the next request is a repaired one: how often that is tried."""


class NextAttempt(NamedTuple):
    """The model to call next, and the seconds to wait first."""

    model: str
    wait: float = 0.0


def next_attempt(config: ModelConfig, step: int, failures: tuple[Failed, ...]) -> NextAttempt | None:
    """Returns the next attempt, or None if every model has been given up on.

    A summary's failures do not count: it has its own fallback.
    """
    for model in dict.fromkeys((choose(config, step), *config.fallbacks)):
        wait = _wait(config, [failed.event for failed in failures if failed.model == model and not failed.summary])
        if wait is not None:
            return NextAttempt(model, wait)
    return None


def _wait(config: ModelConfig, failures: list[ModelFailed]) -> float | None:
    """Returns the seconds until a model with these failures is retried, or None if it is not."""
    if not failures or failures[-1].kind == "overflow":  # compaction answers an overflow, and bounds its own tries
        return 0.0
    last = failures[-1]
    if last.kind in REPAIRS:
        return 0.0 if sum(failure.kind == last.kind for failure in failures) <= REPAIRS[last.kind] else None
    if last.kind not in FIRST_WAIT_SECONDS:
        return None
    retried = [failure.kind for failure in failures if failure.kind in FIRST_WAIT_SECONDS]
    doubled = FIRST_WAIT_SECONDS[last.kind] * 2.0 ** min(retried.count(last.kind) - 1, 16)
    backoff = min(doubled, LONGEST_BACKOFF_SECONDS, config.max_retry_wait)
    wait = backoff if last.retry_after is None else last.retry_after
    if config.wait_out_rate_limits and last.kind == "rate_limit":
        if last.time - failures[0].time >= LONGEST_RATE_LIMIT_SECONDS:
            return None
        # With so many retries, a server that keeps saying "now" must not be taken at its word.
        return min(wait if len(retried) <= config.max_retries else max(wait, backoff), config.max_retry_wait)
    used = retried.count("transient") if config.wait_out_rate_limits else len(retried)
    return wait if used <= config.max_retries and wait <= config.max_retry_wait else None


def choose(config: ModelConfig, step: int) -> str:
    """Returns the model for a step: in rotation, or by a seeded hash."""
    models = (config.model_name, *config.alternatives)
    if config.choose == "random":
        step = int.from_bytes(hashlib.sha256(f"{config.seed} {step}".encode()).digest()[:8])
    return models[step % len(models)]


def failure_reason(config: ModelConfig, failures: tuple[Failed, ...]) -> str:
    """Returns why the run gave up: each model's last failure."""
    by_model: dict[str, list[ModelFailed]] = {}
    for failed in failures:
        by_model.setdefault(failed.model, []).append(failed.event)
    reasons = {model: _reason(config, own) for model, own in by_model.items()}
    return "\n".join(f"{model}: {reason}" if len(reasons) > 1 else reason for model, reason in reasons.items())


def _reason(config: ModelConfig, failures: list[ModelFailed]) -> str:
    last = failures[-1]
    if last.retry_after and last.retry_after > config.max_retry_wait:
        return f"{last.message} (It asks for a wait of {last.retry_after:.0f} s, which is over model.max_retry_wait.)"
    return f"{last.message} (Gave up after {len(failures)} attempts.)" if len(failures) > 1 else last.message
