"""Syntax colour, for fenced code and for diffs."""

from functools import lru_cache

from pygments import token
from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_for_filename, get_lexer_by_name
from pygments.util import ClassNotFound
from rich.text import Text

from runtime.view.wording import visible

TOKEN_STYLES = {
    token.Comment: "dim",
    token.Keyword: "magenta",
    token.Operator.Word: "magenta",
    token.String: "green",
    token.Number: "cyan",
    token.Name.Builtin: "cyan",
    token.Name.Tag: "cyan",
    token.Name.Decorator: "cyan",
    token.Name.Function: "bold",
    token.Name.Class: "bold",
    token.Generic.Inserted: "green",
    token.Generic.Deleted: "red",
    token.Generic.Subheading: "cyan",
}
UNENDED = {token.String, token.Comment.Multiline}
CONTEXT_CHARS = 4000


class Highlighter:
    """Highlights a fenced block of code, a line at a time."""

    def __init__(self, language: str) -> None:
        self._lexer = _lexer(language.lower())
        self._open = ""
        """The lines since a string or a comment began that has not ended yet."""

    def line(self, source: str, whole: bool = True) -> Text:
        """Returns a highlighted line. Unless it is `whole`, it is still streaming and is not remembered."""
        source = visible(source).expandtabs(4)
        text, unfinished = Text(source), False
        if self._lexer is None:
            return text
        context, at = f"{self._open}{source}\n", -len(self._open)
        for _, kind, value in self._lexer.get_tokens_unprocessed(context):
            style = next((TOKEN_STYLES[each] for each in reversed(kind.split()) if each in TOKEN_STYLES), "")
            if style and at + len(value) > 0:
                text.stylize(style, max(at, 0), at + len(value))
            at += len(value)
            unfinished = not UNENDED.isdisjoint(kind.split())
        if whole:
            self._open = context if unfinished and len(context) < CONTEXT_CHARS else ""
        return text


@lru_cache(64)
def _lexer(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language)
    except ClassNotFound:
        return None


@lru_cache(64)
def language_of(path: str) -> str:
    """Returns the language that a file's name suggests, or "" if there is none."""
    found = find_lexer_class_for_filename(path)
    return found.aliases[0] if found and found.aliases else ""
