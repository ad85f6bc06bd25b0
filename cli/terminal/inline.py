"""Markdown within a paragraph. Marks that may as well be part of a path, a pattern or a sum stay as written."""

import re
from collections.abc import Sequence

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.text import Text

STYLES = {"strong": "bold", "em": "italic", "s": "strike", "a": "underline"}
JOINED_BEFORE = re.compile(r"[\w/\\.]\Z", re.ASCII)
JOINED_AFTER = re.compile(r"[\w/]|\.\w", re.ASCII)


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return "://" in url  # `handlers[name](event)` is no link


# HTML, entities and backslashes stay too, so that nothing a model says is hidden.
PARSER = _Parser("zero").enable(["backticks", "emphasis", "strikethrough", "link", "escape"]).disable("text_join")


def inline(source: str) -> Text:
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
    """Those that are meant as marks: not the stars of `2*3*4` or `src/**/*.py`, nor the lines of `__init__`."""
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
