"""Draws diffs: numbered lines in syntax colour, with the words that changed marked."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import cache
from itertools import accumulate, groupby
from typing import NamedTuple

from rich.text import Text

from runtime.cli.patches import files_in
from runtime.cli.terminal.paint import fold, styled
from runtime.view.diffs import FileDiff, files_of

COLOURS = {"+": "green", "-": "red"}
FOLDED = styled("↪ ", "dim")
WORD = re.compile(r"\w+|\s+|.")
COLOURED_LINES, COLOURED_CHARS = 2000, 400
"""Later lines, and longer ones, get only their sign's colour: lexing and comparing them would hold up the screen."""
LEAST_ALIKE = 0.5
"""Lines that share less than this are different lines, and no word of them is marked."""


class DiffLine(NamedTuple):
    """A line of a diff. One with no sign is a heading."""

    sign: str
    text: str
    number: str = ""
    path: str = ""


def numbered(diff: str, named: bool = False) -> list[DiffLine]:
    """Returns a unified diff's lines. If `named`, each file starts with a line for its name.

    A line's number is that in the old file if it is removed, else in the new.
    """
    return [line for file in files_of(diff) for line in _file_lines(file, named)]


def of_patch(patch: str) -> list[DiffLine]:
    """Returns the lines of a patch of git's, with a gap between files."""
    lines: list[DiffLine] = []
    for file, remark in files_in(patch):
        title = f"{file.title}  {remark}".rstrip().replace("\n", "\\n")
        lines += [DiffLine("", ""), DiffLine("", title), *_file_lines(file, named=False)]
    return lines[1:]


def _file_lines(file: FileDiff, named: bool) -> Iterator[DiffLine]:
    if named:
        yield DiffLine("", file.title)
    for at, (old, new, rows) in enumerate(file.hunks):
        if at:
            yield DiffLine("", "", "⋮")
        for row in rows:
            sign, text = row[0], row[1:]
            yield DiffLine(sign, text, str(old if sign == "-" else new), file.new or file.old)
            old, new = old + (sign != "+"), new + (sign != "-")


def trimmed(lines: Sequence[DiffLine], context: int) -> list[DiffLine]:
    """Returns a diff with at most `context` unchanged lines on each side of a change."""
    return [
        line
        for at, line in enumerate(lines)
        if line.sign != " " or any(near.sign in COLOURS for near in lines[max(at - context, 0) : at + context + 1])
    ]


def tally(lines: Sequence[DiffLine]) -> str:
    """Returns how many lines are added and removed, as `+3 -1`."""
    return " ".join(f"{sign}{sum(line.sign == sign for line in lines)}" for sign in COLOURS)


def folded(lines: Sequence[DiffLine], width: int) -> list[Text]:
    """Returns the rows of a diff, which lose no character."""
    continued = cache(lambda columns: Text(" " * (columns - len(FOLDED))) + FOLDED)
    return [row for margin, text in coloured(lines) for row in fold(text, width, margin, continued(len(margin)))]


def coloured(lines: Sequence[DiffLine]) -> list[tuple[Text, Text]]:
    """Returns each line as its margin, and its text after its sign."""
    texts = [*_highlighted(lines[:COLOURED_LINES]), *map(_plain, lines[COLOURED_LINES:])]
    for old, new in _pairs(lines[:COLOURED_LINES]):
        _mark_words(texts[old], texts[new])
    gutter = 4 if any(line.number for line in lines) else 0
    drawn, sign = [], cache(styled)
    for line, text in zip(lines, texts, strict=True):
        colour = COLOURS.get(line.sign, "dim")
        margin = styled(f"  {line.number:>{gutter}} " if gutter else "  ", colour)
        drawn.append((margin, Text.assemble(sign(line.sign and f"{line.sign} ", f"bold {colour}"), text)))
    return drawn


def _plain(line: DiffLine) -> Text:
    return styled(line.text, COLOURS.get(line.sign, "dim") if line.sign else "bold")


def _highlighted(lines: Sequence[DiffLine]) -> Iterator[Text]:
    """Yields the lines' texts. Only the new code gets syntax colour, so that it stands out from the red and the dim."""
    from runtime.cli.terminal.highlight import Highlighter, language_of  # the prompt need not wait for it

    for (sign, path), run in groupby(lines, lambda line: (line.sign, line.path)):
        language = language_of(path) if sign == "+" and path else ""
        highlighter = language and Highlighter(language)
        for line in run:
            yield highlighter.line(line.text) if highlighter and len(line.text) <= COLOURED_CHARS else _plain(line)


def _pairs(lines: Sequence[DiffLine]) -> Iterator[tuple[int, int]]:
    """Yields the position of each removed line, and of the added line that takes its place."""
    removed: list[int] = []
    for sign, group in groupby(range(len(lines)), lambda at: lines[at].sign):
        run = list(group)
        if sign == "+":
            yield from zip(removed, run, strict=False)
        removed = run if sign == "-" else []


def _mark_words(old: Text, new: Text) -> None:
    if max(len(old), len(new)) > COLOURED_CHARS:
        return
    before, after = WORD.findall(old.plain), WORD.findall(new.plain)
    matcher = SequenceMatcher(None, before, after, autojunk=False)
    old_at, new_at = [0, *accumulate(map(len, before))], [0, *accumulate(map(len, after))]
    shared = sum(len("".join(before[at : at + size]).strip()) for at, _, size in matcher.get_matching_blocks())
    if shared < LEAST_ALIKE * min(len(old.plain.strip()), len(new.plain.strip())):
        return
    for kind, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if kind != "equal":
            old.stylize("reverse red", old_at[old_start], old_at[old_end])
            new.stylize("reverse green", new_at[new_start], new_at[new_end])
