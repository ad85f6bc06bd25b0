import os
from unittest.mock import patch

import pytest

from runtime.adapters.models import prices
from runtime.adapters.models.litellm.server import SWITCHES
from runtime.adapters.models.route import route
from runtime.adapters.models.router import describe
from runtime.adapters.secrets.keys import Secrets
from runtime.schemas.config import Config, ModelConfig, ModelInfo
from runtime.schemas.messages import Usage
from tests.models.runs import MESSAGES, stream
from tests.program import sh
from tests.provider import Answer, Provider

PROVIDERS = (
    "anthropic",
    "openai",
    "gemini",
    "deepseek",
    "mistral",
    "xai",
    "groq",
    "moonshot",
    "together_ai",
    "dashscope",
)
STRIDE = 3
USAGES = Usage(900, 300), Usage(1000, 500, 20_000, 3000), Usage(150_000, 800, 140_000, 5000)


def way(name, **model):
    return route(Config(model=ModelConfig(name, **model)), name, Secrets())


def known(name, **model):
    return describe(Config(model=ModelConfig(name, "deterministic", **model)), Secrets())[name]


@pytest.mark.slow
@pytest.mark.parametrize("service_tier", [None, "flex"])
def test_costs_agree_with_litellms_calculator(service_tier):
    with patch.dict(os.environ, SWITCHES):
        import litellm
    names = [
        name if "/" in name else f"{row['litellm_provider']}/{name}"
        for name, row in litellm.model_cost.items()
        if row.get("litellm_provider") in (("openai",) if service_tier else PROVIDERS)
        and row.get("mode") in ("chat", "responses")
        and (row.get("input_cost_per_token") or row.get("tiered_pricing"))
        and not {"off_peak_pricing", "scheduled_pricing"} & row.keys()  # those depend on the clock
    ]
    differences = []
    for name in names[::STRIDE]:
        ours = way(name, model_kwargs={"service_tier": service_tier})
        for usage in USAGES:
            details = {"cached_tokens": usage.cache_read, "cache_creation_tokens": usage.cache_write}
            counted = litellm.Usage(
                usage.prompt, usage.output, usage.prompt + usage.output, prompt_tokens_details=details
            )
            theirs = litellm.cost_per_token(
                name, custom_llm_provider=ours.provider, usage_object=counted, service_tier=service_tier
            )
            if prices.cost(ours, usage) != pytest.approx(sum(theirs)):
                differences.append((name, usage, prices.cost(ours, usage), sum(theirs)))
    assert len(names) > 40 * STRIDE
    assert not differences, "\n".join(map(str, differences))


def test_a_name_is_found_with_its_prefix_or_by_its_alias_but_not_under_another_provider():
    assert known("gpt-5.4") == known("openai/gpt-5.4") == known("openai/responses/gpt-5.4") != ModelInfo()
    assert known("bedrock/claude-opus-latest").input_price
    assert known("ollama_chat/gpt-5.4") == known("sample_spec") == known("my-model") == ModelInfo()


def test_the_users_own_figures_win_and_zero_is_a_price():
    assert known("gpt-5.4", input_price=0, output_price=2, context_window=8000) == ModelInfo(8000, 0, 2)
    assert prices.cost(way("gpt-5.4", input_price=1, output_price=2), Usage(300_000, 500_000, 700_000)) == 2
    assert prices.cost(way("my-model", input_price=1), Usage(1, 1)) is None


@pytest.mark.anyio
async def test_a_run_pays_for_each_bucket_once(runs):
    with Provider(Answer("Done.", usage={"input": 100, "output": 20, "cache_read": 3000, "cache_write": 400})) as p:
        state = await runs(p.settings(**MESSAGES))
    row = way(MESSAGES["model_name"]).row
    rates = [row[key] for key in (prices.INPUT, prices.OUTPUT, prices.CACHE_READ, prices.CACHE_WRITE)]
    assert state.spend.total == pytest.approx(100 * rates[0] + 20 * rates[1] + 3000 * rates[2] + 400 * rates[3])


@pytest.mark.anyio
async def test_an_unlisted_model_runs_and_says_once_that_the_limit_cannot_hold(runs):
    with Provider("Done.") as p:
        state = await runs(p.settings(), {"agent": {"cost_limit": 3}})
    assert (state.status, state.spend.total) == ("done", None)
    assert ["cannot hold" in notice for notice in runs.run.notices] == [True]


@pytest.mark.anyio
@pytest.mark.parametrize("own_table", [True, False])
async def test_openrouters_own_figure_is_the_cost(runs, monkeypatch, own_table):
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 30, "cost": 0.25}
    monkeypatch.setenv("OPENROUTER_API_KEY", "key")
    with Provider(stream({"content": "Done."}, usage=usage), strict=False) as p:
        monkeypatch.setenv("OPENROUTER_API_BASE", p.url)
        tables = {"openrouter": {"base_url": p.url}} if own_table else {}
        state = await runs({"model": {"model_name": "openrouter/a/b"}, "providers": tables})
    assert (state.spend.total, state.spend.usage.input) == (0.25, 10)


@pytest.mark.parametrize(
    ("unlisted", "dearest"),
    [("anthropic/claude-sonnet-9", "claude-sonnet-4-6"), ("claude-haiku-9-20990101", "claude-haiku-4-5")],
)
def test_an_unlisted_hosted_model_has_its_familys_dearest_price(unlisted, dearest):
    info, listed = prices.info(way(unlisted)), prices.info(way(dearest))
    assert (info.input_price, info.output_price, info.estimated) == (listed.input_price, listed.output_price, True)
    assert prices.info(way("anthropic/unheard-of")).output_price >= prices.info(way("claude-fable-5")).output_price
    assert prices.info(way("azure/my-deployment")) == ModelInfo()
    assert prices.info(way("ollama_chat/llama9")) == prices.info(way(unlisted, base_url="http://a")) == ModelInfo()


@pytest.mark.anyio
async def test_the_cost_limit_holds_for_an_unlisted_hosted_model(runs):
    with Provider(then=sh("true", usage={"input": 150_000})) as p:
        model = {"model_name": "anthropic/claude-opus-9", "model_kwargs": {"api_base": p.url}}
        state = await runs({"model": model, "agent": {"cost_limit": 1}})
    assert (state.status, len(p.requests), state.spend.estimated) == ("limit", 2, True)
