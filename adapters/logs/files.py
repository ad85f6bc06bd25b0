"""Logs as files: `runs/ID/events.jsonl`."""

import errno
import fcntl
import os
import re
import shlex
import shutil
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import anyio

from runtime.adapters import disk
from runtime.adapters.logs import handover, sockets
from runtime.adapters.logs.codec import Codec, Damaged, encode_all
from runtime.adapters.logs.disk_full import DiskFull
from runtime.adapters.logs.outlines import Outline, OutlineCache, outline
from runtime.adapters.tasks import Offloader
from runtime.errors import Failure, InputError, RunExists, RunLocked
from runtime.schemas import events as ev

RUN_ID = re.compile(r"\w[\w.-]*")
MAX_ID_BYTES = 255
LOCK_PAUSE_SECONDS = 0.02
QUICK_SYNC_SECONDS = 0.0005
"""On a disk this quick, the hop to a thread and back would cost about as much as the sync."""
LOCK_TRIES = 10
"""`has_writer` holds a lock for an instant, which must not turn a writer away."""


def require_id(run: str) -> str:
    """Returns a run's id, or raises `InputError` if it cannot be one. An untrusted log can name runs too."""
    if not (isinstance(run, str) and RUN_ID.fullmatch(run) and len(run.encode()) <= MAX_ID_BYTES):
        raise InputError(
            f"{run!r:.300} cannot be the id of a run. Use letters, digits, `_`, `.` and `-`, in 255 bytes."
        )
    return run


class Reader:
    """Reads a log file, and then whatever is added to it."""

    def __init__(self, path: Path) -> None:
        self.path, self.codec = path, Codec()

    def read(self, upto: int | None = None) -> list[ev.Event]:
        """Returns the events added since the last call, or raises `InputError`."""
        try:
            with self.path.open("rb", buffering=1 << 16) as file:
                file.seek(self.codec.offset)
                events = self.codec.read(file, upto)
        except Damaged as error:
            raise InputError(self._explain(error)) from None
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {error.strerror}.") from None
        if not self.codec.lines:
            raise InputError(f"{self.path} holds no events.")
        return events

    def _explain(self, error: Damaged) -> str:
        rescue = f" To save the part before it: runtime fork {shlex.quote(str(self.path))} --at {error.line - 1}"
        return f"Cannot load {self.path}: {error}.{rescue if error.line > 1 else ''}"


class FileLog:
    """A run's log file, open and locked for appending."""

    def __init__(self, run: str, file: BinaryIO, codec: Codec, repaired: str) -> None:
        self.repaired = repaired
        self._run, self._file, self._codec = run, file, codec
        self._advice = f" Once that is fixed: runtime resume {run}"
        self._unsynced = bytearray()
        self._offload = Offloader(QUICK_SYNC_SECONDS)

    def append(self, event: ev.Event) -> None:
        """Buffers an event."""
        self._unsynced += self._codec.encode(event)

    async def sync(self) -> None:
        """Writes the buffered events, and makes them durable."""
        if self._unsynced:
            with _writing(f"the log of run {self._run}", self._advice):
                await self._offload(self._write)

    async def close(self) -> None:
        """Closes the file, which releases its lock."""
        self._file.close()

    def _write(self) -> None:
        """Writes the buffer, and syncs the file.

        A write that found no room can go on later. A failed sync cannot: the kernel may have dropped the pages.
        """
        while self._unsynced:
            try:
                del self._unsynced[: self._file.write(self._unsynced)]
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                raise DiskFull(f"Cannot write the log of run {self._run}: {error.strerror}.{self._advice}") from error
        disk.sync(self._file.fileno())


class FileStore:
    """The log store in `RUNTIME_HOME/runs`."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "runs"

    def path(self, run: str) -> Path:
        """Returns the path of a run's log."""
        return Path(self._name(run))

    async def create(self, run: str, events: Sequence[ev.Event]) -> None:
        """Writes a new log atomically, or raises `RunExists`."""

        def write() -> None:
            self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            try:
                disk.write_private(self.path(run), encode_all(events), new=True)
            except FileExistsError:
                if self.path(run).exists():
                    raise RunExists(run) from None
                raise
            disk.sync_folder(self._folder)

        with _writing(f"a new log in {self._folder}", " RUNTIME_HOME names another folder."):
            await anyio.to_thread.run_sync(write)

    async def open(self, run: str) -> tuple[FileLog, list[ev.Event]]:
        """Locks a log for writing, sets aside a torn last write, and returns the log with its events."""
        path = self.path(run)
        file = await self._lock(run)
        try:
            reader = Reader(path)
            events = reader.read()
            aside = path.with_name(f"torn-after-{len(events)}")
            with _writing(str(path)):
                file.seek(reader.codec.offset)
                if torn := file.read():
                    disk.write_private(aside, torn)
                    file.truncate(reader.codec.offset)
                file.seek(reader.codec.offset)
                if reader.codec.unterminated:
                    file.write(b"\n")
            with suppress(OSError):  # it only improves a message
                path.with_name("writer").write_text(str(os.getpid()))
        except BaseException:
            file.close()
            raise
        repaired = f"The log's last write was cut short. Those bytes are set aside in {aside}." if torn else ""
        return FileLog(run, file, reader.codec, repaired), events

    async def read(self, run: str, upto: int | None = None) -> list[ev.Event]:
        """Returns a run's events, or only the first `upto`."""
        return Reader(self.path(run)).read(upto)

    async def outline(self, run: str) -> Outline:
        """Returns a run's outline, from its cache if that is current."""
        cache = OutlineCache(self._name(run))
        if (found := cache.get()) is None:
            cache.put(found := outline(run, await self.read(run)))
        return found

    def tail(self, run: str) -> Callable[[], Awaitable[list[ev.Event]]]:
        """Returns a function that gives the events added since its last call."""
        return partial(anyio.to_thread.run_sync, Reader(self.path(run)).read)

    async def runs(self) -> list[str]:
        """Returns the ids of all runs, the last written first."""
        written = {}
        for run in os.listdir(self._folder) if self._folder.is_dir() else ():
            with suppress(OSError):
                written[run] = os.stat(f"{self._folder}/{run}/events.jsonl").st_mtime_ns
        return sorted(written, key=written.__getitem__, reverse=True)

    async def has(self, run: str) -> bool:
        """Returns whether the run exists."""
        return bool(RUN_ID.fullmatch(run)) and os.path.isfile(f"{self._folder}/{run}/events.jsonl")

    async def has_writer(self, run: str) -> bool:
        """Returns whether a process has the run open for writing."""
        with suppress(FileNotFoundError), open(self._name(run), "rb", buffering=0) as file:
            return not disk.try_lock(file, fcntl.LOCK_SH)
        return False

    async def remove(self, run: str) -> None:
        """Deletes a run that no process has open."""
        with await self._lock(run), _writing(str(self.path(run).parent)):
            shutil.rmtree(self.path(run).parent)

    def _name(self, run: str) -> str:
        """Returns a log's path as a string, since over thousands of runs making a `Path` costs more than using it."""
        return f"{self._folder}/{require_id(run)}/events.jsonl"

    async def _lock(self, run: str) -> BinaryIO:
        path, tries = self.path(run), LOCK_TRIES
        while tries := tries - 1:
            with _writing(str(path)), ExitStack() as unless_locked:
                file = unless_locked.enter_context(path.open("r+b", buffering=0))
                # `runtime scrub` may have replaced the file, and the old one's lock is worth nothing.
                if disk.try_lock(file) and os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    unless_locked.pop_all()
                    return file
            if handover.ask(path):
                tries = int(handover.TIMEOUT_SECONDS / LOCK_PAUSE_SECONDS)
            await anyio.sleep(LOCK_PAUSE_SECONDS)
        writer = path.with_name("writer")
        holder = f"process {writer.read_text()}" if writer.exists() else "another process"
        attachable = path.with_name(sockets.NAME).is_socket()
        ways = f"Watch it with `runtime show {run} --follow`, or copy it with `runtime fork {run}`."
        if attachable:
            ways = f"Join it with `runtime attach {run}`, and add `--stop` to close it. {ways}"
        raise RunLocked(f"Run {run} is open in {holder}. {ways}", run, attachable)


@contextmanager
def _writing(what: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Failure(f"Cannot write {what}: {error.strerror}.{advice}") from error
