"""Inputs that `benchmarks/fuzz.py` found."""

import pytest

from runtime import Agent
from tests.program import scripted


@pytest.mark.parametrize("blank", ["\v", "\x1c", "\xa0", "\u2028"])
def test_arguments_padded_with_a_blank_that_json_does_not_know_reach_no_tool_or_request(workspace, blank):
    padded = {"calls": [{"name": "bash", "arguments": blank + '{"command": "touch ran"}'}]}
    run = Agent(scripted(padded, "Done.", agent={"mode": "yolo"}, environment={"cwd": str(workspace)})).run("Task.")
    assert run.result == "Done." and not (workspace / "ran").exists()
    assert [call.arguments for message in run.history.messages for call in message.calls] == ["{}"]
