"""Threads in which nothing has been said. They have no run yet, and an editor may load them in another process."""

import time
from contextlib import suppress
from pathlib import Path

import msgspec

KEPT_SECONDS = 30 * 24 * 3600


class Drafts:
    """A small file for each such thread, with what was picked in it. If the disk refuses one, only loading fails."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "drafts"

    def get(self, id: str) -> dict[str, str] | None:
        """Returns what was picked in a thread, or None if there is no such thread."""
        with suppress(OSError, msgspec.DecodeError):
            if id.isalnum():
                return msgspec.json.decode((self._folder / id).read_bytes(), type=dict[str, str])
        return None

    def put(self, id: str, picked: dict[str, str]) -> None:
        """Keeps a thread, and forgets those that have long been left."""
        with suppress(OSError):
            self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._folder.mkdir(0o700, exist_ok=True)
            (self._folder / id).write_bytes(msgspec.json.encode(picked))
            for path in self._folder.iterdir():
                if path.stat().st_mtime < time.time() - KEPT_SECONDS:
                    path.unlink()

    def remove(self, id: str) -> None:
        """Forgets a thread that now has a run."""
        with suppress(OSError):
            (self._folder / id).unlink()
