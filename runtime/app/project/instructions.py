"""Reads `AGENTS.md` and `CLAUDE.md`, with the files that they import."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from runtime.adapters import folders
from runtime.app.documents import MAX_FILE_BYTES, Reader
from runtime.app.project.rules import FOLDER, KIND, RuleFile, find_rules

NAMES = "AGENTS.override.md", "AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md"
"""Of these, only a folder's first counts."""
PERSONAL = "CLAUDE.local.md"
HEADING = "Instructions from "
MAX_IMPORT_DEPTH = 5
CODE_OR_IMPORT = re.compile(r"(?ms)^ *(```|~~~).*?(?:^ *\1|\Z)|`[^`\n]*`|(?<![^\s(*])@((?:\\ |[^\s`\0])+)")


def starting_instructions(reader: Reader) -> str:
    """Returns the user's instructions, then the project's from its root down, so that the nearest wins."""
    sections = Sections(reader)
    own = [folders.user_config().with_name(name) for name in NAMES[:2]]
    sections.add_first([*own, folders.claude_home() / "CLAUDE.md"], cloned=False)
    sections.add_rules(folders.claude_home() / "rules", cloned=False)
    for folder in reader.folders:
        sections.add_folder(folder)
    return sections.text


class Sections:
    """Files as the model is sent them, each under a heading and each only once."""

    def __init__(self, reader: Reader, heading: str = HEADING) -> None:
        self._reader, self._heading = reader, heading
        self._parts: list[str] = []
        self._seen: set[str] = set()
        self._room_for_imports = MAX_FILE_BYTES

    @property
    def text(self) -> str:
        """All that was added."""
        return "\n\n".join(self._parts)

    def add_folder(self, folder: Path) -> None:
        """Adds the instructions of one of the project's folders."""
        self.add_first([folder / name for name in NAMES], cloned=True)
        self.add_rules(folder / FOLDER, cloned=True)
        self.add_first([folder / PERSONAL], cloned=True)

    def add_rules(self, folder: Path, cloned: bool) -> None:
        """Adds the rule files that always hold."""
        for rule in find_rules(self._reader, folder, cloned):
            if not rule.globs:
                self.add_rule(rule)
            else:
                self._reader.record(KIND, rule.path.name, rule.path, detail=f"for work on {', '.join(rule.globs)}")

    def add_rule(self, rule: RuleFile) -> None:
        """Adds a rule file, in the room that imports have."""
        if self._room_for_imports <= 0:
            problem = f"{rule.path} is not read: rules and imports are over {MAX_FILE_BYTES:,} bytes."
            self._reader.record(KIND, rule.path.name, rule.path, problem)
        elif os.path.realpath(rule.path) not in self._seen:
            self._room_for_imports -= len(rule.body)
            self._add(rule.path, rule.body, rule.cloned, "", MAX_IMPORT_DEPTH)

    def add_first(self, paths: Sequence[Path], cloned: bool) -> None:
        """Adds the first of these files that can be read."""
        chosen = None
        for path in filter(os.path.isfile, paths):
            if os.path.realpath(path) in self._seen:
                chosen = chosen or path
            elif chosen:
                self._reader.record(KIND, path.name, path, detail=f"not read, since there is {chosen.name}")
            elif (text := self._reader.read(KIND, path.name, path, cloned)) is not None:
                chosen = path
                self._add(path, text, cloned, "", MAX_IMPORT_DEPTH)

    def add_imports(self, text: str, folder: Path, cloned: bool, by: str, depth: int) -> None:
        """Adds the files that a text names as `@PATH`. A name that is no file is only text."""
        for path in _imports(text, folder):
            if os.path.realpath(path) in self._seen:
                continue
            if not depth or self._room_for_imports <= 0:
                why = "too many files are imported" if depth else f"imports go {MAX_IMPORT_DEPTH} files deep"
                self._reader.record(KIND, path.name, path, problem=f"{path} is not read: {why}.")
            elif (imported := self._reader.read(KIND, path.name, path, cloned, imported=True)) is not None:
                self._room_for_imports -= len(imported)
                self._add(path, imported, cloned, f"imported by {by}", depth - 1)

    def _add(self, path: Path, text: str, cloned: bool, detail: str, depth: int) -> None:
        self._seen.add(os.path.realpath(path))
        self._reader.record(KIND, path.name, path, detail=detail)
        if text.strip():
            self._parts.append(f"{self._heading}{path}:\n\n{text.strip()}")
        if path.suffix in (".md", ".mdc", ".txt", ""):  # in source code, @ is a decorator
            self.add_imports(text, path.parent, cloned, path.name, depth)


def _imports(text: str, folder: Path) -> Iterator[Path]:
    for word in dict.fromkeys(word.replace("\\ ", " ") for _, word in CODE_OR_IMPORT.findall(text) if word):
        names = word, word.partition("#")[0].rstrip(".,;:!?)*")
        paths = (Path(os.path.normpath(folder / os.path.expanduser(name))) for name in names)
        if found := next(filter(os.path.isfile, paths), None):
            yield found
