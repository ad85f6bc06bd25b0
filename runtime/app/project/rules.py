"""Finds the instructions in `.claude/rules`, each of which may be for only some paths."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from typing import NamedTuple

from runtime.adapters.tools.filesystem.listing import glob_matcher
from runtime.app.documents import Reader, is_public, markdown_files, parse

KIND = "instructions"
FOLDER = ".claude/rules"
ITEM = re.compile(r"(?:\{[^{}\n]*\}|[^,\n])+")
"""A comma between braces is part of the glob."""


class RuleFile(NamedTuple):
    """A file of instructions, with the globs of its `paths`. With none, it always holds."""

    path: Path
    body: str
    globs: list[str]
    cloned: bool

    def covers(self, relative: PurePath) -> bool:
        """Returns whether a glob matches the path, or a folder that it is in."""
        names = [str(each) for each in (relative, *relative.parents[:-1])]
        for glob in self.globs:
            with suppress(Exception):  # wcmatch does not export its error for too many braces
                if any(map(glob_matcher(glob), names)):
                    return True
        return False


def find_rules(reader: Reader, folder: Path, cloned: bool) -> Iterator[RuleFile]:
    """Yields the rule files in a folder and its groups."""
    for path in markdown_files(folder):
        if cloned and not is_public(Path(os.path.realpath(path.parent)), reader.folders[0]):
            # Even the names of the files there are private.
            reader.record(KIND, folder.name, folder, f"Some of {folder} is not read: it leads out of the project.")
        elif (text := reader.read(KIND, path.name, path, cloned)) is not None:
            document = parse(text)
            yield RuleFile(path, document.body, _globs(document.fields.get("paths", "")), cloned)


def _globs(field: str) -> list[str]:
    items = ITEM.findall(field[1:].removesuffix("]") if field.startswith("[") else field)
    globs = [glob for item in items if (glob := item.strip().removeprefix("- ").strip(" '\"").rstrip("/"))]
    return [] if {"**", "**/*"} & set(globs) else globs
