"""Logs that the first release wrote through litellm, against the fake provider, go on over the direct transports."""

import json
import shutil
from pathlib import Path

import pytest

import runtime
from runtime.adapters.models.router import Router
from runtime.adapters.secrets.keys import Secrets
from runtime.core.fold import fold
from runtime.core.request import build
from runtime.schemas import events as ev
from tests.provider import Provider

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["messages", "responses"])
def log(request):
    return Path(__file__).with_name("released") / f"{request.param}.jsonl"


@pytest.fixture
def provider(monkeypatch):
    with Provider("Again.") as p:
        for name in "ANTHROPIC", "OPENAI":
            monkeypatch.setenv(f"{name}_API_KEY", "key")
            monkeypatch.setenv(f"{name}_BASE_URL", p.url)
        yield p


async def test_their_signed_reasoning_goes_back_and_is_accepted(log, provider):
    """The provider checks each signature against all that came before it, as litellm had sent that."""
    events = (await runtime.load(log)).events
    run = fold([*events, ev.UserMessage("More.", seq=len(events) + 1)])
    router = Router(Secrets(), None)
    router.configure(run.state.config)
    await router.complete(build(run.state, run.history, run.state.config.model.model_name), run.state, lambda _: None)
    await router.close()
    sent = json.dumps(provider.requests[0])
    assert provider.paths == [f"/v1/{log.stem}"] and provider.headers[0]["user-agent"].startswith("runtime/")
    assert all(f"Thought {number}." in sent for number in (1, 2, 3))
    assert log.stem == "messages" or ('"commentary"' in sent and '"final_answer"' in sent)


async def test_they_resume(log, provider, home, workspace):
    name = (await runtime.load(log)).events[0].run
    (home / "runs" / name).mkdir(parents=True)
    shutil.copy(log, home / "runs" / name / "events.jsonl")
    async with runtime.Agent({"environment": {"cwd": str(workspace)}}).resume(name) as run:
        run.send("More.")
        assert (await run.rest()).answer == "Again."
    assert len(provider.requests) == 1
