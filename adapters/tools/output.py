"""Output of any size in bounded memory. It is masked before it is cut, so no cut can leave half a key in view."""

import codecs
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio

from runtime.adapters.environments.protocol import Sink
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.tools.context import Context
from runtime.schemas.actions import Outcome
from runtime.schemas.messages import Delta

LIVE_BYTES = 4000
LIVE_SECONDS = 0.1
BINARY_BYTES = 400
SPILL_ID_CHARS = 12
CONTINUATIONS = bytes(range(0x80, 0xC0))
CONTROLS = bytes([*range(7), *range(14, 27), *range(28, 32)])


def boundary(data: bytes | bytearray, at: int) -> int:
    """The nearest position, at or before this one, that is inside no UTF-8 character."""
    at = min(max(at, 0), len(data))
    start = max(at - 3, 0)
    return start + codecs.utf_8_decode(data[start:at], "replace", False)[1]


def spill_id(digest: str) -> str:
    return f"output-{digest[:SPILL_ID_CHARS]}"


class Masked:
    """A sink that passes on whole characters, with secrets masked even where a chunk ends inside one."""

    def __init__(self, secrets: Secrets, *sinks: Sink) -> None:
        self._secrets, self._sinks, self._held = secrets, sinks, b""

    def __call__(self, chunk: bytes) -> None:
        masked, undecided = self._secrets.mask_start(self._held + chunk)
        whole = boundary(masked, len(masked))
        self._held = masked[whole:] + undecided
        self._pass(masked[:whole])

    def close(self) -> None:
        held, self._held = self._held, b""
        self._pass(self._secrets.mask(held))

    def _pass(self, data: bytes) -> None:
        for sink in self._sinks if data else ():
            sink(data)


class Ends:
    """The head and the tail of a stream, `limit` bytes in all."""

    def __init__(self, limit: int) -> None:
        self.limit, self.total = limit, 0
        self._head, self._tail = bytearray(), bytearray()

    def add(self, data: bytes) -> None:
        self.total += len(data)
        room = self.limit // 2 - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: max(len(self._head) + len(self._tail) - self.limit, 0)]

    def cut(self, limit: int, hint: str = "") -> bytes:
        """All of it if it fits, or else its ends around a marker. `{offset}` in the hint is where the head stops."""
        kept = b"".join([self._head, self._tail])
        if self.total <= limit:
            return kept
        head, tail = boundary(kept, limit // 2), len(kept) - limit // 2
        tail += 3 - len(kept[tail : tail + 3].ljust(3).lstrip(CONTINUATIONS))
        marker = f"\n[... {self.total - head - len(kept) + tail} bytes left out{hint.format(offset=head)} ...]\n"
        return b"".join([kept[:head], marker.encode(), kept[tail:]])

    @property
    def binary(self) -> bool:
        """It has NULs, and much that is not text besides. So a list from `find -print0` is text."""
        sample = self._head[:4096]
        text = sample.translate(None, CONTROLS).decode(errors="ignore").encode()
        return 0 in sample and len(text) < 0.7 * len(sample)


def collector(context: Context) -> Ends:
    """It holds enough for `capped`."""
    tools = context.state.config.tools
    return Ends(max(tools.output_limit, tools.spill_limit))


async def capped(context: Context, output: Ends) -> Outcome:
    """The output as the model is to see it, with a blob for more. It is done even if the caller is cancelled."""
    tools = context.state.config.tools
    limit, hint = tools.output_limit, ""
    if output.binary:
        limit, hint = min(limit, BINARY_BYTES), " (binary data)"
    spill = ""
    if output.total > limit and tools.spill_limit > limit:
        with anyio.CancelScope(shield=True), suppress(OSError):  # on a full disk, the ends are still worth having
            spill = await context.archive.blobs.put(output.cut(tools.spill_limit, " for good"))
    if spill and context.offers("read_output"):
        hint += f'; read_output(id="{spill_id(spill)}", offset={{offset}}) has more'
    return Outcome(output.cut(limit, hint).decode(errors="replace"), spill=spill)


@asynccontextmanager
async def live(context: Context) -> AsyncIterator[Sink]:
    """A sink for the screen, which gets a bounded piece a few times a second however much is written."""
    unshown, written = Ends(LIVE_BYTES), anyio.Event()

    def sink(data: bytes) -> None:
        unshown.add(data)
        written.set()

    def show() -> None:
        nonlocal unshown, written
        if unshown.total:
            context.emit(Delta("output", unshown.cut(LIVE_BYTES).decode(errors="replace"), context.item.id))
        unshown, written = Ends(LIVE_BYTES), anyio.Event()

    async def keep_showing() -> None:
        while True:
            await written.wait()
            show()
            await anyio.sleep(LIVE_SECONDS)

    async with anyio.create_task_group() as group:
        group.start_soon(keep_showing)
        try:
            yield sink
        finally:
            group.cancel_scope.cancel()
            show()
