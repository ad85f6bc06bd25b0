"""What the direct transport sends to hosted providers, checked against their own SDKs' types."""

import json
from collections.abc import Iterator

import pytest
from pydantic import TypeAdapter

from runtime.adapters.models.route import route
from runtime.adapters.secrets.keys import Secrets
from runtime.cli.onboarding.firstrun import PROVIDERS
from runtime.schemas.config import Config, ModelConfig
from tests.models.runs import MESSAGES, RESPONSES, events
from tests.program import call, sh
from tests.provider import Provider, Raw

pytestmark = pytest.mark.anyio
CLAUDE, GPT = "anthropic/claude-sonnet-5-5", "openai/gpt-6.2-sol"
SUMMARIZED = {"type": "adaptive", "display": "summarized"}


def hosted(p, name, kwargs=(), **model):
    return {"model": {"model_name": name, "model_kwargs": {"api_base": p.url, **dict(kwargs)}, **model}}


def listed(value):
    """pydantic checks an `Iterable` only as it is read, and drops the keys that a type lacks."""
    if isinstance(value, dict):
        return {key: listed(item) for key, item in value.items()}
    return list(map(listed, value)) if isinstance(value, list | Iterator) else value


@pytest.mark.slow
@pytest.mark.parametrize("name", [CLAUDE, GPT])
async def test_each_body_is_of_its_sdks_type(runs, workspace, name):
    import PIL.Image

    if name == CLAUDE:
        from anthropic.types.message_create_params import MessageCreateParamsStreaming as Body
    else:
        from openai.types.responses.response_create_params import ResponseCreateParamsStreaming as Body
    PIL.Image.new("RGB", (4, 4)).save(workspace / "a.png")
    kwargs = {"max_tokens": 9000, "parallel_tool_calls": False, "tool_choice": "auto", "user": "ann"}
    with Provider(sh("true", text="So.", thinking="Hm."), call("read_file", path="a.png"), "Done.") as p:
        assert (await runs(hosted(p, name, kwargs, reasoning="high"))).status == "done"
    adapter = TypeAdapter(Body)
    assert "base64" in json.dumps(p.requests[-1])
    assert [listed(adapter.validate_python(body)) for body in p.requests] == p.requests


@pytest.mark.parametrize(
    ("name", "level", "sent"),
    [
        (CLAUDE, "", {"thinking": SUMMARIZED, "output_config": None}),
        (CLAUDE, "max", {"thinking": SUMMARIZED, "output_config": {"effort": "max"}}),
        (CLAUDE, "off", {"output_config": {"effort": "low"}}),  # it always thinks
        ("anthropic/claude-opus-9", "", {"thinking": SUMMARIZED}),
        ("anthropic/claude-sonnet-5", "off", {"thinking": {"type": "disabled"}}),
        ("anthropic/claude-haiku-4-5", "", {"thinking": None}),
        ("anthropic/claude-haiku-4-5", "low", {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        (GPT, "", {"reasoning": {"summary": "auto"}, "store": False}),
        ("openai/gpt-5.6", "max", {"reasoning": {"summary": "auto", "effort": "xhigh"}}),
        ("openai/gpt-5.6", "off", {"reasoning": {"effort": "none"}}),
        ("openai/gpt-4o", "high", {"reasoning": None, "include": None}),
        ("deepseek/deepseek-v4-pro", "off", {"thinking": {"type": "disabled"}, "reasoning_effort": None}),
        ("mistral/mistral-medium-latest", "medium", {"reasoning_effort": "high", "stream_options": None}),
        ("openai/qwen3", "low", {"reasoning_effort": "low", "model": "qwen3"}),
    ],
)
async def test_reasoning_is_asked_for_as_each_model_takes_it(runs, name, level, sent):
    with Provider("Done.", strict=False) as p:
        await runs(hosted(p, name, reasoning=level))
    assert {key: p.requests[0].get(key) for key in sent} == sent


@pytest.mark.parametrize(
    ("name", "variable", "path"),
    [
        (CLAUDE, "ANTHROPIC_BASE_URL", "/v1/messages"),
        ("claude-sonnet-9", "ANTHROPIC_API_BASE", "/v1/messages"),
        (GPT, "OPENAI_BASE_URL", "/v1/responses"),
        ("gpt-4o", "OPENAI_API_BASE", "/v1/responses"),
        ("openai/qwen3", "OPENAI_BASE_URL", "/v1/chat/completions"),
        *(
            (f"{provider}/a/b", f"{provider.upper()}_API_BASE", "/v1/chat/completions")
            for provider in ("deepseek", "groq", "mistral", "openrouter", "xai")
        ),
    ],
)
async def test_a_provider_is_reached_directly_at_its_variables_address(runs, monkeypatch, name, variable, path):
    with Provider("Done.", keys=["key"]) as p:
        monkeypatch.setenv(variable, p.origin if "ANTHROPIC" in variable else p.url)
        monkeypatch.setenv(variable.partition("_")[0] + "_API_KEY", "key")
        assert (await runs({"model": {"model_name": name}})).status == "done"
    assert (p.paths, p.requests[0]["model"]) == ([path], name.split("/", 1)[-1])
    assert p.headers[0]["user-agent"].startswith("runtime/")


@pytest.mark.parametrize("provider", PROVIDERS, ids=lambda provider: provider.name)
def test_each_default_model_has_a_window_and_a_sensible_price(provider):
    row = route(Config(model=ModelConfig(provider.model)), provider.model, Secrets()).row
    assert row["max_input_tokens"] >= 128_000 and 0 < row["output_cost_per_token"] <= 15e-6


async def test_openai_gets_loose_tools_and_one_cache_key_for_a_run(runs):
    with Provider(sh("true"), "Done.") as p:
        await runs(hosted(p, GPT))
    assert [body["prompt_cache_key"] for body in p.requests] == [runs.run.id] * 2
    assert {tool["strict"] for tool in p.requests[0]["tools"]} == {False}


async def test_a_gateway_without_responses_is_sent_chat_completions(runs):
    with Provider(Raw(b'{"detail": "Not Found"}', "application/json", 404), sh("true"), "Done.") as p:
        assert (await runs(hosted(p, GPT))).status == "done"
    assert [path.rpartition("/")[2] for path in p.paths] == ["responses", "completions", "completions"]


@pytest.mark.parametrize("name", [CLAUDE, GPT])
async def test_drop_params_drops_what_a_model_does_not_take_and_says_so(runs, caplog, name):
    with Provider("Done.") as p:
        await runs(hosted(p, name, {"drop_params": True, "temperature": 0, "seed": 1}))
    assert not {"temperature", "seed"} & p.requests[0].keys() and len(caplog.messages) == 2


async def test_a_responses_reply_goes_back_item_by_item_with_its_phases(runs):
    items = [
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "one"},
        {"type": "message", "role": "assistant", "content": "First.", "phase": "commentary"},
        {"type": "reasoning", "id": "rs_2", "summary": [], "encrypted_content": "two"},
        {"type": "message", "role": "assistant", "content": "Last.", "phase": "final_answer"},
    ]
    output = [item | {"content": [{"text": item["content"]}]} if "phase" in item else item for item in items]
    whole = json.dumps({"object": "response", "status": "completed", "output": output})
    with Provider(Raw(whole.encode(), "application/json"), "Done.", strict=False) as p:
        async with runs.open(p.settings(**RESPONSES)):
            await runs.say("More.")
    assert runs.replies[0].text == "First.\n\nLast." and p.requests[1]["input"][2:-1] == items


async def test_thinking_between_two_calls_stays_between_them(runs):
    blocks = [
        {"type": "tool_use", "id": "a", "name": "bash", "input": {"command": "true"}},
        {"type": "thinking", "thinking": "And.", "signature": "one"},
        {"type": "tool_use", "id": "b", "name": "bash", "input": {"command": "echo"}},
    ]
    starts = [{"type": "content_block_start", "index": at, "content_block": block} for at, block in enumerate(blocks)]
    reply = events(*starts, {"type": "message_delta", "delta": {"stop_reason": "tool_use"}})
    with Provider(reply, "Done.", strict=False) as p:
        await runs(p.settings(**MESSAGES))
    assert p.requests[1]["messages"][1]["content"] == blocks
