import json

import pytest

from tests.models.runs import CHAT, DIRECT, MESSAGES, RESPONSES
from tests.program import sh
from tests.provider import Answer, Call, Provider
from tests.provider.messages import markers

pytestmark = pytest.mark.anyio


def marked(request):
    """The system prompt and the messages, each as whether it ends in a marker."""
    contents = [request.get("system"), *(message["content"] for message in request["messages"])]
    return [at for at, content in enumerate(contents) if isinstance(content, list) and "cache_control" in content[-1]]


async def test_claude_is_sent_markers_that_follow_the_conversation(runs):
    many = Answer(calls=[Call("bash", {"command": f"echo {number}"}) for number in range(12)])
    with Provider(sh("true"), many, sh("echo"), "Done.") as p:
        await runs(p.settings(**MESSAGES))
    assert list(map(marked, p.requests)) == [[0, 1], [0, 1, 3], [0, 3, 5], [0, 5, 7]]


async def test_claude_behind_a_gateway_is_sent_them_too(runs):
    with Provider(sh("true"), sh("echo"), "Done.") as p:
        await runs(p.settings(model_name="anthropic/claude-sonnet-5.5"))
    assert list(map(marked, p.requests)) == [[1, 2], [1, 2, 4], [1, 4, 6]]


@pytest.mark.parametrize("route", [DIRECT, CHAT, RESPONSES, MESSAGES | {"cache_markers": False}])
async def test_without_markers_each_request_extends_the_last(runs, route):
    with Provider(sh("true", thinking="Hm."), sh("echo"), "Done.") as p:
        await runs(p.settings(**route))
    sent = [json.dumps(request.get("messages") or request["input"]) for request in p.requests]
    assert markers(p.requests) == 0
    assert sent[1].startswith(sent[0][:-1]) and sent[2].startswith(sent[1][:-1])
