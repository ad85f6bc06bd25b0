"""Outside text on a terminal: it stays text."""

import os
import re
import sys
from typing import TextIO

UNSAFE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff]"
)
"""Control codes, and the invisible marks that reorder or hide what is around them."""


def visible(text: str) -> str:
    return UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def line(text: str, width: int) -> str:
    """The start of a text, on one line."""
    flat = visible(" ".join(text[: width * 8].split()))
    return flat if len(flat) <= width else flat[: width - 1] + "…"


def write(stream: TextIO, text: str) -> None:
    """A reader that has gone away, such as `head`, is no reason to lose a run."""
    try:
        stream.write(text)
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(text: str) -> None:
    """A line for the person, on stderr."""
    write(sys.stderr, visible(text) + "\n")


def out(text: str) -> None:
    """A line of the result, on stdout."""
    write(sys.stdout, visible(text) + "\n")


def out_json(value: object, indent: int = -1) -> None:
    import msgspec

    text = msgspec.json.format(msgspec.json.encode(value), indent=indent).decode()
    write(sys.stdout, UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text) + "\n")


def dollars(cost: float | None, estimated: bool = False) -> str:
    return "cost unknown" if cost is None else f"{'~' if estimated else ''}${cost:.{4 if 0 < cost < 0.01 else 2}f}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
