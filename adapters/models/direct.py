"""Posts requests and reads server-sent events, with no provider's library between."""

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self
from urllib.parse import urlsplit

import httpx2
import msgspec

from runtime.adapters.models import quirks
from runtime.adapters.models.apis import Api
from runtime.adapters.models.apis.chat import Chat
from runtime.adapters.models.apis.messages import Messages
from runtime.adapters.models.apis.responses import Responses
from runtime.adapters.models.connections import connections
from runtime.adapters.models.failures import Refused
from runtime.adapters.models.route import ADDRESS, HEADERS, Route
from runtime.adapters.models.stream import MAX_REPLY_CHARS, decoded, malformed
from runtime.adapters.models.transport import DROPPED, Feed, Transport
from runtime.adapters.network.clients import Disconnected, causes
from runtime.engine.ports import ModelError
from runtime.schemas.messages import Request

APIS: dict[str, type[Api]] = {"direct": Chat, "messages": Messages, "responses": Responses}
FOR_LITELLM = (
    *ADDRESS, "drop_params", "additional_drop_params", "allowed_openai_params", "timeout", "request_timeout",
    "stream_timeout", "num_retries", "max_retries", "caching",
)  # fmt: skip
CHAT_ONLY = "frequency_penalty", "presence_penalty", "logit_bias", "logprobs", "seed", "n"
SAMPLING = "temperature", "top_p", "top_k"
OURS = {"model", "stream", "messages", "input", "tools"}
"""What `extra_body` cannot replace."""

log = logging.getLogger(__name__)


class Direct(Transport):
    """The transport that speaks a server's API itself."""

    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self._url = url = urlsplit(route.base_url or route.hosted_url)
        self.place = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
        self._api = APIS[route.model_class](route)
        self._dropped = _untaken(route)
        for name in self._dropped:
            log.warning(DROPPED, route.name, name)

    async def __aenter__(self) -> Self:
        connections().join()
        return self

    async def __aexit__(self, *_: object) -> None:
        await connections().leave()

    async def send(self, request: Request, parameters: dict[str, Any], key: str | None, feed: Feed) -> None:
        """Posts the request, and feeds each chunk of the answer."""
        api = Chat(self.route) if quirks.NO_RESPONSES in request.quirks else self._api
        with ExitStack() as lent:
            try:
                client = lent.enter_context(connections().client(self._url.geturl(), key))
                built = self._build(client, api, request, parameters, key)
            except (AttributeError, LookupError, TypeError, ValueError, OSError, httpx2.InvalidURL) as error:
                advice = "Check the base URL, model.model_kwargs, and any proxy variables."
                raise ModelError("fatal", f"Cannot make a request for {self.place}: {error}\n{advice}") from None
            await self._exchange(client, built, _translating(api, feed))

    def _build(
        self, client: httpx2.AsyncClient, api: Api, request: Request, parameters: dict[str, Any], key: str | None
    ) -> httpx2.Request:
        headers = {"content-type": "application/json"} | api.headers(key)
        values = {name: value for name, value in parameters.items() if name not in (*FOR_LITELLM, *self._dropped)}
        organization = values.pop("organization", None) or os.environ.get("OPENAI_ORGANIZATION")
        if organization and self.route.hosted_url and self.route.provider == "openai":
            headers["openai-organization"] = organization
        for group in HEADERS:
            headers |= {name.lower(): value for name, value in (values.pop(group, None) or {}).items()}
        extra = values.pop("extra_body", None) or {}
        body = {name: value for name, value in api.body(request, values).items() if value is not None}
        content = msgspec.json.encode(body | extra | {name: body[name] for name in body.keys() & OURS})
        return client.build_request("POST", self._endpoint(api), content=content, headers=headers)

    async def _exchange(self, client: httpx2.AsyncClient, built: httpx2.Request, take: Callable[[Any], None]) -> None:
        try:
            response = await client.send(built, stream=True)
            try:
                await self._read(response, take)
            finally:
                await response.aclose()
        except Exception as error:
            modules = (type(cause).__module__ for cause in causes(error))
            if isinstance(error, httpx2.HTTPError | OSError) or any(name.startswith("socksio") for name in modules):
                raise Disconnected.of(error) from None
            raise

    def _endpoint(self, api: Api) -> str:
        """Returns the API's URL. People give the base with its path or without, and Anthropic's without `/v1` too."""
        path = self._url.path.rstrip("/").removesuffix(Chat.path).removesuffix(self._api.path)
        if isinstance(api, Messages):
            path = path.removesuffix("/v1") + "/v1"
        return self._url._replace(path=path + api.path).geturl()

    async def _read(self, response: httpx2.Response, take: Callable[[Any], None]) -> None:
        """Passes on a response's events. It reads past the last, or the connection could not be reused."""
        kind = response.headers.get("content-type", "").lower()
        if response.status_code != 200:
            await response.aread()
            raise Refused(response.status_code, response.text or response.reason_phrase, response.headers)
        if "event-stream" in kind:
            async for event in httpx2.EventSource(response, MAX_REPLY_CHARS):
                if event.event == "error":
                    raise Refused(200, event.data)
                if (data := event.data.strip()) and event.event != "ping":
                    take(decoded(data))
        elif "json" in kind:  # a server that does not stream, or an error that a gateway sends as a success
            await response.aread()
            take(decoded(response.text))
        elif await response.aread():
            message = f"{self.place} answered with {kind or 'a body'}, not with a reply."
            raise ModelError("fatal", f"{message}\nCheck the base URL, which most often ends in /v1.")


def _translating(api: Api, feed: Feed) -> Callable[[Any], None]:
    """Returns a function that feeds the chunks of each event of one answer."""
    read = api.reader()

    def take(event: Any) -> None:
        try:
            for chunk in read(event):
                feed(chunk)
        except (AttributeError, LookupError, TypeError):
            raise malformed(event) from None

    return take


def _untaken(route: Route) -> list[str]:
    """Returns the entries of `model_kwargs` that a hosted model does not take, if `drop_params` is set."""
    kwargs, row = route.config.model_kwargs, route.row
    if not (kwargs.get("drop_params") and route.hosted_url):
        return []
    untaken = {"messages": CHAT_ONLY, "responses": (*CHAT_ONLY, "stop")}.get(route.model_class, ())
    thinks = row.get("supports_reasoning")
    if row.get("supports_sampling_params") is False or (thinks and route.provider == "openai"):
        untaken += SAMPLING
    if row and not thinks:
        untaken += "reasoning_effort", "thinking"
    return [name for name in kwargs if name in untaken]
