"""Anthropic's Messages API."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw

from runtime.adapters.models import body, effort
from runtime.adapters.models.apis import Api, Json, Reader, Translations, call_chunk, chunk
from runtime.adapters.models.route import Route
from runtime.schemas.messages import Request

VERSION = "2023-06-01"
TOKEN_VARIABLE = "ANTHROPIC_AUTH_TOKEN"
UNLISTED_MAX_TOKENS = 8192
BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 32000}
"""For the models that take a number of tokens, and not an effort."""
MARKER = b',"cache_control":{"type":"ephemeral"}}'
THINKING_FIELDS = "type", "thinking", "signature", "data"
FINISH_REASONS = {"end_turn": "stop", "stop_sequence": "stop", "tool_use": "tool_calls"}


class Messages(Api):
    """Anthropic's Messages API."""

    path = "/messages"

    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self._messages, self._tools = Translations(_blocks), Translations(_tool)

    def headers(self, key: str | None) -> dict[str, str]:
        """Returns the version, and the key. A gateway's token is a bearer token."""
        as_key = key and TOKEN_VARIABLE not in self.route.key_names
        return {"anthropic-version": VERSION} | ({"x-api-key": key or ""} if as_key else super().headers(key))

    def body(self, request: Request, parameters: Json) -> Json:
        """Returns the body. Results and the user's words in a row are one message."""
        marked = body.cache_points(self.route, request.messages)
        turns: list[Json] = []
        for at, (role, blocks) in enumerate(self._messages(request.messages)):
            if at in marked:
                blocks = [*blocks[:-1], Raw(bytes(blocks[-1])[:-1] + MARKER)]
            if turns and turns[-1]["role"] == role:
                turns[-1]["content"] = turns[-1]["content"] + blocks
            else:
                turns.append({"role": role, "content": blocks})
        system = turns.pop(0)["content"] if turns[0]["role"] == "system" else None
        conversation = {"system": system, "tools": self._tools(request.tools) or None, "messages": turns}
        return self._parameters(dict(parameters), "no_summaries" not in request.quirks) | conversation

    def reader(self) -> Reader:
        """Returns the reader of one stream."""
        return _Stream().read

    def _parameters(self, values: Json, summaries: bool) -> Json:
        row = self.route.row
        most = values.pop("max_completion_tokens", None) or row.get("max_output_tokens") or UNLISTED_MAX_TOKENS
        values["max_tokens"] = values.get("max_tokens") or most
        values.pop("stream_options", None)
        if stop := values.pop("stop", None):
            values["stop_sequences"] = [stop] if isinstance(stop, str) else stop
        if user := values.pop("user", None):
            values["metadata"] = {"user_id": user}
        if values.keys() & {"tool_choice", "parallel_tool_calls"}:
            values["tool_choice"] = _tool_choice(values.get("tool_choice"), values.pop("parallel_tool_calls", None))

        level, thinking = values.pop("reasoning_effort", None), effort.default_thinking(row) if summaries else None
        if level == "none":
            thinking = {"type": "disabled"}
        elif level and row.get("supports_adaptive_thinking"):
            thinking = effort.SUMMARIZED if summaries else {"type": "adaptive"}
            values["output_config"] = {"effort": level.replace("minimal", "low")} | values.get("output_config", {})
        elif level:
            budget = max(min(BUDGETS.get(level, 0), values["max_tokens"] // 2), BUDGETS["minimal"])
            thinking = {"type": "enabled", "budget_tokens": budget}
        return {"thinking": thinking} | values


def _tool_choice(choice: Any, parallel: bool | None) -> Json:
    if not isinstance(choice, dict):
        choice = {"type": "any" if choice == "required" else choice or "auto"}
    elif "function" in choice:
        choice = {"type": "tool", "name": choice["function"]["name"]}
    serial = parallel is False and choice["type"] != "none"
    return {**choice, "disable_parallel_tool_use": True} if serial else dict(choice)


def _tool(encoded: bytes) -> Raw:
    function = msgspec.json.decode(encoded)["function"]
    tool = {"name": function["name"], "input_schema": function["parameters"], "type": "custom"}
    return Raw(msgspec.json.encode(tool | {"description": function["description"]}))


def _blocks(encoded: bytes) -> tuple[str, list[Raw]]:
    """Returns a message's role here, and its content."""
    message = msgspec.json.decode(encoded)
    role, content = message["role"], message["content"]
    if role == "assistant":
        blocks = list(_reply(message))
    elif role == "tool":
        role, blocks = "user", [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}]
    else:
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else list(map(_part, content))
    return role, [Raw(msgspec.json.encode(block)) for block in blocks]


def _part(part: Json) -> Json:
    if part["type"] != "image_url":
        return part
    media_type, _, data = part["image_url"]["url"].removeprefix("data:").partition(";base64,")
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def _reply(message: Json) -> Iterator[Json]:
    """Yields a reply's blocks. Each thinking block stands where it came, or its signature would not hold."""
    text, calls, chars, made = message["content"] or "", message.get("tool_calls", []), 0, 0
    for thought in *message.get("thinking_blocks", ()), None:
        end = thought.get("text_offset", 0) if thought else len(text)
        count = thought.get("call_offset", 0) if thought else len(calls)
        if text[chars:end].strip():
            yield {"type": "text", "text": text[chars:end]}
        for call in calls[made:count]:
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            yield {"type": "tool_use", "id": call["id"], "name": name, "input": Raw(arguments)}
        chars, made = max(chars, end), max(made, count)
        if thought:
            blank = {"thinking": ""} if thought.get("type") == "thinking" else {}
            yield blank | {key: thought[key] for key in THINKING_FIELDS if key in thought}


class _Stream:
    """Reads the events of one reply."""

    def __init__(self) -> None:
        self._chars = 0
        self._calls: dict[object, bool] = {}
        """Each call's index, and whether any of its arguments have come."""
        self._usage: Json = {}

    def read(self, event: Any) -> Iterator[Json]:
        match "" if event == "[DONE]" else event.get("type", "error"):
            case "message_start":
                yield self._counted(event["message"].get("usage"))
            case "content_block_start":
                yield from self._start(event["index"], event["content_block"])
            case "content_block_delta":
                yield from self._delta(event["index"], event["delta"])
            case "content_block_stop" if self._calls.get(event["index"]) is False:
                yield call_chunk(event["index"], "{}")
            case "message_delta":
                yield from self._end(event["delta"], event.get("usage"))
            case "message":  # from a server that does not stream
                for index, block in enumerate(event["content"]):
                    yield from self._start(index, block)
                yield from self._end(event, event.get("usage"))
            case "error":
                yield {"error": event.get("error") or event}

    def _start(self, index: int, block: Json) -> Iterator[Json]:
        if block["type"] == "text":
            yield self._text(block.get("text") or "")
        elif block["type"] == "tool_use":
            self._calls[index] = bool(block.get("input"))
            arguments = json.dumps(block["input"]) if self._calls[index] else ""
            yield call_chunk(index, arguments, block.get("id", ""), block.get("name", ""))
        elif block["type"] in ("thinking", "redacted_thinking"):
            offsets = {"text_offset": self._chars or None, "call_offset": len(self._calls) or None}
            piece = block | {"index": index} | offsets
            yield chunk(thinking_blocks=[piece], reasoning_content=block.get("thinking"))

    def _delta(self, index: int, delta: Json) -> Iterator[Json]:
        thought = {"type": "thinking", "index": index}
        match delta["type"]:
            case "text_delta":
                yield self._text(delta["text"])
            case "input_json_delta" if index in self._calls and delta["partial_json"]:
                self._calls[index] = True
                yield call_chunk(index, delta["partial_json"])
            case "thinking_delta":
                text = delta["thinking"]
                yield chunk(thinking_blocks=[thought | {"thinking": text}], reasoning_content=text)
            case "signature_delta":
                yield chunk(thinking_blocks=[thought | {"signature": delta["signature"]}])

    def _text(self, text: str) -> Json:
        self._chars += len(text)
        return chunk(content=text)

    def _end(self, delta: Json, usage: Json | None) -> Iterator[Json]:
        yield self._counted(usage)
        reason = delta.get("stop_reason") or ""
        explanation = (delta.get("stop_details") or {}).get("explanation") if reason == "refusal" else None
        yield chunk(FINISH_REASONS.get(reason, reason), refusal=explanation)

    def _counted(self, usage: Json | None) -> Json:
        """Returns the usage so far. Here `input_tokens` leaves out what the cache read or wrote."""
        self._usage |= {name: count for name, count in (usage or {}).items() if count}
        names = "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens"
        fresh, read, written, output = (self._usage.get(name, 0) for name in names)
        counts = {"prompt_tokens": fresh + read + written, "completion_tokens": output}
        return {"usage": counts | {"cached_tokens": read, "cache_write_tokens": written}}
