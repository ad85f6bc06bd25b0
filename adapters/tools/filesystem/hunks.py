"""Places a patch's hunks in one file, and applies them. Lines that a hunk does not change keep their bytes."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Sequence
from functools import cache

from runtime.adapters.tools.filesystem.edits import Miss, lines_of, places, require_encodable
from runtime.adapters.tools.filesystem.nearest import folded
from runtime.core.patch_format import Hunk
from runtime.core.text import clip
from runtime.errors import ToolError

Comparison = Callable[[str], str]
COMPARISONS: tuple[Comparison, ...] = (str, str.rstrip, str.strip, folded)
"""Lines are compared in each of these forms in turn, the exact one first."""


def patched(content: bytes, hunks: Sequence[Hunk], exact: bool = False) -> tuple[bytes, list[str]]:
    """Returns the new content, and what the model should check. If `exact`, each hunk must fit one place exactly."""
    bom = BOM_UTF8 if content.startswith(BOM_UTF8) else b""
    rows: list[bytes] = re.findall(rb"[^\n]*\n|[^\n]+", content.removeprefix(bom))
    final_newline = not rows or rows[-1].endswith(b"\n")
    if not final_newline:
        rows[-1] += _ending(rows, len(rows) - 2)
    finder = HunkFinder(content, exact)
    result: list[bytes] = []
    done = 0
    for hunk in hunks:
        at = finder.place(hunk, done)
        for line in hunk.lines:
            if line[0] != " ":
                result += rows[done:at]
                done = at + (line[0] == "-")
            if line[0] == "+":
                require_encodable(content, line)
                result.append(line[1:].encode() + _ending(rows, at - 1))
            else:
                at += 1
        if hunk.final_newline is not None:
            final_newline = hunk.final_newline
    result += rows[done:]
    if result and not final_newline:
        result[-1] = result[-1].removesuffix(_ending(result, len(result) - 1))
    return bom + b"".join(result), finder.notes


def _ending(rows: list[bytes], at: int) -> bytes:
    """Returns the line ending of that row, or of the first."""
    return b"\r\n" if rows and rows[max(at, 0)].endswith(b"\r\n") else b"\n"


class HunkFinder:
    """Finds each hunk's place in a file, going only forwards."""

    def __init__(self, content: bytes, exact: bool) -> None:
        self.notes: list[str] = []
        self._content, self._lines, self._exact, self._cursor = content, lines_of(content), exact, 0
        self._form = cache(lambda comparison: list(map(comparison, self._lines)))

    def place(self, hunk: Hunk, changed: int) -> int:
        """Returns the index of a hunk's first line. Earlier hunks have changed lines up to index `changed`."""
        start, old = self._cursor, hunk.old
        for anchor in hunk.anchors:
            start = self._after(anchor, start)
        if not old:
            self._cursor = self._insertion(hunk, start)
            return self._cursor
        # Failing that, its context may repeat its own `@@` line, or the context of the hunk before it.
        leading = next((at for at, line in enumerate(hunk.lines) if line[0] != " "), len(old))
        earliest = max(start - 1 if start > self._cursor else 0, changed - leading, 0)
        for comparison in COMPARISONS[:1] if self._exact else COMPARISONS:
            found = self._matches(old, comparison, earliest)
            if hunk.at_end:
                found = [at for at in found if at + len(old) == len(self._lines)] or found
            if hunk.near in found and not self._exact:
                found = [hunk.near]
            if found := [at for at in found if at >= start] or found:
                at = self._choose(hunk, found, comparison)
                self._cursor = at + len(old)
                return at
        if earlier := self._matches(old, str, 0):
            raise ToolError(
                f"A hunk's lines are at line {earlier[0] + 1}, but it must come after line {start}. "
                "Put hunks in the file's order, each below its `@@` line."
            )
        raise Miss("A hunk's context and - lines are not in the file.", self._content, old)

    def _choose(self, hunk: Hunk, found: list[int], comparison: Comparison) -> int:
        near = hunk.near
        at = found[0] if near is None else min(found, key=lambda at: abs(at - near))
        if len(found) > 1:
            fits = f"A hunk fits at {places([place + 1 for place in found])}"
            if self._exact:
                raise ToolError(f"{fits}.")
            if not hunk.anchors:
                self.notes.append(f"{fits}, and was applied at line {at + 1}.")
        if comparison not in COMPARISONS[:2]:
            self.notes.append(f"The hunk at line {at + 1} differs in indentation or punctuation. Check the result.")
        return at

    def _insertion(self, hunk: Hunk, start: int) -> int:
        """Returns the place of a hunk that has no context: at its number, below its `@@` line, or at the end."""
        if hunk.near is not None:
            if self._exact or not start <= hunk.near <= len(self._lines):
                raise ToolError(f"A hunk with no context cannot be placed after line {hunk.near}. Give it context.")
            return hunk.near
        return start if (hunk.anchors or not hunk.lines) and not hunk.at_end else len(self._lines)

    def _after(self, anchor: str, start: int) -> int:
        """Returns the index after an `@@` line. It may be part of a line, or lie above an earlier hunk."""
        for comparison in COMPARISONS:
            if found := self._matches([anchor], comparison, start):
                return found[0] + 1
        lines, part = self._form(folded), folded(anchor)
        if part in lines:
            return start
        if holding := [at for at, line in enumerate(lines) if part in line]:
            return next((at + 1 for at in holding if at >= start), start)
        raise Miss(f"No line is {clip(anchor, 200)!r}, as `@@` says.", self._content, [anchor])

    def _matches(self, old: list[str], comparison: Comparison, start: int) -> list[int]:
        lines, wanted = self._form(comparison), list(map(comparison, old))
        first, size = wanted[0], len(wanted)
        return [at for at in range(start, len(lines)) if lines[at] == first and lines[at : at + size] == wanted]
