"""What the provider can be told to do with a request."""

import json
from dataclasses import dataclass, field


@dataclass
class Call:
    name: str
    arguments: dict | str = field(default_factory=dict)
    """A string is sent as it is, so it can be broken JSON."""
    id: str | None = None
    """By default a realistic one."""
    extra: dict = field(default_factory=dict)
    """More fields for the call, in Chat Completions."""

    @property
    def json(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass
class Answer:
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    thinking: str = ""
    """It is signed or encrypted as the API does that, and must come back intact."""
    signed: bool = True
    finish: str = ""
    """In Chat Completions' words. By default `stop` or `tool_calls`."""
    usage: dict | None = field(default_factory=dict)
    """Any of `input`, `output`, `cache_read` and `cache_write`, which do not overlap. With None, none is sent."""
    fault: str = ""
    """`empty`: no events. Before the stream's closing events: `cut` drops the connection, `unfinished` ends the body,
    `silent` sends only keep-alives, and `error` sends an error."""
    piece: int = 16
    """Characters per event."""

    def pieces(self, text):
        return [text[at : at + self.piece] for at in range(0, len(text), self.piece)]


@dataclass
class Refusal(Exception):
    status: int
    message: str = "Something went wrong."
    code: str | None = None
    headers: dict = field(default_factory=dict)


@dataclass
class Raw:
    """A body of the test's own making."""

    body: bytes
    content_type: str = "text/event-stream"
    status: int = 200


class Invalid(Exception):
    """The request breaks a rule of the API."""


def require(condition, message):
    if not condition:
        raise Invalid(message)


def as_answer(step):
    """Takes a text, or a dict as the scripted model does: `sh("ls")`, `call("grep", pattern="x")`."""
    if isinstance(step, str):
        return Answer(step)
    if not isinstance(step, dict):
        return step
    rest = dict(step)
    calls = [Call("bash", {"command": rest.pop("command")})] if "command" in rest else []
    calls += [Call(**call) for call in rest.pop("calls", ())]
    return Answer(calls=calls, finish=rest.pop("finish_reason", ""), **rest)
