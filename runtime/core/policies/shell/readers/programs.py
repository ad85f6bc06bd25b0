"""The probes for the programs in the table, and the checks that a sed, awk or jq script only prints.

Each of those languages can also write files, read others or run commands.
"""

import re
from collections.abc import Sequence

from runtime.core.policies.shell.lexer import Word
from runtime.core.policies.shell.options import Arguments, Unclear, kinds_of, parse
from runtime.core.policies.shell.probes import HERE, PathProbe, Probe, ScanProbe, at
from runtime.core.policies.shell.readers.table import PIP, READERS, RG_SELECTS

FILE_TESTS = {"-d", "-e", "-f", "-L", "-r", "-s", "-w", "-x"}
PRINTING = re.compile(r"(?!-)(?:[^%]|%%|%[-\d. ]*[bcdfqsx])*")
"""A format without `-v` or `%n`, which set variables."""
TAR_LISTS = re.compile(r"-?[vzjJ]*t[vzjJ]*f")
LINKS = "-type", "l"


def program_probes(name: str, words: Sequence[Word]) -> list[Probe]:
    """Returns the probes for a program in the table or a shell builtin. Raises `Unclear` for any other."""
    if name == "tar":
        return _tar(words)
    if name in ("pip", "pip3"):
        return _pip(name, words)
    if name not in READERS:
        return _builtin(name, list(words))
    reader = READERS[name]
    arguments = parse(words, reader.options, reader.mixed)
    operands = arguments.operands
    if reader.operands != "text" and not reader.mixed and any(re.match("-.", word.text) for word in operands):
        raise Unclear("an option follows an operand")
    if reader.most is not None and (len(operands) > reader.most or any(word.glob for word in operands)):
        raise Unclear("it has too many operands")
    if name == "tree" and any(re.match(r"-\w*[IP].", word.text) for word in words):
        raise Unclear("tree takes what is attached to -I or -P for more options")
    if name in ("sed", "awk", "jq"):
        given = take_patterns(arguments, "-e", "--expression") if name == "sed" else take_patterns(arguments)
        if not all(_only_prints(name, script) for script in given):
            raise Unclear("its script may do more than print")
    elif name.endswith("grep"):
        return _grep(arguments)
    elif name == "rg":
        return _rg(arguments)
    elif name == "diff":  # it opens what is in a folder, through any link
        return at(operands, "contents") + _tree(operands, (), links=True)
    if reader.operands == "text":
        return at([word for word in operands if word.glob], "name")
    return at(operands or ([HERE] if reader.operands == "name" else []), reader.operands)


def take_patterns(arguments: Arguments, *options: str) -> list[str]:
    """Returns the patterns or scripts that the options give; or else removes and returns the first operand."""
    if given := arguments.values(*options):
        return given
    if not arguments.operands or arguments.operands[0].glob:
        raise Unclear("its pattern is missing or unquoted")
    return [arguments.operands.pop(0).text]


def _builtin(name: str, words: list[Word]) -> list[Probe]:
    texts = [word.text for word in words]
    if name == "echo":
        return at([word for word in words if word.glob], "name")
    if not any(word.glob for word in words):
        match name, texts:
            case "printf", [form, *_] if PRINTING.fullmatch(form):
                return []
            case ("test", [test, _]) | ("[", [test, _, "]"]) if test in FILE_TESTS:
                return at(words[1:2], "name")
            case ("command", ["-v", _]) | ("date", []):
                return []
            case "date", [form] if form.startswith("+"):
                return []
    raise Unclear("")


def _tar(words: Sequence[Word]) -> list[Probe]:
    match words:
        case [flags, archive] if TAR_LISTS.fullmatch(flags.text) and not archive.glob:
            if not re.search("^-|:", archive.text):  # `host:file` is fetched with a remote shell
                return at([archive], "contents")
    raise Unclear("")


def _pip(name: str, words: Sequence[Word]) -> list[Probe]:
    texts = [word.text for word in words]
    if texts != ["--version"]:
        if not texts or texts[0] not in PIP or any(word.glob for word in words):
            raise Unclear("")
        parse(words[1:], PIP[texts[0]], mixed=True)
    return [PathProbe(HERE, "name"), ScanProbe("python", (Word(name, name),))]


def _grep(arguments: Arguments) -> list[Probe]:
    take_patterns(arguments, "-e", "--regexp")
    if not arguments.has("-r", "-R", "--recursive"):
        return at(arguments.operands, "contents")
    starts = arguments.operands or [HERE]
    tests = ["-mindepth", "1"]
    for folder in filter(_is_name, arguments.values("--exclude-dir")):
        tests += "-type", "d", "-name", folder, "-prune", "-o"
    chosen = _name_tests(arguments.values("--include"), arguments.values("--exclude"))
    return at(starts, "contents") + _tree(starts, tuple(tests), arguments.has("-R"), chosen)


def _name_tests(only: list[str], skipped: list[str]) -> tuple[str, ...]:
    """Translates grep's `--include` and `--exclude` into tests for find.

    With both kinds their order decides, so nothing is left out.
    """
    if not only:
        return tuple(part for name in filter(_is_name, skipped) for part in ("!", "-name", name))
    if skipped or not all(map(_is_name, only)):
        return ()
    return "(", *[part for name in only for part in ("-o", "-name", name)][1:], ")"


def _is_name(pattern: str) -> bool:
    """Whether grep and find are sure to read it alike."""
    return bool(re.fullmatch(r"[\w.*-]+", pattern))


def _tree(starts: list[Word], tests: tuple[str, ...], links: bool, chosen: tuple[str, ...] = ()) -> list[Probe]:
    if not (words := tuple(word for word in starts if word.text not in ("-", "/dev/null"))):
        return []
    files = ScanProbe("files", words, (*tests, "-type", "f", *chosen))
    return [files, ScanProbe("strays", words, tests + LINKS)] if links else [files]


def _rg(arguments: Arguments) -> list[Probe]:
    if arguments.has("--files"):
        return at(arguments.operands or [HERE], "name")
    take_patterns(arguments, "-e", "--regexp")
    starts = arguments.operands or [HERE]
    kinds = kinds_of(RG_SELECTS)
    chosen = [(name, value) if kinds[name] else (name,) for name, value in arguments.options if name in kinds]
    options = tuple(part for option in chosen for part in option)
    if any(part.startswith("=") for part in options):  # unlike getopt, it drops the sign in `-g=x`
        raise Unclear("an option has no plain value")
    return [*at(starts, "contents"), ScanProbe("rg", tuple(starts), options)]


def _delimited(mark: str) -> str:
    """Returns the pattern for a sed regular expression and its closing delimiter.

    Seds differ on a delimiter in brackets, so none is accepted there.
    """
    inside = rf"(?:\[:[a-z]+:\]|[^\]\[\n\\{mark}]|\\[^\]\[\n{mark}])"
    return rf"(?:[^\\\[\n{mark}]|\\[^\n]|\[(?:\^|(?!\^))(?:\]|{inside}){inside}*\])*[{mark}]"


ADDRESS = rf"(?:\d+(?:~\d+)?|\$|/{_delimited('/')}I?)"
SUBSTITUTION = "|".join(rf"s[{m}]{_delimited(m)}(?:[^\\\n{m}]|\\[^\n])*[{m}][gpiI\d]*" for m in "/|#@")
SED_COMMAND = re.compile(
    rf"[ \t\n;]*(?:{ADDRESS}(?: *, *(?:{ADDRESS}|[+~]\d+))? *)?(?:! *)?"
    rf"(?:\{{|(?:[pPdDnNgGhHxlqQ=}}]|{SUBSTITUTION}) *(?=[;\n}}]|\Z))",
    re.ASCII,
)
AWK_UNSAFE = re.compile(r"system|getline|extension|ARG[CV]|ENVIRON|SYMTAB|@|\\\r?\n")
JQ_UNSAFE = re.compile(r"(?<![.\w])(?:env|ENV|import|include|modulemeta|get_search_list)\b")


def _only_prints(program: str, script: str) -> bool:
    """Whether a sed, awk or jq script only prints."""
    if program == "jq":
        return not JQ_UNSAFE.search(script)
    if program == "awk":  # output is redirected only by a `>` or a `|` somewhere after a `print`
        printing = script.partition("print")[2].replace(">=", "").replace("||", "")
        return not (AWK_UNSAFE.search(script) or ">" in printing or "|" in printing)
    at, end = 0, len(script.rstrip(" \t\n;"))
    while at < end and (command := SED_COMMAND.match(script, at)):
        at = command.end()
    return at >= end
