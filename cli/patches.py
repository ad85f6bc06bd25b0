"""Splits a patch of git's into its files, for the terminal and the web page."""

import codecs
import re
from typing import NamedTuple

from runtime.view.diffs import FileDiff, files_of

QUOTED = r'"(?:[^"\\]|\\.)*"'
MODES = {"100644": "not executable", "100755": "executable"}


class PatchedFile(NamedTuple):
    """One file of a patch."""

    diff: FileDiff
    remark: str
    """What its hunks do not show, such as a new mode or binary content."""


def files_in(patch: str) -> list[PatchedFile]:
    """Returns every file that a patch changes, even one with no hunk, under its real name."""
    return [_file(part) for part in re.split(r"^diff --git ", patch, flags=re.MULTILINE)[1:]]


def _file(part: str) -> PatchedFile:
    names, *lines = part.partition("\n@@")[0].split("\n")

    def header(start: str) -> str:
        return next((line.removeprefix(start) for line in lines if line.startswith(start)), "")

    name = _unquoted(names[: len(names) // 2]).removeprefix("a/")  # `a/NAME b/NAME`, unless it is renamed
    old = "" if header("new file mode ") else _unquoted(header("rename from ")) or name
    new = "" if header("deleted file mode ") else _unquoted(header("rename to ")) or name
    hunks = [hunk for file in files_of(part) for hunk in file.hunks]
    remarks = [f"It is now {MODES[mode]}."] if (mode := header("new mode ")) in MODES else []
    if header("Binary files "):
        remarks.append("It is binary.")
    elif not (hunks or (old and new)):
        remarks.append("It is empty.")
    return PatchedFile(FileDiff(old, new, hunks), " ".join(remarks))


def _unquoted(name: str) -> str:
    """Undoes the C-style quotes that git puts around an unusual name."""
    if not re.fullmatch(QUOTED, name):
        return name
    return codecs.decode(name[1:-1].encode(), "unicode_escape").encode("latin-1").decode(errors="replace")
