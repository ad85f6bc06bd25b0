"""An HTTP proxy for one client connection: a CONNECT tunnel, or one plain request. It never opens TLS."""

import re
from collections.abc import Awaitable, Callable

import anyio
import h11
from anyio.abc import ByteStream

from runtime.adapters.network.addresses import Refused
from runtime.adapters.network.dialer import Headers, Route, next_event
from runtime.adapters.network.streams import splice
from runtime.core.hosts import Destination, destination

Connect = Callable[[Destination, bool], Awaitable[Route]]
"""Opens a route to a destination, for a tunnel or not. It raises `Refused`, or another `OSError`."""

HEAD_SECONDS = 30
URL = re.compile(r"(?i)http://(?:[^/?#]*@)?(?P<authority>[^/?#]*)/?(?P<rest>[^#]*)")
HOP_BY_HOP = b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization", b"upgrade", b"host"
CLOSE = b"connection", b"close"


async def serve_client(client: ByteStream, connect: Connect) -> None:
    """Serves one request. The connection is not kept alive, so every request is judged."""
    inner = h11.Connection(h11.SERVER)
    try:
        with anyio.fail_after(HEAD_SECONDS):
            request = await next_event(inner, client)
        if not isinstance(request, h11.Request):
            return
        wanted, authority, path = _target(request)
    except (OSError, ValueError) as error:
        await _fail(client, 400, f"The sandbox's proxy cannot take this request: {error}")
        return
    try:
        route = await connect(wanted, request.method == b"CONNECT")
    except OSError as error:
        await _fail(client, 403 if isinstance(error, Refused) else 502, str(error))
        return
    async with route.stream:
        if request.method == b"CONNECT":
            await client.send(b"HTTP/1.1 200 Connection established\r\n\r\n" + route.early)
            if sent_ahead := inner.trailing_data[0]:
                await route.stream.send(sent_ahead)
            await splice(client, route.stream)
        else:
            target = path if route.proxy_headers is None else f"http://{authority}{path}"
            headers = [(b"Host", authority.encode()), *_forwarded(request), *(route.proxy_headers or ())]
            await _exchange(h11.Request(method=request.method, target=target, headers=headers), inner, client, route)


def _target(request: h11.Request) -> tuple[Destination, str, str]:
    """Returns a request's destination, its `Host` header and its path, or raises `ValueError`."""
    target = request.target.decode("ascii")
    if request.method == b"CONNECT":
        return destination(target, 443), "", ""
    if not (url := URL.match(target)):
        raise ValueError("it takes CONNECT, or an absolute http:// URL")
    wanted = destination(url["authority"], 80)
    return wanted, str(wanted).removesuffix(":80"), f"/{url['rest']}"


def _forwarded(message: h11.Request | h11.Response) -> Headers:
    headers = [(name, value) for name, value in message.headers.raw_items() if name.lower() not in HOP_BY_HOP]
    if any(name == b"transfer-encoding" for name, _ in message.headers):  # or the next hop could read two messages
        headers = [(name, value) for name, value in headers if name.lower() != b"content-length"]
    return [*headers, CLOSE]


async def _exchange(request: h11.Request, inner: h11.Connection, client: ByteStream, route: Route) -> None:
    """Passes one request on and its response back, both at once, since a server may answer before the body ends."""
    outer = h11.Connection(h11.CLIENT)

    async def send(connection: h11.Connection, stream: ByteStream, event: h11.Event) -> None:
        try:
            data = connection.send(event)
        except h11.LocalProtocolError as error:
            raise OSError(str(error)) from None
        if data:
            await stream.send(data)

    async def upload() -> None:
        while inner.their_state is h11.SEND_BODY:
            await send(outer, route.stream, await next_event(inner, client))

    await send(outer, route.stream, request)
    async with anyio.create_task_group() as group:
        group.start_soon(upload)
        while outer.their_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
            event = await next_event(outer, route.stream)
            if isinstance(event, h11.Response):
                event = h11.Response(status_code=event.status_code, reason=event.reason, headers=_forwarded(event))
            await send(inner, client, event)
        group.cancel_scope.cancel()


async def _fail(client: ByteStream, status: int, why: str) -> None:
    body = f"{why}\n".encode()
    cause = "Blocked by the sandbox" if status == 403 else "Failed in the sandbox's proxy"
    head = f"HTTP/1.1 {status} {cause}\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}\r\n"
    await client.send(f"{head}Connection: close\r\n\r\n".encode() + body)
