"""Probes: what must be checked on the disk before a read is allowed, and how the recorded facts answer them.

`Facts.paths` has an entry for each probe that was made. A `PathProbe` has its resolved path. A `ScanProbe` has the
problem that it found, or nothing; and if that is a restriction on reading, its kind. A probe with no entry fails.
"""

import posixpath
import shlex
from collections.abc import Iterable
from typing import Literal, NamedTuple

from runtime.core.policies.paths import shown
from runtime.core.policies.reading import restriction
from runtime.core.policies.shell.lexer import Word
from runtime.schemas.actions import Facts
from runtime.schemas.config import Setup

LONGEST_PATH_CHARS = 1024
PROTECTED_FLAG = "obeyed"
"""Marks a write to a protected file whose name may not show it. Logs hold this value, so it cannot change."""

Use = Literal["name", "contents", "enter"]


class PathProbe(NamedTuple):
    """A path that is listed, read or entered."""

    word: Word
    use: Use
    folder: str = ""
    """Where the command runs: relative to the workspace, or absolute."""

    @property
    def key(self) -> str:
        """Its key in `Facts.paths`."""
        return posixpath.join(self.folder, self.word.text)


class ScanProbe(NamedTuple):
    """The files that a command reaches without naming them."""

    kind: Literal[
        "names", "contents",  # what the patterns match
        "files", "rg",  # what `find` or `rg --files` lists
        "strays",  # what `find` lists, when there must be none
        "git",  # settings that make git run a program
        "repository",  # its top folder
        "tracked", "changed", "history",  # what git would show: from the index, the work, or commits
        "listed",  # what `git ls-files` hands to `xargs`
        "staged",  # what git would add
        "python",  # what in the workspace a Python program on `PATH` would load
    ]  # fmt: skip
    words: tuple[Word, ...] = ()
    options: tuple[str, ...] = ()
    folder: str = ""

    @property
    def key(self) -> str:
        """Its key in `Facts.paths`."""
        words = [self.kind + ":" + (self.folder and shlex.quote(self.folder)), *(word.source for word in self.words)]
        return " ".join(words) + (f" | {shlex.join(self.options)}" if self.options else "")


Probe = PathProbe | ScanProbe
HERE = Word(".", ".")


def at(words: list[Word], use: Use) -> list[Probe]:
    """Returns the probes for paths, any of which may be a glob pattern."""
    probes: list[Probe] = [PathProbe(word, use) for word in words if word.text != "/dev/null"]
    if patterns := tuple(word for word in words if word.glob):
        probes.append(ScanProbe("contents" if use == "contents" else "names", patterns))
    return probes


def objections(probes: Iterable[Probe], facts: Facts, setup: Setup) -> str:
    """Returns why the first failing probe fails, or "" if all pass."""
    return next(filter(None, (_objection(probe, facts, setup) for probe in probes)), "")


def _objection(probe: Probe, facts: Facts, setup: Setup) -> str:
    found = facts.paths.get(probe.key)
    if isinstance(probe, ScanProbe):
        return "what it reaches could not be seen" if found is None else next(iter(found), "")
    named = posixpath.normpath(posixpath.join(setup.workspace, probe.key))
    if problem := trouble(named, probe.use, setup):
        return problem
    if not found:
        return f"where {probe.key} leads could not be seen"
    if probe.use == "enter" and found[0] != named:  # bash and the kernel then disagree on what `..` is
        return f"{probe.key} goes through a link"
    return trouble(found[0], probe.use, setup) if found[0] != named else ""


def trouble(path: str, use: Use, setup: Setup) -> str:
    """Returns why an absolute path may not be read without asking, or "" if it may."""
    name = shown(path, setup.workspace)
    if name.startswith("/") or path.startswith(("/proc/", "/dev/tcp/", "/dev/udp/")):
        return f"{name} is outside the workspace"
    found = restriction([path], setup.workspace, setup.config.policy) if use == "contents" else None
    return found.reason if found else ""
