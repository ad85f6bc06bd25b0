"""Reads a plain shell line exactly as bash does: simple commands, joined by operators.

Every allow rests on this reading, so it accepts only what it has a pattern for, and stops at anything else. A general
parser guesses instead: tree-sitter takes a carriage return for a blank, and `r\\<newline>m` for two words.
"""

import re
from typing import NamedTuple

KEYWORDS = frozenset(
    "! [[ ]] { } case coproc do done elif else esac fi for function if in select then until while".split()  # noqa: SIM905
)
GAP = re.compile(r"(?:[ \t]+(?:\\\n)*)*(?:#[^\n]*)?")
OPERATOR = re.compile(r"(?P<redirect>&>>?|\d?(?:<<<|<<-?|>>|>&|>\||<&|<>|[<>]))|&&|\|[|&]?|[;&\n]|\Z", re.ASCII)
VARIABLE = r"\$(?:[\w@*#?$!-]|\{\w+\})"
PIECE = re.compile(
    rf"""(?P<bare>[^ \t\n|&;()<>'"\\$`]+ | \$(?=[ \t\n|&;/]|\Z)) | \\(?P<escaped>[^\n]) | '(?P<single>[^']*)'
    | "(?P<double>(?:[^"\\$`] | \\. | {VARIABLE} | \$(?![\w@*#?$!{{(\[-]|\\\n))*)" | (?P<variable>{VARIABLE})""",
    re.VERBOSE | re.DOTALL,
)
IN_QUOTES = re.compile(rf'\\([$`"\\])|\\\n|({VARIABLE})')
IN_HEREDOC = re.compile(rf"\\[^\n]|({VARIABLE})|(`|\$[({{\[]|\\\n)")
MARKERS = re.compile("[\0\1\x7f]")
"""bash uses these itself, inside words."""
ROW = re.compile(r"(.*)\n?")
MOST_COMMANDS = 1000
MOST_HEREDOCS = 16
ASSIGNMENT = re.compile(r"\w+\+?=")


class Word(NamedTuple):
    text: str
    """Without its quotes."""
    source: str
    known: bool = True
    """No variable, tilde or brace can turn it into something else."""
    glob: bool = False


class Redirect(NamedTuple):
    operator: str
    """With its file descriptor, if it names one."""
    target: Word


class Command(NamedTuple):
    words: tuple[Word, ...]
    redirects: tuple[Redirect, ...] = ()
    before: str = ""
    after: str = ""
    """The operators on either side."""

    @property
    def source(self) -> str:
        return " ".join(word.source for word in self.words)

    @property
    def known(self) -> bool:
        return all(word.known for word in self.words) and all(target.known for _, target in self.redirects)


class Line(NamedTuple):
    commands: tuple[Command, ...]
    whole: bool
    """If not, the commands are those before the point where reading stopped."""


class _Stop(Exception):
    pass


def read(line: str, gaps: bool = False) -> Line:
    """With `gaps`, an operator need not have a command on each side."""
    commands: list[Command] = []
    try:
        _read(line, gaps, commands)
    except _Stop:
        return Line(tuple(commands), False)
    return Line(tuple(commands), not MARKERS.search(line))


def _read(line: str, gaps: bool, commands: list[Command]) -> None:
    words: list[Word] = []
    redirects: list[Redirect] = []
    heredocs: list[tuple[int, Redirect]] = []
    at, before, severed = 0, "", False
    while True:
        at = _skip(line, at)
        if not (found := OPERATOR.match(line, at)):
            word, at = _word(line, at)
            # Where a command may start, bash reads `a[` up to its `]`, over blanks and operators.
            subscript = re.match(r"\w+\[", word.source) and all(ASSIGNMENT.match(other.source) for other in words[-1:])
            # An image may have only `sh`, to which `a &>f b` is `a &` and then `b`.
            if subscript or severed or (not words and word.source in KEYWORDS):
                raise _Stop
            words.append(word)
            continue
        operator, at = found[0], found.end()
        severed = bool(found["redirect"]) and (severed or operator.startswith("&"))
        if found["redirect"]:
            target, at = _word(line, _skip(line, at))
            redirects.append(Redirect(operator, target))
            if operator.lstrip("0123456789") in ("<<", "<<-"):
                heredocs.append((len(commands), redirects[-1]))
            if len(heredocs) > MOST_HEREDOCS or (operator.endswith("&") and re.match("-.", target.source)):
                raise _Stop  # `>&-rm` is `>&- rm`
            continue
        if len(commands) == MOST_COMMANDS:
            raise _Stop
        if words or redirects:
            commands.append(Command(tuple(words), tuple(redirects), before, operator))
            words, redirects, before = [], [], operator
        elif not gaps and operator != "\n" and (operator or before in ("&&", "||", "|", "|&")):
            raise _Stop
        if operator in ("\n", ""):
            for index, heredoc in heredocs:
                body, at = _heredoc(line, at, heredoc)
                commands[index] = commands[index]._replace(redirects=(*commands[index].redirects, body))
            heredocs = []
        if not operator:
            return


def _skip(line: str, at: int) -> int:
    gap = GAP.match(line, at)
    return gap.end() if gap else at


def _word(line: str, start: int) -> tuple[Word, int]:
    at, known = start, True
    texts: list[str] = []
    bare: list[str] = []
    while piece := PIECE.match(line, at):
        at, kind = piece.end(), piece.lastgroup or ""
        text = piece[kind]
        if kind == "double" and ("\\" in text or "$" in text):
            known = known and not any(variable for _, variable in IN_QUOTES.findall(text))
            text = IN_QUOTES.sub(r"\1\2", text)
        known = known and kind != "variable"
        texts.append(text)
        bare.append(text if kind == "bare" else "_")
    source, unquoted, following = line[start:at], "".join(bare), line[at : at + 1]
    descriptor = following in ("<", ">") and (source.isdigit() or source.endswith("}"))  # `{PATH}>f` sets PATH
    if not source or descriptor or following not in " \t\n|&;<>":
        raise _Stop
    braced = unquoted.partition("{")[2].rpartition("}")[0]
    tilde = unquoted[0] == "~" or ("=" in unquoted and ("=~" in unquoted or ":~" in unquoted))
    glob = "*" in unquoted or "?" in unquoted or "]" in unquoted.partition("[")[2]
    return Word("".join(texts), source, known and not (tilde or "," in braced or ".." in braced), glob), at


def _heredoc(line: str, at: int, heredoc: Redirect) -> tuple[Redirect, int]:
    """Its body, as the here-string that it amounts to, and where it ends."""
    operator, delimiter = heredoc
    if not re.fullmatch(r"[\w.-]+", delimiter.text):
        raise _Stop
    indent = "\t" if operator.endswith("-") else ""
    end = next((row for row in ROW.finditer(line, at) if row[1].lstrip(indent) == delimiter.text), None)
    if end is None:
        raise _Stop
    body = line[at : end.start()]
    expansions = IN_HEREDOC.findall(body) if delimiter.source == delimiter.text else []
    if any(other for _, other in expansions):
        raise _Stop
    return Redirect("<<<", Word(body, body, not any(variable for variable, _ in expansions))), end.end()
