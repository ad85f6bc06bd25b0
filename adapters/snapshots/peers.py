"""Lets the runs that work in one folder know of each other, and of what each may have written.

Each session holds a locked file in `RUNTIME_HOME/active`, to which the others append the paths that they changed. A
second, empty file exists while it may be writing. Names begin with a hash of each part of the workspace's path, so
those of a folder above or below are found by their prefix.
"""

import fcntl
import hashlib
import os
from collections.abc import Collection
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO, NamedTuple

from runtime.adapters import disk

WRITING, EVERYTHING = ".writing", "*"
MOST_PARTS = 12


class Claims(NamedTuple):
    """What other runs may have written."""

    paths: set[str]
    """Relative to this run's workspace."""
    since: int | None
    """From this file time on, in nanoseconds, anything: one is still at it, or died before it could say."""


class Presence:
    """One session's entry among those that work in a folder. On a full disk it says less, and never raises."""

    def __init__(self, home: Path, workspace: str, run: str) -> None:
        self.workspace, self._folder = workspace, home / "active"
        parts = Path(workspace).parts[:MOST_PARTS]
        *above, key = accumulate(hashlib.sha256(os.fsencode(part)).hexdigest()[:8] for part in parts)
        self._related = key, *(f"{each}-" for each in above)
        self._name = f"{key}-{os.urandom(4).hex()}-{run[:100].replace('.', '_')}"
        self._inbox: BinaryIO | None = None
        self._marked = False
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft = self._folder / f".{self._name}"  # no other may find it before it is locked
            self._inbox = draft.open("a+b", buffering=0)
            fcntl.flock(self._inbox, fcntl.LOCK_EX)
            draft.rename(self._folder / self._name)

    def others(self) -> list[str]:
        """Returns the ids of the other runs that are open here."""
        return [name.split("-", 2)[2] for name in self._live()]

    def begin(self) -> None:
        """Says that this run may be writing from now on."""
        if not self._marked:
            with suppress(OSError):
                (self._folder / f"{self._name}{WRITING}").touch()
                self._marked = True

    def publish(self, paths: Collection[str], done: bool) -> None:
        """Tells the others which paths this run may have written, and whether it is `done` for now."""
        with suppress(OSError):  # if they cannot be told, the mark stays
            for name in self._live() if paths else ():
                self._send(name, [os.path.join(self.workspace, path) for path in paths])
            if done and self._marked:
                (self._folder / f"{self._name}{WRITING}").unlink()
                self._marked = False

    def claims(self) -> Claims:
        """Returns what the others may have written since the last call."""
        times = []
        for name in self._live(WRITING):  # before the inbox, since a run drops its mark after it has told of its paths
            with suppress(OSError):
                times.append(os.stat(f"{self._folder}/{name}{WRITING}").st_ctime_ns)
        records = os.fsdecode(self._inbox.read()).split("\0") if self._inbox else []
        times += [int(record[1:]) for record in records if record[:1] == EVERYTHING and record[1:].isdigit()]
        root = self.workspace.rstrip("/") + "/"
        return Claims({path.removeprefix(root) for path in records if path.startswith(root)}, min(times, default=None))

    def close(self) -> None:
        """Leaves the folder."""
        if self._inbox:
            self._inbox.close()
            self._inbox = None
            self._clear([self._name], self._live() if self._marked else [])

    def _live(self, suffix: str = "") -> list[str]:
        """Returns the other sessions in this folder, above it or below it, that have a file with this suffix."""
        live, ended = list[str](), list[str]()
        with suppress(OSError):
            for entry in os.listdir(self._folder):
                if not entry.startswith(self._related):
                    continue
                if entry == (name := entry.partition(".")[0]) + suffix and name != self._name:
                    with suppress(OSError), open(self._folder / name, "rb") as file:
                        (ended if disk.try_lock(file, fcntl.LOCK_SH) else live).append(name)
        if ended and suffix:
            self._live()
        elif ended:
            self._clear(ended, [*live, self._name])
        return live

    def _clear(self, ended: list[str], live: list[str]) -> None:
        """Clears away sessions that have ended. Of one that was writing, the live ones are told since when."""
        for name in ended:
            mark = self._folder / f"{name}{WRITING}"
            with suppress(OSError):
                for other in live if mark.exists() else ():
                    self._send(other, [f"{EVERYTHING}{mark.stat().st_ctime_ns}"])
                mark.unlink(missing_ok=True)
                (self._folder / name).unlink()

    def _send(self, name: str, records: list[str]) -> None:
        with suppress(FileNotFoundError), open(os.open(self._folder / name, os.O_WRONLY | os.O_APPEND), "wb") as file:
            file.write(os.fsencode("".join(f"{record}\0" for record in records)))
