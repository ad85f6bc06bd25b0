"""Local servers: their windows, their silent cuts, their tags and their lists of models."""

import json
from dataclasses import replace

import pytest

from runtime.adapters.models import think_tags
from runtime.adapters.models.overflow import is_overflow
from runtime.schemas import events as ev
from runtime.schemas.messages import Delta, Reply
from tests.program import sh
from tests.provider import Answer, Provider, Refusal
from tests.provider.script import as_answer

pytestmark = pytest.mark.anyio
SMALL = {"tools": {"only": ["bash"]}, "context": {"summarize": False}}
LISTED = {"/v1/models": {"data": [{"id": "qwen3:8b"}, {"id": "gemma:latest"}]}}
WINDOWS = {
    "/api/ps": {"models": [{"name": "other", "context_length": 99}, {"name": "fake:latest", "context_length": 4096}]},
    "/props": {"default_generation_settings": {"n_ctx": 4096}},
    "/api/v0/models": {"data": [{"id": "fake", "max_context_length": 131072, "loaded_context_length": 4096}]},
    "/v1/models": {"data": [{"id": "fake", "max_model_len": 4096}]},
}


@pytest.mark.parametrize("path", WINDOWS)
async def test_a_server_is_asked_for_its_window_so_that_no_request_is_too_large(runs, path):
    with Provider(*[sh(f"seq {n}000 {n}999") for n in range(1, 6)], "Done.", window=4096) as p:
        p.pages = {path: WINDOWS[path]}
        state = await runs(p.settings(), SMALL)
    assert (state.status, runs.failures, state.setup.model("fake").context_window) == ("done", [], 4096)


@pytest.mark.parametrize("page", [[1], {"data": [1, {"id": "fake", "max_model_len": "big"}]}, {"data": None}])
async def test_a_page_that_makes_no_sense_tells_no_window(runs, page):
    with Provider("Done.") as p:
        p.pages = dict.fromkeys(WINDOWS, page)
        state = await runs(p.settings())
    assert (state.status, state.setup.model("fake").context_window) == ("done", None)


async def test_a_window_is_kept_across_a_switch_of_model_and_asked_for_again_on_a_resume(runs):
    with Provider(then="Done.") as p:
        p.pages = {"/props": WINDOWS["/props"]}
        async with runs.open(p.settings()) as run:
            for name in "other", "fake":
                await run.configure({"model": {"model_name": name}})
                assert (await runs.say("More.")).setup.model(name).context_window == 4096
        p.pages = {"/props": {"default_generation_settings": {"n_ctx": 8192}}}
        async with runs.open(resume=True) as run:
            assert run.state.setup.model("fake").context_window is None
            assert (await runs.say("More.")).setup.model("fake").context_window == 8192


async def test_the_users_own_window_stands(runs):
    with Provider("Done.") as p:
        p.pages = WINDOWS
        assert (await runs(p.settings(context_window=9000))).setup.model("fake").context_window == 9000


async def test_a_reply_to_a_prompt_that_was_cut_is_discarded(runs, workspace):
    def answer(body):
        tokens = len(json.dumps(body)) // 4
        return replace(as_answer(sh("touch ran") if tokens > 4090 else "Done."), usage={"input": min(tokens, 4090)})

    with Provider(sh("seq 4900"), then=answer) as p:
        state = await runs(p.settings(), SMALL)
    assert (state.answer, runs.failures) == ("Done.", ["overflow"]) and not (workspace / "ran").exists()
    assert "OLLAMA_CONTEXT_LENGTH" in runs.logged(ev.ModelFailed)[0].message
    assert state.setup.model("fake").context_window == 4096


async def test_text_that_takes_few_tokens_is_not_taken_for_a_cut(runs):
    with Provider(Answer("Done.", usage={"input": 2500})) as p:
        assert (await runs(p.settings(), SMALL, task="=" * 100_000)).status == "done"
    assert not runs.failures


@pytest.mark.parametrize(
    "message",
    [
        "Trying to keep the first 9000 tokens when context the overflows.",
        "the model is loaded with context length of only 8192 tokens",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096. Given: 5000 `inputs` tokens",
        "`inputs` must have less than 4096 tokens. Given: 5000",
        "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
        "Requested tokens (9000) exceed context window of 8192",
        "Your request exceeded model token limit: 262144",
        "Range of input length should be [1, 129024]",
        "too many tokens: total number of tokens in the prompt cannot exceed 4081",
        "Prompt contains 40000 tokens, too large for model with 32768 maximum",
        "Please reduce the length of the messages or completion.",
        "Prompt exceeds max length",
        "prompt token count of 9000 exceeds the limit of 8192",
        "The conversation does not fit in the model",
        "n_prompt_tokens 9000 >= n_ctx 8192",
        "no user query found in messages",
        "Total tokens of image and text exceed max message tokens.",
        "The prompt (length 5000) is longer than the maximum model length. The number of image tokens depends on size.",
        "max_tokens must be at least 1, got -523.",
        "too many total text bytes: 9500000 > 9000000",
        "input characters limit is 393216",
        "Prompt too long. See https://example.com/quota",
    ],
)
def test_an_overflow_is_known_by_what_it_means(message):
    assert is_overflow(message)


@pytest.mark.parametrize(
    "message",
    [
        "max_tokens: 200000 > 64000, which is the maximum allowed number of output tokens",
        "max_tokens is too large: 50000. This model supports at most 16384 completion tokens.",
        "context deadline exceeded",
        "Request exceeds your limit of 6000 tokens per minute",
        "messages.0.content.1.image.source: image exceeds 5 MB maximum size",
        "Invalid 'messages[2].tool_calls[0].id': string too long. Expected maximum length 40.",
        "Unknown parameter: num_ctx",
        "Invalid token",
        "`max_tokens` must be less than or equal to `8192`, which is less than the `context_window` for this model",
        "max_tokens must be at least 1, got -1.",
        "Too many tokens, please wait before trying again.",
        "failed to create context with n_ctx = 131072",
        "The request queue is full, max size 100",
        "Request took too long to process, limit is 60s",
        "You have exceeded your monthly token limit",
        "prompt_cache_key: string too long. Expected a string with maximum length 64",
        "Request Header Or Cookie Too Large",
    ],
)
def test_other_limits_are_no_overflow(message):
    assert not is_overflow(message)


@pytest.mark.parametrize(
    ("text", "thinking", "said"),
    [
        ("<think>a</think>\n\nb", "a", "b"),
        ("<think>a</think><think>b</think> <think>c", "abc", ""),
        ("<think>a `</think>` b</think>c", "a `</think>` b", "c"),
        ("\n<think>never closed", "never closed", ""),
        ("the template opened it\n</think>\nb", "the template opened it\n", "b"),
        ("So. <think>a. </think> b", "So. <think>a. ", "b"),
        ("So.\n<think>\n```bash\nrm a\n```\n</think>\nb", "\n```bash\nrm a\n```\n", "So.\nb"),
        *(
            (text, "", text)
            for text in ("It ends at </think> or `</think>`.", "```\n<think>a</think>\n```", "Use <think> tags.")
        ),
    ],
)
def test_tagged_text_is_reasoning_unless_it_is_quoted(text, thinking, said):
    reply = think_tags.separated(Reply(text))
    assert (reply.thinking, reply.text) == (thinking, said)


@pytest.mark.parametrize("size", [1, 3, 100])
@pytest.mark.parametrize(
    ("text", "shown"), [(" <think>a < b</think>\n c d", ["a < b", "c d"]), ("<b> c", ["", "<b> c"])]
)
def test_tagged_text_streams_as_thinking_however_it_is_split(size, text, shown):
    deltas = []
    emit = think_tags.Streamed(deltas.append)
    for at in range(0, len(text), size):
        emit(Delta("text", text[at : at + size]))
    assert ["".join(delta.text for delta in deltas if delta.kind == kind) for kind in ("thinking", "text")] == shown


async def test_a_command_that_was_only_thought_of_does_not_run(runs, workspace):
    with Provider("<think>\n```bash\ntouch ran\n```\n</think>\nNo need.") as p:
        state = await runs(p.settings(dialect="text"))
    assert state.answer == "No need." and not (workspace / "ran").exists()


async def test_a_model_without_tool_calling_is_told_of_the_text_dialect(runs):
    with Provider(Refusal(400, "library/tiny:latest does not support tools")) as p:
        assert "model.dialect=text" in (await runs(p.settings())).reason


async def test_a_mistyped_name_gets_the_one_that_the_server_has(runs):
    with Provider(models=["qwen3:8b"]) as p:
        p.pages = LISTED
        assert (await runs(p.settings(model_name="qwen3-8b"))).reason.endswith("Did you mean qwen3:8b?")


def test_setup_and_slash_model_list_the_servers_models_and_catch_a_slip(cli):
    with Provider() as p:
        p.pages = LISTED
        said = cli("config", "setup", input=f"8\n{p.url}\nqwen3-8b\nqwen3:8b\n\n").stderr
        assert "qwen3:8b, gemma:latest" in said and "Did you mean qwen3:8b?" in said
        done = cli("start", "--lines", input="/model\n/model local/gema\n/model local/gemma\n", code=None)
    said = done.stdout + done.stderr
    assert "The model is local/qwen3:8b" in said and "Did you mean local/gemma:latest?" in said
    assert "is now local/gemma." in said and "is now local/gema." not in said


def test_config_check_reports_on_one_request_and_runs_nothing(cli, workspace):
    with Provider(sh("touch ran"), "I would rather not.", Refusal(401)) as p:
        p.pages = WINDOWS
        check = "config", "check", "-m", "fake", "--base-url", p.url
        report = cli.json(*check, "--json", "-c", "model.input_price=1", "-c", "model.output_price=2")
        assert (report["url"], report["context_window"], report["output_price"]) == (p.url, 4096, 2)
        assert report["seconds"] > 0 and len(p.requests) == 1 and not (workspace / "ran").exists()
        assert "model.dialect text" in cli(*check, code=1).stderr
        assert "RUNTIME_API_KEY" in cli(*check, code=1).stderr
