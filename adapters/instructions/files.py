"""Finds `AGENTS.md` files and skills. They are text, never templates."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from runtime.adapters import folders
from runtime.adapters.instructions import skills
from runtime.adapters.tools.tool import Tool

NAMES = "AGENTS.override.md", "AGENTS.md"
SHELVES = ".agents/skills", ".claude/skills"


class Instructions(NamedTuple):
    text: str
    tools: list[Tool]
    notices: list[str]


def read_instructions(workspace: str | None) -> Instructions:
    """The user's, and then the project's from its root down, so that the nearest has the last word."""
    own, project = folders.user_config().parent, folders.down_to(workspace) if workspace else []
    notices: list[str] = []

    def readable(paths: Iterable[Path], cloned: bool) -> Iterator[Path]:
        """A cloned project could link either kind of file to a secret of the user's."""
        for path in filter(os.path.isfile, paths):
            if cloned and not skills.is_public(path.resolve(), project[0]):
                notices.append(f"{path} is a link to a secret or out of the project, so it is not read.")
            else:
                yield path

    parts = []
    for folder in own, *project:
        file = next(readable((folder / name for name in NAMES), cloned=folder is not own), None)
        if file and (text := skills.text_of(file).strip()):
            parts.append(f"Instructions from {file}:\n\n{text}")

    files = [*readable(_on([Path.home() / SHELVES[0], own / "skills"]), cloned=False)]
    files += readable(_on(folder / shelf for folder in project for shelf in SHELVES), cloned=True)
    found = skills.by_name(files, notices)
    return Instructions("\n\n".join(parts), [skills.loader(found)] if found else [], notices)


def _on(shelves: Iterable[Path]) -> Iterator[Path]:
    return (file for shelf in shelves for file in sorted(shelf.glob("*/SKILL.md")))
