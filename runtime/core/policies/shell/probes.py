"""What must be seen on the disk before a read is allowed, and what the recorded facts then say of it.

`Facts.paths` has an entry for each probe that was made. A `PathProbe` has where it really leads. A `ScanProbe` has
the first
troubling thing that it found, or nothing. A probe with no entry is an objection.
"""

import posixpath
import shlex
from collections.abc import Iterable
from typing import Literal, NamedTuple

from runtime.core.policies.paths import is_secret, shown
from runtime.core.policies.rules import matches_path, words_of
from runtime.core.policies.shell.lexer import Word
from runtime.schemas.actions import Facts
from runtime.schemas.config import Setup

LONGEST_PATH_CHARS = 1024
PROTECTED_FLAG = "obeyed"
"""For a write to a file that git, a shell or the runtime obeys, though its name may not say so."""

Use = Literal["name", "contents", "enter"]


class PathProbe(NamedTuple):
    """A path that is listed, read or entered."""

    word: Word
    use: Use
    folder: str = ""
    """Where the command runs: relative to the workspace, or absolute."""

    @property
    def key(self) -> str:
        return posixpath.join(self.folder, self.word.text)


class ScanProbe(NamedTuple):
    """The files that a command reaches without naming them."""

    kind: Literal[
        "names", "contents",  # what the patterns match
        "files", "rg",  # what `find` or `rg --files` lists
        "fenced",  # as files, where only rules matter
        "strays",  # what `find` lists, when there must be none
        "git",  # settings that make git run a program
        "repository",  # its top folder
        "tracked", "changed", "history",  # what git would show: from the index, the work, or commits
    ]  # fmt: skip
    words: tuple[Word, ...] = ()
    options: tuple[str, ...] = ()
    folder: str = ""

    @property
    def key(self) -> str:
        words = [self.kind + ":" + (self.folder and shlex.quote(self.folder)), *(word.source for word in self.words)]
        return " ".join(words) + (f" | {shlex.join(self.options)}" if self.options else "")


Probe = PathProbe | ScanProbe
HERE = Word(".", ".")


def at(words: list[Word], use: Use) -> list[Probe]:
    """The probes for paths, any of which may be a pattern."""
    probes: list[Probe] = [PathProbe(word, use) for word in words if word.text != "/dev/null"]
    if patterns := tuple(word for word in words if word.glob):
        probes.append(ScanProbe("contents" if use == "contents" else "names", patterns))
    return probes


def objections(probes: Iterable[Probe], facts: Facts, setup: Setup) -> str:
    """Why the facts do not clear these probes, if they do not."""
    return next(filter(None, (_objection(probe, facts, setup) for probe in probes)), "")


def _objection(probe: Probe, facts: Facts, setup: Setup) -> str:
    found = facts.paths.get(probe.key)
    if isinstance(probe, ScanProbe):
        return "what it reaches could not be seen" if found is None else found[0] if found else ""
    named = posixpath.normpath(posixpath.join(setup.workspace, probe.key))
    if problem := trouble(named, probe.use, setup):
        return problem
    if not found:
        return f"where {probe.key} leads could not be seen"
    if probe.use == "enter" and found[0] != named:  # bash and the kernel then disagree on what `..` is
        return f"{probe.key} goes through a link"
    return trouble(found[0], probe.use, setup) if found[0] != named else ""


def trouble(path: str, use: Use, setup: Setup) -> str:
    """Why an absolute path is not to be read without asking, if it is not."""
    name = shown(path, setup.workspace)
    if name.startswith("/") or path.startswith(("/proc/", "/dev/tcp/", "/dev/udp/")):
        return f"{name} is outside the workspace"
    if use != "contents":
        return ""
    return f"{name} is a likely secret" if is_secret(name) else fence(path, setup)


def fence(path: str, setup: Setup) -> str:
    """A rule against reading a file with `read_file` also keeps the table from allowing other ways to read it."""
    for rule in setup.config.policy.deny + setup.config.policy.ask:
        if fences(rule) and matches_path(rule, ["read_file"], path, setup.workspace):
            return f"{shown(path, setup.workspace)} is under the rule `{rule}`"
    return ""


def fences(rule: str) -> bool:
    return words_of(rule)[0] == "read_file"
