"""Writes to stdout and stderr, with control codes escaped so that untrusted text stays text."""

import errno
import os
import sys
import time
from collections.abc import Sequence
from typing import TextIO

from runtime.cli.waiting import dismiss
from runtime.view.wording import UNSAFE, visible

YEAR_9999 = 253e9

lost: list[str] = []
"""Why output was lost, other than to a reader that left."""


def write(stream: TextIO, text: str) -> None:
    """Writes and flushes. A closed pipe, as after `head`, or a full disk does not stop the run."""
    dismiss()
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:
        if stream is sys.stdout and error.errno not in (errno.EPIPE, errno.EIO):
            lost.append(str(error.strerror))
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(text: str) -> None:
    """Prints a line for the user, on stderr."""
    write(sys.stderr, visible(text) + "\n")


def out(text: str) -> None:
    """Prints a line of the result, on stdout."""
    write(sys.stdout, visible(text) + "\n")


def out_answer(answer: str) -> None:
    """Prints the final answer with its line ends intact, since a patch for a CRLF file must still apply."""
    text = "\r\n".join(map(visible, answer.split("\r\n")))
    write(sys.stdout, text if text.endswith("\n") else text + "\n")


def out_json(value: object, indent: int = -1) -> None:
    """Prints a value as JSON, on one line unless there is an `indent`."""
    import msgspec

    _write_json(msgspec.json.format(msgspec.json.encode(value), indent=indent) + b"\n")


def out_json_lines(values: Sequence[object]) -> None:
    """Prints values as JSON Lines, in one write."""
    import msgspec

    _write_json(msgspec.json.Encoder().encode_lines(values))


def _write_json(encoded: bytes) -> None:
    write(sys.stdout, UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", encoded.decode()))


def compact(number: int) -> str:
    """Formats a count briefly, such as `12.3k`."""
    if number < 1000:
        return str(number)
    return f"{number / 1e3:.1f}k" if number < 999_950 else f"{number / 1e6:.1f}M"


def local_date(seconds: float) -> str:
    """Returns a local date and time, or nothing if a damaged or untrusted log gives none."""
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds)) if 0 < seconds < YEAR_9999 else ""


def from_home(path: str) -> str:
    """Abbreviates the home folder in a path to `~`."""
    home = os.path.expanduser("~/")
    return f"~/{path.removeprefix(home)}" if path.startswith(home) else path


def columns(rows: Sequence[Sequence[str]]) -> str:
    """Formats rows as left-aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
