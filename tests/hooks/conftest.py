import json
import shlex

import pytest

from runtime import Agent
from runtime.schemas import events as ev


def hook(command, matcher="", **more):
    return {"matcher": matcher, "hooks": [{"type": "command", "command": command, **more}]}


def says(output):
    return f"echo {shlex.quote(json.dumps(output))}"


def decides(decision, reason="", **more):
    specific = {"hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": reason}
    return says({"hookSpecificOutput": specific | more})


def call(name, **arguments):
    return {"calls": [{"name": name, "arguments": arguments}]}


def told(run):
    return "\n".join(message.text for message in run.history.messages)


async def logged(run, kind=ev.Event):
    return [event for event in await run.archive.store.read(run.id) if isinstance(event, kind)]


async def notices(run):
    return "\n".join(notice for event in await logged(run, ev.HooksAnswered) for notice in event.answer.notices)


@pytest.fixture
def agent(workspace):
    """Makes an agent whose model gives these replies, and then says that it is done."""

    def make(*replies, hooks=None, mode="yolo", functions=None, **tables):
        outputs = [{"command": reply} if isinstance(reply, str) else reply for reply in replies]
        settings = {
            "agent": {"mode": mode, "confirm_exit": False},
            "model": {"model_class": "deterministic", "outputs": [*outputs, *[{"text": "Done."}] * 10]},
            "environment": {"cwd": str(workspace)},
            "hooks": hooks or {},
        }
        return Agent(settings, tables, hooks=functions)

    return make


@pytest.fixture
def heard(tmp_path):
    """A hook that keeps its input, and the function that returns all of it."""
    path = tmp_path / "heard.jsonl"

    def read():
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    read.command = f"cat >> {path}"
    return read
