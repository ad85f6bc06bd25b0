"""Messages as Chat Completions JSON, in the subset that every provider accepts."""

import hashlib
from typing import Any

import msgspec

from runtime.core.text import clip
from runtime.schemas.actions import ToolSpec
from runtime.schemas.messages import Message

MAX_TEXT_CHARS = 1_000_000
UNBOUND = frozenset({"reasoning_content", "reasoning", "output_items"})
"""Plain reasoning, and the order of a reply's parts. Any other field may be signed, and so bound to its prefix."""


class Wire:
    """A transcript encoded for one model, with a rolling digest. It only grows."""

    def __init__(self, system: str, model: str, tools: bool, bound_after: int) -> None:
        self.encoded: list[bytes] = []
        self.images: list[int] = []
        self._model, self._tools, self._bound_after = model, tools, bound_after
        self._hash = hashlib.sha256()
        self._count = 0
        if system.strip():
            self._add({"role": "system", "content": system})

    def extend(self, messages: list[Message]) -> None:
        """Encodes the messages that are new."""
        for message in messages[self._count :]:
            own = message.model == self._model
            self._add(render(message, tools=self._tools, own=own, bound=message.seq > self._bound_after))
        self._count = len(messages)

    def digest(self, tools: tuple[bytes, ...]) -> str:
        """Returns the digest of a request with these tools."""
        whole = self._hash.copy()
        whole.update(b"".join(tools))
        return whole.hexdigest()[:16]

    def _add(self, message: dict[str, Any]) -> None:
        if isinstance(message["content"], list):
            self.images.append(len(self.encoded))
        self.encoded.append(msgspec.json.encode(message))
        self._hash.update(self.encoded[-1])


def render(message: Message, *, tools: bool, own: bool, bound: bool) -> dict[str, Any]:
    """Returns a message as Chat Completions JSON.

    `own`: the model that made it will read it. `bound`: nothing before it has changed since.
    """
    text = clip(message.text, MAX_TEXT_CHARS) if message.text.strip() else ""
    if message.kind == "reply":
        fields = {key: value for key, value in message.opaque.items() if own and (bound or key in UNBOUND)}
        if not (tools and message.calls):
            calls = [f"[called {call.name} with {call.arguments}]" for call in message.calls]
            return {**fields, "role": "assistant", "content": "\n".join(filter(None, [text, *calls])) or "(empty)"}
        tool_calls = [
            {
                **(call.opaque if own else {}),
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments if call.arguments.strip() else "{}"},
            }
            for call in message.calls
        ]
        return {**fields, "role": "assistant", "content": text or None, "tool_calls": tool_calls}
    text = text or "(empty)"
    if tools and message.call_id:
        return {"role": "tool", "tool_call_id": message.call_id, "content": text}
    if not message.images:
        return {"role": "user", "content": text}
    images = [{"type": "image_url", "image_url": {"url": f"blob:{i.media_type};{i.blob}"}} for i in message.images]
    return {"role": "user", "content": [{"type": "text", "text": text}, *images]}


def render_tool(tool: ToolSpec) -> bytes:
    """Encodes a tool's definition."""
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return msgspec.json.encode({"type": "function", "function": function})
