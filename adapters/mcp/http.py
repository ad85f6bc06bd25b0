"""A server at a URL, over streamable HTTP or the older HTTP+SSE."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import anyio
import httpx2

from runtime.adapters.mcp.link import (
    MAX_MESSAGE_BYTES,
    MESSAGES_PER_SECOND,
    SHUTDOWN_SECONDS,
    TOO_LONG,
    Diagnostics,
    load_sdk,
)
from runtime.adapters.network.clients import http_client
from runtime.adapters.secrets.keys import Secrets
from runtime.errors import Failure
from runtime.schemas.config import McpConfig

if TYPE_CHECKING:
    from mcp.client import Transport

ADVICE = {
    401: " Check the credentials in its `headers`.",
    403: " Check the credentials in its `headers`.",
    404: " Check its `url`, which most often ends in /mcp.",
    405: " Check its `url`, which most often ends in /mcp.",
}


def has_own_credentials(config: McpConfig) -> bool:
    """Returns whether the settings give an `Authorization`, by a header or in the URL, so that OAuth is not used."""
    return "authorization" in map(str.lower, config.headers) or "@" in urlsplit(config.url).netloc


@asynccontextmanager
async def opened(
    name: str, config: McpConfig, secrets: Secrets, diagnostics: Diagnostics, login: bool
) -> AsyncIterator["Transport"]:
    """Yields the transport to a server at a URL."""
    if not config.url.startswith(("http://", "https://")):
        raise Failure("its `url` should look like https://example.com/mcp.")
    for header, value in config.headers.items():  # the library's own complaint would quote the value
        if not (value.strip().isascii() and value.strip().isprintable()):
            raise Failure(f"its header {header} holds a character that HTTP cannot carry.")
    await load_sdk()
    from mcp.client.sse import sse_client
    from mcp.client.streamable_http import streamable_http_client

    from runtime.adapters.mcp.oauth import authorizer

    async def sending(request: httpx2.Request) -> None:
        if request.method == "DELETE":  # the end of the session, which nobody should have to wait for
            request.extensions["timeout"] = httpx2.Timeout(SHUTDOWN_SECONDS).as_dict()

    async def received(response: httpx2.Response) -> None:
        assert isinstance(response.stream, httpx2.AsyncByteStream), "the client is async"
        events = response.headers.get("content-type", "").lower().startswith("text/event-stream")
        response.stream = BoundedStream(response.stream, events, diagnostics)
        if response.request.method == "POST":
            status, advice = response.status_code, ADVICE.get(response.status_code, "")
            diagnostics.problem = f"it answered {status} {response.reason_phrase}.{advice}" if response.is_error else ""

    auth = None if has_own_credentials(config) else await authorizer(name, config, secrets, login)

    def new_client(*_: object, **__: object) -> httpx2.AsyncClient:
        client = http_client(config.url)
        client.headers.update({"accept-encoding": "identity"})  # what is compressed could grow past the bound
        client.headers.update({header: value.strip() for header, value in config.headers.items()})
        client.event_hooks = {"request": [sending], "response": [received]}
        if auth:
            client.auth = auth
        return client

    if config.sse:
        yield sse_client(config.url, httpx_client_factory=new_client, max_sse_event_size=MAX_MESSAGE_BYTES)
        return
    async with new_client() as client:
        yield streamable_http_client(config.url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES)


class BoundedStream(httpx2.AsyncByteStream):
    """A response stream that limits a body's size, or the rate of events."""

    def __init__(self, stream: httpx2.AsyncByteStream, events: bool, diagnostics: Diagnostics) -> None:
        self._stream, self._events, self._trace = stream, events, diagnostics

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            size += len(chunk)
            if size > MAX_MESSAGE_BYTES and not self._events:
                self._trace.problem = TOO_LONG
                raise Failure(TOO_LONG)
            yield chunk
            if self._events:
                await anyio.sleep(chunk.count(b"\ndata:") / MESSAGES_PER_SECOND)

    async def aclose(self) -> None:
        """Closes the inner stream."""
        await self._stream.aclose()
