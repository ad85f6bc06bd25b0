"""Analyses a line with the built-in table, following `cd`, and gives the probes that each command must pass."""

import functools
import posixpath
from typing import NamedTuple

from runtime.core.policies.paths import shown
from runtime.core.policies.shell import lexer
from runtime.core.policies.shell.lexer import ASSIGNMENT, SimpleCommand
from runtime.core.policies.shell.options import Unclear
from runtime.core.policies.shell.probes import LONGEST_PATH_CHARS, PathProbe, Probe, at
from runtime.core.policies.shell.readers.find import find_probes, xargs_probes
from runtime.core.policies.shell.readers.git import git_probes
from runtime.core.policies.shell.readers.programs import program_probes

MAX_PROBES = 200
MOST_FOLDERS = 8
PATH_CHANGING = {
    ".", "alias", "builtin", "cd", "command", "cp", "declare", "enable", "eval", "export", "hash", "ln", "mv", "popd",
    "pushd", "set", "shopt", "source", "time", "trap", "typeset",
}  # fmt: skip
"""A rule may allow one of these, and after it a path may not lead where it led when the facts were gathered."""

ROOT = frozenset([""])
JOINED = "&&", "|", "|&"


class Analysis(NamedTuple):
    """A command, with the probes that would show it to be read-only."""

    command: SimpleCommand
    probes: tuple[Probe, ...] | None
    """What its words need cleared, or None if the table does not hold it."""
    inputs: tuple[Probe, ...] | None
    """The same for its redirections."""
    why: str
    """Why one of those is None, where there is more to say than that."""
    at_root: bool


class WorkingDirs(NamedTuple):
    """The possible working directories of the shell. Both sets are empty once that is not known."""

    now: frozenset[str] = frozenset()
    ever: frozenset[str] = frozenset()
    """With those that it has left, since a `cd` may have failed or been skipped."""


@functools.lru_cache(maxsize=8)
def analyze(text: str, workspace: str) -> tuple[Analysis, ...] | None:
    """Analyses each command of a line. Returns None if the line is not plain."""
    line = lexer.read(text)
    if not line.whole:
        return None
    found: list[Analysis] = []
    folders, room = WorkingDirs(ROOT, ROOT), MAX_PROBES
    for command, previous in zip(line.commands, (None, *line.commands), strict=False):
        probes, inputs, why = None, None, ""
        try:
            inputs = _placed(_inputs(command), folders.now, room)
            probes = _placed(probes_of(command, previous), folders.now, room - len(inputs))
        except Unclear as unclear:
            why = str(unclear)
        found.append(Analysis(command, probes, inputs, why, folders.now == ROOT))
        folders, room = _after(found[-1], folders, workspace), room - len(probes or ()) - len(inputs or ())
    return tuple(found)


def _after(analysis: Analysis, folders: WorkingDirs, workspace: str) -> WorkingDirs:
    command, (now, ever) = analysis.command, folders
    name = command.words[0] if command.words else None
    if name and analysis.probes is None and (name.text in PATH_CHANGING or ASSIGNMENT.match(name.source)):
        return WorkingDirs()
    if name and name.text == "cd" and analysis.probes:
        entered = frozenset(_folder(probe.key, workspace) for probe in analysis.probes)
        # Only a `cd` that ran, in this shell, and that must have worked, leaves the old folder behind.
        sure = command.after == "&&" and command.before not in ("||", "|", "|&")
        now, ever = entered if sure else now | entered, ever | entered
    if len(ever) > MOST_FOLDERS:
        return WorkingDirs()
    return WorkingDirs(now if command.after in JOINED else ever, ever)


def _folder(path: str, workspace: str) -> str:
    folder = shown(posixpath.join(workspace, path), workspace)
    return "" if folder == "." else folder


def probes_of(command: SimpleCommand, previous: SimpleCommand | None = None) -> list[Probe]:
    """Returns the probes for a command's words. Raises `Unclear` if the table does not hold it."""
    if not command.words or command.words[0].glob:
        raise Unclear("")
    name, words = command.words[0].text, command.words[1:]
    match name:
        case "cd" if len(words) == 1 and not words[0].glob and words[0].text[:1] not in ("", "-"):
            return [PathProbe(words[0], "enter")]
        case "find":
            return find_probes(words)
        case "xargs":
            return xargs_probes(command, previous)
        case "git":
            return git_probes(words)
    return program_probes(name, words)


def _inputs(command: SimpleCommand) -> list[Probe]:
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
