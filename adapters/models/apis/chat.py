"""Chat Completions, which is the form that requests and chunks already have."""

from collections.abc import Iterator
from typing import Any

from runtime.adapters.models import body
from runtime.adapters.models.apis import Api, Json, Reader
from runtime.adapters.models.providers import DIRECT
from runtime.schemas.messages import Request


class Chat(Api):
    """OpenAI's Chat Completions, as most servers speak it."""

    path = "/chat/completions"

    def body(self, request: Request, parameters: Json) -> Json:
        """Returns the body, with each parameter under its provider's name for it."""
        provider = DIRECT.get(self.route.provider) if self.route.hosted_url else None
        renamed = provider.renamed if provider else {}
        given = {"stream_options": {"include_usage": True}} | parameters
        values = {name: value for key, value in given.items() if (name := renamed.get(key, key))}
        if self.route.provider == "deepseek" and "reasoning_effort" in values:  # it has a switch beside the effort
            thinks = values["reasoning_effort"] != "none"
            values.setdefault("thinking", {"type": "enabled" if thinks else "disabled"})
            values["reasoning_effort"] = values["reasoning_effort"] if thinks else None
        return values | body.conversation(body.marked(self.route, request), request.tools)

    def reader(self) -> Reader:
        """Returns the reader, which passes chunks on."""
        return _chunks


def _chunks(event: Any) -> Iterator[Json]:
    """Yields the chunk. Some servers give no finish reason, though `[DONE]` or a whole message shows the end."""
    if event == "[DONE]":
        yield {"closed": True}
        return
    yield {"error": error} if (error := _error(event)) else event
    if any("message" in choice and "delta" not in choice for choice in event.get("choices") or ()):
        yield {"closed": True}


def _error(event: Json) -> Any:
    """Returns an error that is not in the usual `error` field. Unnoticed, `[DONE]` would make half a reply whole."""
    status = event.get("base_resp") or {}  # MiniMax's
    if status.get("status_code"):
        return {"message": status.get("status_msg")}
    if choices := event.get("choices"):
        return choices[0].get("error")
    said = event.get("message") or event.get("detail")
    return event if event.get("type") == "error" or (isinstance(said, str) and not event.get("usage")) else None
