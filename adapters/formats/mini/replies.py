"""A model's reply, from wherever in a trajectory's message it is kept."""

from typing import Any

import msgspec

from runtime.adapters.formats.mini.shapes import Counts, Item, Message, text_of
from runtime.schemas.messages import Call, Reply, Usage


def recorded(message: Message) -> tuple[Reply, Usage | None]:
    """Of an assistant's message or a whole response; or, of a format error, the reply that it was about."""
    kept = message.extra.response if message.extra else None
    response = kept if isinstance(kept, Message) else message
    usage = _usage(response.usage) if response.usage else None
    choice = response.choices[0] if response.choices else None
    finish_reason = (choice and choice.finish_reason) or ""
    if message.role == "assistant":
        return _chat(message, finish_reason), usage
    if choice and choice.message:
        return _chat(choice.message, finish_reason), usage
    if isinstance(response.output, list):
        return _responses(response, response.output), usage
    return Reply((message.extra and message.extra.model_response) or ""), usage


def _chat(message: Message, finish_reason: str) -> Reply:
    calls = tuple(
        Call(
            call.id or "", call.function.name or "", as_text(call.function.arguments),
            _given(provider_specific_fields=call.provider_specific_fields),
        )
        for call in message.tool_calls or ()
    )  # fmt: skip
    opaque = _given(
        reasoning_content=message.reasoning_content,
        reasoning=isinstance(message.reasoning, str) and message.reasoning,
        thinking_blocks=[b for b in message.thinking_blocks or () if isinstance(b.get("thinking") or "", str)],
        reasoning_details=message.reasoning_details,
    )
    return Reply(text_of(message.content), calls, finish_reason, opaque)


def _responses(response: Message, items: list[Item]) -> Reply:
    calls = tuple(
        Call(item.call_id or item.id or "", item.name or "", as_text(item.arguments))
        for item in items
        if item.type == "function_call"
    )
    reasoning = [
        {"type": item.type, "id": item.id, "summary": item.summary or [], "encrypted_content": item.encrypted_content}
        for item in items
        if item.type == "reasoning"
    ]
    thinking = "\n\n".join(str(part.get("text", "")) for item in items for part in item.summary or ())
    cut = (response.incomplete_details or {}).get("reason") == "max_output_tokens"
    return Reply(
        "\n\n".join(text_of(item.content) for item in items if item.type == "message"),
        calls,
        "length" if cut else "tool_calls" if calls else "stop",
        _given(reasoning_content=thinking, reasoning_items=reasoning),
    )


def _usage(counts: Counts) -> Usage:
    details = counts.prompt_tokens_details or counts.input_tokens_details
    read, written = (details and details.cached_tokens) or 0, counts.cache_creation_input_tokens or 0
    fresh = max((counts.prompt_tokens or counts.input_tokens or 0) - read - written, 0)
    return Usage(fresh, counts.completion_tokens or counts.output_tokens or 0, read, written)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
