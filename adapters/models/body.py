"""Builds a request's body for any transport. Messages stay encoded, but for the few that change."""

import base64
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from runtime.adapters.models.route import Route
from runtime.engine.ports import Blobs
from runtime.schemas.messages import Request

REPLY = b'"role":"assistant"'
MISSING_IMAGE = {"type": "text", "text": "[An image was here, but its file is gone.]"}
MARKER = {"type": "ephemeral"}
NEED_TOOLS = "tool_choice", "parallel_tool_calls"
OUTPUT_LIMITS = "max_output_tokens", "max_completion_tokens", "max_tokens"


def parameters(route: Route, request: Request) -> dict[str, Any]:
    """Returns the Chat Completions parameters but for the messages and tools. One that is None is to be left out."""
    values = {**route.config.model_kwargs, "model": route.name, "stream": True}
    if request.max_tokens:
        openais = route.row.get("litellm_provider") in ("openai", "azure")  # its newer models refuse the older name
        usual = "max_completion_tokens" if openais else "max_tokens"
        values |= dict.fromkeys([name for name in OUTPUT_LIMITS if values.get(name)] or [usual], request.max_tokens)
    unwanted = ("messages", "tools", *(() if request.tools else NEED_TOOLS))
    return {key: value for key, value in values.items() if key not in unwanted}


def marked(route: Route, request: Request) -> list[bytes]:
    """Returns the messages, with cache markers where the model needs them."""
    messages = list(request.messages)
    for at in cache_points(route, messages):
        messages[at] = _with_marker(messages[at], whole_results=route.model_class == "litellm")
    return messages


def conversation(messages: Sequence[bytes], tools: Sequence[bytes]) -> dict[str, list[msgspec.Raw]]:
    """Returns the body's `messages` and `tools`, still encoded."""
    return {key: list(map(msgspec.Raw, items)) for key, items in (("messages", messages), ("tools", tools)) if items}


async def with_images(request: Request, blobs: Blobs) -> Request:
    """Returns the request with a `data:` URL for each `blob:` URL."""
    if not request.images:
        return request
    messages = list(request.messages)
    for at in request.images:
        messages[at] = await _inlined(messages[at], blobs)
    return replace(request, messages=tuple(messages))


async def _inlined(encoded: bytes, blobs: Blobs) -> bytes:
    message = msgspec.json.decode(encoded)
    for at, part in enumerate(message["content"]):
        if part["type"] == "image_url":
            media_type, _, digest = part["image_url"]["url"].removeprefix("blob:").rpartition(";")
            if data := await blobs.get(digest):
                part["image_url"]["url"] = f"data:{media_type};base64,{base64.b64encode(data).decode()}"
            else:
                message["content"][at] = MISSING_IMAGE
    return msgspec.json.encode(message)


def cache_points(route: Route, messages: Sequence[bytes]) -> set[int]:
    """Returns the positions of the messages that get a cache marker.

    They are the first message, which outlasts a compaction; the end of the last request, which is in the cache however
    much has come since; and the end of this one. A lone message, such as a request for a summary, is never sent again.
    """
    if not (route.config.cache_markers and "claude" in route.name.lower()):
        return set()
    last = len(messages) - 1
    reply = next((at for at in range(last, 0, -1) if REPLY in messages[at]), 1)
    return {0, reply - 1, last} if last > 0 else set()


def _with_marker(encoded: bytes, whole_results: bool) -> bytes:
    """Returns a message with a cache marker.

    Anthropic takes a marker on a tool's result but not inside it, and litellm leaves the marker where it is.
    """
    message = msgspec.json.decode(encoded)
    if message["role"] == "tool" and whole_results:
        message["cache_control"] = MARKER
    elif isinstance(message["content"], list):
        message["content"][-1]["cache_control"] = MARKER
    elif message["content"]:
        message["content"] = [{"type": "text", "text": message["content"], "cache_control": MARKER}]
    return msgspec.json.encode(message)
