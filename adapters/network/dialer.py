"""Connects to a destination: at a checked address, or through the user's own upstream proxy."""

import base64
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import anyio
import h11
from anyio.abc import ByteStream

from runtime.adapters.network.addresses import Resolver, checked_addresses
from runtime.adapters.network.clients import exempts, tls
from runtime.core.hosts import Destination

CONNECT_SECONDS = 30
ADDRESS_SECONDS = 3
"""How long an address is tried when there is another to try."""
Headers = list[tuple[bytes, bytes]]


class Route(NamedTuple):
    """An open connection towards a destination."""

    stream: ByteStream
    proxy_headers: Headers | None = None
    """If not None, the stream leads to an upstream proxy, which takes one plain HTTP request with these headers."""
    early: bytes = b""
    """What the destination has already sent."""


async def dial(
    wanted: Destination, tunnel: bool, entries: Sequence[str], environ: Mapping[str, str], resolver: Resolver
) -> Route:
    """Opens a route for a `tunnel`, or else for one plain HTTP request. It raises `Refused`, or another `OSError`.

    An upstream proxy is given the name, since it may filter by name, or be the only one that can resolve it.
    """
    upstream = upstream_for(wanted, tunnel, environ)
    with anyio.fail_after(CONNECT_SECONDS):
        try:
            addresses = await checked_addresses(wanted, entries, resolver)
        except socket.gaierror:
            if upstream is None:
                raise
            addresses = []
        if upstream is None or any(ip_address(address).is_loopback for address in addresses):
            return Route(await _connect(addresses, wanted.port))
        return await _through(upstream, wanted, tunnel)


def upstream_for(wanted: Destination, tunnel: bool, environ: Mapping[str, str]) -> SplitResult | None:
    """Returns the proxy that the user's variables name for the destination, if any."""

    def variable(name: str) -> str:
        return environ.get(name) or environ.get(name.upper(), "")

    url = variable("https_proxy" if tunnel else "http_proxy") or variable("all_proxy")
    no_proxy = variable("no_proxy")
    if not url or proxy_bypass_environment(str(wanted), {"no": no_proxy}) or exempts(no_proxy, wanted.host):
        return None
    with suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    raise OSError("the user's own proxy variable is not an http:// or https:// URL")


async def _connect(addresses: list[str], port: int) -> ByteStream:
    for address in addresses[:-1]:
        with suppress(OSError), anyio.move_on_after(ADDRESS_SECONDS):
            return await anyio.connect_tcp(address, port)
    return await anyio.connect_tcp(addresses[-1], port)


async def _through(upstream: SplitResult, wanted: Destination, tunnel: bool) -> Route:
    headers: Headers = []
    if upstream.username:
        login = f"{unquote(upstream.username)}:{unquote(upstream.password or '')}"
        headers.append((b"proxy-authorization", b"Basic " + base64.b64encode(login.encode())))
    opened: ByteStream
    if upstream.scheme == "https":
        opened = await anyio.connect_tcp(
            str(upstream.hostname),
            upstream.port or 443,
            ssl_context=tls(upstream.geturl()),
            tls_standard_compatible=False,
        )
    else:
        opened = await anyio.connect_tcp(str(upstream.hostname), upstream.port or 80)
    if not tunnel:
        return Route(opened, headers)
    try:
        return Route(opened, early=await _open_tunnel(opened, str(wanted).encode(), headers))
    except BaseException:
        await anyio.aclose_forcefully(opened)
        raise


async def _open_tunnel(stream: ByteStream, target: bytes, headers: Headers) -> bytes:
    """Sends CONNECT, and returns the bytes that came after the answer."""
    connection = h11.Connection(h11.CLIENT)
    request = h11.Request(method="CONNECT", target=target, headers=[(b"host", target), *headers])
    await stream.send(connection.send(request) + connection.send(h11.EndOfMessage()))
    answer = await next_event(connection, stream)
    if not (isinstance(answer, h11.Response) and answer.status_code < 300):
        raise OSError(f"the user's own proxy answered {getattr(answer, 'status_code', 'nothing')}")
    return connection.trailing_data[0]


async def next_event(connection: h11.Connection, stream: ByteStream) -> h11.Event:
    """Returns the peer's next HTTP event, or raises `OSError` if what it sends is not HTTP."""
    try:
        while not isinstance(event := connection.next_event(), h11.Event):
            connection.receive_data(await anext(stream, b""))
    except h11.RemoteProtocolError as error:
        raise OSError(f"not valid HTTP: {error}") from None
    return event
