import json

import msgspec
import pytest

from runtime.schemas import events as ev
from tests.models.runs import MESSAGES, RESPONSES, stream
from tests.program import sh
from tests.provider import Answer, Call, Provider, Raw, Refusal

pytestmark = pytest.mark.anyio
signed = pytest.mark.parametrize("route", [MESSAGES, RESPONSES], ids=["messages", "responses"])


def thoughts(request):
    return [number for number in range(9) if f"Thought {number}." in json.dumps(request)]


def thinking(number, **more):
    return sh(f"echo {number}", thinking=f"Thought {number}.", **more)


async def test_reasoning_is_stored_once_and_goes_back_whole_even_after_a_resume(runs, route):
    with Provider(thinking(1), thinking(2, text="So."), Refusal(400), "Done.") as p:
        await runs(p.settings(**route))
        assert runs.replies[0].thinking == "Thought 1."
        assert msgspec.json.encode(runs.replies[0]).count(b"Thought 1.") == 1
        assert (await runs(resume=True)).status == "done"
    assert list(map(thoughts, p.requests)) == [[], [1], [1, 2], [1, 2]]


async def test_reasoning_goes_only_to_the_model_that_made_it(runs, route):
    with Provider(*map(thinking, range(4)), "Done.") as p:
        await runs(p.settings(**route, alternatives=[route["model_name"] + "-mini"]))
    assert list(map(thoughts, p.requests)) == [[], [], [0], [1], [0, 2]]


async def test_a_run_moves_between_all_three_apis(runs):
    script = [step for number in range(4) for step in (thinking(number), "Done.")]
    with Provider(*script) as p:
        async with runs.open(p.settings(**MESSAGES)) as run:
            for route in RESPONSES, {"model_class": "direct", "model_name": "fake"}, MESSAGES:
                await run.configure({"model": route})
                assert (await runs.say("More.")).status == "done"
    assert [path.rpartition("/")[2] for path in p.paths[::2]] == ["messages", "responses", "completions", "messages"]
    assert list(map(thoughts, p.requests[1::2])) == [[0], [1], [2], [0, 3]]


@signed
@pytest.mark.parametrize("edit", ["drop", "tools", "system", "compact"])
async def test_signed_reasoning_is_dropped_when_its_prefix_changes(runs, route, edit):
    with Provider(thinking(1), thinking(2), "Done.", thinking(3), "Done.") as p:
        async with runs.open(p.settings(**route), {"context": {"summarize": False}}) as run:
            match edit:
                case "drop":
                    run.post(ev.MessageDropped(run.history.messages[2].seq))
                case "compact":
                    run.post(ev.CompactionRequested())
                case "tools":
                    await run.configure({"tools": {"only": ["bash"]}})
                case "system":
                    await run.configure({"agent": {"system_template": "Be thorough."}})
            await runs.say("More.")
    assert runs.failures == []
    assert list(map(thoughts, p.requests[-2:])) == [[], [3]]


@pytest.mark.parametrize(
    "message",
    [
        "messages.1.content.0: This `thinking` block is bound to a different conversation",
        "The encrypted content for item rs_1 could not be verified.",
    ],
)
async def test_reasoning_that_is_refused_is_left_out_from_then_on(runs, route, message):
    with Provider(thinking(1), Refusal(400, message), thinking(2), "Done.") as p:
        state = await runs(p.settings(**route))
    assert (state.status, runs.failures) == ("done", ["stale_reasoning"])
    assert list(map(thoughts, p.requests)) == [[], [1], [], [2]]


async def test_thinking_without_its_signature_is_kept_for_people_but_not_sent(runs):
    with Provider(thinking(1, signed=False), "Done.") as p:
        await runs(p.settings(**MESSAGES))
    assert runs.replies[0].thinking == "Thought 1." and thoughts(p.requests[1]) == []


@signed
async def test_signed_thinking_that_quotes_a_key_is_not_sent_back_masked(runs, route, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", key := "marker0abcdefghijklmnop")
    with Provider(sh("true", thinking=f"It is {key}."), "Done.") as p:
        assert (await runs(p.settings(**route))).status == "done"
    assert len(p.requests) == 2 and "It is" not in json.dumps(p.requests[1])


async def test_several_thinking_blocks_keep_their_order_and_their_own_signatures(runs):
    blocks = [
        {"type": "thinking", "thinking": "First.", "signature": "one"},
        {"type": "redacted_thinking", "data": "hidden"},
        {"type": "thinking", "thinking": "", "signature": "two"},
        {"type": "text", "text": "Between."},
        {"type": "thinking", "thinking": "Last.", "signature": "three"},
        {"type": "text", "text": "Done."},
    ]
    events = [{"type": "message_start", "message": {"id": "msg_1", "usage": {"input_tokens": 1}}}]
    for index, block in enumerate(blocks):
        streamed = [key for key in ("thinking", "signature", "text") if block.get(key)]
        deltas = [{"type": f"{key}_delta", key: block[key]} for key in streamed]
        events += [
            {"type": "content_block_start", "index": index, "content_block": block | dict.fromkeys(streamed, "")},
            *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
            {"type": "content_block_stop", "index": index},
        ]
    events += [{"type": "message_delta", "delta": {"stop_reason": "end_turn"}}, {"type": "message_stop"}]
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    with Provider(Raw(body.encode()), "Done.", strict=False) as p:
        async with runs.open(p.settings(**MESSAGES)):
            await runs.say("More.")
    assert p.requests[1]["messages"][1]["content"] == blocks


async def test_responses_are_asked_to_store_nothing(runs):
    with Provider("Done.") as p:
        await runs(p.settings(**RESPONSES))
    assert (p.requests[0]["store"], p.requests[0]["include"]) == (False, ["reasoning.encrypted_content"])


async def test_a_calls_own_fields_go_back(runs):
    extra = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    with Provider(Answer(calls=[Call("bash", {"command": "true"}, extra=extra)]), "Done.") as p:
        await runs(p.settings())
    assert extra.items() <= p.requests[1]["messages"][2]["tool_calls"][0].items()


async def test_reasoning_details_are_put_together_block_by_block(runs):
    text = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
    hidden = {"type": "reasoning.encrypted", "data": "eA==", "index": 0}
    deltas = [{"reasoning": part, "reasoning_details": [text | {"text": part}]} for part in ("One ", "two.")]
    deltas += [{"reasoning_details": [text | {"signature": "sig"}, hidden, text | {"text": "Never signed."}]}]
    with Provider(stream(*deltas, {"content": "Done."}), "Done.", strict=False) as p:
        async with runs.open(p.settings()):
            await runs.say("More.")
    assert p.requests[1]["messages"][2] == {
        "role": "assistant",
        "content": "Done.",
        "reasoning_details": [text | {"text": "One two.", "signature": "sig"}, hidden],
    }
