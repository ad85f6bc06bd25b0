"""OpenAI's Responses API, with nothing stored: reasoning comes encrypted, and goes back with each request."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw

from runtime.adapters.models.apis import Api, Json, Reader, Translations, call_chunk, chunk
from runtime.adapters.models.route import Route
from runtime.schemas.messages import Request

BETWEEN = "\n\n"
"""It parts two messages of one reply, or two parts of a summary."""


class Responses(Api):
    """OpenAI's Responses API."""

    path = "/responses"

    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self._messages, self._tools = Translations(_items), Translations(_tool)

    def body(self, request: Request, parameters: Json) -> Json:
        """Returns the body. The run's id is the cache key, which sends its requests to the same cache."""
        values, row = dict(parameters), self.route.row
        defaults: Json = {"store": False, "prompt_cache_key": request.run or None}
        reasoning = {"effort": level} if (level := values.pop("reasoning_effort", None)) else {}
        reasoning = level if isinstance(level, dict) else reasoning
        if not row or row.get("supports_reasoning"):
            if row or "no_summaries" not in request.quirks:
                defaults["include"] = ["reasoning.encrypted_content"]
            if "no_summaries" not in request.quirks and level != "none":
                reasoning = {"summary": "auto"} | reasoning
        if values.get("reasoning", {}) is not None:
            values["reasoning"] = reasoning | values.get("reasoning", {}) or None
        items = [item for items in self._messages(request.messages) for item in items]
        return defaults | _renamed(values) | {"tools": self._tools(request.tools) or None, "input": items}

    def reader(self) -> Reader:
        """Returns the reader of one stream."""
        return _Stream().read


def _renamed(values: Json) -> Json:
    """Returns Chat Completions' parameters under their names here."""
    values.pop("stream_options", None)
    for name in "max_tokens", "max_completion_tokens":
        if most := values.pop(name, None):
            values.setdefault("max_output_tokens", most)
    if verbosity := values.pop("verbosity", None):
        values["text"] = {"verbosity": verbosity} | values.get("text", {})
    if form := values.pop("response_format", None):
        values["text"] = {"format": {"type": form["type"], **form.get("json_schema", {})}} | values.get("text", {})
    if isinstance(choice := values.get("tool_choice"), dict) and "function" in choice:
        values["tool_choice"] = {"type": "function", "name": choice["function"]["name"]}
    return values


def _tool(encoded: bytes) -> Raw:
    """Returns a tool that is not strict. Otherwise the model would fill in every optional argument."""
    return Raw(msgspec.json.encode({"type": "function", **msgspec.json.decode(encoded)["function"], "strict": False}))


def _items(encoded: bytes) -> list[Raw]:
    message = msgspec.json.decode(encoded)
    role, content = message["role"], message["content"]
    if role == "assistant":
        items = _reply(message)
    elif role == "tool":
        items = [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": content}]
    else:
        parts = [{"text": content}] if isinstance(content, str) else content
        items = [{"type": "message", "role": role, "content": list(map(_part, parts))}]
    return [Raw(msgspec.json.encode(item)) for item in items]


def _part(part: Json) -> Json:
    if "image_url" in part:
        return {"type": "input_image", "image_url": part["image_url"]["url"], "detail": "auto"}
    return {"type": "input_text", "text": part["text"]}


def _reply(message: Json) -> list[Json]:
    """Returns a reply's items in the order in which they came. Only reasoning has its id, as no other is stored."""
    text, calls = message["content"] or "", list(message.get("tool_calls", ()))
    thoughts = {item.get("id"): item for item in message.get("reasoning_items", ())}
    order = message.get("output_items") or [  # litellm made the reply, or it is another API's
        *({"type": "reasoning", "id": name} for name in thoughts),
        {"type": "message", "phase": message.get("provider_specific_fields", {}).get("phase")},
    ]
    starts = [entry.get("start", 0) for entry in order if entry["type"] == "message"]
    if not starts:
        order, starts = [*order, {"type": "message"}], [0]
    texts = (text[start:end] for start, end in zip([0, *starts[1:]], [*starts[1:], None], strict=True))
    items: list[Json] = []
    for entry in *order, *[{"type": "function_call"}] * len(calls):
        if entry["type"] == "reasoning" and (thought := thoughts.get(entry.get("id"))):
            kept = {key: thought[key] for key in ("id", "summary", "encrypted_content") if thought.get(key)}
            items.append({"type": "reasoning", "summary": [], **kept})
        elif entry["type"] == "message" and (said := next(texts).removeprefix(BETWEEN)).strip():
            phase = {"phase": entry["phase"]} if entry.get("phase") else {}
            items.append({"type": "message", "role": "assistant", "content": said, **phase})
        elif entry["type"] == "function_call" and calls:
            call = calls.pop(0)
            items.append({"type": "function_call", "call_id": call["id"], **call["function"]})
    while items and items[-1]["type"] == "reasoning":  # it must be followed by what it led to
        items.pop()
    return items


class _Stream:
    """Reads the events of one reply. An item's content comes in deltas, or from some servers only when it is done."""

    def __init__(self) -> None:
        self._chars, self._done, self._calls = 0, 0, 0
        self._begun, self._cut = 0, False
        """How many calls have begun, and whether an item says that it is incomplete."""
        self._start: int | None = None
        """Where the open message begins in the reply's text."""
        self._thought = False
        """Whether any of the open reasoning has been streamed."""

    def read(self, event: Any) -> Iterator[Json]:
        match "" if event == "[DONE]" else event.get("type") or event.get("object", "error"):
            case "response.output_text.delta":
                yield self._text(event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self._thought = True
                yield chunk(reasoning_content=event["delta"])
            case "response.reasoning_summary_part.added" if self._thought:
                yield chunk(reasoning_content=BETWEEN)
            case "response.function_call_arguments.delta":
                yield {"progress": len(event["delta"])}
            case "response.output_item.added":
                self._begun += (event.get("item") or {}).get("type") == "function_call"
            case "response.output_item.done":
                yield from self._item(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                yield from self._end({"status": event["type"].removeprefix("response.")} | event["response"])
            case "response":  # from a server that does not stream
                yield from self._end(event)
            case "error":
                yield {"error": event.get("error") or event}

    def _text(self, text: str) -> Json:
        if self._start is None:
            self._start, text = self._chars, BETWEEN + text if self._chars else text
        self._chars += len(text)
        return chunk(content=text)

    def _item(self, item: Json) -> Iterator[Json]:
        self._done += 1
        self._cut |= item.get("status") == "incomplete"
        entry, parts = {"type": item["type"]}, item.get("content") or ()
        if item["type"] == "message":
            if self._start is None:
                yield self._text("".join(part.get("text", "") for part in parts))
            yield chunk(refusal="".join(part.get("refusal") or "" for part in parts))
            entry |= {"start": self._start or None, "phase": item.get("phase")}
            self._start = None
        elif item["type"] == "function_call":
            self._calls += 1
            yield call_chunk(self._done, item.get("arguments", ""), item.get("call_id", ""), item.get("name", ""))
            yield {"progress": -len(item.get("arguments") or "")}
        elif item["type"] == "reasoning":
            if not self._thought:
                yield chunk(reasoning_content=BETWEEN.join(part["text"] for part in item.get("summary") or parts))
            kept = {key: item.get(key) for key in ("type", "id", "summary", "encrypted_content")}
            yield chunk(reasoning_items=[kept])
            entry["id"], self._thought = item.get("id"), False
        else:
            return
        yield chunk(output_items=[{key: value for key, value in entry.items() if value}])

    def _end(self, response: Json) -> Iterator[Json]:
        if response.get("error") or response["status"] == "failed":
            yield {"error": response.get("error") or "The provider gave no reason."}
        for item in (response.get("output") or [])[self._done :]:
            yield from self._item(item)
        usage = response.get("usage") or {}
        counts = {"prompt_tokens": usage.get("input_tokens"), "completion_tokens": usage.get("output_tokens")}
        yield {"usage": counts | {"prompt_tokens_details": usage.get("input_tokens_details")}}
        if reason := (response.get("incomplete_details") or {}).get("reason"):
            yield chunk(reason)
        elif response["status"] != "completed":
            yield chunk(response["status"])
        elif self._cut or self._begun > self._calls:
            yield chunk("incomplete")
        else:
            yield chunk("tool_calls" if self._calls else "stop")
