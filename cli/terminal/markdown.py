"""Renders streaming Markdown. Only the open block is held, so a token costs the same however long the reply."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, paragraph
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode as Node
from rich import box
from rich.table import Table
from rich.text import Text

from runtime.cli.terminal.highlight import Highlighter
from runtime.cli.terminal.paint import CONSOLE, cut, fold, styled, wrap
from runtime.view.wording import visible

LONGEST_LINE, TABLE_CHARS, HELD_LINES = 2000, 20_000, 200
"""A block past these is drawn as far as it has come, and the rest is read afresh."""
DEEPEST = 12
LIVE_TABLE_ROWS, NARROWEST_COLUMN = 8, 6
BLOCKS = MarkdownIt("zero").enable(["blockquote", "code", "fence", "heading", "hr", "list", "table"]).disable("inline")
BAR, NOTHING = styled("│ ", "dim"), Text()


STYLES = {"strong": "bold", "em": "italic", "s": "strike", "a": "underline"}
JOINED_BEFORE = re.compile(r"[\w/\\.]\Z", re.ASCII)
JOINED_AFTER = re.compile(r"[\w/]|\.\w", re.ASCII)


def _too_deep(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Parses a deeply nested block as a paragraph, since past its own limit the parser drops text."""
    return state.level >= DEEPEST and paragraph(state, start, end, silent)


BLOCKS.block.ruler.before("table", "too_deep", _too_deep)


class Leaf(NamedTuple):
    """A block with no other inside it, and what its lists and quotes put before its first row and its others."""

    node: Node
    first: Text
    rest: Text


class Markdown:
    """Renders one streamed text as rows."""

    def __init__(self) -> None:
        self._rest = ""
        self._lines: list[str] = []
        """From the start of the outermost open block or list item."""
        self._drawn = 0
        """How many of them are in the scrollback."""
        self._code: Highlighter | None = None
        """Set if the last block that was drawn is a fence."""
        self._begun = False

    def feed(self, text: str, width: int) -> list[Text]:
        """Takes more text, and returns the rows that it completes."""
        *ended, rest = (self._rest + text).split("\n")
        *long, self._rest = _pieces(rest)
        lines = [piece for line in ended for piece in _pieces(line.removesuffix("\r"))] + long
        return [row for line in lines for row in self._add(line, width)]

    def pending(self, width: int) -> list[Text]:
        """Returns the rows that may still change."""
        lines = [*self._lines, *([_clean(self._rest)] if self._rest.strip(" `") else [])]
        return self._rows(_leaves(_parse(lines)), lines, width, final=False)

    def close(self, width: int) -> list[Text]:
        """Ends the text, and returns its remaining rows."""
        return self.feed("\n" if self._rest else "", width) + self._flush(width)

    def _add(self, line: str, width: int) -> list[Text]:
        lines = self._lines
        lines.append(_clean(line))
        tree = _parse(lines)
        if not (leaves := list(_leaves(tree))):
            del lines[:-1]
            return []
        last = leaves[-1].node
        start, end = _span(last)
        growing = last.type == "code_block" or (last.type in ("paragraph", "table") and end == len(lines))
        rows = self._rows(leaves[:-1] if growing else leaves, lines, width)
        if last.type == "fence" and last.content:  # code goes out line by line, and is not parsed again
            lines.pop()
        self._drawn = start if growing else len(lines)
        held = sum(map(len, lines[self._drawn :]))
        in_fence = last.type == "fence" and start == len(lines) - 1
        if not in_fence and (len(lines) > HELD_LINES or held > (TABLE_CHARS if last.type == "table" else LONGEST_LINE)):
            return rows + self._flush(width)
        outermost = tree.children[-1]
        over = _span(outermost.children[-1] if outermost.type.endswith("_list") else outermost)[0]
        if over and not lines[over - 1].strip():  # a gap is drawn with what follows it
            over -= 1
        del lines[:over]
        self._drawn -= over
        return rows

    def _flush(self, width: int) -> list[Text]:
        rows = self._rows(_leaves(_parse(self._lines)), self._lines, width)
        self._lines, self._drawn = [], 0
        return rows

    def _rows(self, leaves: Iterable[Leaf], lines: Sequence[str], width: int, final: bool = True) -> list[Text]:
        rows, code, begun = list[Text](), self._code, self._begun
        for node, *margins in leaves:
            first, rest = (margin[-(width // 2) :] for margin in margins)
            (start, end), room = _span(node), width - len(rest)
            if start >= self._drawn:
                fenced = node.type == "fence"
                if begun and (code or (fenced and first == rest) or _follows_gap(lines, start)):
                    in_quote = start and first == rest and lines[start - 1].lstrip().startswith(">")
                    rows.append(rest if in_quote else NOTHING)
                code, begun = Highlighter(node.info.strip().partition(" ")[0]) if fenced else None, True
                marker_row = [NOTHING] if first != rest else []  # a fence that opens a list item
                body = marker_row if fenced else _block(node, lines[start:end], room, final)
                rows += [Text.assemble(rest if at else first, row) for at, row in enumerate(body)]
            if code and node.type == "fence":
                for text in node.content.split("\n")[:-1]:
                    rows += [rest + row for row in fold(code.line(text, final), room, "  ")]
        if final:
            self._code, self._begun = code, begun
        return rows


def _pieces(line: str) -> list[str]:
    pieces, at = [], 0
    while len(line) - at > LONGEST_LINE:
        end = line.rfind(" ", at + LONGEST_LINE // 2, at + LONGEST_LINE) + 1 or at + LONGEST_LINE
        pieces.append(line[at:end])
        at = end
    return [*pieces, line[at:]]


def _clean(line: str) -> str:
    return visible(line).expandtabs(4)


def _parse(lines: Sequence[str]) -> Node:
    return Node(BLOCKS.parse("".join(f"{line}\n" for line in lines)))


def _span(node: Node) -> tuple[int, int]:
    return node.map or (0, 0)


def _follows_gap(lines: Sequence[str], at: int) -> bool:
    return at > 0 and not lines[at - 1].strip(" >")


def _leaves(node: Node, first: Text = NOTHING, rest: Text = NOTHING) -> Iterator[Leaf]:
    if node.type == "blockquote":
        first, rest = first + BAR, rest + BAR
    elif node.type == "list_item":
        marker = f"{node.info}{node.markup} " if node.info else "• "
        first, rest = first + marker, rest + " " * len(marker)
    holds_blocks = node.is_root or node.type in ("blockquote", "list_item", "bullet_list", "ordered_list")
    if not (node.is_root or (holds_blocks and node.children)):
        yield Leaf(node, first, rest)
        return
    for at, child in enumerate(node.children):
        yield from _leaves(child, rest if at else first, rest)


def _block(node: Node, lines: Sequence[str], width: int, final: bool) -> list[Text]:
    match node.type:
        case "paragraph":
            return wrap(inline(node.children[0].content), width)
        case "heading":
            return wrap(Text.assemble(inline(node.children[0].content), style="bold"), width)
        case "code_block":
            return [row for text in node.content.split("\n")[:-1] for row in fold(styled(text), width, "    ")]
        case "hr":
            return [styled("─" * min(width, 40), "dim")]
        case "table" if not final:
            return [cut(styled(text, "dim"), width) for text in lines[-LIVE_TABLE_ROWS:]]
        case "table":
            return _table(node, lines, width) or [row for text in lines for row in wrap(inline(text), width)]
    return [Text()]


def _table(node: Node, lines: Sequence[str], width: int) -> list[Text]:
    """Returns a table's rows; or none if it is too wide, or has cells past the last column, which would be lost."""
    head, *body = [
        [cell.children[0].content for cell in row.children] for part in node.children for row in part.children
    ]
    cells = [text.replace("\\|", "").strip(" >").strip("|").count("|") + 1 for text in lines]
    if len(head) > width // NARROWEST_COLUMN or max(cells) > len(head):
        return []
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, border_style="dim")
    for title, cell in zip(head, node.children[0].children[0].children, strict=True):
        right = cell.attrs.get("style") == "text-align:right"
        table.add_column(inline(title), justify="right" if right else "left", overflow="fold")
    for row in body:
        table.add_row(*map(inline, row))
    rows = CONSOLE.render_lines(table, CONSOLE.options.update_width(width), pad=False)
    return [Text.assemble(*((part.text, part.style or "") for part in row)) for row in rows]


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return "://" in url  # `handlers[name](event)` is no link


# HTML, entities and backslashes stay too, so that nothing a model says is hidden.
PARSER = _Parser("zero").enable(["backticks", "emphasis", "strikethrough", "link", "escape"]).disable("text_join")


def inline(source: str) -> Text:
    """Renders a paragraph's emphasis, code spans and links."""
    parts = [part for part in PARSER.parseInline(source)[0].children or () if part.content or part.nesting]
    text, marks = Text(), _marks(parts)
    starts: list[tuple[int, str]] = []
    for at, part in enumerate(parts):
        if at not in marks:
            literal = part.markup if part.nesting or part.type == "text_special" else part.content
            text.append(literal, "cyan" if part.type == "code_inline" else "")
        elif part.nesting > 0:
            starts.append((len(text), str(part.attrs.get("href", ""))))
        else:
            start, target = starts.pop()
            text.stylize(STYLES[part.tag], start)
            if target and target != text.plain[start:]:
                text.append(f" ({target})", "dim")
    return text


def _marks(parts: Sequence[Token]) -> set[int]:
    """Returns the positions of the tokens that are meant as markup.

    The stars of `2*3*4` or `src/**/*.py` are not, nor the underscores of `__init__`.
    """
    marks, opened = set[int](), []
    for at, part in enumerate(parts):
        if part.nesting > 0:
            opened.append(at)
        elif part.nesting < 0:
            start = opened.pop()
            before, after = _beside(parts, range(start, -1, -1))[-1:], _beside(parts, range(at, len(parts)))
            if part.tag == "a" or not (part.markup == "__" or JOINED_BEFORE.match(before) or JOINED_AFTER.match(after)):
                marks |= {start, at}
    return marks


def _beside(parts: Sequence[Token], places: range) -> str:
    return next((parts[at].content for at in places if not parts[at].nesting), "")
