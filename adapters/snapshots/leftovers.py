"""Temporary folders that are cleared away even if their process is killed."""

import fcntl
import os
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path

from runtime.adapters import disk


class LockedFolder:
    """A temporary folder in `parent`, which `sweep` spares for as long as this process holds its lock."""

    def __init__(self, parent: Path) -> None:
        self.path = parent.resolve() / os.urandom(8).hex()
        self._lock: int | None = None

    def open(self) -> None:
        """Makes the folder, once, and sweeps away those of dead processes. It raises `OSError`."""
        if self._lock is None:
            sweep(parent := self.path.parent)
            parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            (draft := parent / f".{self.path.name}").mkdir(exist_ok=True)  # no sweep may find it before it is locked
            self._lock = os.open(draft, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            draft.rename(self.path)

    def close(self) -> None:
        """Deletes the folder."""
        if self._lock is not None:
            shutil.rmtree(self.path, ignore_errors=True)
            os.close(self._lock)
            self._lock = None


def sweep(parent: Path) -> None:
    """Deletes the folders in `parent` that no process holds."""
    for folder in parent.glob("[!.]*"):
        with suppress(OSError), ExitStack() as stack:
            stack.callback(os.close, lock := os.open(folder, os.O_RDONLY))
            if disk.try_lock(lock):
                shutil.rmtree(folder)
