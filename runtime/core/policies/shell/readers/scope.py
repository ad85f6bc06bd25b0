"""The probes that keep a grant to what the user saw: where its command runs, where its paths lead, what it stages."""

import re
from collections.abc import Sequence

from runtime.core.policies.shell.families import Member, member, untimed
from runtime.core.policies.shell.lexer import SimpleCommand, Word
from runtime.core.policies.shell.probes import HERE, PathProbe, Probe, ScanProbe

FORCE = re.compile(r"-\w*f")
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
    return probes + _staged(untimed(command.words), found)


def _staged(words: Sequence[Word], found: Member | None) -> list[Probe]:
    """Returns the probes for the files that `git add` or `git commit` would stage."""
    if found and found.family == "git commit" and (found.arguments.operands or found.arguments.has("-a", "--all")):
        return [ScanProbe("git"), ScanProbe("staged", tuple(found.arguments.operands))]
    if [word.text for word in words[:2]] != ["git", "add"] or not all(word.known for word in words):
        return []
    options = " ".join(word.text for word in words[2:] if word.text.startswith("-"))
    new: tuple[str, ...] = ("--others",) if FORCE.search(options) else ("--others", "--exclude-standard")
    if found and found.arguments.has("-u", "--update"):
        new = ()
    return [ScanProbe("git"), ScanProbe("staged", tuple(word for word in words[2:] if word.text[:1] != "-"), new)]
