"""Markdown as it streams. Each line is drawn once, when it ends, so a token costs the same however long the reply."""

import re

from markdown_it import MarkdownIt
from rich import box
from rich.table import Table
from rich.text import Text

from runtime.cli.terminal.code import Code
from runtime.cli.terminal.paint import CONSOLE, cut, fold, styled, wrap
from runtime.cli.text import visible

LONGEST_LINE = 2000
TABLE_ROWS, TABLE_COLUMNS = 200, 12
FENCE = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})\s*(\S*)")
HEADING = re.compile(r" {0,3}#{1,6}\s+(.*)")
RULE = re.compile(r" {0,3}([-*_])(?: *\1){2,} *")
LEAD = re.compile(r"( *)(?:([-*+]|\d{1,9}[.)]) +|(>) ?)?")
CELL_EDGE = re.compile(r"(?<!\\)\|")
ALIGNMENT = re.compile(r":?-+:?")
EMPHASIS = {"strong": "bold", "em": "italic", "s": "strike", "link": "underline"}
# HTML, entities and images stay as they were written, so that nothing a model says is hidden.
INLINE = MarkdownIt("zero").enable(["backticks", "emphasis", "strikethrough", "link", "escape"])


class Markdown:
    def __init__(self) -> None:
        self._rest = ""
        self._fence = ""
        self._code: Code | None = None
        self._table: list[str] = []
        self._begun = self._gap = False

    def feed(self, text: str, width: int) -> list[Text]:
        """The rows that this text completes."""
        *ended, rest = (self._rest + text).split("\n")
        *long, self._rest = _pieces(rest)
        lines = [piece for line in ended for piece in _pieces(line.removesuffix("\r"))] + long
        return [row for line in lines for row in self._line(line, width)]

    def pending(self, width: int) -> list[Text]:
        """The rows that may still change."""
        if self._code:
            rows = fold(self._code.line(self._rest, whole=False), width, "  ") if self._rest.strip(" `") else []
        elif self._table:
            rows = [cut(styled(line, "dim"), width) for line in [*self._table[-8:], self._rest] if line]
        else:
            rows = _prose(self._rest, width) if self._rest.strip() and not FENCE.match(self._rest) else []
        return [Text()] * (self._gap and bool(rows)) + rows

    def close(self, width: int) -> list[Text]:
        return self.feed("\n" * bool(self._rest), width) + self._end_table(width)

    def _line(self, line: str, width: int) -> list[Text]:
        if self._code:
            if line.strip().startswith(self._fence) and not line.strip().strip(self._fence[0]):
                self._code, self._gap = None, self._begun
                return []
            return self._spaced(fold(self._code.line(line), width, "  "))
        if line.lstrip().startswith("|") and len(self._table) < TABLE_ROWS:
            self._table.append(line)
            return []
        rows = self._end_table(width)
        if fence := FENCE.match(line):
            self._fence, self._code = fence[1], Code(fence[2])
        if fence or not line.strip():
            self._gap = self._begun
            return rows
        return rows + self._spaced(_prose(line, width))

    def _end_table(self, width: int) -> list[Text]:
        lines, self._table = self._table, []
        return self._spaced(_table(lines, width)) if lines else []

    def _spaced(self, rows: list[Text]) -> list[Text]:
        gap, self._gap, self._begun = self._gap, False, True
        return [Text()] * gap + rows


def _pieces(line: str) -> list[str]:
    pieces, at = [], 0
    while len(line) - at > LONGEST_LINE:
        end = line.rfind(" ", at + LONGEST_LINE // 2, at + LONGEST_LINE) + 1 or at + LONGEST_LINE
        pieces.append(line[at:end])
        at = end
    return [*pieces, line[at:]]


def _prose(line: str, width: int) -> list[Text]:
    line = visible(line).expandtabs(4)
    if heading := HEADING.fullmatch(line):
        return wrap(Text.assemble(_inline(heading[1]), style="bold"), width)
    if RULE.fullmatch(line):
        return [styled("─" * min(width, 40), "dim")]
    lead = LEAD.match(line)
    indent, marker, quote = lead.groups("") if lead else ("", "", "")
    text, indent = _inline(line[lead.end() if lead else 0 :]), indent[: width // 3]
    if quote:
        return wrap(text, width, bar := styled(f"{indent}│ ", "dim"), bar)
    return wrap(text, width, indent + (marker and ("• " if marker in "-*+" else f"{marker} ")))


def _inline(source: str) -> Text:
    text = Text()
    opened: list[tuple[int, str]] = []
    for part in INLINE.parseInline(source)[0].children or ():
        if part.markup.startswith("_") and part.nesting:
            text.append(part.markup)  # far more often __init__.py than emphasis
        elif part.nesting > 0:
            opened.append((len(text), " ".join(map(str, part.attrs.values()))))
        elif part.nesting < 0:
            start, target = opened.pop()
            text.stylize(EMPHASIS[part.type.removesuffix("_close")], start)
            if target and target != text.plain[start:]:
                text.append(f" ({target})", "dim")
        else:
            text.append(part.content, "cyan" if part.type == "code_inline" else "")
    return text


def _table(lines: list[str], width: int) -> list[Text]:
    head, *body = [
        [cell.strip() for cell in CELL_EDGE.split(visible(line).expandtabs(4).strip()[1:].removesuffix("|"))]
        for line in lines
    ]
    fits = len(head) <= min(TABLE_COLUMNS, width // 6) and all(len(row) <= len(head) for row in body)
    if not (fits and body and len(body[0]) == len(head) and all(map(ALIGNMENT.fullmatch, body[0]))):
        return [row for line in lines for row in _prose(line, width)]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, border_style="dim")
    for title, rule in zip(head, body[0], strict=True):
        table.add_column(_inline(title), justify="right" if rule[-1] == ":" != rule[0] else "left", overflow="fold")
    for row in body[1:]:
        table.add_row(*map(_inline, row))
    rows = CONSOLE.render_lines(table, CONSOLE.options.update_width(width), pad=False)
    return [Text.assemble(*((part.text, part.style or "") for part in row)) for row in rows]
