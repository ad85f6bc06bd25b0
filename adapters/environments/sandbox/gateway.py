"""The sandbox's only ways in and out: its proxy, the listed ports of this machine, and the ports that it publishes."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

import anyio
from anyio.abc import SocketStream

from runtime.adapters.environments.protocol import Site
from runtime.adapters.network import addresses
from runtime.adapters.network.addresses import Refused
from runtime.adapters.network.streams import serve, splice
from runtime.core import hosts
from runtime.core.hosts import Destination

if TYPE_CHECKING:
    from runtime.adapters.network.dialer import Route

Inside = Callable[..., Awaitable[socket.socket]]
"""Returns a socket from the sandbox's network namespace, given the arguments of `sockets.main`."""
Ask = Callable[[Destination], Awaitable[str | None]]
"""Returns an empty string to allow a destination, or why not; or None if it can no longer ask."""
Handler = Callable[[SocketStream], Awaitable[None]]

PROXY_VARIABLES = "http_proxy", "https_proxy", "all_proxy", "npm_config_proxy", "npm_config_https_proxy"
LOOPBACK = "localhost,127.0.0.1,::1"
MAX_NOTICES = 5


class Gateway:
    """Serves a sandbox's connections from outside it. It outlives a restart of the sandbox."""

    def __init__(self, site: Site) -> None:
        self.grants: Sequence[str] = ()
        """The run's grants. They are read at each request, so a new one needs no new sandbox."""
        self._settings, self._environ = site.config.sandbox, site.environ | site.variables
        self._askers: list[Ask] = []
        self._notices: list[str] = []
        self._listeners = ExitStack()
        self._tasks: set[asyncio.Task[None]] = set()
        listed = (pattern for entry in self._settings.allow_hosts for pattern in hosts.parse_entry(entry))
        self._forwarded = {each for each in listed if each.port and each.address and each.address.is_loopback}

    async def attach(self, inside: Inside) -> dict[str, str]:
        """Starts to serve a new sandbox, and returns the variables that lead its commands to the proxy."""
        self._listeners.close()
        self._inside = inside
        for wanted in self._forwarded:  # programs go straight to loopback, and not all of them speak HTTP
            with suppress(OSError):  # a port below 1024 can still be reached through the proxy
                listening = await inside("listen", str(wanted.port), wanted.host)
                self._listeners.enter_context(self._serving(listening, partial(self._forward_out, wanted)))
        listening = await inside("listen", "0", "127.0.0.1")
        url = f"http://127.0.0.1:{listening.getsockname()[1]}"
        self._listeners.enter_context(self._serving(listening, self._proxy))
        variables = dict.fromkeys(PROXY_VARIABLES, url) | {"no_proxy": LOOPBACK, "node_use_env_proxy": "1"}
        return variables | {name.upper(): value for name, value in variables.items()}

    async def close(self) -> None:
        """Ends every connection."""
        self._listeners.close()
        if self._tasks:
            await asyncio.wait(self._tasks)

    @contextmanager
    def asking(self, ask: Ask) -> Iterator[None]:
        """Puts each unlisted destination to `ask` during the block, whichever of the sandbox's processes wants it."""
        self._askers.append(ask)
        try:
            yield
        finally:
            self._askers.remove(ask)

    def publish(self, ports: Sequence[int]) -> ExitStack:
        """Makes the sandbox's ports reachable on this machine's loopback until the result is closed."""
        with ExitStack() as published:
            for port in dict.fromkeys(ports):
                if any(wanted.port == port for wanted in self._forwarded):
                    raise OSError(f"Port {port} leads out of the sandbox, by sandbox.allow_hosts. Use another.")
                try:
                    listening = socket.create_server(("127.0.0.1", port))
                except OSError:
                    raise OSError(f"Port {port} is not free on the user's machine. Use another.") from None
                published.enter_context(self._serving(listening, partial(self._forward_in, port)))
            return published.pop_all()

    def take_notices(self) -> str:
        """Returns what the model has yet to be told of connections that were refused or failed."""
        notices, self._notices = self._notices, []
        return "".join(f" {notice}" for notice in notices)

    @contextmanager
    def _serving(self, listening: socket.socket, handle: Handler) -> Iterator[None]:
        """Serves a socket during the block. A task group will not do, since another task may end the block."""
        task = asyncio.create_task(serve(listening, handle))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: listening.close())
        try:
            yield
        finally:
            task.cancel()
            with suppress(OSError):
                listening.shutdown(socket.SHUT_RDWR)  # so that the port is free at once

    async def _proxy(self, client: SocketStream) -> None:
        from runtime.adapters.network.proxy import serve_client

        await serve_client(client, self._connect)

    async def _connect(self, wanted: Destination, tunnel: bool) -> "Route":
        from runtime.adapters.network.dialer import dial

        try:
            await self._admit(wanted)
            return await dial(wanted, tunnel, self._settings.allow_hosts, self._environ, addresses.system_resolver)
        except Refused as error:
            raise Refused(self._note(f"The sandbox refused a connection: {error}")) from None
        except OSError as error:
            why = error.strerror or str(error) or "it timed out"
            raise OSError(self._note(f"{wanted} is allowed, but could not be reached: {why}.")) from None

    async def _admit(self, wanted: Destination) -> None:
        """Raises `Refused` unless a rule or the user allows the destination. Until then its name is not resolved."""
        if wanted.address:  # no answer could allow an internal address, so nobody is asked
            await addresses.checked_addresses(wanted, self._settings.allow_hosts)
        if hosts.allows([*self._settings.allow_hosts, *hosts.granted(self.grants)], wanted):
            return
        for ask in self._askers[::-1]:
            if (refusal := await ask(wanted)) is not None:
                if refusal:
                    raise Refused(refusal)
                return
        asks = " The user is asked only while a command runs in the foreground." if self._settings.ask_hosts else ""
        raise Refused(f"{wanted} is not in sandbox.allow_hosts.{asks}")

    async def _forward_out(self, wanted: Destination, client: SocketStream) -> None:
        try:
            server = await anyio.connect_tcp(wanted.host, wanted.port)
        except OSError:
            self._note(f"{wanted} is allowed, but nothing listens there on the user's machine.")
            return
        async with server:
            await splice(client, server)

    async def _forward_in(self, port: int, client: SocketStream) -> None:
        connected = await self._inside("connect", str(port), "127.0.0.1", "::1")
        async with await SocketStream.from_socket(connected) as server:
            await splice(client, server)

    def _note(self, text: str) -> str:
        if text not in self._notices and len(self._notices) < MAX_NOTICES:
            self._notices.append(text)
        return text
