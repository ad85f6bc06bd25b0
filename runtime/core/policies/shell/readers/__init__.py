"""Analyses a line with the built-in table, following `cd`, and gives the probes that each command must pass."""

import functools
import posixpath
import re
from contextlib import suppress
from typing import NamedTuple

from runtime.core.policies.paths import shown
from runtime.core.policies.shell import compound
from runtime.core.policies.shell.families import untimed
from runtime.core.policies.shell.lexer import ASSIGNMENT, SimpleCommand, Word
from runtime.core.policies.shell.options import Unclear
from runtime.core.policies.shell.probes import HERE, LONGEST_PATH_CHARS, PathProbe, Probe, at
from runtime.core.policies.shell.readers.find import find_probes, xargs_probes
from runtime.core.policies.shell.readers.git import git_probes
from runtime.core.policies.shell.readers.guesses import guessed_reads
from runtime.core.policies.shell.readers.programs import program_probes
from runtime.core.policies.shell.readers.scope import scope_probes
from runtime.core.policies.shell.readers.table import READERS, VERSIONED

MAX_PROBES = 200
MOST_FOLDERS = 8
PATH_CHANGING = {
    ".", "alias", "builtin", "cd", "command", "cp", "declare", "enable", "eval", "export", "hash", "ln", "mv", "popd",
    "pushd", "set", "shopt", "source", "time", "trap", "typeset",
}  # fmt: skip
"""A rule may allow one of these, and after it a path may not lead where it led when the facts were gathered."""

STAYS = re.compile(r"(export|set|cp) .*|(source|\.) \S*/activate", re.DOTALL)
"""Those of them that leave the shell in its folder."""

Commands = tuple[SimpleCommand, ...]
NOTHING = Word("true", "true")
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
    reads: tuple[Probe, ...]
    """Its inputs and probes; or where the table does not hold it, a guess at what it reads."""
    scope: tuple[Probe, ...] | None
    """What must be cleared for a grant to cover it, or None if that is not known."""


class WorkingDirs(NamedTuple):
    """The possible working directories of the shell. Both sets are empty once that is not known."""

    now: frozenset[str] = frozenset()
    ever: frozenset[str] = frozenset()
    """With those that it has left, since a `cd` may have failed or been skipped."""


@functools.lru_cache(maxsize=8)
def analyze(text: str, workspace: str) -> tuple[Analysis, ...] | None:
    """Analyses each command of a line. Returns None unless it is plain, but for subshells and loops of the table's."""
    try:
        line, start = compound.read(text), WorkingDirs(ROOT, ROOT)
        return tuple(_analyze(line.commands, line.bodies, start, MAX_PROBES, workspace))
    except Unclear:
        return None


def _analyze(
    commands: Commands, bodies: dict[str, Commands], folders: WorkingDirs, room: int, workspace: str
) -> list[Analysis]:
    found: list[Analysis] = []
    likely = folders  # a grant's command runs the project's code anyway, so it need not doubt an `export`
    for command, previous in zip(commands, (None, *commands), strict=False):
        parts: list[Analysis] = []
        if body := bodies.get(command.source):
            parts = _analyze(body, {}, WorkingDirs(folders.now, folders.now), room, workspace)
            if any(part.probes is None for part in parts):
                raise Unclear("")
            command = command._replace(words=(NOTHING,))  # its redirections are left
        parts.append(part := _analysis(command, previous, folders.now, likely.now, room))
        found += parts
        room -= sum(len(each.reads) for each in parts)
        folders = _after(part, folders, workspace)
        stays = STAYS.fullmatch(command.source)
        likely = _after(part._replace(probes=()) if stays else part, likely, workspace)
    return found


def _analysis(
    command: SimpleCommand, previous: SimpleCommand | None, folders: frozenset[str], likely: frozenset[str], room: int
) -> Analysis:
    probes, inputs, scope, why = None, None, None, ""
    reads: tuple[Probe, ...] = ()
    try:
        inputs = _placed(_inputs(command), folders, room)
        probes = _placed(probes_of(command, previous), folders, room - len(inputs))
        reads = inputs + probes
    except Unclear as unclear:
        why, reads = str(unclear), inputs or ()
        with suppress(Unclear):
            reads += _placed(reads_of(command), likely, room)
    with suppress(Unclear):
        scope = _placed(scope_probes(command, probes, likely == ROOT), likely, room)
    return Analysis(command, probes, inputs, why, folders == ROOT, reads, scope)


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
    timed = untimed(command.words)
    first, *words = timed if timed[0].text in (*READERS, "find", "git") else command.words  # it runs no builtin
    name = first.text
    match name:
        case _ if name in VERSIONED and [word.text for word in words] == ["--version"]:
            return [PathProbe(HERE, "name")]  # a version manager chooses by the folder
        case "cd" if len(words) == 1 and not words[0].glob and words[0].text[:1] not in ("", "-"):
            return [PathProbe(words[0], "enter")]
        case "find":
            return find_probes(words)
        case "xargs":
            return xargs_probes(command, previous)
        case "git":
            return git_probes(words)
    return program_probes(name, words)


def reads_of(command: SimpleCommand) -> list[Probe]:
    """Returns the probes for what a command is likely to read, whether or not the table holds it."""
    with suppress(Unclear):
        if command.known:
            return guessed_reads(command._replace(words=())) + probes_of(command)
    return guessed_reads(command)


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
