"""Reads a person's text files, and writes the program's own so that a crash leaves the old or the new."""

import fcntl
import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

from runtime.errors import InputError

MAX_BYTES = 1_000_000_000
CHUNK_BYTES = 1 << 20
TICK_SECONDS, COARSE_TICK_SECONDS = 0.011, 2.0
"""A file's times move on no oftener than this. The second is for a file system that keeps whole seconds."""


def read_text(path: Path, limit: int = MAX_BYTES, what: str = "a text file", errors: str = "strict") -> str:
    """Reads a UTF-8 file of at most `limit` bytes, or raises `InputError`.

    The limit holds for a pipe too, whose size is not known beforehand.
    """
    data = io.BytesIO()
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            while size <= limit and data.write(file.read(CHUNK_BYTES)):
                size = data.tell()
        if size > limit:
            raise InputError(f"{path} is too large for {what}: the limit is {limit:,} bytes.")
        data.seek(0)
        return io.TextIOWrapper(data, encoding="utf-8-sig", errors=errors).read()
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text ({error.reason} at byte {error.start}). Save it as UTF-8."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def write_private(path: Path, content: bytes | Iterable[bytes], new: bool = False) -> None:
    """Writes a file durably and atomically, readable by its owner alone.

    If it must be `new` and is not, this raises `FileExistsError`.
    """
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.writelines([content] if isinstance(content, bytes | bytearray) else content)
            file.flush()
            sync(file.fileno())
        if new:
            os.link(draft, path)
        else:
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


def sync(descriptor: int) -> None:
    """Makes a file's content durable. On macOS, `fsync` would leave it in the drive's cache."""
    if hasattr(fcntl, "F_FULLFSYNC"):
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fdatasync(descriptor)


def sync_folder(path: Path) -> None:
    """Flushes a folder's entries to disk, so that a rename in it survives a power cut."""
    folder = os.open(path, os.O_RDONLY)
    try:
        sync(folder)
    finally:
        os.close(folder)


def try_lock(file: IO[Any] | int, kind: int = fcntl.LOCK_EX) -> bool:
    """Takes the kernel's lock on a file, if it is free. It lasts until the file is closed, or its process dies."""
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def changed_by(found: os.stat_result) -> float:
    """Returns the latest that the file's last change may have been, since its times lag the clock."""
    return found.st_ctime + (TICK_SECONDS if found.st_ctime % 1 else COARSE_TICK_SECONDS)
