"""What `find` reads, and what is read by the program that it or `xargs` hands its files to."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from runtime.core.policies.shell.lexer import SimpleCommand, Word
from runtime.core.policies.shell.options import Unclear, parse
from runtime.core.policies.shell.probes import HERE, PathProbe, Probe, ScanProbe, at
from runtime.core.policies.shell.readers.git import git_probes
from runtime.core.policies.shell.readers.programs import LINKS, program_probes
from runtime.core.policies.shell.readers.table import FIND_TESTS, GIVEN_FILES, READERS

VALUES = {test: count for count, tests in FIND_TESTS.items() for test in tests.split()}
ACTIONS = {"-exec", "-ls", "-print", "-print0", "-printf"}
OPERATORS = {"!", "-a", "-and", "-not", "-o", "-or"}
FILE = Word("\0", "\0")
SPLIT_NAMES = "-path", "*[[:space:]\"'\\\\]*"
"""xargs would make other names of these."""


class FindCommand(NamedTuple):
    """A parsed `find` command."""

    starts: list[Word]
    terms: list[tuple[str, ...]]
    """Each test, operator or action, with its value."""
    programs: list[Sequence[Word]]


def find_probes(words: Sequence[Word]) -> list[Probe]:
    """Returns the probes for `find`, and for each program that its `-exec` runs."""
    search = _search(words)
    probes = at(search.starts, "name")
    for command in search.programs:
        probes += _exec_probes(search, command, LINKS)
    return probes


def xargs_probes(command: SimpleCommand, previous: SimpleCommand | None) -> list[Probe]:
    """Returns the probes for `xargs`.

    Only the names that `find` or `git ls-files` prints, straight from it, are known to be names in the workspace.
    """
    if previous is None or command.before != "|" or command.has_input or not previous.known:
        raise Unclear("what it is given is not known")
    quiet = all((operator, target.text) == ("2>", "/dev/null") for operator, target in previous.redirects)
    arguments = parse(command.words[1:], "-0r -n# --null --no-run-if-empty")
    whole, source = arguments.has("-0", "--null"), [word.text for word in previous.words[:2]]
    if quiet and source == ["git", "ls-files"]:
        return _listed_probes(previous.words[1:], arguments.operands, whole)
    if not quiet or source[:1] != ["find"]:
        raise Unclear("what it is given is not known")
    search = _search(previous.words[1:])
    printed = {term[0] for term in search.terms} & ACTIONS or {"-print"}
    if printed != {"-print0" if whole else "-print"}:
        raise Unclear("what it is given is not known")
    return _exec_probes(search, arguments.operands, LINKS if whole else ("(", *LINKS, "-o", *SPLIT_NAMES, ")"))


def _listed_probes(git: Sequence[Word], command: Sequence[Word], whole: bool) -> list[Probe]:
    listing = parse(git[1:], "-cmoz --cached --modified --others --exclude-standard", mixed=True)
    if listing.has("-z") != whole or any(word.glob for word in listing.operands):
        raise Unclear("what it is given is not known")
    options = tuple(name for name, _ in listing.options if name != "--")
    return [*_own_probes(command), *git_probes(git), ScanProbe("listed", tuple(listing.operands), options)]


def _search(words: Sequence[Word]) -> FindCommand:
    starts = list(takewhile(lambda word: not word.text.startswith(("-", "(", ")", "!", ",")), words))
    search, rest = FindCommand(starts or [HERE], [], []), iter(words[len(starts) :])
    if any(word.glob for word in words[len(starts) :]):
        raise Unclear("a pattern is unquoted")
    if any("{}" in word.text and word.text != "{}" for word in words):
        raise Unclear("it builds names from the files that it finds")
    for word in rest:
        if word.text == "-exec":
            command = list(takewhile(lambda word: "{}" not in word.text, rest))
            if any(word.text in (";", "+") for word in command) or next(rest, HERE).text not in (";", "+"):
                raise Unclear("its -exec is not plain")
            search.terms.append(("-exec",))
            search.programs.append(command)
        elif word.text in VALUES:
            search.terms.append((word.text, *(next(rest, HERE).text for _ in range(VALUES[word.text]))))
        else:
            raise Unclear(f"{word.text} is not a known option")
    return search


def _own_probes(command: Sequence[Word]) -> list[Probe]:
    """Returns the probes for a program's own words. Raises `Unclear` unless it simply reads the files after them."""
    if not command or command[0].text not in GIVEN_FILES:
        raise Unclear("it runs another program")
    probes = program_probes(command[0].text, [*command[1:], FILE])
    own: list[Probe] = [probe for probe in probes if isinstance(probe, PathProbe) and probe.word != FILE]
    if len(own) != len(probes) - 1 or any(isinstance(probe, ScanProbe) for probe in probes):
        raise Unclear("the files that it finds are not simply read")
    return own


def _exec_probes(search: FindCommand, command: Sequence[Word], strays: tuple[str, ...]) -> list[Probe]:
    starts, tests = tuple(search.starts), _narrowing(search.terms)
    probes = [*_own_probes(command), *at(search.starts, "contents"), ScanProbe("strays", starts, tests + strays)]
    opened = READERS[command[0].text].operands == "contents"
    return [*probes, ScanProbe("files", starts, (*tests, "-type", "f"))] if opened else probes


def _narrowing(terms: list[tuple[str, ...]]) -> tuple[str, ...]:
    """Returns an expression that is true of every file that is passed on.

    That is the tests before the first action, if they alone decide.
    """
    tests = list(takewhile(lambda term: term[0] not in ACTIONS, terms))
    names = [term[0] for term in tests]
    complete = names and names.count("(") == names.count(")") and names[-1] not in OPERATORS
    only_actions_follow = all(term[0] in ACTIONS for term in terms[len(tests) :])
    if not (complete and only_actions_follow) or "-quit" in names:
        return ()
    return "(", *(part for term in tests for part in term), ")"
