"""Keeps a page current, with server-sent events.

Each event holds the whole of the parts that have changed, and a new connection begins with all of them. So a page
that has lost its connection, or its server, needs to remember nothing.
"""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from runtime.adapters.logs import sockets
from runtime.adapters.logs.files import FileStore
from runtime.adapters.tasks import first
from runtime.app.archive import Archive
from runtime.app.attach.client import connect
from runtime.errors import Failure
from runtime.schemas import updates as up

RECONNECT_SECONDS = 0.3
MAX_OUTPUT_CHARS = 4000
Parts = dict[str, str]
"""Pieces of a page as HTML, each by the id of its element."""


class EventStream(Response):
    """The response that draws a page's parts again and again, and sends those that differ."""

    def __init__(
        self,
        draw: Callable[[], Awaitable[Parts]],
        seconds: float,
        stopping: Callable[[], bool],
        *beside: Callable[[], Awaitable[None]],
    ) -> None:
        """`beside` runs for as long as the stream does."""
        super().__init__()
        self._draw, self._seconds, self._stopping, self._beside = draw, seconds, stopping, beside

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Streams until the page leaves or the server stops."""

        async def write(text: str, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": text.encode(), "more_body": more})

        async def gone() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        async def pump() -> None:
            sent: Parts = {}
            while not self._stopping():
                if new := {name: html for name, html in (await self._draw()).items() if sent.get(name) != html}:
                    await write(f"data: {json.dumps(new)}\n\n")
                    sent |= new
                await anyio.sleep(self._seconds)

        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"text/event-stream")]})
        try:
            await first(pump, gone, *self._beside)
        except Failure as error:
            await write(f"event: problem\ndata: {json.dumps(str(error))}\n\n")
        await write("", more=False)


class LiveOutput:
    """Follows what a live run has not logged: the text that is still streaming, and all of a question's choices."""

    question: up.Question | None

    def __init__(self, archive: Archive, run: str) -> None:
        self._archive, self._run = archive, run
        self._clear()

    async def follow(self) -> None:
        """Listens to whichever process has the run open, for ever."""
        socket = FileStore(self._archive.home).path(self._run).with_name(sockets.NAME)
        while True:
            if socket.is_socket():
                with suppress(Failure):
                    async with connect(self._run, self._archive) as client:
                        updates = client.updates(client.state.seq)
                        self.question = await client.question()
                        async for update in updates:
                            self._take(update)
                self._clear()
            await anyio.sleep(RECONNECT_SECONDS)

    def _clear(self) -> None:
        self.reply = {"thinking": "", "text": ""}
        self.outputs: dict[int, str] = {}
        self.question = None

    def _take(self, update: up.Update) -> None:
        match update:
            case up.Chunk():
                self.reply[update.kind] += update.text
            case up.ModelCall():
                self.reply = {"thinking": "", "text": ""}
            case up.Output():
                self.outputs[update.action] = (self.outputs.get(update.action, "") + update.text)[-MAX_OUTPUT_CHARS:]
            case up.ActionItem(stage="ended"):
                self.outputs.pop(update.id, None)
            case up.Question():
                self.question = update
