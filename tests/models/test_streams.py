import json

import pytest

from runtime.schemas import events as ev
from runtime.schemas.messages import Usage
from tests.models.runs import DIRECT, stream
from tests.program import sh
from tests.provider import Answer, Call, Provider, Raw

pytestmark = pytest.mark.anyio


async def test_a_task_is_done_over_one_connection(runs, route, workspace):
    calls = [Call("bash", {"command": "echo é > a"}), Call("bash", {"command": "cat a"})]
    with Provider(Answer("I will look.", calls, thinking="Write it, then read it."), sh("true"), "It says é.") as p:
        state = await runs(p.settings(**route))
    assert (state.status, state.step, runs.failures) == ("done", 3, [])
    assert (workspace / "a").read_text() == "é\n"
    assert "".join(delta.text for delta in runs.deltas if delta.kind == "text") == "I will look.It says é."
    assert "".join(delta.text for delta in runs.deltas if delta.kind == "thinking") == "Write it, then read it."
    assert len(p.posted_on) == 1


@pytest.mark.parametrize("fault", ["cut", "unfinished", "error", "empty", "silent"])
async def test_a_broken_stream_is_a_failed_attempt_and_nothing_of_it_runs(runs, route, workspace, fault):
    with Provider(sh("touch ran", text="Half", fault=fault), "Done.") as p:
        patience = {"silence_timeout": 0.5} if fault == "silent" else {}
        state = await runs(p.settings(**route, **patience))
    assert state.status == "done"
    assert set(runs.failures) == {"transient"}
    assert runs.logged(ev.ModelFailed)[0].billed
    assert not (workspace / "ran").exists()
    assert p.requests[-1] == p.requests[0]


async def test_interrupting_a_stream_keeps_its_text(runs, route):
    with Provider(Answer("So far", fault="silent")) as p:
        async with runs.open(p.settings(**route), task="") as run:
            run.listen(lambda news, _: getattr(news, "kind", "") == "text" and run.interrupt())
            state = await runs.say("Go.")
    assert state.status == "interrupted"
    assert [failed.partial for failed in runs.logged(ev.ModelFailed)] == ["So far"]


async def test_usage_is_in_buckets_that_do_not_overlap(runs, route):
    tokens = {"input": 100, "output": 20, "cache_read": 3000, "cache_write": 400}
    with Provider(Answer("Done.", thinking="Hm.", usage=tokens)) as p:
        state = await runs(p.settings(**route))
    assert state.spend.usage == Usage(**tokens)


async def test_usage_that_the_provider_never_sent_is_not_made_up(runs, route):
    with Provider(Answer("Done.", usage=None)) as p:
        state = await runs(p.settings(**route, input_price=1, output_price=1))
    [response] = runs.logged(ev.ModelResponded)
    assert (response.usage, response.cost) == (None, None)
    assert state.spend.estimated and state.spend.cost > 0


async def test_a_reply_cut_by_the_token_limit_does_not_run(runs, route, workspace):
    with Provider(sh("touch ran", finish_reason="length"), "Done.") as p:
        await runs(p.settings(**route))
    assert runs.replies[0].finish_reason == "length"
    assert not (workspace / "ran").exists()


@pytest.mark.parametrize("text", ["a\u2028b\x85c\r\nd", "0, 0, 0, 0, 0,\n " * 150, "<s>x</s> <|user|>"])
async def test_text_arrives_unchanged(runs, route, text):
    with Provider(Answer(text)) as p:
        await runs(p.settings(**route))
    assert [reply.text for reply in runs.replies] == [text]


async def test_a_surrogate_pair_that_is_split_between_chunks_is_one_character(runs):
    with Provider(stream({"content": "\ud83d"}, {"content": "\ude00 \ud83d"})) as p:
        await runs(p.settings())
    assert runs.replies[0].text == "😀 \ufffd"


def piece(arguments, name=None, **fields):
    return {"tool_calls": [{**fields, "function": {"name": name, "arguments": arguments}}]}


A, B = '{"command": "echo a"}', '{"command": "echo b"}'


@pytest.mark.parametrize(
    "deltas",
    [
        pytest.param([piece(A, "bash", index=0, id="a"), piece(B, "bash", index=0, id="b")], id="one index"),
        pytest.param([piece(A, "bash", id=""), piece(B[:5], "bash", id=""), piece(B[5:])], id="no index, blank ids"),
        pytest.param(
            [piece(A[:5], "bash", index=0), piece(B, "bash", index=1), piece(A[5:], index=0)], id="interleaved"
        ),
        pytest.param(
            [piece(part, "bash", index=0, id="a") for part in (A[:5], A[5:])] + [piece(B, "bash", index=1, id="b")],
            id="repeated id and name",
        ),
        pytest.param(
            [piece(part, "bash", index=0) for part in (A[:5], A[5:])] + [piece(B, "bash", index=1)],
            id="repeated name, no id",
        ),
        pytest.param([piece(A, "bash", index=0, id="a"), piece(B, "bash", index=0, id="a")], id="one index, one id"),
        pytest.param([piece(json.loads(A), "bash", index=0), piece(B, "bash", index=1)], id="an object"),
    ],
)
async def test_calls_are_told_apart_however_the_server_numbers_them(runs, deltas):
    with Provider(stream(*deltas), "Done.") as p:
        await runs(p.settings())
    assert [call.arguments for call in runs.replies[0].calls] == [A, B]
    assert [message["content"] for message in p.requests[1]["messages"][-2:]] == ["a\n", "b\n"]


@pytest.mark.parametrize(
    "step",
    [
        Raw(b"data: {not json\n\n"),
        Raw(b"data: [1]\n\n"),
        Raw(b'data: {"choices":[{"delta":{"x":%s}}]}\n\n' % (b'{"a":' * 600 + b"1" + b"}" * 600) * 2),
        Raw(b'data: {"choices": [{"delta": {"content": 5}}]}\n\n'),
        Raw(b'data: {"choices": [{"delta": {"thinking_blocks": [1]}}]}\n\n'),
        Raw(b'{"error": {"message": "Upstream failed", "code": 502}}', "application/json"),
        Raw(b"<html><title>Bad gateway</title></html>", "text/html", 502),
        stream({"content": "Half"}, finish="error"),
    ],
)
async def test_nonsense_from_the_server_is_a_failed_attempt(runs, step):
    with Provider(step, "Done.") as p:
        state = await runs(p.settings())
    assert (state.status, runs.failures) == ("done", ["transient"])


async def test_a_server_that_does_not_stream_is_understood(runs):
    calls = [{"id": "a", "function": {"name": "bash", "arguments": arguments}} for arguments in (A, B)]
    whole = {"choices": [{"message": {"content": "Hi", "tool_calls": calls}, "finish_reason": "tool_calls"}]}
    with Provider(Raw(json.dumps(whole).encode(), "application/json"), "Done.") as p:
        await runs(p.settings())
    assert [call.arguments for call in runs.replies[0].calls] == [A, B]


async def test_model_kwargs_reach_the_body_and_the_headers(runs, route):
    kwargs = {"extra_headers": {"X-Team": "red"}, "drop_params": True, "max_tokens": 2000, "parallel_tool_calls": True}
    with Provider("Done.") as p:
        await runs(p.settings(**route, model_kwargs=kwargs, dialect="text"))
    assert p.headers[0]["x-team"] == "red"
    assert 2000 in p.requests[0].values()
    assert not {"parallel_tool_calls", "tool_choice"} & p.requests[0].keys()


async def test_a_null_takes_a_parameter_out(runs):
    with Provider("Done.", strict=False) as p:
        await runs(p.settings(**DIRECT, model_kwargs={"stream_options": None, "extra_body": {"top_k": 5}}))
    assert "stream_options" not in p.requests[0] and p.requests[0]["top_k"] == 5


@pytest.mark.parametrize("how", [{"fault": "cut"}, {"fault": "error"}, {"usage": None}])
async def test_output_that_nobody_counted_still_meets_the_cost_limit(runs, route, how):
    with Provider(then=Answer(calls=[Call("bash", {"command": "#" * 3000})], piece=999, **how)) as p:
        state = await runs(p.settings(**route, input_price=0, output_price=1000), {"agent": {"cost_limit": 1.5}})
    assert (state.status, len(p.requests), state.spend.estimated) == ("limit", 2, True)
    assert state.spend.cost == pytest.approx(2, rel=0.02)
