"""Lists the files under a folder of any environment, but for links and what ignore files name.

It needs only a shell and `find`, and goes a level at a time, so that an ignored folder is never entered.
"""

import os
import posixpath
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import anyio

from runtime.adapters.environments.protocol import Environment, run_own
from runtime.adapters.tools.filesystem.edits import lines_of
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

Rules = list[tuple[str, bool, re.Pattern[str]]]
"""For each rule, strongest first: the folder of its ignore file, whether it ignores or re-includes, and its regex."""
ANY_FOLDER = "^(?:.+/)?"
AS_GIT_READS = (
    (r"(?<!\\) +$", ""),  # git strips trailing spaces,
    (r"\\?([^\S ])$", r"[\1]"),  # but no other whitespace, as in macOS's `Icon\r`
    (r"(?<!\\)\\/(?!$)", "/"),
    (r"\[([!^]?)\\\]", r"[\1]"),
    (r"/\*\*(/?)$", r"/**/*\1"),  # what a folder holds, and not the folder
)
"""Rewrites of a line of an ignore file, where pathspec would read it otherwise than git does."""
POSIX_CLASSES = {
    "alnum": "a-zA-Z0-9", "alpha": "a-zA-Z", "blank": " \t", "cntrl": "\x00-\x1f\x7f", "digit": "0-9", "graph": '"-~!',
    "lower": "a-z", "print": " -~", "punct": ':-@"-.![-`{-~', "space": " \t\r\n", "upper": "A-Z", "xdigit": "0-9a-fA-F",
}  # fmt: skip


class Listing(NamedTuple):
    """What a folder holds, relative to it."""

    files: list[str]
    """Those that are not ignored, sorted."""
    ignored: list[str]
    """The files and folders that a rule names, the shallowest first. A folder ends in a slash."""


async def list_folder(environment: Environment, folder: str) -> Listing:
    """Lists a folder, which is a real path."""
    (top,) = await _names(environment, folder, REPOSITORY)
    top = top or (environment.workspace if within(folder, environment.workspace) else folder)
    inherited = await _inherited(environment, top, folder)
    found = await _walk(environment, folder, inherited)
    if not found.files and inherited:  # it is ignored as a whole, so whoever names it means it
        found = await _walk(environment, folder, [])
    found.files.sort()
    return found


def batches(paths: Sequence[str]) -> Iterator[str]:
    """Yields the paths as shell words, as many at a time as one command can hold."""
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
    """Returns what a script prints in that folder, each piece ended by a NUL."""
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


async def _walk(environment: Environment, root: str, inherited: Rules) -> Listing:
    found = Listing([], [])
    level = {".": inherited}
    while level:
        files, folders = await _entries(environment, root, list(level))
        present = {*files, *(f"{path}/info/exclude" for path in folders if path.endswith("/.git"))}
        for path, rules in level.items():
            names = [name for name in IGNORE_FILES if f"{path}/{name}" in present]
            level[path] = await _rules(environment, posixpath.normpath(f"{root}/{path}"), names) + rules
        entries = [*files, *(f"{path}/" for path in folders)]
        kept, ignored = await anyio.to_thread.run_sync(_apply_rules, root, level, entries, abandon_on_cancel=True)
        found.files.extend(path.removeprefix("./") for path in kept if not path.endswith("/"))
        found.ignored.extend(sorted(path.removeprefix("./") for path in ignored))
        level = {path[:-1]: level[posixpath.dirname(path[:-1])] for path in kept if path.endswith("/")}
    return found


async def _entries(environment: Environment, root: str, parents: list[str]) -> tuple[list[str], list[str]]:
    """Returns the regular files and the folders directly inside these."""
    files: list[str] = []
    folders: list[str] = []
    for batch in batches(parents):
        find = 'find "$@" -mindepth 1 -maxdepth 1 -type'
        names = await _names(environment, root, f"set -- {batch}\n{find} f -print0; printf '\\0'; {find} d -print0")
        files += names[: names.index("")]
        folders += names[names.index("") + 1 :]
    return files, folders


def _apply_rules(root: str, level: dict[str, Rules], entries: list[str]) -> tuple[list[str], list[str]]:
    """Returns one level's entries that are kept, and those that are ignored. `.git` is in neither."""
    kept: list[str] = []
    ignored: list[str] = []
    for path in entries:
        parent, _, name = path.removesuffix("/").rpartition("/")
        whole = root.rstrip("/") + path[1:]
        rulings = (ignores for folder, ignores, regex in level[parent] if regex.fullmatch(whole[len(folder) + 1 :]))
        if name != ".git":
            (ignored if next(rulings, False) else kept).append(path)
    return kept, ignored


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
            rules += ((folder.rstrip("/"), *rule) for rule in _compile(content))
    return rules


@lru_cache(maxsize=256)
def _compile(ignore_file: bytes) -> list[tuple[bool, re.Pattern[str]]]:
    """Compiles an ignore file, last rule first, into one regex for each run of lines that all ignore or all re-include.

    pathspec's own matching tries each pattern in turn, which is too slow for a large tree. It also applies a folder's
    rule to all that is below it, which `fullmatch` does not, since the walk has already judged the folders above.
    """
    rules = []
    for ignores, group in groupby(filter(None, map(_translate, lines_of(ignore_file))), key=lambda rule: rule[0]):
        regexes = [regex for _, regex in group]
        anywhere = "|".join(regex.removeprefix(ANY_FOLDER) for regex in regexes if regex.startswith(ANY_FOLDER))
        anchored = [regex for regex in regexes if not regex.startswith(ANY_FOLDER)]
        rules.append((ignores, re.compile("|".join([f"{ANY_FOLDER}(?:{anywhere or '(?!)'})", *anchored]), re.DOTALL)))
    return rules[::-1]


def _translate(line: str) -> tuple[bool, str] | None:
    """Returns whether a line of an ignore file ignores, and its regex; or None for a comment or an invalid line."""
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    for syntax, replacement in AS_GIT_READS:
        line = re.sub(syntax, replacement, line)
    line = re.sub(r"\[:(\w+):\]", lambda name: POSIX_CLASSES.get(name[1], name[0]), line)  # pathspec lacks them
    try:
        pattern = GitIgnoreSpecPattern(line)
    except (ValueError, re.error):
        return None
    if pattern.regex is None:
        return None
    regex = re.sub(r"\(\?P<\w+>", "(?:", pattern.regex.pattern)  # a union cannot repeat a group's name
    regex = re.sub(r"(?<!\\)\[\^(?!/\])", "(?!/)[^", regex)  # in git, `[!a]` matches no slash
    return bool(pattern.include), regex if regex.startswith("^") else f".*{regex}"


def glob_matcher(pattern: str) -> Callable[[str], bool]:
    """Returns a test for paths. A glob with no slash matches a name at any depth; one with a slash, the whole path."""
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX | glob.BRACE
    regexes, _ = glob.translate(pattern.removeprefix("./").lstrip("/"), flags=flags, limit=1001)
    regex = re.compile("|".join(regexes) or "(?!)")
    if "/" in pattern:
        return lambda path: bool(regex.match(path))
    return lambda path: bool(regex.match(path.rpartition("/")[2]))
