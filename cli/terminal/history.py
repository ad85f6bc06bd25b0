"""What was typed at the prompt, kept between runs: for the owner's eyes alone, and without keys."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

import msgspec
from prompt_toolkit.history import History

from runtime.adapters import folders
from runtime.errors import Failure

LONGEST_KEPT, BYTES_LOADED = 10_000, 1_000_000


class Typed(History):
    """It is a convenience, so a file that cannot be read or written stops nothing."""

    def __init__(self, mask: Callable[[str], str]) -> None:
        super().__init__()
        self._mask, self._path = mask, folders.home() / "history.jsonl"

    def load_history_strings(self) -> Iterable[str]:
        lines = []
        with suppress(OSError), open(self._path, "rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - BYTES_LOADED, 0))
            lines = file.readlines()
        for line in reversed(lines):
            with suppress(ValueError, msgspec.DecodeError):
                yield msgspec.json.decode(line, type=str)

    def store_string(self, string: str) -> None:
        if len(string) <= LONGEST_KEPT:
            with suppress(OSError, Failure), open(self._path, "ab", opener=partial(os.open, mode=0o600)) as file:
                file.write(msgspec.json.encode(self._mask(string)) + b"\n")
