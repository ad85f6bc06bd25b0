"""Styled lines. They use only the terminal's own palette, so they suit a light and a dark background alike."""

import os
from itertools import accumulate

from rich.cells import chop_cells
from rich.color import ColorSystem
from rich.console import Console
from rich.text import Text

from runtime.view.wording import visible

CONSOLE = Console(color_system="standard", markup=False, emoji=False, highlight=False)
"""It lays text out. It never prints."""
NARROWEST = 8


def styled(text: str, style: str = "") -> Text:
    """Returns untrusted text in one style, with control codes made visible. It is never read as markup."""
    return Text.assemble((visible(text).expandtabs(4), style))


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
    plain, pieces = bool(os.environ.get("NO_COLOR")), []
    for text, style, _ in Text.assemble(line).render(CONSOLE):
        style = style.without_color if style and plain else style
        pieces.append(style.render(visible(text), color_system=ColorSystem.STANDARD) if style else visible(text))
    return "".join(pieces)


def _prefixed(rows: list[Text], first: Text | str, rest: Text | str | None) -> list[Text]:
    rest = " " * len(first) if rest is None else rest
    return [Text.assemble(rest if at else first, row) for at, row in enumerate(rows)]
