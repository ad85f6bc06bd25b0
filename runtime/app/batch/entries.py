"""Splits a file of JSON Lines, or one JSON array, into its entries. It holds one entry at a time."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

from runtime.adapters.disk import MAX_BYTES
from runtime.errors import InputError

MAX_ENTRY_CHARS = 32_000_000
CHUNK_CHARS = 1 << 20
SPACE = re.compile(r"[ \t\r\n]*")


class Entry(NamedTuple):
    """The text of one JSON value, and where it starts."""

    text: str
    line: int
    item: int = 0
    """Its place in an array, from 1."""


def place(line: int, item: int) -> str:
    """Names where an entry is. A whole array may be on one line."""
    parts = [f"line {line}"] if line else []
    return ", ".join([*parts, f"item {item}"] if item else parts)


def entries(path: Path) -> Iterator[Entry]:
    """Yields a file's entries, or raises `InputError`."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            if path.stat().st_size > MAX_BYTES:
                raise _too_large(path)
            reader = _Reader(path, file)
            yield from reader.items() if reader.peek() == "[" else reader.lines()
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _too_large(path: Path) -> InputError:
    return InputError(f"{path} is too large for a file of tasks: the limit is {MAX_BYTES:,} bytes.")


class _Reader:
    """A window on a file, which grows until it holds a whole entry."""

    def __init__(self, path: Path, file: TextIO) -> None:
        self._path, self._file = path, file
        self._text, self._at, self._line, self._total = "", 0, 1, 0

    def peek(self) -> str:
        """Skips white space, and returns the next character, or nothing at the end."""
        while True:
            self._take(space.end() if (space := SPACE.match(self._text, self._at)) else self._at)
            if self._at < len(self._text) or not self._grow():
                return self._text[self._at : self._at + 1]

    def lines(self) -> Iterator[Entry]:
        while self.peek():
            while (end := self._text.find("\n", self._at)) < 0 and self._grow():
                pass
            if (text := self._take(end if end >= 0 else len(self._text))).strip():
                yield Entry(text, self._line)

    def items(self) -> Iterator[Entry]:
        item = 0
        self._take(self._at + 1)
        while self.peek() != "]":
            if item:
                if self.peek() != ",":
                    raise self._problem(f"a comma or a ] must follow item {item}")
                self._take(self._at + 1)
                self.peek()
            item, line = item + 1, self._line
            yield Entry(self._take(self._end_of_value(item)), line, item)
        self._take(self._at + 1)
        if self.peek():
            raise self._problem("there is more after the array. The file is one array, or one JSON object on each line")

    def _end_of_value(self, item: int) -> int:
        while True:
            try:
                return json.JSONDecoder().raw_decode(self._text, self._at)[1]
            except json.JSONDecodeError as error:
                if len(self._text) - self._at <= MAX_ENTRY_CHARS and self._grow():
                    continue
                if error.msg.startswith("Unterminated"):
                    self._grow()  # it raises, if the item is too large
                self._take(error.pos)
                raise self._problem(f"item {item} is not valid JSON: {error.msg.removesuffix(' at')}") from None
            except (RecursionError, ValueError):
                raise self._problem(f"item {item} is nested too deeply, or holds too long a number") from None

    def _take(self, end: int) -> str:
        taken, self._at = self._text[self._at : end], end
        self._line += taken.count("\n")
        return taken

    def _grow(self) -> bool:
        """Reads on, and returns False at the end of the file."""
        if (held := len(self._text) - self._at) > MAX_ENTRY_CHARS:
            raise self._problem(f"it is too large for a task: the limit is {MAX_ENTRY_CHARS:,} characters")
        if not (more := self._file.read(min(max(held, CHUNK_CHARS), MAX_ENTRY_CHARS + 1 - held))):
            return False
        self._text, self._at, self._total = self._text[self._at :] + more, 0, self._total + len(more)
        if self._total > MAX_BYTES:  # a pipe has no size beforehand
            raise _too_large(self._path)
        return True

    def _problem(self, why: str) -> InputError:
        return InputError(f"{self._path}, line {self._line}: {why}.\nNothing was started.")
