import time
from email.utils import formatdate

import pytest

from runtime.adapters.models.failures import Refused, RequestInfo, refusal
from runtime.adapters.models.route import Route
from runtime.schemas import events as ev
from runtime.schemas.config import ModelConfig
from runtime.schemas.messages import Request
from tests.models.runs import closed_port
from tests.program import sh
from tests.provider import Provider, Raw, Refusal

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("step", "kind"),
    [
        (Refusal(429), "rate_limit"),
        (Refusal(500), "transient"),
        (Refusal(529), "transient"),
        (Refusal(408), "transient"),
        (Refusal(400, "The tool rate_limit is not valid"), "fatal"),
        (Refusal(402), "fatal"),
        (Refusal(429, "insufficient_quota"), "fatal"),
        (Refusal(503, headers={"x-should-retry": "false"}), "fatal"),
        (Refusal(413), "overflow"),
        (Refusal(429, "Request too large for gpt-4o on tokens per min"), "overflow"),
        (Refusal(400, "Your input exceeds the context window of this model."), "overflow"),
    ],
)
async def test_each_refusal_is_one_request_classified_by_what_the_server_said(runs, route, step, kind):
    with Provider(step, then="Done.") as p:
        await runs(p.settings(**route))
    assert runs.failures == [kind]
    assert len(p.requests) == len(runs.logged(ev.ModelRequested))
    failed = runs.logged(ev.ModelFailed)[0]
    assert f"answered {step.status}: {step.message}" in failed.message and not failed.billed


def classified(status, body, headers=None, images=False):
    sent = Request("m", (), (), "", images=(0,) if images else ())
    attempt = RequestInfo(Route("direct", "llama-vision", ModelConfig(), "http://host/v1"), "host", "", sent)
    return refusal(Refused(status, body, headers or {}), attempt)


@pytest.mark.parametrize(
    "text",
    [
        "This model's maximum context length is 8192 tokens.",
        "prompt is too long: 210000 tokens > 200000 maximum",
        "the request exceeds the available context size, try increasing it",
        "prompt too long; exceeded max context length by 5 tokens",
        "Input length 9000 exceeds the maximum allowed input length of 8000 tokens",
        "The input token count (1200000) exceeds the maximum number of tokens allowed",
        "input length and `max_tokens` exceed context limit: 190000 + 64000 > 200000",
    ],
)
def test_an_overflow_is_known_in_each_servers_words(text):
    assert classified(400, text).kind == classified(500, text).kind == classified(200, text).kind == "overflow"


def test_a_wait_is_read_in_each_form():
    def wait(**headers):
        return classified(429, "", {name.replace("_", "-"): value for name, value in headers.items()}).retry_after

    assert wait(Retry_After="7") == 7
    assert wait(retry_after="7", retry_after_ms="250") == 0.25
    assert 3000 < wait(retry_after=formatdate(time.time() + 3600, usegmt=True)) <= 3600
    assert classified(429, '{"error": {"details": [{"retryDelay": "5.5s"}]}}').retry_after == 5.5
    assert [wait(retry_after=value) for value in ("soon", "nan", "-5", "9" * 400)] == [None, None, None, 1e9]


def test_a_passing_error_that_mentions_an_image_costs_no_image():
    assert classified(503, "The vision cluster is overloaded", images=True).kind == "transient"
    assert classified(500, "image input is not supported", images=True).kind == "bad_image"
    assert classified(404, "There is no llama-vision", images=True).kind == "fatal"
    assert classified(400, "Unknown revision of the API", images=True).kind == "fatal"


async def test_retry_after_is_honoured_as_a_logged_wait(runs, route):
    with Provider(Refusal(429, headers={"retry-after": "0.05"}), "Done.") as p:
        state = await runs(p.settings(**route, max_retry_wait=10))
    assert state.status == "done"
    assert [retry.wait for retry in runs.logged(ev.RetryScheduled)] == [0.05]


async def test_a_wait_past_the_cap_stops_a_run_that_resumes(runs):
    with Provider(Refusal(429, headers={"retry-after": "2592000"}), "Done.") as p:
        state = await runs(p.settings())
        assert state.status == "failed" and "2592000 s" in state.reason
        assert (await runs(resume=True)).status == "done"


async def test_retries_end(runs):
    with Provider(then=Refusal(503)) as p:
        state = await runs(p.settings(max_retries=2))
    assert (state.status, len(p.requests)) == ("failed", 3)


async def test_a_server_that_was_never_there_is_tried_once(runs, route):
    held, url = closed_port()
    with held:
        state = await runs({"model": {**route, "base_url": url}})
    assert runs.failures == ["fatal"]
    assert state.reason.startswith(f"Cannot reach {url}: connection refused.")


async def test_a_server_that_goes_away_is_waited_for(runs, route):
    with Provider("Done.") as p:
        async with runs.open(p.settings(**route, max_retries=2)):
            p.close()
            await runs.say("Again.")
    assert runs.failures == ["transient"] * 3


async def test_an_unknown_model_is_named(runs, route):
    with Provider(models=["other"]) as p:
        state = await runs(p.settings(**route))
    assert runs.failures == ["fatal"]
    assert "does not exist" in state.reason and "Check the model's name" in state.reason


@pytest.mark.parametrize(("typed", "meant"), [("cluade", "claude"), ("antropic/claude", "anthropic/claude")])
async def test_a_name_that_no_provider_has_gets_the_nearest_one(runs, typed, meant):
    state = await runs({"model": {"model_name": f"{typed}-sonnet-5-5"}})
    assert runs.failures == ["fatal"]
    assert state.reason == f"No provider is known for {typed}-sonnet-5-5.\nDid you mean -m {meant}-sonnet-5-5?"


async def test_a_wrong_path_or_a_web_page_points_at_the_base_url(runs):
    with Provider(Raw(b"<html>Welcome</html>", "text/html")) as p:
        for url in p.origin, p.url:
            state = await runs(p.settings(base_url=url))
            assert runs.failures == ["fatal"] and "ends in /v1" in state.reason


@pytest.mark.parametrize("ending", ["/", "/chat/completions", "?api-version=1"])
async def test_a_base_url_is_taken_as_people_write_it(runs, ending):
    with Provider("Done.") as p:
        assert (await runs(p.settings(base_url=p.url + ending))).status == "done"


async def test_a_parameter_that_litellm_refuses_is_not_retried(runs):
    with Provider() as p:
        settings = {
            "model_class": "litellm",
            "model_name": "openai/gpt-4o",
            "model_kwargs": {"reasoning_effort": "low"},
        }
        state = await runs(p.settings(**settings))
    assert runs.failures == ["fatal"] and "reasoning_effort" in state.reason


async def test_an_overflow_is_answered_by_compaction(runs, route):
    with Provider(*[sh(f"seq {n}000 {n}999") for n in range(1, 6)], then="Done.", window=5000) as p:
        state = await runs(p.settings(**route), {"tools": {"only": ["bash"]}, "context": {"summarize": False}})
    assert state.status == "done" and "overflow" in runs.failures and runs.logged(ev.ContextCompacted)
