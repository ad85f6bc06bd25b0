"""What the inspector draws: lines of plain text in named tones. Nothing parses them, so no text can act as markup."""

from collections.abc import Iterator
from typing import Literal

from runtime.view.captions import readable

LONGEST_PIECE = 2000

Tone = Literal["plain", "strong", "faint", "accent", "good", "warn", "bad", "chosen", "found"]
Line = list[tuple[str, Tone]]
Lines = Iterator[Line]
"""They are made as the screen needs them, so a huge output or request costs no more than a small one."""

BLANK: Line = []
VERDICT_TONES: dict[str, Tone] = {"allow": "good", "ask": "warn", "deny": "bad"}


def split(text: str) -> Iterator[str]:
    """Yields a text's lines, with control codes made visible. A very long line comes in pieces."""
    start = 0
    while start < len(text):
        end = text.find("\n", start, start + LONGEST_PIECE) + 1 or start + LONGEST_PIECE
        yield readable(text[start:end]).removesuffix("\n")
        start = end


def block(text: str, tone: Tone = "plain", margin: str = "") -> Lines:
    """Yields a text's lines in one tone, behind a margin that is repeated where a line wraps."""
    return ([(margin, "faint"), (part, tone)] for part in split(text))


def labelled(label: str, text: str, tone: Tone = "plain") -> Lines:
    """Yields a text's lines, with a label before the first."""
    for part in split(text):
        yield [(f"{label:13}", "faint"), (part, tone)]
        label = ""
