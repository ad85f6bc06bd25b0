"""Goes through a line with the built-in table, following `cd`, and says what would clear each command."""

import functools
import posixpath
from typing import NamedTuple

from runtime.core.policies.paths import shown
from runtime.core.policies.shell import lexer
from runtime.core.policies.shell.lexer import ASSIGNMENT, Command
from runtime.core.policies.shell.options import Unclear
from runtime.core.policies.shell.probes import LONGEST_PATH_CHARS, PathProbe, Probe, at
from runtime.core.policies.shell.readers.find import find_looks, xargs_looks
from runtime.core.policies.shell.readers.git import git_looks
from runtime.core.policies.shell.readers.programs import program_looks

MAX_PROBES = 200
MOST_FOLDERS = 8
UNSETTLING = {
    ".", "alias", "builtin", "cd", "command", "cp", "declare", "enable", "eval", "export", "hash", "ln", "mv", "popd",
    "pushd", "set", "shopt", "source", "time", "trap", "typeset",
}  # fmt: skip
"""A rule may allow one of these, and after it a path may not lead where it led when the facts were gathered."""

ROOT = frozenset([""])
JOINED = "&&", "|", "|&"


class Reading(NamedTuple):
    command: Command
    probes: tuple[Probe, ...] | None
    """What its words need cleared, or None if the table does not hold it."""
    inputs: tuple[Probe, ...] | None
    """The same for its redirections."""
    why: str
    """Why one of those is None, where there is more to say than that."""
    at_root: bool


class Folders(NamedTuple):
    """Where the shell may be. Both are empty once that is not known."""

    now: frozenset[str] = frozenset()
    ever: frozenset[str] = frozenset()
    """With those that it has left, since a `cd` may have failed or been skipped."""


@functools.lru_cache(maxsize=8)
def readings(text: str, workspace: str) -> tuple[Reading, ...] | None:
    """None if the line is not plain."""
    line = lexer.read(text)
    if not line.whole:
        return None
    found: list[Reading] = []
    folders, room = Folders(ROOT, ROOT), MAX_PROBES
    for command, previous in zip(line.commands, (None, *line.commands), strict=False):
        probes, inputs, why = None, None, ""
        try:
            inputs = _placed(_inputs(command), folders.now, room)
            probes = _placed(looks_of(command, previous), folders.now, room - len(inputs))
        except Unclear as unclear:
            why = str(unclear)
        found.append(Reading(command, probes, inputs, why, folders.now == ROOT))
        folders, room = _after(found[-1], folders, workspace), room - len(probes or ()) - len(inputs or ())
    return tuple(found)


def _after(reading: Reading, folders: Folders, workspace: str) -> Folders:
    command, (now, ever) = reading.command, folders
    name = command.words[0] if command.words else None
    if name and reading.probes is None and (name.text in UNSETTLING or ASSIGNMENT.match(name.source)):
        return Folders()
    if name and name.text == "cd" and reading.probes:
        entered = frozenset(_folder(probe.key, workspace) for probe in reading.probes)
        # Only a `cd` that ran, in this shell, and that must have worked, leaves the old folder behind.
        sure = command.after == "&&" and command.before not in ("||", "|", "|&")
        now, ever = entered if sure else now | entered, ever | entered
    return Folders(now if command.after in JOINED else ever, ever) if len(ever) <= MOST_FOLDERS else Folders()


def _folder(path: str, workspace: str) -> str:
    folder = shown(posixpath.join(workspace, path), workspace)
    return "" if folder == "." else folder


def looks_of(command: Command, previous: Command | None = None) -> list[Probe]:
    """Raises `Unclear` if the table does not hold it."""
    if not command.words or command.words[0].glob:
        raise Unclear("")
    name, words = command.words[0].text, command.words[1:]
    match name:
        case "cd" if len(words) == 1 and not words[0].glob and words[0].text[:1] not in ("", "-"):
            return [PathProbe(words[0], "enter")]
        case "find":
            return find_looks(words)
        case "xargs":
            return xargs_looks(command, previous)
        case "git":
            return git_looks(words)
    return program_looks(name, words)


def _inputs(command: Command) -> list[Probe]:
    if not command.known:
        raise Unclear("it has an expansion")
    probes: list[Probe] = []
    for operator, target in command.redirects:
        kind = operator.lstrip("012")
        if kind == "<" and not target.glob:
            probes += at([target], "contents")
        elif not (
            kind in ("<<", "<<-", "<<<")
            or (kind == ">&" and target.source in ("1", "2"))
            or (kind in (">", ">>", "&>", "&>>") and target.text == "/dev/null")
        ):
            raise Unclear(f"it redirects to {target.source}")
    return probes


def _placed(probes: list[Probe], folders: frozenset[str], room: int) -> tuple[Probe, ...]:
    if not probes:
        return ()
    if not folders:
        raise Unclear("an earlier command may change where its paths lead")
    if len(probes) * len(folders) > room or any(len(probe.key) > LONGEST_PATH_CHARS for probe in probes):
        raise Unclear("it names too much to check")
    return tuple(
        probe._replace(folder=posixpath.join(folder, probe.folder) if probe.folder else folder)
        for folder in sorted(folders)
        for probe in probes
    )
