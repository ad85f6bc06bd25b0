import json
import os

import pytest

from runtime.adapters.secrets.keys import key_file
from runtime.errors import InputError
from runtime.schemas import events as ev
from tests.models.runs import GEMINI, MESSAGES, ROUTES
from tests.program import sh
from tests.provider import Provider, Refusal

pytestmark = pytest.mark.anyio
CLAUDE = {"model": {"model_name": "anthropic/claude-sonnet-5-5"}}


def keys_seen(provider):
    return [h.get("x-api-key") or h.get("authorization", "").removeprefix("Bearer ") for h in provider.headers]


@pytest.mark.parametrize("key", ["sk-a-long-key-that-is-wrong", "sh0rt"])
async def test_a_wrong_key_is_named_but_never_shown(runs, route, monkeypatch, home, key):
    monkeypatch.setenv("RUNTIME_API_KEY", key)
    with Provider(keys=["right"]) as p:
        state = await runs(p.settings(**route))
    assert keys_seen(p) == [key]
    assert state.status == "failed" and state.reason.endswith("Check the key in RUNTIME_API_KEY.")
    assert key not in next(home.glob("runs/*/events.jsonl")).read_text()


async def test_a_server_that_wants_a_key_says_where_to_put_one(runs, route):
    with Provider(keys=["right"]) as p:
        state = await runs(p.settings(**route))
    assert runs.failures == ["fatal"] and "Set RUNTIME_API_KEY" in state.reason


async def test_a_key_that_cannot_be_a_header_is_refused(runs, monkeypatch):
    monkeypatch.setenv("RUNTIME_API_KEY", "“sk-pasted”")
    with Provider() as p:
        state = await runs(p.settings())
    assert "RUNTIME_API_KEY holds a character" in state.reason and not p.requests


def test_a_missing_key_is_said_without_loading_litellm(cli):
    with Provider() as p:
        env = {"PYTHONPROFILEIMPORTTIME": "1", "ANTHROPIC_API_BASE": p.origin}
        done = cli("start", "Go.", "-m", "anthropic/claude-sonnet-5-5", env=env, code=1)
    assert "Set ANTHROPIC_API_KEY" in done.stderr
    assert "litellm._" not in done.stderr and not p.requests


@pytest.mark.parametrize("prefix", ["", "openai/", "anthropic/", "gemini/", "hosted_vllm/", "ollama_chat/", "groq/"])
@pytest.mark.parametrize("model_class", ["direct", "litellm"])
async def test_no_other_providers_key_goes_to_a_base_url(runs, monkeypatch, model_class, prefix):
    for name in "OPENAI", "ANTHROPIC", "GEMINI", "GOOGLE", "HOSTED_VLLM", "OLLAMA", "GROQ":
        monkeypatch.setenv(f"{name}_API_KEY", "private")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "private")
    with Provider("Done.") as p:
        await runs(p.settings(model_class=model_class, model_name=f"{prefix}m", model_kwargs={"api_key": "private"}))
    assert p.headers and "private" not in json.dumps([p.headers, p.paths, p.requests])


async def test_a_saved_key_reaches_litellm_and_no_command(runs, monkeypatch):
    key_file().parent.mkdir()
    key_file().write_text('ANTHROPIC_API_KEY = "saved"\n')
    with Provider(sh("env"), "Done.", keys=["saved"]) as p:
        monkeypatch.setenv("ANTHROPIC_API_BASE", p.origin)
        assert (await runs(CLAUDE)).status == "done"
    assert "ANTHROPIC_API_KEY" not in os.environ and "ANTHROPIC_API_KEY" not in json.dumps(p.requests)


async def test_litellms_variables_reach_no_later_runs_commands(runs):
    with Provider(
        sh("true", thinking="It counts these tokens."), "Done.", sh("env | grep -c -e LITELLM -e TIKTOKEN"), "Done."
    ) as p:
        await runs(p.settings(**MESSAGES))
        await runs(p.settings())
    assert runs.logged(ev.ActionFinished)[0].outcome.output == "0\n"


async def test_a_key_in_model_kwargs_stays_with_its_provider(runs, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "anthropics")
    with Provider(Refusal(400)) as first, Provider("Done.") as second:
        monkeypatch.setenv("ANTHROPIC_API_BASE", second.origin)
        kwargs = {"api_key": "openais", "api_base": first.url}
        await runs({"model": {"model_name": "openai/m", "model_kwargs": kwargs, "fallbacks": ["claude-sonnet-5-5"]}})
    assert (keys_seen(first), keys_seen(second)) == (["openais"], ["anthropics"])


async def test_keys_rotate_on_a_limit_and_the_wait_comes_when_all_have_met_one(runs, monkeypatch):
    for name in "ABC":
        monkeypatch.setenv(name, f"key-{name}")
    slow, soon = (Refusal(429, headers={"retry-after": wait}) for wait in ("3600", "0.005"))
    with Provider(slow, sh("true"), soon, slow, Refusal(402), "Done.") as p:
        table = {"base_url": p.url, "api_key_env": ["A", "UNSET", "B", "C"], "models": {"default": "big"}}
        state = await runs({"model": {"model_name": "mine"}, "providers": {"mine": table}})
    assert state.status == "done" and p.requests[0]["model"] == "big"
    assert keys_seen(p) == [f"key-{name}" for name in "ABBCAB"]
    assert [retry.wait for retry in runs.logged(ev.RetryScheduled)] == [0.005]


async def test_a_providers_numbered_keys_rotate(runs, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "one")
    monkeypatch.setenv("ANTHROPIC_API_KEY_2", "two")
    with Provider(Refusal(429), "Done.") as p:
        monkeypatch.setenv("ANTHROPIC_API_BASE", p.origin)
        await runs(CLAUDE)
    assert keys_seen(p) == ["one", "two"]


@pytest.mark.parametrize(("token", "sent"), [("", ""), ("mine", "mine")])
async def test_an_api_base_needs_no_key_and_takes_a_token(runs, monkeypatch, token, sent):
    if token:
        monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", token)
    with Provider("Done.") as p:
        await runs(CLAUDE, {"model": {"model_kwargs": {"api_base": p.origin}}})
    assert keys_seen(p) == [sent]


@pytest.mark.parametrize("route", [*ROUTES.values(), GEMINI], ids=[*ROUTES, "gemini"])
async def test_a_redirect_takes_neither_key_nor_conversation_elsewhere(runs, route):
    with Provider() as elsewhere, Provider(Refusal(307, headers={"location": elsewhere.url}), strict=False) as p:
        state = await runs(p.settings(**route))
    assert not elsewhere.requests
    assert runs.failures == ["fatal"] and f"It points to {elsewhere.url}" in state.reason


async def test_a_proxy_gets_nothing_that_is_meant_for_this_machine(runs, route, monkeypatch):
    with Provider() as proxy, Provider("Done.") as p:
        for name in "no_proxy", "NO_PROXY":
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.origin)
        await runs(p.settings(**route))
    assert p.requests and not proxy.requests


@pytest.mark.parametrize("fallback", ["other/m", "anthropic/claude-sonnet-5-5"])
async def test_headers_and_secrets_in_model_kwargs_stay_with_their_provider(runs, monkeypatch, fallback):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "anthropics")
    kwargs = {"extra_headers": {"x-gateway": "private"}, "extra_body": {"token": "private"}, "max_tokens": 99}
    with Provider(Refusal(400), strict=False) as first, Provider("Done.", strict=False) as second:
        monkeypatch.setenv("ANTHROPIC_API_BASE", second.origin)
        providers = {"mine": {"base_url": first.url, "models": {"default": "m"}}, "other": {"base_url": second.url}}
        await runs(
            {"model": {"model_name": "mine", "model_kwargs": kwargs, "fallbacks": [fallback]}, "providers": providers}
        )
    assert first.headers[0]["x-gateway"] == first.requests[0]["token"] == "private"
    assert second.requests[0]["max_tokens"] == 99 and "private" not in json.dumps([second.headers, second.requests])


@pytest.mark.parametrize(("name", "kept"), [("gpt-4o", True), ("anthropic/claude-sonnet-5-5", False)])
async def test_a_key_in_model_kwargs_does_not_follow_a_switch_of_provider(runs, monkeypatch, name, kept):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "anthropics")
    with Provider(then="Done.") as p:
        monkeypatch.setenv("OPENAI_BASE_URL", p.url)
        monkeypatch.setenv("ANTHROPIC_API_BASE", p.origin)
        async with runs.open({"model": {"model_name": "openai/m", "model_kwargs": {"api_key": "openais"}}}) as run:
            await run.configure({"model": {"model_name": name}})
            await runs.say("Again.")
    assert keys_seen(p) == ["openais", "openais" if kept else "anthropics"]


async def test_one_providers_gateway_is_not_sent_anothers_key_until_it_is_named_for_that_one(runs, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "anthropics")
    with Provider(then="Done.") as gateway, Provider(then="Done.") as anthropic:
        monkeypatch.setenv("ANTHROPIC_API_BASE", anthropic.origin)
        async with runs.open({"model": {"model_name": "openai/m", "model_kwargs": {"api_base": gateway.url}}}) as run:
            claude = {"model_name": "anthropic/claude-sonnet-5-5"}
            with pytest.raises(InputError, match="your key for anthropic"):
                await run.configure({"model": claude})
            await run.configure({"model": claude | {"model_kwargs": {"api_base": None}}})
            await runs.say("Again.")
    assert "anthropics" not in keys_seen(gateway) and keys_seen(anthropic) == ["anthropics"]
