"""Lists the files under a folder of any environment, but for links and what ignore files name.

In a repository, ripgrep does it if it is there. Otherwise POSIX `find` does, a level at a time, so that an ignored
folder is never entered.
"""

import os
import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import anyio

from runtime.adapters.environments.protocol import Environment
from runtime.adapters.tools.context import ToolError
from runtime.adapters.tools.edits import lines_of
from runtime.core.policies.paths import within

IGNORE_FILES = (".git/info/exclude", ".gitignore", ".ignore")
"""The weakest first."""
MAX_IGNORE_BYTES = 1_000_000
MAX_LISTING_BYTES = 50_000_000
COMMAND_BYTES = 60_000
"""Linux takes 128 KiB as one argument, and an environment may quote the command once more."""

SURVEY = r"""
top=$PWD; while [ -n "$top" ] && [ ! -e "$top/.git" ]; do top=${top%/*}; done
printf '%s\0' "$top"
[ -n "$top" ] && command -v rg >/dev/null && rg --no-config --files --hidden --null --glob '!.git'
"""


class Rule(NamedTuple):
    """A line of an ignore file."""

    folder: str
    pattern: "Glob"
    ignores: bool
    folders_only: bool


class Glob:
    """As in `.gitignore`: with no slash it matches a name at any depth, and with one, a whole relative path."""

    def __init__(self, pattern: str, braces: bool = False) -> None:
        from wcmatch import glob

        flags = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX | (glob.BRACE if braces else 0)
        self._whole = "/" in pattern
        regexes, _ = glob.translate(pattern.removeprefix("./").lstrip("/"), flags=flags)
        self._match = re.compile("|".join(regexes) or "(?!)").match

    def matches(self, path: str) -> bool:
        return self._match(path if self._whole else path[path.rfind("/") + 1 :]) is not None


async def files_under(environment: Environment, folder: str) -> list[str]:
    """Sorted, and relative to the folder, which is a real path."""
    top, *found = await _names(environment, folder, SURVEY)
    if not found:
        top = top or (environment.workspace if within(folder, environment.workspace) else folder)
        inherited = await _inherited(environment, top, folder)
        found = await _walk(environment, folder, inherited)
        if not found and inherited:  # it is ignored as a whole, so whoever names it means it
            found = await _walk(environment, folder, [])
    return sorted(found)


def batches(paths: Sequence[str]) -> Iterator[str]:
    """The paths as shell words, as many at a time as one command can hold."""
    words: list[str] = []
    size = 0
    for path in paths:
        words.append(shlex.quote("./-" if path == "-" else path))  # a bare dash would mean stdin
        size += len(os.fsencode(words[-1])) + 1
        if size > COMMAND_BYTES:
            yield " ".join(words)
            words, size = [], 0
    if words:
        yield " ".join(words)


async def _names(environment: Environment, folder: str, script: str) -> list[str]:
    """What a script prints in that folder, each piece ended by a NUL."""
    output = bytearray()

    def sink(chunk: bytes) -> None:
        output.extend(chunk)
        if len(output) > MAX_LISTING_BYTES:
            scope.cancel()

    with anyio.CancelScope() as scope:
        await environment.run(f"cd {shlex.quote(folder)} || exit\nexec 2>/dev/null\nprintf '\\0'\n{script}", sink)
    if len(output) > MAX_LISTING_BYTES:
        raise ToolError(f"There are too many files under {folder}. Search a folder inside it.")
    complaint, started, names = os.fsdecode(bytes(output)).partition("\0")
    if not started:
        raise ToolError(f"Cannot list {folder}: {complaint.strip()}")
    return names.split("\0")[:-1]


async def _walk(environment: Environment, root: str, inherited: list[Rule]) -> list[str]:
    found: list[str] = []
    level = {".": inherited}
    while level:
        files, folders = await _entries(environment, root, list(level))
        present = {*files, *(f"{path}/info/exclude" for path in folders if path.endswith("/.git"))}
        for path, rules in level.items():
            names = [name for name in IGNORE_FILES if f"{path}/{name}" in present]
            level[path] = await _rules(environment, posixpath.normpath(f"{root}/{path}"), names) + rules
        files, folders = await anyio.to_thread.run_sync(_unignored, root, level, files, folders, abandon_on_cancel=True)
        found += (path.removeprefix("./") for path in files)
        level = {path: level[posixpath.dirname(path)] for path in folders}
    return found


async def _entries(environment: Environment, root: str, parents: list[str]) -> tuple[list[str], list[str]]:
    """The regular files and the folders directly inside these."""
    files: list[str] = []
    folders: list[str] = []
    for batch in batches(parents):
        find = 'find "$@" -mindepth 1 -maxdepth 1 -type'
        names = await _names(environment, root, f"set -- {batch}\n{find} f -print0; printf '\\0'; {find} d -print0")
        files += names[: names.index("")]
        folders += names[names.index("") + 1 :]
    return files, folders


def _unignored(
    root: str, level: dict[str, list[Rule]], files: list[str], folders: list[str]
) -> tuple[list[str], list[str]]:
    def kept(path: str, is_folder: bool) -> bool:
        parent, _, name = path.rpartition("/")
        whole = root.rstrip("/") + path[1:]
        for rule in level[parent]:
            if (is_folder or not rule.folders_only) and rule.pattern.matches(whole[len(rule.folder) + 1 :]):
                return not rule.ignores and name != ".git"
        return name != ".git"

    return [path for path in files if kept(path, False)], [path for path in folders if kept(path, True)]


async def _inherited(environment: Environment, top: str, folder: str) -> list[Rule]:
    rules = []
    while folder != top and within(folder, top):
        folder = posixpath.dirname(folder)
        rules += await _rules(environment, folder, IGNORE_FILES)
    return rules


async def _rules(environment: Environment, folder: str, names: Sequence[str]) -> list[Rule]:
    """Those of one folder's ignore files, the strongest first."""
    rules = []
    for name in names:
        with suppress(OSError):
            for line in lines_of(await environment.read(posixpath.join(folder, name), MAX_IGNORE_BYTES)):
                pattern = re.sub(r"(?<!\\) +$", "", line).removeprefix("!")
                if pattern.strip("/") and not line.startswith("#"):
                    glob = Glob(pattern.removesuffix("/"))
                    rules.append(Rule(folder.rstrip("/"), glob, not line.startswith("!"), pattern.endswith("/")))
    return rules[::-1]
