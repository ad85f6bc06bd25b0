"""Outside text on a terminal: it stays text."""

import errno
import os
import sys
from collections.abc import Sequence
from typing import TextIO

from runtime.cli.waiting import dismiss
from runtime.view.wording import UNSAFE, visible

lost: list[str] = []
"""Why output was lost, other than to a reader that left."""


def write(stream: TextIO, text: str) -> None:
    """A reader that has gone away, such as `head`, is no reason to lose a run. Nor is a full disk."""
    dismiss()
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:
        if stream is sys.stdout and error.errno not in (errno.EPIPE, errno.EIO):
            lost.append(str(error.strerror))
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(text: str) -> None:
    """A line for the person, on stderr."""
    write(sys.stderr, visible(text) + "\n")


def out(text: str) -> None:
    """A line of the result, on stdout."""
    write(sys.stdout, visible(text) + "\n")


def out_answer(answer: str) -> None:
    """It keeps its line ends, since a patch for a CRLF file must still apply."""
    text = "\r\n".join(map(visible, answer.split("\r\n")))
    write(sys.stdout, text if text.endswith("\n") else text + "\n")


def out_json(value: object, indent: int = -1) -> None:
    import msgspec

    _write_json(msgspec.json.format(msgspec.json.encode(value), indent=indent) + b"\n")


def out_json_lines(values: Sequence[object]) -> None:
    import msgspec

    _write_json(msgspec.json.Encoder().encode_lines(values))


def _write_json(encoded: bytes) -> None:
    write(sys.stdout, UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", encoded.decode()))


def compact(number: int) -> str:
    """A count of tokens, at a glance."""
    if number < 1000:
        return str(number)
    return f"{number / 1e3:.1f}k" if number < 999_950 else f"{number / 1e6:.1f}M"


def from_home(path: str) -> str:
    home = os.path.expanduser("~/")
    return f"~/{path.removeprefix(home)}" if path.startswith(home) else path


def columns(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
