"""The probes for git commands. A repository's settings can make any of them run a program, so those are probed too."""

import posixpath
import re
from collections.abc import Sequence

from runtime.core.policies.shell.lexer import Word
from runtime.core.policies.shell.options import Arguments, Unclear, kinds_of, parse
from runtime.core.policies.shell.probes import HERE, PathProbe, Probe, ScanProbe, at
from runtime.core.policies.shell.readers.programs import take_patterns
from runtime.core.policies.shell.readers.table import GIT, GIT_COMMITS, GIT_DIFFS, GIT_SUMMARIES

RUNS_PROGRAMS = re.compile(
    r"""core\.(fsmonitor|worktree|alternaterefscommand) | diff\.(external|.*\.(command|textconv)) | merge\..*\.driver
    | (filter|hook)\..* | gpg\..*program | log\.showsignature | extensions\.partialclone | remote\..*\.promisor""",
    re.VERBOSE | re.DOTALL,
)
"""Settings of a repository under which reading starts a program, fetches, or happens in another folder."""
PUBLIC_SETTING = re.compile(
    r"(?i)user\.(name|email)|(init|pull|push|commit|merge)\.\w+|remote\.[\w-]+\.(url|fetch)|branch\.[\w./-]+"
    r"|core\.(autocrlf|bare|editor|eol|excludesfile|filemode|hookspath|ignorecase)"
)
SIGNATURES = re.compile(r"%[-+ ]?G|%\(\*?signature")
COMMIT = re.compile(r"HEAD[~^\d]*")
"""Any other name may be a blob's, which git prints whole, whatever paths or options go with it."""
OBJECT = re.compile(r"(?!.*\.\.)\w[\w./~^-]*:.*")
"""A path in a revision. A range, or `HEAD^{/a:b}`, is not one."""
LISTING = "-l", "--list", "--contains", "--no-contains", "--merged", "--no-merged"
SUMMARIES = kinds_of(GIT_SUMMARIES).keys() - {"-z"}
PATCHES = kinds_of(GIT_DIFFS).keys() - kinds_of(GIT_SUMMARIES).keys() - kinds_of(GIT_COMMITS).keys()
PATCHES -= {"--color", "--no-color", "--diff-filter", "--no-renames"}
LAYOUT = kinds_of(GIT_DIFFS).keys() - {"--diff-filter"}
LAYOUT |= {"--", "--oneline", "--graph", "--decorate", "--pretty", "--format", "--parents"}
"""Options that choose no commit and no file."""


def git_probes(words: Sequence[Word]) -> list[Probe]:
    """Returns the probes for a git command. Raises `Unclear` unless it only reads."""
    if words and words[0].text == "config":
        return _config(words[1:])
    start = parse(words, "-P -C= --no-pager --no-optional-locks")
    texts = [word.text for word in start.operands[:2]]
    name = " ".join(texts) if " ".join(texts) in GIT else "".join(texts[:1])
    folders = start.values("-C")
    if name not in GIT or texts[:1] != name.split()[:1] or len(folders) > 1 or start.has("--"):
        raise Unclear("")
    if folders and any(word.glob for word in start.operands):
        raise Unclear("the shell expands its pattern in one folder, and git reads it in another")
    arguments = parse(start.operands[len(name.split()) :], GIT[name], mixed=True)
    if any(SIGNATURES.search(value) for _, value in arguments.options):
        raise Unclear("it runs gpg")
    # With an operand, these create a branch or a tag, or have subcommands that write.
    listing = name in ("branch", "tag") and arguments.has(*LISTING)
    if name in ("branch", "tag", "remote", "reflog") and arguments.operands and not listing:
        raise Unclear("with that operand it may write")
    probes = [PathProbe(HERE, "name"), ScanProbe("git"), *_shown(name, arguments)]
    if not folders:
        return probes
    moved = [probe._replace(folder=posixpath.normpath(folders[0])) for probe in probes]
    return [PathProbe(Word(folders[0], folders[0]), "enter"), *moved]


def _config(words: Sequence[Word]) -> list[Probe]:
    keys = parse(words, "--get --get-all --global --local --show-origin --bool").operands  # a second one is a value
    if len(keys) != 1 or not PUBLIC_SETTING.fullmatch(keys[0].text):
        raise Unclear("it may set a value, or show a secret one")
    return [PathProbe(HERE, "name")]


def _shown(name: str, arguments: Arguments) -> list[Probe]:
    if name == "grep" and take_patterns(arguments, "-e") and not arguments.has("-e"):  # one operand less is before `--`
        arguments.options[:] = [(key, str(max(int(at) - 1, 0)) if key == "--" else at) for key, at in arguments.options]
    operands = arguments.operands
    if any(word.text.startswith(":") for word in operands):
        raise Unclear("a path of that form may start at the top of the repository")
    if not _shows_contents(name, arguments):
        return at(operands, "name")
    objects = [Word(path, path) for word in operands for path in word.text.split(":")[1:]]
    probes = [ScanProbe("repository"), *at(operands + objects, "contents")]
    only_objects = operands and all(OBJECT.fullmatch(word.text) for word in operands)
    if name == "blame" or (name in ("show", "cat-file") and only_objects):
        return probes
    reached = _reached(name, arguments)
    only_paths = not operands or "0" in arguments.values("--")
    if reached.kind == "changed" or name == "cat-file" or (name == "grep" and only_paths):
        return [*probes, reached]
    return [*probes, reached, _history(name, arguments)]


def _shows_contents(name: str, arguments: Arguments) -> bool:
    if name not in ("diff", "show", "log"):
        return name in ("blame", "cat-file", "grep")
    if arguments.has(*PATCHES, "-S", "-G"):
        return True
    may_be_blob = name == "show" and not all(COMMIT.fullmatch(word.text) for word in arguments.operands)
    return name != "log" and (may_be_blob or not arguments.has(*SUMMARIES))


def _reached(name: str, arguments: Arguments) -> ScanProbe:
    """Returns the probe for the files whose contents the command may show.

    With no paths it is the whole repository, from whichever folder. Only `git grep` keeps to its own.
    """
    divided = arguments.has("--")
    divide = int(arguments.values("--")[0]) if divided else len(arguments.operands)
    revisions, paths = arguments.operands[:divide], tuple(arguments.operands[divide:])
    if name == "diff" and all(word.text == "HEAD" for word in revisions):
        return ScanProbe("changed", paths)
    unsure = tuple(word for word in revisions if not COMMIT.fullmatch(word.text))  # each may be a path, or a blob
    if unsure and not (divided and name == "log"):
        return ScanProbe("tracked", () if divided else unsure)
    return ScanProbe("tracked", (HERE,) if name == "grep" and not paths else paths, ("--",))


def _history(name: str, arguments: Arguments) -> ScanProbe:
    """Returns a probe that runs the same command for names alone.

    A secret that was committed and then deleted is in no index.
    """
    words = list(arguments.operands)
    for divide in arguments.values("--"):
        words.insert(int(divide), Word("--", "--"))
    if name == "grep":
        return ScanProbe("history", tuple(words), (name, "--no-color", "-lz", "-e", ""))
    kinds, choosing = kinds_of(GIT[name]), list[str]()
    for option, value in arguments.options:
        if option not in LAYOUT:
            choosing += (option, value) if kinds.get(option) in ("=", "#") else [f"{option}={value}".rstrip("=")]
    return ScanProbe("history", tuple(words), (name, "--name-only", "--no-renames", "--format=", "-z", *choosing))
