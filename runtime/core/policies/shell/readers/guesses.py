"""What a command that the table does not hold is likely to read. A guess can refuse a line, but never allow one."""

import re
from collections.abc import Sequence
from contextlib import suppress

from runtime.core.policies.shell.lexer import SimpleCommand, Word
from runtime.core.policies.shell.options import Unclear, parse
from runtime.core.policies.shell.probes import HERE, Probe, ScanProbe, at
from runtime.core.policies.shell.readers.git import git_probes
from runtime.core.policies.shell.readers.table import GIT, READERS

VIEWERS = {"bat", "less", "more", "strings", "yq", "zcat", "zgrep"}
SCRIPTED = {"awk", "egrep", "fgrep", "grep", "jq", "rg", "sed", "yq", "zgrep"}
"""Their first operand is a pattern or a script, unless an option gives that."""
GIVES_SCRIPT = re.compile(r"-[a-zA-Z]*[ef].*|--(regexp|expression|file|from-file)(=.*)?")
RECURSIVE = re.compile(r"-[a-zA-Z]*[rR].*|--(dereference-)?rec.*|(--directories=)?recurse")
UNFILTERED = re.compile(r"-[a-zA-Z]*[u.].*|--(hidden|no-ignore|unrestricted).*")
GIT_SHOWS = {"blame", "cat-file", "diff", "grep", "log", "show"}


def guessed_reads(command: SimpleCommand) -> list[Probe]:
    """Returns the probes for a command's redirected input, and for the operands of a program that shows files."""
    inputs = [target for operator, target in command.redirects if operator.lstrip("0") == "<" and target.known]
    name = command.words[0].text if command.words else ""
    texts = [word.text for word in command.words[1:]]
    # The scan of a pattern expands it, so that must hold no other expansion.
    operands = [word._replace(glob=word.glob and word.known) for word in command.words[1:] if word.text[:1] != "-"]
    if name == "git" and not GIT_SHOWS.isdisjoint(word.text for word in operands[:2]):
        paths = [word.text.rpartition(":")[2] for word in operands[1:]]
        named = [*inputs, *(Word(path, path) for path in paths if path)]
        return at(named, "contents") + _git_reads(command.words[1:])
    if name not in VIEWERS and not (name in READERS and READERS[name].operands == "contents"):
        return at(inputs, "contents")
    if name in SCRIPTED and not any(map(GIVES_SCRIPT.fullmatch, texts)):
        operands = operands[1:]
    probes, starts = at(inputs + operands, "contents"), tuple(operands or [HERE])
    if name == "rg":
        return [*probes, ScanProbe("rg", starts, ("-uu",) if any(map(UNFILTERED.fullmatch, texts)) else ())]
    if name.endswith(("grep", "diff")) and any(map(RECURSIVE.fullmatch, texts)):
        return [*probes, ScanProbe("files", starts, ("-type", "f"))]
    return probes


def _git_reads(words: Sequence[Word]) -> list[Probe]:
    """Returns the probes for what git would show without the options and expansions that the table does not hold."""
    with suppress(Unclear):
        start = parse(words, "-P -Cc= --no-pager --no-optional-locks")
        verb = start.operands[0].text if start.operands else ""
        folders = [Word(text, text) for folder in start.values("-C") for text in ("-C", folder)]
        if verb in GIT_SHOWS:
            return git_probes([*folders, *(word for word in start.operands if _is_listed(word, GIT[verb]))])
    return []


def _is_listed(word: Word, options: str) -> bool:
    try:
        parse([word, Word("1", "1")], options)  # the option may take a value
    except Unclear:
        return False
    return word.known
