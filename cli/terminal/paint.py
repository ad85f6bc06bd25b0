"""Styled lines. They use only the terminal's own palette, so they suit a light and a dark background alike."""

import os
from functools import lru_cache
from itertools import accumulate

from rich.cells import chop_cells
from rich.color import ColorSystem
from rich.console import Console
from rich.style import Style
from rich.text import Span, Text

from runtime.view.wording import visible

CONSOLE = Console(color_system="standard", markup=False, emoji=False, highlight=False)
"""It lays text out. It never prints."""
NARROWEST = 8


def styled(text: str, style: str = "") -> Text:
    """Returns untrusted text in one style, with control codes made visible. It is never read as markup."""
    shown = visible(text).expandtabs(4)
    return Text(shown, spans=[Span(0, len(shown), style)] if shown and style else None)


def split(text: str) -> list[str]:
    """Splits a text into lines, at LF or CRLF."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n")


def cut(line: Text, width: int) -> Text:
    """Truncates a line to a width, in place, and returns it."""
    line.truncate(max(width, 1), overflow="ellipsis")
    return line


def wrap(line: Text, width: int, first: Text | str = "", rest: Text | str | None = None) -> list[Text]:
    """Wraps a line between words. `first` goes before the first row, and `rest` before the others."""
    room = max(width - len(first), NARROWEST)
    rows = [line] if line.cell_len <= room and "\n" not in line else list(line.wrap(CONSOLE, room))
    for row in rows:
        row.rstrip()
    return _prefixed(rows, first, rest)


def fold(line: Text, width: int, first: Text | str = "", rest: Text | str | None = None) -> list[Text]:
    """Wraps a line at the edge, and loses no character, not even a space."""
    room = max(width - len(first), NARROWEST)
    if line.cell_len <= room:
        return _prefixed([line], first, rest)
    *breaks, _ = accumulate(map(len, chop_cells(line.plain, room)))
    return _prefixed(list(line.divide(breaks)), first, rest)


def paragraph(text: str, width: int, style: str = "", first: Text | str = "  ") -> list[Text]:
    """Wraps a text of several lines, with a hanging indent as wide as `first`."""
    indent = " " * len(first)
    return [
        row for at, line in enumerate(split(text)) for row in wrap(styled(line, style), width, indent if at else first)
    ]


def ansi(line: Text) -> str:
    """Renders a line for the screen. The only escape codes in the result are those of its styles."""
    if not (line.style or line.spans):
        return visible(line.plain)
    text, spans = line.plain, (Span(0, len(line), line.style), *line.spans)
    return "".join(
        style.render(visible(text[start:end]), color_system=ColorSystem.STANDARD)
        for start, end, style in _stretches(len(text), spans, bool(os.environ.get("NO_COLOR")))
    )


@lru_cache(maxsize=1024)
def _stretches(length: int, spans: tuple[Span, ...], colourless: bool) -> list[tuple[int, int, Style]]:
    """Resolves overlapping spans into stretches of one style each. Most rows of a long diff have the same spans."""
    found, start = [], 0
    for text, style, _ in Text(" " * length, spans=list(spans)).render(CONSOLE):
        style = style or Style.null()
        found.append((start, start := start + len(text), style.without_color if colourless else style))
    return found


def _prefixed(rows: list[Text], first: Text | str, rest: Text | str | None) -> list[Text]:
    rest = " " * len(first) if rest is None else rest
    return [Text.assemble(rest if at else first, row) for at, row in enumerate(rows)]
