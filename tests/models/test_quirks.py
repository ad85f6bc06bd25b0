"""A server's own rules are learned from its refusals, and followed from then on."""

import json

import pytest

from runtime.schemas import events as ev
from tests.models.runs import DIRECT, MESSAGES, RESPONSES
from tests.program import sh
from tests.provider import Answer, Provider, Refusal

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
    assert (state.status, runs.failures) == ("done", ["quirk"])
    assert p.requests[3]["messages"][:4] == p.requests[2]["messages"]


async def test_thinking_is_off_for_the_rest_of_a_turn_that_began_without_it(runs):
    steps = [sh("echo 1"), sh("echo 2"), "Done.", "Done again."]

    def answer(body):
        if "thinking" in body and body["messages"][-1]["content"][0]["type"] == "tool_result":
            return Refusal(400, "Expected `thinking` or `redacted_thinking`, but found `tool_use`.")
        return steps.pop(0)

    kwargs = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    with Provider(then=answer) as p:
        async with runs.open(p.settings(**MESSAGES | {"model_name": "claude-haiku-4-5"}, model_kwargs=kwargs)):
            assert (await runs.say("Again.")).status == "done"
    assert ["thinking" in body for body in p.requests] == [True, True, False, False, True]


async def test_a_server_that_wants_turns_is_refused_once_even_across_a_resume(runs):
    broken = Answer("Half", finish="length")
    with Provider(sh("true"), broken, broken, "Done.", "Again.", turns=True) as p:
        assert (await runs(p.settings())).status == "done"
        assert [failed.quirk for failed in runs.logged(ev.ModelFailed)] == ["alternating_roles"]
        async with runs.open(resume=True):
            assert (await runs.say("More.")).answer == "Again."
    assert not runs.failures


async def test_a_repair_that_would_change_nothing_is_not_tried(runs):
    with Provider(Refusal(400, "This role does not alternate.")) as p:
        await runs(p.settings())
    assert runs.failures == ["fatal"]


@pytest.mark.parametrize(
    ("route", "said", "refused"),
    [
        (DIRECT, "'messages.2': property 'reasoning_content' is unsupported", "reasoning_content"),
        (DIRECT, "Tool call id was call_Fk1x0 but must be a-z, A-Z, 0-9, with a length of 9.", "call_Fk"),
        (DIRECT, "System role not supported", '"system"'),
        (DIRECT, "Developer instruction is not enabled for models/gemma-3-27b-it", '"system"'),
        (DIRECT, "Only user and assistant roles are supported!", '"system"'),
        (DIRECT, "Conversation roles must alternate user/assistant/user/assistant/...", '"system"'),
        (RESPONSES, "Your organization must be verified to generate reasoning summaries.", '"summary": "auto"'),
        (MESSAGES, "thinking.adaptive.display: Extra inputs are not permitted", "summarized"),
    ],
)
async def test_what_a_server_refuses_is_never_sent_again(runs, route, said, refused):
    steps = [sh("echo 1", thinking="Hm."), sh("echo 2", thinking="Hm."), "Done."]
    with Provider(then=lambda body: Refusal(400, said) if refused in json.dumps(body) else steps.pop(0)) as p:
        state = await runs(p.settings(**route))
    assert (state.status, runs.failures) == ("done", ["quirk"])
