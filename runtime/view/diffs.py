"""Reads the unified diffs that outcomes and previews hold. One may cover several files, and be cut in the middle."""

import re
from typing import NamedTuple

NO_FILE = "/dev/null"
HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")


class DiffHunk(NamedTuple):
    """A hunk's first line in the old file and in the new, and its rows, each with its sign."""

    old_start: int
    new_start: int
    rows: list[str]


class FileDiff(NamedTuple):
    """The changes to one file. A name is empty where there was, or is, no file."""

    old: str
    new: str
    hunks: list[DiffHunk]

    @property
    def title(self) -> str:
        """The file's name, and what became of it."""
        if not (self.old and self.new):
            return f"{self.old} (deleted)" if self.old else f"{self.new} (new)"
        return self.new if self.old == self.new else f"{self.old} → {self.new}"


def files_of(diff: str) -> list[FileDiff]:
    """Returns each file's changes. Rows are counted, since a removed line may look like a header."""
    files: list[FileDiff] = []
    lines, old_left, new_left = diff.split("\n"), 0, 0
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        if (old_left > 0 or new_left > 0) and line.startswith((" ", "-", "+")):
            files[-1].hunks[-1].rows.append(line)
            old_left, new_left = old_left - (line[0] != "+"), new_left - (line[0] != "-")
        elif line.startswith("--- ") and following.startswith("+++ "):
            files.append(FileDiff(_name(line, "a/"), _name(following, "b/"), []))
        elif hunk := HUNK.match(line):
            files = files or [FileDiff("", "", [])]
            files[-1].hunks.append(DiffHunk(int(hunk[1]), int(hunk[3]), []))
            old_left, new_left = int(hunk[2] or 1), int(hunk[4] or 1)
        elif not line.startswith("\\"):
            old_left = new_left = 0
    return files


def _name(header: str, prefix: str) -> str:
    return "" if header[4:] == NO_FILE else header[4:].removeprefix(prefix)
