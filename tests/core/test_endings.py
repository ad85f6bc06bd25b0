"""Only a reply that ended well is acted on, taken as the answer, or kept as a summary."""

import pytest

from runtime.core.replies import dialect
from runtime.schemas import events as ev
from runtime.schemas.actions import ToolSpec
from runtime.schemas.config import Config, Setup
from runtime.schemas.messages import Call, Reply

SETUP = Setup(Config(), (ToolSpec("bash", "Runs a command.", {"type": "object"}, "execute"),))
CALL = '{"name": "bash", "arguments": {"command": "ls"}}'


def parse(reply):
    return dialect.parse(ev.ModelResponded(1, reply), SETUP, set())


@pytest.mark.parametrize(
    "reason", ["length", "content_filter", "SAFETY", "MALFORMED_FUNCTION_CALL", "abort", "pause_turn", "unheard_of"]
)
def test_any_other_ending_is_no_answer_no_action_and_no_summary(reason):
    for calls in (), (Call("a", "bash", "{}"),):
        with pytest.raises(dialect.FormatError):
            parse(Reply("So.", calls, reason))
    assert dialect.summary(Reply("So.", (), reason)) == ""


@pytest.mark.parametrize("reason", ["", "stop", "STOP", "end_turn", "eos"])
def test_a_good_ending_is_an_answer(reason):
    assert parse(Reply("So.", (), reason)) == () and dialect.summary(Reply("So.", (), reason)) == "So."


@pytest.mark.parametrize(
    "text",
    [
        f"I will look.\n<tool_call>\n{CALL}\n</tool_call>",
        f"```xml\n<tool_call>{CALL}</tool_call>\n```",
        "<function=bash>\n<parameter=command>\nls\n</parameter>\n</function>",
        "<tool_call>bash\n<arg_key>command</arg_key><arg_value>ls</arg_value></tool_call>",
        '[TOOL_CALLS]bash[ARGS]{"command": "ls"}',
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>bash",
        '[bash(command="ls")]',
        f"First this:\n```json\n{CALL}\n```",
        CALL,
        '{"arguments": {"command": "ls"}, "name": "bash"}',
        '{"action": "bash", "action_input": {"command": "ls"}}',
        '<|START_ACTION|>[{"tool_call_id": "0", "tool_name": "bash"',
        "I will look.\n<bash>\n<command>ls</command>\n</bash>",
        "I will look.\n```tool_code\nprint(default_api.bash(command='ls'))\n```",
        'bash({"command": "ls"})',
    ],
)
def test_a_call_written_as_text_is_corrected(text):
    with pytest.raises(dialect.FormatError, match="written as text"):
        parse(Reply(text))


@pytest.mark.parametrize(
    "text",
    [
        "The parser now reads <tool_call> tags, and `<function=bash>` too.",
        f"Qwen writes:\n```\n<tool_call>{CALL}</tool_call>\n```\nThat is what broke.",
        '{"name": "Ada", "arguments": 3}',
    ],
)
def test_an_answer_may_speak_of_calls(text):
    assert parse(Reply(text)) == ()


@pytest.mark.parametrize("reason", ["tool_calls", "tool_use"])
def test_a_reply_whose_call_was_lost_is_no_answer(reason):
    with pytest.raises(dialect.FormatError, match="none arrived"):
        parse(Reply("I will run the tests.", (), reason))
