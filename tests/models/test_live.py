"""A real llama.cpp server, with any chat model: RUNTIME_TEST_LLAMA=http://127.0.0.1:8080/v1."""

import os

import pytest

URL = os.environ.get("RUNTIME_TEST_LLAMA")
pytestmark = [pytest.mark.anyio, pytest.mark.skipif(not URL, reason="RUNTIME_TEST_LLAMA names no server.")]


@pytest.mark.parametrize("model_class", ["direct", "messages", "responses"])
async def test_a_conversation_goes_on_across_a_resume(runs, model_class):
    kwargs = {"temperature": 0, "max_tokens": 200}
    model = {
        "model_name": "any",
        "model_class": model_class,
        "base_url": URL,
        "dialect": "text",
        "model_kwargs": kwargs,
    }
    state = await runs({"model": model}, task="What is the capital of France? One word.")
    assert "Paris" in state.answer and state.spend.usage.output and state.setup.model("any").context_window
    async with runs.open(resume=True):
        assert "Rome" in (await runs.say("And of Italy?")).answer
