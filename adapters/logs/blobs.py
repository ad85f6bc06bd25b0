"""Images and long outputs, as files named by their SHA-256."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

import anyio

from runtime.adapters import disk
from runtime.schemas import events as ev

DIGEST = re.compile(r"[0-9a-f]{64}")


class FileBlobs:
    """The blob store in `RUNTIME_HOME/blobs`."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "blobs"

    async def put(self, content: bytes) -> str:
        """Stores the content, and returns its digest."""
        digest = hashlib.sha256(content).hexdigest()
        if not (self._folder / digest).exists():
            await anyio.to_thread.run_sync(disk.write_private, self._folder / digest, content)
        return digest

    async def get(self, digest: str) -> bytes | None:
        """Returns a blob, or None if it is not stored."""
        path = self._folder / digest
        return path.read_bytes() if DIGEST.fullmatch(digest) and path.exists() else None

    async def remove(self, digest: str) -> None:
        """Deletes a blob, if it is stored."""
        if DIGEST.fullmatch(digest):
            (self._folder / digest).unlink(missing_ok=True)


def referred_to(events: Iterable[ev.Event]) -> set[str]:
    """Returns the digests of the blobs that these events refer to."""
    digests = set()
    for event in events:
        if isinstance(event, ev.UserMessage):
            digests |= {image.blob for image in event.images}
        elif isinstance(event, ev.ActionFinished):
            digests |= {event.outcome.spill, *(image.blob for image in event.outcome.images)}
    return digests - {""}
