"""What the runs that are open in one event loop share: idle HTTP connections, and what servers have told them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import anyio
import httpx2
from anyio.lowlevel import RunVar

from runtime.adapters.models import servers
from runtime.adapters.network.clients import http_client

WINDOW_SECONDS = 60.0
"""How long a server's word on its window serves other runs. It may be restarted with another."""

Origin = tuple[str, str | None]
"""A URL with its key. A client keeps cookies, which must not pass from one account to another."""


class Connections:
    """A pool of HTTP clients. It keeps at most one for each of its users, and nothing once they have all left.

    A request has a client to itself, since one client scans all its connections for each request.
    """

    def __init__(self) -> None:
        self._users = 0
        self._idle: list[tuple[Origin, httpx2.AsyncClient]] = []
        self._windows: dict[tuple[Origin, str], tuple[float, servers.Window]] = {}
        self._asking: dict[tuple[Origin, str], anyio.Lock] = {}

    def join(self) -> None:
        """Counts one more user."""
        self._users += 1

    async def leave(self) -> None:
        """Counts one user less, and closes the clients that are now spare, the longest idle first."""
        self._users -= 1
        if not self._users:
            self._windows, self._asking = {}, {}
        while len(self._idle) > self._users:
            await self._idle.pop(0)[1].aclose()

    @contextmanager
    def client(self, url: str, key: str | None) -> Iterator[httpx2.AsyncClient]:
        """Lends the client that last spoke to this URL with this key, or a new one."""
        origin = url, key
        at = next((at for at in reversed(range(len(self._idle))) if self._idle[at][0] == origin), None)
        client = http_client(url) if at is None else self._idle.pop(at)[1]
        try:
            yield client
        finally:
            self._idle.append((origin, client))

    async def window(self, url: str, key: str | None, name: str, fresh: bool) -> servers.Window:
        """Returns a model's window. Unless it must be `fresh`, the server is asked once for all who want it now."""
        subject = (url, key), name
        async with self._asking.setdefault(subject, anyio.Lock(fast_acquire=True)):
            if fresh or subject not in self._windows or self._windows[subject][0] < time.monotonic():
                told = await servers.window(url, key, name)
                self._windows[subject] = time.monotonic() + WINDOW_SECONDS, told
            return self._windows[subject][1]


_connections: RunVar[Connections] = RunVar("connections")


def connections() -> Connections:
    """Returns this event loop's pool. A connection cannot be used from another."""
    if (found := _connections.get(None)) is None:
        _connections.set(found := Connections())
    return found
