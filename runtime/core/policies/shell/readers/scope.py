"""The probes that keep a grant to what the user saw: where its command runs, where its paths lead, what it stages."""

import posixpath
import re
from collections.abc import Sequence

from runtime.core.policies.shell.families import member
from runtime.core.policies.shell.lexer import SimpleCommand, Word
from runtime.core.policies.shell.options import parse
from runtime.core.policies.shell.probes import HERE, PathProbe, Probe, ScanProbe

FORCE = re.compile(r"-\w*f")
ALL = re.compile(r"-[a-z]*a[a-z]*|--all")
STAGING = {"add", "stage", "commit"}
RELATIVE = re.compile(r"(?![-/])(?!(.*/)?\.\.(/|$))[^\n\0]{1,200}")
"""A word that seems to stay in its folder. Any other shows for itself where it leads."""


def scope_probes(command: SimpleCommand, table: Sequence[Probe] | None, at_root: bool) -> list[Probe]:
    """Returns the probes for a command's folder, for each word that may be a path in it, and for what git would add.

    If the `table` holds the command, its probes tell which words are paths.
    """
    found = member(command.words)
    words = found.arguments.operands if found else command.words[1:]
    if table is not None:
        words = [probe.word for probe in table if isinstance(probe, PathProbe)]
    targets = [target for operator, target in command.redirects if not re.search("<<|&$", operator)]
    texts = dict.fromkeys(word.text.partition("::")[0] for word in (*words, *targets) if word.known)
    probes: list[Probe] = [] if at_root else [PathProbe(HERE, "name")]
    probes += (PathProbe(Word(text, text), "name") for text in texts if RELATIVE.fullmatch(text))
    return probes + _staged(command.words)


def _staged(words: Sequence[Word]) -> list[Probe]:
    """Returns the probes for the files that `git add` or `git commit` would stage, under any path or launcher."""
    names = [posixpath.basename(word.text) for word in words]
    if "git" not in names or STAGING.isdisjoint(names) or not all(word.known for word in words):
        return []
    git, *rest = words[names.index("git") :]
    start = parse(rest, "-P -Cc= --no-pager")
    if not start.operands or start.operands[0].text not in STAGING:
        return []
    verb, *rest = start.operands
    found = member([git, verb, *rest])
    options = [word.text for word in rest if word.text.startswith("-")]
    paths = tuple(word for word in rest if not word.text.startswith("-"))
    new: tuple[str, ...] = ()
    if verb.text == "commit":
        paths = tuple(found.arguments.operands) if found else ()
        if not (paths or any(map(ALL.fullmatch, options))):
            return []
    elif not (found and found.arguments.has("-u", "--update")):
        new = ("--others",) if any(map(FORCE.search, options)) else ("--others", "--exclude-standard")
    folder = posixpath.join("", *start.values("-C"))
    return [ScanProbe("git", folder=folder), ScanProbe("staged", paths, new, folder)]
