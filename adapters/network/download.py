"""One HTTP GET over a checked route, with a bound on the size of the answer."""

import zlib
from collections.abc import Mapping, Sequence
from email.message import Message
from typing import NamedTuple

import anyio
import h11
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream

from runtime import __version__
from runtime.adapters.network import addresses
from runtime.adapters.network.clients import tls
from runtime.adapters.network.dialer import dial, next_event
from runtime.core.policies.urls import Url

HEADERS = (
    ("user-agent", f"runtime/{__version__}"),
    ("accept", "text/markdown, text/html;q=0.9, */*;q=0.8"),
    ("accept-encoding", "gzip"),
    ("connection", "close"),
)
REDIRECTS = 301, 302, 303, 307, 308


class Download(NamedTuple):
    """A server's answer."""

    status: int
    headers: Message
    body: bytes = b""
    """It is one byte longer than the limit if there was more."""

    @property
    def location(self) -> str:
        """Where it redirects to, if it does."""
        return self.headers.get("location", "") if self.status in REDIRECTS else ""


async def download(url: Url, limit: int, entries: Sequence[str], environ: Mapping[str, str]) -> Download:
    """Fetches a URL, and follows no redirect. It raises `Refused`, or another `OSError`."""
    secure = url.scheme == "https"
    route = await dial(url.destination, secure, entries, environ, addresses.system_resolver)
    try:
        stream: ByteStream = route.stream
        if secure:
            host, trust = url.destination.host, tls(str(url))
            stream = await TLSStream.wrap(stream, hostname=host, ssl_context=trust, standard_compatible=False)
        target = url.target if route.proxy_headers is None else str(url)
        connection = h11.Connection(h11.CLIENT)
        own = [(name.encode(), value.encode()) for name, value in (("host", url.authority), *HEADERS)]
        request = h11.Request(method="GET", target=target, headers=[*own, *(route.proxy_headers or ())])
        await stream.send(connection.send(request) + connection.send(h11.EndOfMessage()))
        return await _answer(connection, stream, limit)
    except (anyio.BrokenResourceError, anyio.EndOfStream):
        raise OSError("the connection broke") from None
    except zlib.error:
        raise OSError("its compressed data is damaged") from None
    finally:
        await anyio.aclose_forcefully(route.stream)


async def _answer(connection: h11.Connection, stream: ByteStream, limit: int) -> Download:
    while isinstance(head := await next_event(connection, stream), h11.InformationalResponse):
        pass
    if not isinstance(head, h11.Response):
        raise OSError("the server sent no answer")
    answer = Download(head.status_code, Message())
    for name, value in head.headers:
        answer.headers[name.decode()] = value.decode(errors="replace")
    if answer.location:
        return answer
    coding = answer.headers.get("content-encoding", "identity").lower()
    if coding not in ("identity", "gzip", "x-gzip"):
        raise OSError(f"it is compressed as {coding!r}, which was not asked for")
    body, inflater = bytearray(), zlib.decompressobj(zlib.MAX_WBITS | 16)
    while len(body) <= limit and not inflater.eof:
        if not isinstance(event := await next_event(connection, stream), h11.Data):
            if body and coding != "identity":
                raise OSError("its compressed data was cut short")
            break
        room = limit + 1 - len(body)
        body += event.data[:room] if coding == "identity" else inflater.decompress(event.data, room)
    return answer._replace(body=bytes(body))
