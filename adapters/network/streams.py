"""Joins two connections, and serves a listening socket."""

import logging
import socket
from collections.abc import Awaitable, Callable

import anyio
from anyio.abc import ByteStream, SocketListener, SocketStream

MAX_CONNECTIONS = 256
"""For one listener. Each takes two of the runtime's file descriptors, and the log needs some too."""
BROKEN = OSError, anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.EndOfStream

log = logging.getLogger(__name__)


async def splice(one: ByteStream, other: ByteStream) -> None:
    """Copies each stream's bytes to the other, until both have ended or one breaks."""

    async def copy(source: ByteStream, target: ByteStream) -> None:
        try:
            async for chunk in source:
                await target.send(chunk)
            await target.send_eof()
        except (*BROKEN, NotImplementedError):  # TLS cannot close one direction alone
            group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        group.start_soon(copy, one, other)
        group.start_soon(copy, other, one)


async def serve(listening: socket.socket, handle: Callable[[SocketStream], Awaitable[None]]) -> None:
    """Handles each connection until it is cancelled. A connection that breaks ends only itself."""
    slots = anyio.Semaphore(MAX_CONNECTIONS)

    async def guarded(client: SocketStream) -> None:
        try:
            async with client:
                await handle(client)
        except* BROKEN:
            pass
        except* Exception:  # or the listener would end, and with it the sandbox's network
            log.exception("A connection of the sandbox failed.")
        finally:
            slots.release()

    async with await SocketListener.from_socket(listening) as listener, anyio.create_task_group() as group:
        while True:
            await slots.acquire()
            try:
                group.start_soon(guarded, await listener.accept())
            except OSError:  # out of descriptors, until another connection ends
                slots.release()
                await anyio.sleep(0.1)
