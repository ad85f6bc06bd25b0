"""Probes: what must be checked on the disk before a read is allowed, and how the recorded facts answer them.

`Facts.paths` has an entry for each probe that was made. A `PathProbe` has its resolved path. A `ScanProbe` has the
first problem that it found, or nothing. A probe with no entry fails.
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
    if use != "contents":
        return ""
    return f"{name} is a likely secret" if is_secret(name) else fence(path, setup)


def fence(path: str, setup: Setup) -> str:
    """Returns a sentence that names the `read_file` deny or ask rule that covers a path, or "".

    A rule against reading a file with `read_file` also keeps the table from allowing other ways to read it.
    """
    for rule in setup.config.policy.deny + setup.config.policy.ask:
        if is_read_rule(rule) and matches_path(rule, ["read_file"], path, setup.workspace):
            return f"{shown(path, setup.workspace)} is under the rule `{rule}`"
    return ""


def is_read_rule(rule: str) -> bool:
    """Whether a rule is about `read_file`."""
    return words_of(rule)[0] == "read_file"
