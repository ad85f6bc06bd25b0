"""Output of any size in bounded memory. It is masked before it is cut, so no cut can leave half a key in view."""

import codecs

from runtime.adapters.environments.protocol import Sink
from runtime.adapters.secrets.keys import Secrets

SPILL_ID_CHARS = 12
CONTINUATIONS = bytes(range(0x80, 0xC0))
CONTROLS = bytes([*range(7), *range(14, 27), *range(28, 32)])


def boundary(data: bytes | bytearray, at: int) -> int:
    """Returns the nearest position, at or before this one, that is inside no UTF-8 character."""
    at = min(max(at, 0), len(data))
    start = max(at - 3, 0)
    return start + codecs.utf_8_decode(data[start:at], "replace", False)[1]


def spill_id(digest: str) -> str:
    """Returns the id by which the model reads a stored output."""
    return f"output-{digest[:SPILL_ID_CHARS]}"


class MaskingSink:
    """A sink that passes on whole characters, with secrets masked even where a chunk ends inside one."""

    def __init__(self, secrets: Secrets, *sinks: Sink) -> None:
        self._secrets, self._sinks, self._held = secrets, sinks, b""

    def __call__(self, chunk: bytes) -> None:
        """Takes the next chunk, and holds back what may begin a secret or a character."""
        masked, undecided = self._secrets.mask_start(self._held + chunk)
        whole = boundary(masked, len(masked))
        self._held = masked[whole:] + undecided
        self._pass(masked[:whole])

    def close(self) -> None:
        """Passes on what was held back."""
        held, self._held = self._held, b""
        self._pass(self._secrets.mask(held))

    def _pass(self, data: bytes) -> None:
        for sink in self._sinks if data else ():
            sink(data)


class HeadTailBuffer:
    """The head and the tail of a stream, `limit` bytes in all."""

    def __init__(self, limit: int) -> None:
        self.limit, self.total = limit, 0
        self._head, self._tail = bytearray(), bytearray()

    def add(self, data: bytes) -> None:
        """Appends data, and drops the middle once past the limit."""
        self.total += len(data)
        room = self.limit // 2 - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: max(len(self._head) + len(self._tail) - self.limit, 0)]

    def cut(self, limit: int, hint: str = "") -> bytes:
        """Returns all of it if it fits, or else its head and tail around a marker.

        `{offset}` in the hint is where the head stops.
        """
        kept = b"".join([self._head, self._tail])
        if self.total <= limit:
            return kept
        head, tail = boundary(kept, limit // 2), len(kept) - limit // 2
        tail += 3 - len(kept[tail : tail + 3].ljust(3).lstrip(CONTINUATIONS))
        marker = f"\n[... {self.total - head - len(kept) + tail} bytes left out{hint.format(offset=head)} ...]\n"
        return b"".join([kept[:head], marker.encode(), kept[tail:]])

    @property
    def binary(self) -> bool:
        """Whether it has NULs, and much else that is not text. So a list from `find -print0` is text."""
        sample = self._head[:4096]
        text = sample.translate(None, CONTROLS).decode(errors="ignore").encode()
        return 0 in sample and len(text) < 0.7 * len(sample)
