"""The lines of a change, numbered and coloured."""

import re
from collections.abc import Iterator

from rich.text import Text

from runtime.cli.terminal.paint import split, styled

HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
SIGNS = {"+": "green", "-": "red"}


def numbered(diff: str) -> Iterator[tuple[str, str]]:
    """The lines of a unified diff, each with its number in the old file if it is taken out, else in the new."""
    old = new = None
    for text in split(diff):
        if hunk := HUNK.match(text):
            if old is not None:
                yield "⋮", ""
            old, new = int(hunk[1]), int(hunk[2])
        elif old is not None and new is not None and not text.startswith("\\"):
            yield str(old if text.startswith("-") else new), text
            old, new = old + (not text.startswith("+")), new + (not text.startswith("-"))


def changed(text: str) -> Text:
    return styled(f"{text[:1]} {text[1:]}", SIGNS.get(text[:1], "dim"))
