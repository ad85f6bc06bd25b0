"""Reads the Markdown files of a set-up: instructions, skills, commands and agents. They are text, never templates."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

from msgspec.structs import replace

from runtime.adapters import folders
from runtime.adapters.tools.filesystem.formats import decoded, encoding_problem
from runtime.core.policies.paths import is_secret
from runtime.core.policies.reading import restriction
from runtime.core.policies.rules import names_only
from runtime.errors import InputError
from runtime.schemas.config import InventoryItem, PolicyConfig

MAX_FILE_BYTES = 256_000
MAX_FRONT_MATTER_CHARS = 32_000
MAX_NAME_CHARS = 64
MAX_DESCRIPTION_CHARS = 1024
MAX_STRAY_NULS = 3
MAX_DEPTH = 4
MAX_FOLDERS = 1000
FRONT_MATTER = re.compile(r"\s*---[ \t\xa0]*\n(.*?)^---[ \t\xa0]*(?:\n|\Z)", re.DOTALL | re.MULTILINE)
FIELD = re.compile(r"""(?m)^["']?([\w-]+)["']? *:(.*(?:\n+(?:[ \t\]]|- ).*)*)""")
COMMENT = re.compile(r"(?m)^#.*\n")
SHELL_SPAN = re.compile(r"(?<![^\s(\"'])!`([^`\n]+)`")
"""In a command, it stands for the output of a shell command."""


class Document(NamedTuple):
    """A Markdown file's front matter, and the rest of it."""

    fields: dict[str, str]
    """Those that hold some text. A list's items are joined by commas."""
    body: str

    def line(self, field: str, chars: int = MAX_DESCRIPTION_CHARS) -> str:
        """Returns a field as one line, which is empty if there is no such field."""
        return " ".join(self.fields.get(field, "").split())[:chars]

    def flag(self, field: str, default: bool = False) -> bool:
        """Returns a field that is true or false."""
        value = self.line(field).lower()
        return value in ("true", "yes", "on", "1") if value else default


def no_description(path: Path) -> str:
    """Returns the notice for a skill or an agent file that lacks a description."""
    return f"{path} is left out: it must begin with front matter, between --- lines, with a description."


def parse(text: str) -> Document:
    """Splits a text into its front matter and its body."""
    front = FRONT_MATTER.match(text[:MAX_FRONT_MATTER_CHARS])
    if front is None:
        return Document({}, text.strip())
    lines = COMMENT.sub("", dedent(front[1].replace("\N{NO-BREAK SPACE}", " ")))
    fields = {key: _field(value) for key, value in FIELD.findall(lines)}
    return Document({key: value for key, value in fields.items() if value}, text[front.end() :].strip())


def _field(text: str) -> str:
    """Parses one field by itself, since real files hold values that are no YAML, such as `[file] [--all]`."""
    import yaml

    try:
        value = yaml.load(f"field:{text}", yaml.BaseLoader)["field"]
    except (yaml.YAMLError, RecursionError, TypeError, ValueError, OverflowError):
        value = text
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = f"[{', '.join(value)}]" if text.lstrip().startswith("[") else ", ".join(value)
    return (value if isinstance(value, str) else text).encode(errors="replace").decode().strip()


class Place(NamedTuple):
    """A folder that may hold a set-up's files."""

    folder: Path
    cloned: bool
    """It is the project's and not the user's, so it may be a stranger's work."""


class Reader:
    """Reads the files that may reach the model, and keeps the inventory of what became of them."""

    def __init__(self, workspace: str | None, policy: PolicyConfig) -> None:
        """With no workspace on this machine, only the user's files are found."""
        self.inventory: list[InventoryItem] = []
        self.folders = folders.down_to(workspace) if workspace else []
        """From the project's root down to the workspace."""
        self._workspace, self._policy = workspace or "/", policy

    def places(self, name: str) -> list[Place]:
        """Returns the folders for `skills`, `commands` or `agents`, where a later one wins."""
        own = [folders.claude_home(), folders.agents_home(), folders.user_config().parent]
        cloned = [folder / parent for folder in self.folders for parent in (".agents", ".claude")]
        return [Place(each / name, each not in own) for each in dict.fromkeys([*own, *cloned])]

    def read(self, kind: str, name: str, path: Path, cloned: bool, imported: bool = False) -> str | None:
        """Returns a file's text, or records why it is not read."""
        root = self.folders[0] if self.folders else None
        named_in_project = imported and root and path.is_relative_to(root)
        try:
            self.check(path, root if cloned or named_in_project else None, imported)
            text, strays = read_text(path)
        except InputError as error:
            self.record(kind, name, path, problem=str(error))
            return None
        if strays:
            self.record(kind, name, path, problem=f"{path} is not all UTF-8, so some of its characters are lost.")
        return text

    def check(self, path: Path, root: Path | None, imported: bool = False) -> None:
        """Raises `InputError` unless `read_file` could read the file unasked, and it really lies under `root`.

        An ask rule for every file is about the model's own reads, so it spares the set-up's own Markdown.
        """
        real, policy = Path(os.path.realpath(path)), self._policy
        if root and not is_public(real, root):
            raise InputError(f"{path} is not read: it leads to a secret, or out of {root}.")
        if real.suffix == ".md" and not imported:
            policy = replace(policy, ask=tuple(rule for rule in policy.ask if not names_only(rule, "read_file")))
        found = restriction([str(path), str(real)], self._workspace, policy)
        if found and (found.rule or imported):
            raise InputError(f"{path} is not read: {found.reason}.")

    def record(self, kind: str, name: str, path: Path, problem: str = "", detail: str = "") -> None:
        """Adds an item to the inventory, or adds to what it says of the file."""
        item = InventoryItem(kind, name, str(path), problem, detail)
        for at, old in enumerate(self.inventory):
            if (old.kind, old.source) == (kind, item.source):
                self.inventory[at] = replace(item, problem=problem or old.problem, detail=detail or old.detail)
                return
        self.inventory.append(item)

    def record_excess(self, kind: str, extra: dict[str, Path], limit: str) -> None:
        """Records the files that are past a limit, with one notice for them all."""
        problem = f"{limit}, so {len(extra)} are left out. /status lists them."
        for number, (name, path) in enumerate(extra.items()):
            self.record(kind, name, path, "" if number else problem, "left out: there are too many")


def is_public(real: Path, root: Path) -> bool:
    """Returns whether a resolved path is under `root` and is not a secret.

    Git's own files count as secrets, since the address of a remote often holds a token.
    """
    if not real.is_relative_to(root):
        return False
    inside = real.relative_to(root)
    return not is_secret(str(inside)) and ".git" not in map(str.lower, inside.parts)


def read_text(path: Path) -> tuple[str, bool]:
    """Returns a file's text, and whether it had bytes that are not UTF-8."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} is not read: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path} is not read: it is too large for a prompt, which takes {MAX_FILE_BYTES:,} bytes.")
    if (data := decoded(data).text).count(0) > MAX_STRAY_NULS:
        raise InputError(f"{path} is not read: it is no text. {encoding_problem(data)}".strip())
    text = data.replace(b"\0", b"").decode("utf-8-sig", "replace")
    return re.sub(r"\r\n?", "\n", text), text.count("\ufffd") > data.count("\ufffd".encode())


def markdown_files(folder: Path, only: str = "") -> list[Path]:
    """Returns the Markdown files in a folder and its groups; with `only`, the outermost of that name."""
    return [path for found in islice(_walk(folder, only, set(), MAX_DEPTH), MAX_FOLDERS) for path in found]


def _walk(folder: Path, only: str, seen: set[str], depth: int) -> Iterator[list[Path]]:
    try:
        paths = [folder / name for name in sorted(os.listdir(folder)) if name[0] != "." and name != "node_modules"]
    except OSError:
        return
    if (real := os.path.realpath(folder)) in seen:
        return
    seen.add(real)
    files = [path for path in paths if path.name.lower() == only.lower() or (not only and path.suffix == ".md")]
    yield list(filter(os.path.isfile, files))
    if depth and not (only and files and depth < MAX_DEPTH):
        for inner in filter(os.path.isdir, paths):
            yield from _walk(inner, only, seen, depth - 1)


def plain_name(text: str) -> str:
    """Returns a name that can be typed after a slash, and can be a key of the settings."""
    return re.sub(r"[^\w:-]+", "-", text).strip("-")[:MAX_NAME_CHARS]
