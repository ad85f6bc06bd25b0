"""How a reply that did not end well is met, by each transport."""

import json

import pytest

from runtime.schemas import events as ev
from tests.models.runs import CHAT, DIRECT, GEMINI, LITELLM_MESSAGES, MESSAGES, RESPONSES, events, stream
from tests.program import sh
from tests.provider import Answer, Provider, Raw, Refusal

pytestmark = pytest.mark.anyio


async def test_a_refusal_runs_nothing_is_not_retried_and_counts(runs, route, workspace):
    with Provider(sh("touch ran", finish_reason="content_filter")) as p:
        state = await runs(p.settings(**route, input_price=1, output_price=1))
    assert (state.status, runs.failures) == ("failed", ["refused"]) and "refused" in state.reason
    assert not (workspace / "ran").exists() and state.spend.cost > 0


async def test_an_ending_that_nobody_knows_is_no_answer(runs, route):
    with Provider(Answer("Half", finish="unheard_of"), "Done.") as p:
        state = await runs(p.settings(**route))
    assert state.answer == "Done." and "unheard_of" in runs.logged(ev.ReplyRejected)[0].text


@pytest.mark.parametrize(
    ("route", "reason", "kind"),
    [
        (DIRECT, "insufficient_system_resource", "transient"),
        (CHAT, "insufficient_system_resource", "transient"),
        (MESSAGES, "model_context_window_exceeded", "overflow"),
        (LITELLM_MESSAGES, "model_context_window_exceeded", "overflow"),
    ],
)
async def test_a_reply_that_the_provider_broke_off_is_a_failed_attempt(runs, route, reason, kind):
    with Provider(sh("seq 900"), Answer("Half", finish=reason), then="Done.") as p:
        state = await runs(p.settings(**route))
    assert (state.answer, runs.failures) == ("Done.", [kind])


@pytest.mark.parametrize(
    ("reason", "answer"), [("SAFETY", None), ("MALFORMED_FUNCTION_CALL", "Done."), ("NEW", "Done.")]
)
async def test_geminis_own_reason_counts_and_not_litellms(runs, workspace, reason, answer):
    def gemini(part, reason):
        return events({"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": reason}]})

    call = {"functionCall": {"name": "bash", "args": {"command": "touch ran"}}}
    with Provider(gemini(call, reason), gemini({"text": "Done."}, "STOP"), strict=False) as p:
        state = await runs(p.settings(**GEMINI))
    assert state.answer == answer and not (workspace / "ran").exists()
    assert p.requests[0]["generationConfig"]["thinkingConfig"]["includeThoughts"]


@pytest.mark.parametrize(
    "endings",
    [
        [{"finish_reason": "stop"}, {"finish_reason": "content_filter"}, {"finish_reason": "stop"}],
        [{"finish_reason": "stop", "native_finish_reason": "SAFETY"}],
    ],
)
async def test_a_good_ending_does_not_hide_a_bad_one(runs, endings):
    with Provider(events(*({"choices": [{"delta": {"content": "So."}, **each}]} for each in endings))) as p:
        await runs(p.settings())
    assert runs.failures == ["refused"]


async def test_a_refusal_in_its_own_field_is_reported_in_its_own_words(runs):
    with Provider(stream({"refusal": "I cannot help."})) as p:
        state = await runs(p.settings())
    assert runs.failures == ["refused"] and "I cannot help." in state.reason


@pytest.mark.parametrize("reason", ["content_filter", "length", "unheard_of"])
async def test_a_summary_that_did_not_end_well_is_not_used(runs, reason):
    with Provider(sh("seq 900"), "Done.", Answer("I was say", finish=reason), "Done.") as p:
        async with runs.open(p.settings()) as run:
            run.post(ev.CompactionRequested())
            await run.rest()
            await runs.say("More.")
    assert runs.logged(ev.ContextCompacted) and "I was say" not in json.dumps(p.requests[-1])


@pytest.mark.parametrize(
    ("route", "error", "kind"),
    [
        (MESSAGES, {"type": "overloaded_error"}, "transient"),
        (MESSAGES, {"type": "rate_limit_error"}, "rate_limit"),
        (MESSAGES, {"type": "authentication_error"}, "fatal"),
        (RESPONSES, {"code": "insufficient_quota"}, "fatal"),
        (RESPONSES, {"code": "context_length_exceeded"}, "overflow"),
        (DIRECT, {"code": "tool_use_failed", "status_code": 400}, "transient"),
    ],
)
async def test_an_error_inside_a_stream_is_classified_like_any_other(runs, route, error, kind):
    with Provider(events({"type": "error", "error": error | {"message": "No."}}), then="Done.") as p:
        await runs(p.settings(**route))
    assert runs.failures == [kind]


async def test_a_call_that_the_server_itself_refused_is_tried_again(runs):
    with Provider(Refusal(400, "Failed to call a function.", "tool_use_failed"), "Done.") as p:
        assert (await runs(p.settings())).status == "done"


async def test_a_stream_that_ends_with_done_is_whole(runs):
    with Provider(Raw(b'data: {"choices": [{"delta": {"content": "Done."}}]}\n\ndata: [DONE]\n\n')) as p:
        assert (await runs(p.settings())).answer == "Done."


@pytest.mark.parametrize(
    "error",
    [
        {"type": "error", "message": "It broke."},
        {"code": 500, "message": "It broke."},
        {"detail": "It broke."},
        {"choices": [{"delta": {}, "error": {"message": "It broke."}}]},
        {"choices": None, "base_resp": {"status_code": 1013, "status_msg": "It broke."}},
    ],
)
async def test_done_does_not_make_a_reply_whole_after_an_error_of_any_form(runs, error):
    chunks = json.dumps({"choices": [{"delta": {"content": "Half"}}]}), json.dumps(error), "[DONE]"
    with Provider(Raw("".join(f"data: {chunk}\n\n" for chunk in chunks).encode()), "Done.") as p:
        assert (await runs(p.settings())).answer == "Done."
    assert "It broke" in runs.logged(ev.ModelFailed)[0].message


@pytest.mark.parametrize(
    ("event", "response"),
    [
        ({"type": "response.output_item.added", "item": {"type": "function_call", "name": "bash"}}, {}),
        ({"type": "response.output_item.done", "item": {"type": "message", "status": "incomplete"}}, {}),
        ({"type": "response.in_progress"}, {"incomplete_details": {"reason": "max_output_tokens"}}),
    ],
)
async def test_a_completed_response_with_a_part_missing_is_no_answer(runs, event, response):
    text = {"type": "response.output_text.delta", "delta": "Half"}
    with Provider(events(text, event, {"type": "response.completed", "response": response}), "Done.") as p:
        assert (await runs(p.settings(**RESPONSES))).answer == "Done."
