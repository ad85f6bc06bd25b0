"""A file as the text that the model reads and edits, and back: UTF-16 as UTF-8, and a notebook as its cells."""

import codecs
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from runtime.adapters.tools.filesystem import notebooks

BINARY_SAMPLE_BYTES = 8000
WIDE = {
    codecs.BOM_UTF32_LE: "utf-32-le", codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be",
}  # fmt: skip
"""By their byte order marks. The first starts as the third does."""


class TextView(NamedTuple):
    """A file's text, and the function that turns a changed text into the file's new bytes."""

    text: bytes
    stored: Callable[[bytes], bytes] = bytes
    guide: str = ""
    """What the model must know to edit it."""


def decoded(content: bytes) -> TextView:
    """Returns a file in UTF-8 if it is valid UTF-16 or UTF-32 with a byte order mark, and otherwise as it is."""
    if bom := next(filter(content.startswith, WIDE), None):
        with suppress(UnicodeError):
            text = content[len(bom) :].decode(WIDE[bom]).encode()
            return TextView(text, lambda new: bom + new.decode().encode(WIDE[bom]))
    return TextView(content)


def view(path: str, content: bytes, mask: Callable[[bytes], bytes]) -> TextView:
    """Returns the text of a file. `mask` hides secrets in what is cut short, so that no cut shows half of one."""
    if path.lower().endswith(".ipynb"):
        with suppress(ValueError):
            notebook = notebooks.Notebook(content, mask)
            return TextView(notebook.text.encode(), lambda new: notebook.with_text(new.decode()), notebooks.GUIDE)
    return decoded(content)


def is_binary(text: bytes) -> bool:
    """Whether a file's start holds a NUL."""
    return 0 in text[:BINARY_SAMPLE_BYTES]


def encoding_problem(text: bytes) -> str:
    """Returns advice if what `decoded` left as it was looks like UTF-16, or else an empty string."""
    if text.startswith(tuple(WIDE)):
        return "It is UTF-16, but damaged or cut short. Convert it with iconv."
    sample = text[:BINARY_SAMPLE_BYTES]
    fewer, more = sorted((sample[::2].count(0), sample[1::2].count(0)))
    if 4 * more > len(sample) and 20 * fewer < more:
        return "It looks like UTF-16 with no byte order mark. Convert it with iconv, or use a script."
    return ""
