from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtime.core.policies.attempts import choose, next_attempt
from runtime.core.state import Failed
from runtime.schemas import events as ev
from runtime.schemas.config import ModelConfig
from tests.program import scripted, sh
from tests.provider import Provider, Refusal

KINDS = "transient", "rate_limit", "stale_reasoning", "bad_image", "fatal"


def waits(kind, config):
    failures, seconds = (), []
    while attempt := next_attempt(config, 0, failures):
        seconds.append(attempt.wait)
        failures += (Failed(attempt.model, ev.ModelFailed(1, kind, "")),)
    return seconds[1:]


def test_waits_double_up_to_a_ceiling():
    assert waits("transient", ModelConfig("a")) == [0.5, 1, 2, 4, 8]
    assert waits("rate_limit", ModelConfig("a")) == [2, 4, 8, 16, 30]
    assert waits("fatal", ModelConfig("a")) == []


def test_waiting_out_a_rate_limit_uses_up_no_retry():
    config = ModelConfig("a", wait_out_rate_limits=True)

    def wait(*failures):
        return next_attempt(
            config, 0, tuple(Failed("a", ev.ModelFailed(1, kind, "", after)) for kind, after in failures)
        ).wait

    assert wait(("rate_limit", 3600)) == config.max_retry_wait
    assert wait(("rate_limit", 0)) == 0
    assert wait(*[("rate_limit", 0)] * 50) == 30
    assert wait(*[("rate_limit", None)] * 50, ("transient", None)) == 0.5


def test_waiting_out_a_rate_limit_ends_after_an_hour():
    config, failures, now = ModelConfig("a", wait_out_rate_limits=True), (), 0.0
    while attempt := next_attempt(config, 0, failures):
        now += attempt.wait
        failures += (Failed("a", ev.ModelFailed(1, "rate_limit", "Slow down.", 0.001, time=now)),)
    assert 3600 <= now < 3700 and len(failures) < 130


@given(st.data(), st.integers(0, 4), st.lists(st.sampled_from("abc"), max_size=3))
def test_attempts_and_waits_are_bounded_and_every_model_gets_a_turn(data, retries, fallbacks):
    config, failures = ModelConfig("a", max_retries=retries, max_retry_wait=10, fallbacks=tuple(fallbacks)), ()
    while attempt := next_attempt(config, 0, failures):
        assert 0 <= attempt.wait <= 10
        event = ev.ModelFailed(1, data.draw(st.sampled_from(KINDS)), "", data.draw(st.none() | st.floats(0, 20)))
        failures += (Failed(attempt.model, event),)
        assert sum(failed.model == attempt.model for failed in failures) <= 1 + retries + 3
    assert list(dict.fromkeys(failed.model for failed in failures)) == list(dict.fromkeys(["a", *fallbacks]))


def test_a_random_choice_is_even_and_follows_the_seed():
    def picks(seed):
        return [choose(ModelConfig("a", alternatives=("b",), choose="random", seed=seed), step) for step in range(400)]

    assert picks(1) == picks(1) != picks(2)
    assert min(Counter(picks(1)).values()) > 160


@pytest.mark.anyio
async def test_a_fallback_takes_the_step_and_the_first_model_gets_the_next(runs):
    with Provider(Refusal(503), Refusal(503), sh("true"), "Done.") as p:
        await runs(p.settings(max_retries=1, fallbacks=["spare"]))
    logged = [event.model for event in runs.logged(ev.ModelRequested)]
    assert logged == [request["model"] for request in p.requests] == ["fake", "fake", "spare", "fake"]


@pytest.mark.anyio
async def test_when_all_fail_each_ones_reason_is_given(runs):
    with Provider(Refusal(400, "First."), Refusal(400, "Second.")) as p:
        state = await runs(p.settings(fallbacks=["spare"]))
    assert state.reason == f"fake: {p.url} answered 400: First.\nspare: {p.url} answered 400: Second."


@pytest.mark.anyio
async def test_the_scripted_model_fails_costs_and_runs_out_as_told(runs):
    state = await runs(scripted({"error": "Busy."}, sh("true", cost=0.5)))
    assert (runs.failures, state.spend.total) == (["transient", "fatal"], 0.5)
    assert "run out" in state.reason
