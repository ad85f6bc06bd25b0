"""A model that insists on reasoning can take over a conversation whose replies have none."""

import pytest

from tests.models.runs import MESSAGES
from tests.program import sh
from tests.provider import Provider, Refusal

pytestmark = pytest.mark.anyio


def calling(body):
    return [message for message in body["messages"] if message.get("tool_calls")]


def lacks_reasoning(body):
    return not all(message.get("reasoning_content") for message in calling(body))


def lacks_signature(body):
    return not all("extra_content" in message["tool_calls"][0] for message in calling(body))


@pytest.mark.parametrize(
    ("lacks", "said"),
    [
        (lacks_reasoning, "The `reasoning_content` in the thinking mode must be passed back to the API."),
        (lacks_reasoning, "Missing `reasoning_content` field in the assistant message at message index 2."),
        (lacks_signature, "Function call is missing a thought_signature in functionCall parts."),
    ],
)
async def test_a_stand_in_is_sent_once_the_server_has_asked(runs, lacks, said):
    steps = [sh("echo 1"), sh("echo 2"), "Done."]
    with Provider(then=lambda body: Refusal(400, said) if lacks(body) else steps.pop(0), strict=False) as p:
        state = await runs(p.settings())
    assert (state.status, runs.failures) == ("done", ["transient"])
    assert p.requests[3]["messages"][:4] == p.requests[2]["messages"]


async def test_thinking_is_off_for_the_rest_of_a_turn_that_began_without_it(runs):
    steps = [sh("echo 1"), sh("echo 2"), "Done.", "Done again."]

    def answer(body):
        if "thinking" in body and body["messages"][-1]["content"][0]["type"] == "tool_result":
            return Refusal(400, "Expected `thinking` or `redacted_thinking`, but found `tool_use`.")
        return steps.pop(0)

    kwargs = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    with Provider(then=answer) as p:
        async with runs.open(
            p.settings(**MESSAGES | {"model_name": "anthropic/claude-haiku-4-5"}, model_kwargs=kwargs)
        ):
            assert (await runs.say("Again.")).status == "done"
    assert ["thinking" in body for body in p.requests] == [True, True, False, False, True]
