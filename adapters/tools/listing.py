"""Lists the files under a folder of any environment, but for links and what ignore files name.

It needs only a shell and `find`, and goes a level at a time, so that an ignored folder is never entered.
"""

import os
import posixpath
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress

import anyio

from runtime.adapters.environments.protocol import Environment, run_own
from runtime.adapters.tools.patterns import Rule, rules_of
from runtime.core.policies.paths import within
from runtime.errors import ToolError

IGNORE_FILES = (".ignore", ".gitignore", ".git/info/exclude")
"""The strongest first."""
MAX_IGNORE_BYTES = 1_000_000
MAX_LISTING_BYTES = 50_000_000
COMMAND_BYTES = 60_000
"""Linux takes 128 KiB as one argument, and an environment may quote the command once more."""

READY = r"command -v find >/dev/null || { echo 'find is not installed'; exit; }; exec 2>/dev/null; printf '\0'"
"""What comes before its NUL is a complaint, or noise from the shell's start."""
REPOSITORY = r"""top=$PWD; while [ -n "$top" ] && [ ! -e "$top/.git" ]; do top=${top%/*}; done; printf '%s\0' "$top" """

Rules = list[tuple[str, Rule]]
"""Each with the folder of its ignore file, the strongest first."""


async def files_under(environment: Environment, folder: str) -> list[str]:
    """Sorted, and relative to the folder, which is a real path."""
    (top,) = await _names(environment, folder, REPOSITORY)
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
        await run_own(environment, f"cd {shlex.quote(folder)} || exit\n{READY}\n{script}", sink)
    if len(output) > MAX_LISTING_BYTES:
        raise ToolError(f"There are too many files under {folder}. Search a folder inside it.")
    complaint, started, names = os.fsdecode(bytes(output)).partition("\0")
    if not started:
        raise ToolError(f"Cannot list {folder}: {complaint.strip()}")
    return names.split("\0")[:-1]


async def _walk(environment: Environment, root: str, inherited: Rules) -> list[str]:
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


def _unignored(root: str, level: dict[str, Rules], files: list[str], folders: list[str]) -> tuple[list[str], list[str]]:
    def kept(path: str, is_folder: bool) -> bool:
        parent, _, name = path.rpartition("/")
        if name == ".git":
            return False
        whole = root.rstrip("/") + path[1:]
        for folder, rule in level[parent]:
            if (rule.folder if is_folder else rule.file)(whole[len(folder) + 1 :]):
                return not rule.ignores
        return True

    return [path for path in files if kept(path, False)], [path for path in folders if kept(path, True)]


async def _inherited(environment: Environment, top: str, folder: str) -> Rules:
    rules = []
    while folder != top and within(folder, top):
        folder = posixpath.dirname(folder)
        rules += await _rules(environment, folder, IGNORE_FILES)
    return rules


async def _rules(environment: Environment, folder: str, names: Sequence[str]) -> Rules:
    rules: Rules = []
    for name in names:
        with suppress(OSError):
            content = await environment.read(posixpath.join(folder, name), MAX_IGNORE_BYTES)
            rules += ((folder.rstrip("/"), rule) for rule in rules_of(content))
    return rules
