"""Chat Completions by POST and server-sent events, with no library between."""

import ssl
import sys
from functools import cache
from importlib import import_module
from typing import Any, Self
from urllib.parse import urlsplit

import httpx2
import msgspec

from runtime import __version__
from runtime.adapters.models import body
from runtime.adapters.models.failures import Refused
from runtime.adapters.models.route import Route
from runtime.adapters.models.stream import MAX_REPLY_CHARS, decoded
from runtime.adapters.models.transport import CONNECT_SECONDS, LOOPBACK, Disconnected, Feed, Transport
from runtime.engine.ports import ModelError
from runtime.schemas.messages import Request

PATH = "/chat/completions"
FOR_LITELLM = "drop_params", "timeout", "num_retries", "max_retries"
KEEP_ALIVE_SECONDS = 120.0


class Direct(Transport):
    """The transport that posts to a Chat Completions server itself.

    Each run has a client of its own: a shared pool scans all its connections for each request.
    """

    def __init__(self, route: Route) -> None:
        super().__init__(route)
        url = urlsplit(route.base_url)
        self.place = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
        self._url = url._replace(path=url.path.rstrip("/").removesuffix(PATH) + PATH).geturl()
        self._client: httpx2.AsyncClient | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._client:
            await self._client.aclose()

    async def send(self, request: Request, parameters: dict[str, Any], key: str | None, feed: Feed) -> None:
        """Posts the request, and feeds each chunk of the answer."""
        values = {name: value for name, value in parameters.items() if name not in FOR_LITELLM}
        headers = {"content-type": "application/json"} | ({"authorization": f"Bearer {key}"} if key else {})
        try:
            self._client = self._client or http_client(self._url)
            headers |= {name.lower(): value for name, value in values.pop("extra_headers", {}).items()}
            conversation = body.conversation(body.marked(self.route, request), request.tools)
            content = msgspec.json.encode(values.pop("extra_body", {}) | values | conversation)
            built = self._client.build_request("POST", self._url, content=content, headers=headers)
        except (AttributeError, TypeError, ValueError, OSError, ImportError, httpx2.InvalidURL) as error:
            advice = "Check the base URL, model.model_kwargs, and any proxy or certificate variables."
            raise ModelError("fatal", f"Cannot make a request for {self.place}: {error}\n{advice}") from None
        try:
            response = await self._client.send(built, stream=True)
            try:
                await self._read(response, feed)
            finally:
                await response.aclose()
        except (httpx2.HTTPError, OSError) as error:
            raise Disconnected from error

    async def _read(self, response: httpx2.Response, feed: Feed) -> None:
        """Feeds a response's chunks. It reads past the last event, or the connection could not be reused."""
        kind = response.headers.get("content-type", "").lower()
        if response.status_code != 200:
            await response.aread()
            raise Refused(response.status_code, response.text or response.reason_phrase, response.headers)
        if "event-stream" in kind:
            async for event in httpx2.EventSource(response, MAX_REPLY_CHARS):
                if event.event == "error":
                    raise Refused(200, event.data)
                if event.data.strip() not in ("", "[DONE]") and event.event != "ping":
                    feed(decoded(event.data))
        elif "json" in kind:  # a server that does not stream, or an error that a gateway sends as a success
            await response.aread()
            feed(decoded(response.text))
        elif await response.aread():
            message = f"{self.place} answered with {kind or 'a body'}, not with a reply."
            raise ModelError("fatal", f"{message}\nCheck the base URL, which most often ends in /v1.")


def http_client(url: str) -> httpx2.AsyncClient:
    """Returns an HTTP client for a URL. It uses no proxy for loopback."""
    _load_without_http2()
    return httpx2.AsyncClient(
        headers={"user-agent": f"runtime/{__version__}"},
        verify=_tls(url.startswith("https")),
        trust_env=urlsplit(url).hostname not in LOOPBACK,  # a proxy's loopback is not ours
        timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
        limits=httpx2.Limits(keepalive_expiry=KEEP_ALIVE_SECONDS),
    )


@cache
def _load_without_http2() -> None:
    """Imports httpcore2 without its HTTP/2 modules.

    httpcore2 loads HTTP/2 ahead wherever that is installed, which is slow. It still does for a client that asks.
    """
    blocked = dict.fromkeys({"httpcore2._sync.http2", "httpcore2._async.http2"} - sys.modules.keys())
    sys.modules.update(blocked)  # type: ignore[arg-type]
    try:
        import_module("httpcore2")
    finally:
        for name in blocked:
            del sys.modules[name]


@cache
def _tls(needed: bool) -> ssl.SSLContext:
    """Returns the TLS context.

    Loading the certificates is slow, so plain HTTP gets a context that trusts nobody.
    """
    return httpx2.create_ssl_context() if needed else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
