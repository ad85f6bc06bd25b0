"""Serves an open run on its socket. Nothing that a client does or fails to do can hold the run up."""

import logging
import socket
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Protocol, assert_never

import anyio
import msgspec
from anyio.abc import UNIXSocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from runtime.adapters.logs import sockets
from runtime.adapters.logs.files import FileStore
from runtime.adapters.tasks import Background, Signal, first
from runtime.app.attach import protocol as wire
from runtime.app.run import Run
from runtime.core.state import State
from runtime.errors import Failure, InputError
from runtime.schemas import events as ev
from runtime.schemas.messages import Delta

MAX_CLIENTS = 64
MAX_QUEUED_BYTES = 1_000_000
"""Of deltas, for one client. Past that they are dropped, and the log gives the client the whole text later."""
ACCEPT_PAUSE_SECONDS = 0.5
GONE = anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.IncompleteRead, OSError

log = logging.getLogger(__name__)


class Owner(Protocol):
    """What only the program that opened the run can do for a client."""

    async def run_command(self, line: str) -> str:
        """Runs a slash command, and returns its output."""

    def lend_run(self) -> None:
        """Starts to close the run. It then awaits the server's `returned`, and opens the run again."""

    def close_run(self) -> None:
        """Starts to close the run for good."""


class Connection:
    """One client, and what it has yet to be sent."""

    def __init__(self, stream: UNIXSocketStream) -> None:
        self.stream, self.scope, self.wake = stream, anyio.CancelScope(), Signal()
        self.holds = False
        self.missed_text = False
        """A piece of the open reply was dropped, so the later ones would leave a hole in it."""
        self.sent_seq = 0
        self.queue = deque[bytes]()
        self._queued_bytes, self._sending = 0, anyio.Lock()

    def offer(self, seq: int, delta: Delta) -> None:
        """Queues a delta, unless the client is too far behind."""
        if self._queued_bytes > MAX_QUEUED_BYTES:
            self.missed_text |= delta.kind != "output"
        elif delta.kind == "output" or not self.missed_text:
            self.queue.append(line := wire.encode(wire.Progress(seq, delta)))
            self._queued_bytes += len(line)

    async def send(self, durable: Callable[[], int], *replies: wire.Reply) -> None:
        """Sends the queued deltas, how far the log is durable, and any replies."""
        async with self._sending:
            self.sent_seq = durable()
            lines = b"".join([*self.queue, *map(wire.encode, [wire.Progress(self.sent_seq), *replies])])
            self.queue.clear()
            self._queued_bytes = 0
            await self.stream.send(lines)


class RunServer(Background):
    """The server of one run at a time. Its clients stay connected while that run is closed and opened again."""

    def __init__(self, owner: Owner | None = None) -> None:
        self.changed = Signal()
        """A client came or went, or a request was carried out."""
        self._owner = owner
        self._run: Run | None = None
        self._id, self._seq = "", 0
        self._keys, self._has_old_keys = set[str](), False
        self._connections: list[Connection] = []
        self._listener = ExitStack()
        self._changing = anyio.Lock()
        self._borrower: Connection | None = None
        self._lent = False

    @property
    def held(self) -> bool:
        """Whether a client keeps the run open."""
        return any(connection.holds for connection in self._connections)

    @property
    def busy(self) -> bool:
        """Whether a client's change is being made."""
        return self._changing.locked()

    def serve(self, run: Run) -> None:
        """Listens for a run, until `withdraw`. Raises `OSError` if its folder cannot hold a socket."""
        if run.id != self._id:
            self.dismiss()
            self._id = run.id
        listener = self._listener.enter_context(sockets.listening(FileStore(run.archive.home).path(run.id)))
        self._listener.callback(anyio.notify_closing, listener)
        self._group.start_soon(self._accept, listener)
        self._run, self._has_old_keys = run, False
        run.listen(self._on_news)
        self.changed.notify()

    def withdraw(self) -> None:
        """Stops listening, and keeps requests waiting. Call it before the run is closed."""
        self._run = None
        self._listener.close()

    def dismiss(self) -> None:
        """Ends every connection, since the run that was withdrawn will not be opened again."""
        for connection in self._connections:
            connection.scope.cancel()
        self._connections, self._id, self._seq, self._keys = [], "", 0, set()

    async def returned(self) -> None:
        """Tells the borrower that the run is closed, and waits until it has finished or gone."""
        self._lent = True
        self.changed.notify()
        await self._until(lambda: self._borrower is None)
        self._lent = False

    async def __aexit__(self, *raised: object) -> None:
        self.withdraw()
        await super().__aexit__()

    def _on_news(self, news: ev.Event | Delta, _: State) -> None:
        if isinstance(news, Delta):
            for connection in self._connections:
                connection.offer(self._seq, news)
        else:
            self._seq = news.seq
            if news.key:
                self._keys.add(news.key)
            if isinstance(news, ev.ModelResponded | ev.ModelFailed):
                for connection in self._connections:
                    connection.missed_text = False
        for connection in self._connections:
            connection.wake.notify()

    async def _accept(self, listener: socket.socket) -> None:
        with suppress(anyio.ClosedResourceError):
            while listener.fileno() >= 0:
                await anyio.wait_readable(listener)
                try:
                    peer, _ = listener.accept()
                except OSError:  # such as too many open files
                    await anyio.sleep(ACCEPT_PAUSE_SECONDS)
                    continue
                if len(self._connections) < MAX_CLIENTS and sockets.is_owner(peer):
                    self._group.start_soon(self._serve_client, peer)
                else:
                    peer.close()

    async def _serve_client(self, peer: socket.socket) -> None:
        with peer:
            try:
                async with await UNIXSocketStream.from_socket(peer) as stream:
                    await self._handle_connection(Connection(stream))
            except (*GONE, ValueError, Failure):  # anyio raises ValueError for a peer that has already left
                pass
            except Exception:
                log.exception("A client of run %s was dropped.", self._id)

    async def _handle_connection(self, connection: Connection) -> None:
        if (run := self._run) is None:
            return
        durable = await run.client.flush()  # so that it first sees the run as this process has taken it over
        if run.id != self._id:
            return
        self._seq = max(self._seq, durable)
        self._connections.append(connection)
        connection.queue.append(wire.encode(wire.Progress(self._seq)))
        for delta in run.client.streamed:
            connection.offer(self._seq, delta)
        try:
            with connection.scope:
                await first(lambda: self._take_requests(connection), lambda: self._send_progress(connection))
        finally:
            self._connections = [other for other in self._connections if other is not connection]
            if self._borrower is connection:
                self._borrower = None
            self.changed.notify()

    async def _send_progress(self, connection: Connection) -> None:
        with suppress(*GONE):
            while True:
                if connection.queue or connection.sent_seq < self._seq:
                    await connection.send(lambda: self._seq)
                else:
                    await connection.wake.wait()
        await anyio.sleep_forever()  # a client's death must not cancel its request half way

    async def _take_requests(self, connection: Connection) -> None:
        lines = BufferedByteReceiveStream(connection.stream)
        while True:
            try:
                line = await lines.receive_until(b"\n", wire.MAX_REQUEST_BYTES)
            except anyio.DelimiterNotFound:
                return await connection.send(lambda: self._seq, wire.refusal(InputError(wire.TOO_LARGE)))
            try:
                reply = await self._handle_request(wire.decode_request(line), connection)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                reply = wire.refusal(InputError(f"The run's process cannot read the request: {error}."))
            except Failure as error:
                reply = wire.refusal(error)
            self.changed.notify()
            await connection.send(lambda: self._seq, reply)

    async def _handle_request(self, request: wire.Request, connection: Connection) -> wire.Reply:
        if isinstance(request, wire.Return) and self._borrower is connection:
            self._borrower = None
            self.changed.notify()
        run = await self._open_run()
        match request:
            case wire.Describe():
                return wire.Reply(question=await run.client.question())
            case wire.Command(line):
                return wire.Reply(await self._require_owner().run_command(line))
            case wire.Hold():
                connection.holds = True
            case wire.Return():
                await run.client.flush()
            case wire.Post() | wire.Answer() | wire.Configure():
                async with self._changing:
                    await self._change(await self._open_run(), request)
            case wire.Borrow():
                async with self._changing:
                    await self._open_run()
                    self._require_owner().lend_run()
                    self._borrower = connection
                    self.withdraw()
                    await self._until(lambda: self._lent)
            case wire.Close():
                async with self._changing:
                    await self._open_run()
                    self._require_owner().close_run()
                    self.withdraw()
            case _:
                assert_never(request)
        return wire.Reply()

    async def _change(self, run: Run, request: wire.Post | wire.Answer | wire.Configure) -> None:
        """Makes a change, unless its key says that it has been made, and waits until it is on disk."""
        await run.client.flush()
        if not self._has_old_keys:
            self._keys.update(event.key for event in await run.archive.store.read(run.id, self._seq) if event.key)
            self._has_old_keys = True
        match request:
            case wire.Post(inputs):
                for event in inputs:
                    wire.require_user_input(event)
                once = {event.key or at: event for at, event in enumerate(inputs)}
                run.client.post(*(event for key, event in once.items() if key not in self._keys))
            case wire.Answer(seq, choice, key, by) if key not in self._keys:
                await run.client.answer(run.client.open_question(seq), choice, by, key)
            case wire.Configure(layers):
                await run.client.configure(*layers)
        await run.client.flush()

    async def _open_run(self) -> Run:
        while self._run is None:
            await self.changed.wait()
        return self._run

    async def _until(self, holds: Callable[[], bool]) -> None:
        while not holds():
            await self.changed.wait()

    def _require_owner(self) -> Owner:
        if self._owner is None:
            raise InputError(f"The program that has run {self._id} open does not offer this.")
        return self._owner
