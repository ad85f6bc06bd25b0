"""The `RunClient` of a run that another process on this machine has open."""

import os
import socket
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import anyio
from anyio.abc import UNIXSocketStream
from anyio.streams.buffered import BufferedByteReceiveStream
from msgspec.structs import replace

from runtime.adapters.logs import sockets
from runtime.adapters.logs.codec import MAX_LINE_BYTES
from runtime.adapters.logs.files import FileStore
from runtime.adapters.tasks import Background, Signal
from runtime.app.archive import Archive
from runtime.app.attach import protocol as wire
from runtime.app.client import RunClient
from runtime.app.config.load import Spec, explicit
from runtime.core.fold import Fold, fold
from runtime.core.history import History
from runtime.core.state import State
from runtime.errors import Failure, InputError
from runtime.schemas import events as ev
from runtime.schemas.updates import Choice, Question

RETRY_SECONDS = 0.05
SETTLE_SECONDS = 5
"""A process that is opening or closing a run has its lock, and does not listen."""
ANSWER_SECONDS = 30
"""For the server's first message, and for its last acknowledgements."""
GONE = anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.IncompleteRead


class NotLive(InputError):
    """No process has the run open."""


class Disconnected(Failure):
    """The connection ended before the reply. It is safe to send the request again under its key, to any process."""


@dataclass
class Exchange:
    """A request, and its reply once that has come."""

    request: wire.Request
    reply: wire.Reply | None = None


class SocketClient(RunClient, Background):
    """A client that reads the log as the run's process reports it durable. `connect` makes one."""

    def __init__(
        self,
        archive: Archive,
        lines: BufferedByteReceiveStream,
        stream: UNIXSocketStream,
        tail: Callable[[], Awaitable[list[ev.Event]]],
        events: list[ev.Event],
        durable: int,
    ) -> None:
        self.archive = archive
        self.unlogged: list[ev.Input] = []
        """What was posted, and had not reached the log when the connection ended."""
        self._run: Fold = fold(events[:durable])
        self._ahead = deque(events[durable:])
        """Events that are in the file, but are not yet known to be durable."""
        self._lines, self._stream, self._tail = lines, stream, tail
        self._open, self._unsent = deque[Exchange](), deque[bytes]()
        self._queued, self._progressed = Signal(), Signal()
        super().__init__(archive.store, self._run.state, durable, [])

    @property
    def state(self) -> State:
        """The run as far as it is durable."""
        return self._run.state

    @property
    def history(self) -> History:
        """The conversation as far as it is durable."""
        return self._run.history

    @property
    def connected(self) -> bool:
        """Whether the connection still stands."""
        return not self._closed

    def post(self, *inputs: ev.Input) -> None:
        """Sends inputs, and does not wait. `send` does."""
        self._begin(_post(inputs))

    async def send(self, *inputs: ev.Input) -> None:
        """Sends inputs, and returns once they are on disk. One whose `key` is already in the log is left out."""
        await self._ask(_post(inputs))

    async def answer(self, question: Question, choice: Choice, by: str = "", key: str = "") -> None:
        """Answers a question, and returns once that is on disk. Raises `StaleAnswer` if another answer was first."""
        await self._ask(wire.Answer(question.seq, choice, key or _new_key(), by))

    async def configure(self, *specs: Spec) -> None:
        """Has the run's process change settings, and returns once that is on disk."""
        await self._ask(wire.Configure(explicit(specs)))

    async def question(self) -> Question | None:
        """Returns the open question, as the run's process offers it."""
        with suppress(Disconnected):
            return (await self._ask(wire.Describe())).question
        return await super().question()

    async def rest(self) -> State:
        """Waits until the run has stopped or asks, or the connection has ended.

        A proposal to finish is for the run's own process to settle, so it is no rest.
        """
        await self._until(lambda: not self._open and wire.is_idle(self.state))
        return self.state

    async def until(self, holds: Callable[[State], object]) -> None:
        """Waits until a condition on the state holds, or the connection has ended."""
        await self._until(lambda: bool(holds(self.state)))

    async def command(self, line: str) -> str:
        """Runs a slash command in the run's process, and returns its output."""
        return (await self._ask(wire.Command(line))).text

    async def hold(self) -> None:
        """Keeps a detached run from parking or ending for as long as this client is connected."""
        await self._ask(wire.Hold())

    async def close_run(self) -> None:
        """Has the run's process close it, and waits for that."""
        with suppress(Disconnected):
            await self._ask(wire.Close())
        await self.disconnected()

    @asynccontextmanager
    async def borrowed(self) -> AsyncIterator[None]:
        """Has the run closed for the length of a block, which can take its lock. It is then opened again, paused."""
        await self._ask(wire.Borrow())
        try:
            yield
        finally:
            with suppress(Disconnected):
                await self._ask(wire.Return())

    async def acknowledged(self) -> None:
        """Waits, for a bounded time, until all that was posted is on disk or the connection has ended."""
        with anyio.move_on_after(ANSWER_SECONDS):
            await self._until(lambda: not any(isinstance(each.request, wire.Post) for each in self._open))

    async def disconnected(self) -> None:
        """Waits until the connection has ended, and the rest of the log has been read."""
        await self._until(lambda: False)

    async def __aenter__(self) -> "SocketClient":
        await super().__aenter__()
        self._group.start_soon(self._send_requests)
        self._group.start_soon(self._receive)
        return self

    async def __aexit__(self, *raised: object) -> None:
        try:
            await self.acknowledged()
        finally:
            await super().__aexit__()

    def _begin(self, request: wire.Request) -> Exchange:
        if len(line := wire.encode(request)) > wire.MAX_REQUEST_BYTES:
            raise InputError(wire.TOO_LARGE)
        exchange = Exchange(request)
        if self._closed:
            self._give_up(exchange)
        else:
            self._open.append(exchange)
            self._unsent.append(line)
            self._queued.notify()
        return exchange

    async def _ask(self, request: wire.Request) -> wire.Reply:
        exchange = self._begin(request)
        await self._until(lambda: exchange.reply is not None)
        if exchange.reply is None:
            raise Disconnected(f"The process that had run {self.id} open is gone.")
        if exchange.reply.error:
            raise wire.ERRORS[exchange.reply.error](exchange.reply.text)
        return exchange.reply

    async def _until(self, holds: Callable[[], bool]) -> None:
        while not (self._closed or holds()):
            await self._progressed.wait()

    async def _send_requests(self) -> None:
        with suppress(*GONE):
            while True:
                if self._unsent:
                    await self._stream.send(self._unsent.popleft())
                else:
                    await self._queued.wait()

    async def _receive(self) -> None:
        try:
            with suppress(*GONE):
                while True:
                    await self._take(wire.decode_server_message(await self._lines.receive_until(b"\n", MAX_LINE_BYTES)))
                    self._progressed.notify()
            with suppress(InputError):  # a run in which nothing happened is deleted when it closes
                self._ahead += await self._tail()
                await self._advance(self.state.seq + len(self._ahead))
        finally:
            while self._open:
                self._give_up(self._open.popleft())
            self.close()
            self._progressed.notify()

    async def _take(self, news: wire.Progress | wire.Reply) -> None:
        if isinstance(news, wire.Progress):
            await self._advance(news.seq)
            if news.delta:
                self._publish(news.delta, self.state)
            return
        exchange = self._open.popleft()
        exchange.reply = news
        if news.error:
            self._give_up(exchange)

    async def _advance(self, seq: int) -> None:
        """Folds and publishes the log up to an event."""
        if self.state.seq + len(self._ahead) < seq:
            self._ahead += await self._tail()
        while self._ahead and self.state.seq < seq:
            event = self._ahead.popleft()
            if type(event) is ev.Rewound:  # the fold has not kept the history that it goes back to
                self._run = fold(await self._store.read(self.id, event.seq))
            else:
                self._run.apply(event)
            if event.key:
                self._forget(event.key)
            self._publish(event, self.state)

    def _forget(self, key: str) -> None:
        """Takes an input that has reached the log out of its open request."""
        for exchange in self._open:
            if isinstance(exchange.request, wire.Post):
                exchange.request = wire.Post(tuple(event for event in exchange.request.inputs if event.key != key))

    def _give_up(self, exchange: Exchange) -> None:
        if isinstance(exchange.request, wire.Post):
            self.unlogged += exchange.request.inputs


@asynccontextmanager
async def connect(run: str, archive: Archive | None = None) -> AsyncIterator[SocketClient]:
    """Connects to the process that has a run open. Raises `NotLive` if there is none."""
    archive = archive or Archive()
    deadline = anyio.current_time() + SETTLE_SECONDS
    while True:
        if made := _open_socket(archive, run):
            with made:
                async with await UNIXSocketStream.from_socket(made) as stream:
                    if client := await _handshake(archive, run, stream):
                        async with client:
                            yield client
                        return
        if not await archive.store.has_writer(run):
            raise NotLive(f"Run {run} is not live. To carry it on: runtime resume {run}")
        if anyio.current_time() > deadline:
            watch = f"runtime show {run} --follow"
            raise InputError(f"Run {run} is open in a process that takes no client from here. To watch it: {watch}")
        await anyio.sleep(RETRY_SECONDS)


def _open_socket(archive: Archive, run: str) -> socket.socket | None:
    with suppress(OSError):
        return sockets.connect(FileStore(archive.home).path(run))
    return None


async def _handshake(archive: Archive, run: str, stream: UNIXSocketStream) -> SocketClient | None:
    """Waits for the server's first message, and returns the client; or None if the server hangs up first."""
    lines = BufferedByteReceiveStream(stream)
    try:
        with anyio.fail_after(ANSWER_SECONDS):
            news = wire.decode_server_message(await lines.receive_until(b"\n", MAX_LINE_BYTES))
    except TimeoutError:
        raise Failure(f"The process that has run {run} open does not answer. It may be suspended.") from None
    except GONE:
        return None
    assert isinstance(news, wire.Progress), "nothing has been asked yet"
    tail = archive.store.tail(run)
    return SocketClient(archive, lines, stream, tail, await tail(), news.seq)


def _post(inputs: tuple[ev.Input, ...]) -> wire.Post:
    for event in inputs:
        wire.require_user_input(event)
    return wire.Post(tuple(replace(event, key=event.key or _new_key()) for event in inputs))


def _new_key() -> str:
    return os.urandom(12).hex()
