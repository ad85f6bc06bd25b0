"""A bundle's zip file: its entries, its version and its limits. No entry's name is ever used as a path."""

import io
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from runtime.errors import InputError

FORMAT = 1
MANIFEST = "bundle.json"
ENTRY = re.compile(r"bundle\.json|runs/(0|[1-9][0-9]{0,2})\.jsonl|blobs/[0-9a-f]{64}|(trees|files)/[0-9a-f]{40}")
MAX_ENTRIES = 200_000
MAX_BYTES, MAX_ENTRY_BYTES = 1 << 30, 128 << 20
"""Once unpacked."""
MAX_READ_BYTES = 24 << 20
"""Enough for the directory of `MAX_ENTRIES`, which is the most that is read at once."""
CHUNK_BYTES = 1 << 20
UNREADABLE = zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OverflowError, OSError


class Refused(InputError):
    """A bundle breaks a rule of the format. The message is a clause that says which."""


class Manifest(msgspec.Struct):
    """The entry `bundle.json`."""

    format: int
    left_out: dict[str, str] = {}
    """The paths that some or all snapshots lack, each with the reason."""
    masked: list[str] = []
    """The files in which a secret or a home path was replaced."""


class _Version(msgspec.Struct):
    format: int


class Writer:
    """Builds a bundle in memory. Equal entries give equal bytes."""

    def __init__(self) -> None:
        self._buffer, self._names, self._size = io.BytesIO(), set[str](), 0
        self._zip = zipfile.ZipFile(self._buffer, "w")

    def add(self, name: str, content: bytes) -> None:
        """Adds an entry unless it is there, or raises `Refused` if that passes a limit."""
        if name not in self._names:
            self._names.add(name)
            self._size += len(content)
            _require_limits(len(self._names), self._size, len(content))
            self._zip.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)

    def finish(self, manifest: Manifest) -> bytes:
        """Returns the file."""
        self.add(MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
        self.close()
        return self._buffer.getvalue()

    def close(self) -> None:
        """Ends the zip file, which would otherwise try that when it is collected."""
        self._zip.close()


class Reader:
    """A bundle whose version, names and sizes have been checked."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        entries = archive.infolist()
        self._zip, self._entries = archive, {entry.orig_filename: entry for entry in entries}
        sizes = [entry.file_size for entry in entries]
        _require_limits(len(entries), sum(sizes), max(sizes, default=0))
        try:
            text = self.read(MANIFEST)
            if (version := msgspec.json.decode(text, type=_Version).format) != FORMAT:
                advice = ". Upgrade runtime" if version > FORMAT else ""
                raise Refused(f"it is in bundle format {version}, and this version reads format {FORMAT}{advice}")
            self.manifest = msgspec.json.decode(text, type=Manifest)
        except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
            raise Refused(f"{MANIFEST} cannot be read ({error})") from None
        if len(self._entries) != len(entries):
            raise Refused("two of its entries have the same name")
        for name in self._entries:
            if not ENTRY.fullmatch(name):
                raise Refused(f"{name!r:.200} is no entry of a bundle")

    def names(self, folder: str) -> list[str]:
        """Returns the names of a folder's entries."""
        return [name.partition("/")[2] for name in self._entries if name.startswith(f"{folder}/")]

    def size(self, name: str) -> int:
        """Returns an entry's unpacked size, or raises `Refused` if it is missing."""
        if name not in self._entries:
            raise Refused(f"it lacks {name!r:.200}")
        return self._entries[name].file_size

    def read(self, name: str) -> bytes:
        """Returns an entry. No more is unpacked than the size that it declares."""
        size, entry = self.size(name), self._entries[name]
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or entry.flag_bits & 1:
            raise Refused(f"{name} is encrypted, or compressed by another method than deflate")
        try:
            with self._zip.open(entry) as file:
                content = b"".join(iter(lambda: file.read(CHUNK_BYTES), b""))
        except UNREADABLE as error:
            raise Refused(f"{name} is damaged ({error!s:.200})") from None
        if len(content) != size:
            raise Refused(f"{name} is shorter than it says")
        return content


class _ShortReads(io.FileIO):
    """A file that refuses a long read, since `zipfile` parses its whole directory before that can be counted."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > MAX_READ_BYTES:
            raise Refused(f"its directory is too long for the limit of {MAX_ENTRIES:,} entries")
        return super().read(size)


def is_zip(path: Path) -> bool:
    """Returns whether a file begins as a zip file does, even if it was cut short."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return file.read(2) == b"PK"


@contextmanager
def opened(path: Path) -> Iterator[Reader]:
    """Yields a bundle's reader, or raises `Refused`."""
    try:
        file = _ShortReads(path)
    except OSError as error:
        raise Refused(f"it cannot be read ({error.strerror})") from None
    with file:
        try:
            archive = zipfile.ZipFile(file)
        except UNREADABLE:
            raise Refused("it is not a whole zip file. It may have been cut short") from None
        yield Reader(archive)


def _require_limits(entries: int, size: int, largest: int) -> None:
    if entries > MAX_ENTRIES:
        raise Refused(f"it has over {MAX_ENTRIES:,} entries")
    if size > MAX_BYTES:
        raise Refused(f"it unpacks to over {MAX_BYTES:,} bytes")
    if largest > MAX_ENTRY_BYTES:
        raise Refused(f"one of its entries unpacks to over {MAX_ENTRY_BYTES:,} bytes")
