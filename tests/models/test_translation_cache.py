"""litellm is spared the middle of a conversation, and the provider cannot tell."""

import pytest

from runtime.adapters.models import library, litellm
from runtime.adapters.models.router import Router
from runtime.adapters.secrets.keys import Secrets
from runtime.core.wire import Wire, render_tool
from runtime.schemas.actions import ToolSpec
from runtime.schemas.config import Config, ModelConfig
from runtime.schemas.messages import Call, Message, Request
from tests.models.runs import CHAT, MESSAGES
from tests.provider import Provider

pytestmark = pytest.mark.anyio
TOOLS = (render_tool(ToolSpec("bash", "Runs it.", {"type": "object", "properties": {}}, "execute")),)


def exchange(n):
    calls = tuple(Call(f"call_{n}{letter}", "bash", '{"command": "é"}') for letter in "ab"[: n % 3])
    block = {"type": "thinking", "thinking": "Hm.", "signature": f"sig{n}"}
    reply = Message("reply", n, f"Step {n}.", calls, model="m", opaque={"thinking_blocks": [block]} if n % 2 else {})
    results = [Message("result", n, '"role":"assistant" 世界', call_id=call.id) for call in calls]
    return [reply, *results, *[Message("note", n, "Go on.")] * (n % 6 == 0 or n % 4 == 1)]


def steps(*numbers, task="Go."):
    return [Message("user", 1, task), *(message for n in numbers for message in exchange(n))]


CONVERSATIONS = [
    *(steps(*range(1, end)) for end in (1, 3, 5, 6, 7, 7, 9)),
    steps(1, 2, 3, 4, 5, 6, 7, 8, 10, task="Another task."),
    [*steps(1, 2, 3, 4, 5, 6, 7), Message("user", 1, "Rewound.")],
    steps(1, 2, 3, 4, 5),
    steps(1, 8, 3, 4, 5, 6),
    steps(1, 8, 3, 4, 5, 6, 7),
]


@pytest.mark.parametrize("route", [CHAT, MESSAGES], ids=["chat", "messages"])
async def test_the_bodies_are_those_of_the_whole_conversation(route, monkeypatch):
    loaded, sizes = await library.loaded(), []

    async def counted(acompletion=loaded.acompletion, **arguments):
        sizes.append(len(arguments["messages"]))
        return await acompletion(**arguments)

    async def bodies():
        with Provider(then="Done.", strict=False) as p:
            router = Router(Secrets(), None)
            router.configure(Config(model=ModelConfig(**route, base_url=p.url)))
            for messages in CONVERSATIONS:
                wire = Wire("Be brief.", "m", True, 0)
                wire.extend(messages)
                await router.complete(Request(route["model_name"], tuple(wire.encoded), TOOLS, ""), None, id)
        return p.requests

    monkeypatch.setattr(loaded, "acompletion", counted)
    abridged = await bodies()
    assert sizes[-1] == 1 + len(steps(5, 6, 7))
    monkeypatch.setattr(litellm, "ABRIDGED", ())
    assert abridged == await bodies()
