"""The sidecar process: makes each call with litellm, and answers with JSON lines and then a blank one."""

import asyncio
import gc
import json
import os
import re
import socket
import sys
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from contextvars import ContextVar
from importlib import import_module
from typing import Any

import httpx

from runtime.adapters.models.litellm.sidecar import MAX_LINE_BYTES
from runtime.adapters.network import clients
from runtime.core.replies.endings import ending

SWITCHES = {
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",  # or it loads the nearest .env
}
NETWORK_MODULES = "httpx", "httpcore", "aiohttp", "socksio"
NEVER_SECONDS = 1e7
DRAIN_SECONDS = 0.2
REASON = re.compile(rb'"(finish_reason|finishReason|stop_reason)": ?"(\w+)"')

Answer = Callable[..., None]
reasons: ContextVar[dict[bytes, bytes]] = ContextVar("reasons")
"""The finish reason of the current call, as its provider wrote it. litellm turns one that it lacks into `stop`."""


class Network(httpx.AsyncBaseTransport):
    """Sends litellm's requests with the certificates and the proxy that the direct transport would use."""

    def __init__(self) -> None:
        self._pools: dict[object, httpx.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        """Sends a request, and watches its answer for the finish reason."""
        url = str(request.url)
        proxy = clients.proxy_for(url)
        way = proxy, clients.tls(url) if request.url.scheme == "https" else None
        if way not in self._pools:
            secure = clients.tls(proxy) if proxy.startswith("https") else None
            self._pools[way] = httpx.AsyncHTTPTransport(
                verify=clients.tls(url), proxy=httpx.Proxy(proxy, ssl_context=secure) if proxy else None,
                limits=httpx.Limits(keepalive_expiry=clients.KEEP_ALIVE_SECONDS),
            )  # fmt: skip
        request.headers["accept-encoding"] = "identity"
        response = await self._pools[way].handle_async_request(request)
        if response.has_redirect_location:  # some routes ask to follow it, and the conversation would go along
            await response.aread()
            raise httpx.HTTPStatusError("It redirects.", request=request, response=response)
        response.stream = _Watched(response.stream, reasons.get({}))
        return response


class _Watched(httpx.AsyncByteStream):
    def __init__(self, stream: Any, found: dict[bytes, bytes]) -> None:
        self._stream, self._pieces, self._found = stream, aiter(stream), found

    async def __aiter__(self) -> AsyncIterator[bytes]:
        tail = b""
        async for data in self._pieces:
            self._found.update(REASON.findall(tail + data))
            tail = (tail + data)[-100:]
            yield data

    async def aclose(self) -> None:
        with suppress(TimeoutError, httpx.HTTPError):  # a connection is reused only if it was read to the end
            async with asyncio.timeout(DRAIN_SECONDS if self._found else 0):
                async for _ in self._pieces:
                    pass
        await self._stream.aclose()


class Server:
    """litellm, set up for this process."""

    def __init__(self) -> None:
        os.environ.update(SWITCHES)
        before = dict(os.environ)
        litellm: Any = import_module("litellm")
        self._litellm, self._own = litellm, SWITCHES | dict(os.environ.items() - before.items())
        litellm.disable_token_counter = True  # or its guess stands in for usage that a provider did not send
        litellm.REPEATED_STREAMING_CHUNK_LIMIT = sys.maxsize  # a file may well hold a hundred equal lines
        litellm.aclient_session = httpx.AsyncClient(transport=Network(), trust_env=False)
        self._handler = litellm.AsyncHTTPHandler(client=litellm.aclient_session)
        self._by_sdk: set[str] = set()

    async def serve(self, connection: socket.socket) -> None:
        """Answers the call on a socket, until it is done or the caller hangs up."""
        reader, writer = await asyncio.open_unix_connection(sock=connection, limit=MAX_LINE_BYTES * 10)
        try:
            if call := json.loads(await reader.readline()):
                task = asyncio.create_task(self._call(call, lambda *line: writer.write(_encoded(line))))
                hung_up = asyncio.create_task(reader.read())
                await asyncio.wait([task, hung_up], return_when=asyncio.FIRST_COMPLETED)
                task.cancel()
                hung_up.cancel()
            writer.write(b"\n")
        finally:
            writer.close()

    async def _call(self, call: dict[str, Any], answer: Answer) -> None:
        environ, stream = call["environ"] | self._own, None  # routes read their credentials and addresses from it
        for name in os.environ.keys() - environ.keys():
            del os.environ[name]
        os.environ.update(environ)
        reasons.set({})
        try:
            arguments = json.loads(call["arguments"])
            stream = await self._open(arguments)
            if call["may_drop"]:
                answer("dropped", [name for name in call["may_drop"] if self._drops(stream, name, arguments.get(name))])
            await _read(stream, answer)
        except Exception as error:  # litellm's errors share no class of their own, and some escape unwrapped
            answer(*_translated(error, streaming=stream is not None))
        finally:
            if stream is not None:
                await stream.aclose()

    async def _open(self, arguments: dict[str, Any]) -> Any:
        """Starts a completion on our own client.

        The routes built on OpenAI's SDK take that from `aclient_session`, and the others as `client`. litellm does
        not say which a route is; but one of the first kind fails on `client` before it has sent anything.
        """
        model = arguments["model"]
        arguments = {"timeout": httpx.Timeout(NEVER_SECONDS, connect=clients.CONNECT_SECONDS)} | arguments
        if model not in self._by_sdk:
            try:
                return await self._litellm.acompletion(**arguments, client=self._handler)
            except Exception as error:
                if not any(getattr(cause, "obj", None) is self._handler for cause in clients.causes(error)):
                    raise
                self._by_sdk.add(model)
        return await self._litellm.acompletion(**arguments)

    def _drops(self, stream: Any, name: str, value: Any) -> bool:
        """Returns whether `drop_params` has silently dropped a parameter."""
        try:
            if name in self._litellm.OPENAI_CHAT_COMPLETION_PARAMS:
                provider = stream.custom_llm_provider
                self._litellm.get_optional_params(model=stream.model, custom_llm_provider=provider, **{name: value})
        except self._litellm.UnsupportedParamsError:
            return True
        return False


def _encoded(line: tuple[Any, ...]) -> bytes:
    return json.dumps(line, default=str).encode() + b"\n"


async def _read(stream: Any, answer: Answer) -> None:
    """Answers with the chunks of litellm's stream. It makes up a finish reason for a stream with none; we do not."""
    reason = None
    async for chunk in stream:
        for choice in chunk.choices:
            native = (getattr(choice, "provider_specific_fields", None) or {}).get("native_finish_reason")
            reason = _exact(choice.finish_reason, native) or reason
            answer("chunk", {"choices": [{"index": choice.index, "delta": choice.delta.model_dump(exclude_none=True)}]})
        if usage := getattr(chunk, "usage", None):
            answer("chunk", {"usage": usage.model_dump()})
    if stream.received_finish_reason or stream.intermittent_finish_reason:
        written = reasons.get().get(b"finish_reason") or reasons.get().get(b"stop_reason", b"")
        answer("chunk", {"choices": [{"finish_reason": _exact(reason, written.decode())}]})


def _exact(reason: str | None, native: str | None) -> str | None:
    """Returns the provider's own reason where litellm's may hide that the reply did not end well."""
    if not (reason and native) or ending(native) == "whole":
        return reason
    return reason if reason == "content_filter" and ending(native) == "unknown" else native


def _translated(error: Exception, streaming: bool) -> tuple[Any, ...]:
    """Returns the answer for an error. litellm's class and status are guesses, so the server's own are dug out."""
    chain = list(clients.causes(error))
    for cause in chain:
        if type(cause).__name__ == "HTTPStatusError":
            response = cause.response  # type: ignore[attr-defined]
            if response.is_stream_consumed:
                return "refused", response.status_code, response.text, dict(response.headers)
    if any(type(cause).__module__.startswith(NETWORK_MODULES) for cause in chain):
        return "disconnected", *clients.Disconnected.of(error).args
    said = str(getattr(chain[-1], "message", None) or chain[-1]).partition("\nTraceback")[0]
    if streaming:
        return "refused", 200, said, {}
    if "LLM Provider NOT provided" in str(error):
        return ("unroutable",)
    if headers := getattr(error, "litellm_response_headers", None):  # a route with a client of its own
        return "refused", getattr(error, "status_code", 500), said, dict(headers)
    return "failed", said


async def main() -> None:
    """Serves each socket that comes over stdin, and exits as soon as that is closed, even during the import."""
    loop, connections = asyncio.get_running_loop(), asyncio.Queue[int]()

    def receive() -> None:
        control = socket.socket(fileno=0)
        try:
            while descriptors := socket.recv_fds(control, 1, 1)[1]:
                loop.call_soon_threadsafe(connections.put_nowait, descriptors[0])
        finally:
            os._exit(0)

    threading.Thread(target=receive, daemon=True).start()
    gc.disable()  # it would scan the growing heap again and again, which doubles the time of the import
    server = Server()
    gc.freeze()
    gc.enable()
    calls = set()  # the loop holds its tasks weakly
    while True:
        task = asyncio.create_task(server.serve(socket.socket(fileno=await connections.get())))
        calls.add(task)
        task.add_done_callback(calls.discard)


if __name__ == "__main__":
    asyncio.run(main())
