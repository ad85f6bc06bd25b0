"""Intercepts the HTTP requests that litellm makes for a run. A program's other requests are left alone.

litellm's routes build their clients in many ways, and none of its options reaches them all. But all use httpx.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from runtime.adapters.models.transport import LOOPBACK

_rewrite: ContextVar[Callable[[bytes], bytes] | None] = ContextVar("rewrite", default=None)


@contextmanager
def intercepted(rewrite: Callable[[bytes], bytes]) -> Iterator[None]:
    """Within the block, passes each body through `rewrite`, follows no redirect, and uses no proxy for loopback."""
    _install()
    token = _rewrite.set(rewrite)
    try:
        yield
    finally:
        _rewrite.reset(token)


@cache
def _install() -> None:
    from urllib.request import getproxies

    import httpx

    plain_send = httpx.AsyncClient.send

    async def send(self: httpx.AsyncClient, request: httpx.Request, **options: Any) -> httpx.Response:
        if (rewrite := _rewrite.get()) is None:
            return await plain_send(self, request, **options)
        body = await request.aread()
        if (whole := rewrite(body)) is not body:
            headers = request.headers.copy()
            headers["content-length"] = str(len(whole))
            request = httpx.Request(
                request.method, request.url, headers=headers, content=whole, extensions=request.extensions
            )
        if request.url.scheme == "http" and request.url.host in LOOPBACK and getproxies().keys() & {"http", "all"}:
            # It keeps no connection, so it needs no closing; and it speaks no TLS.
            self = httpx.AsyncClient(trust_env=False, verify=False, limits=httpx.Limits(max_keepalive_connections=0))
        options["follow_redirects"] = False
        return await plain_send(self, request, **options)

    httpx.AsyncClient.send = send  # type: ignore[method-assign]
