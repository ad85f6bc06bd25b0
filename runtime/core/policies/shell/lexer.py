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
SUBSCRIPT = re.compile(r"\w+\[")
HEREDOC = re.compile(r"\d?<<-?")


class Word(NamedTuple):
    """One shell word, and what is known of its value."""

    text: str
    """Without its quotes."""
    source: str
    known: bool = True
    """No variable, tilde or brace can turn it into something else."""
    glob: bool = False


class Redirect(NamedTuple):
    """A redirection and its target."""

    operator: str
    """With its file descriptor, if it names one."""
    target: Word


class SimpleCommand(NamedTuple):
    """A simple command: its words, its redirections and the operators around it."""

    words: tuple[Word, ...]
    redirects: tuple[Redirect, ...] = ()
    before: str = ""
    after: str = ""
    """The operators on either side."""

    @property
    def source(self) -> str:
        """The words as they were written."""
        return " ".join(word.source for word in self.words)

    @property
    def has_input(self) -> bool:
        """Whether its input is redirected."""
        return any("<" in operator for operator, _ in self.redirects)

    @property
    def known(self) -> bool:
        """Whether no word or target depends on an expansion."""
        return all(word.known for word in self.words) and all(target.known for _, target in self.redirects)


class ParsedLine(NamedTuple):
    """The simple commands of a shell line."""

    commands: tuple[SimpleCommand, ...]
    whole: bool
    """If not, the commands are those before the point where reading stopped."""


class _Stop(Exception):
    pass


def read(line: str, gaps: bool = False) -> ParsedLine:
    """Parses a line as far as it is plain. With `gaps`, an operator need not have a command on each side."""
    commands: list[SimpleCommand] = []
    try:
        _read(line, gaps, commands)
    except _Stop:
        return ParsedLine(tuple(commands), False)
    return ParsedLine(tuple(commands), not MARKERS.search(line))


def _read(line: str, gaps: bool, commands: list[SimpleCommand]) -> None:
    at, before = 0, ""
    heredocs: list[tuple[int, Redirect]] = []  # those whose bodies start on the next row, by their command's index
    while True:
        command, at = _command(line, at, before)
        heredocs += [(len(commands), each) for each in command.redirects if HEREDOC.fullmatch(each.operator)]
        if len(commands) == MOST_COMMANDS or len(heredocs) > MOST_HEREDOCS:
            raise _Stop
        if command.words or command.redirects:
            commands.append(command)
            before = command.after
        elif not gaps and command.after != "\n" and (command.after or before in ("&&", "||", "|", "|&")):
            raise _Stop
        while heredocs and command.after in ("\n", ""):
            index, heredoc = heredocs.pop(0)
            body, at = _heredoc(line, at, heredoc)
            commands[index] = commands[index]._replace(redirects=(*commands[index].redirects, body))
        if not command.after:
            return


def _command(line: str, at: int, before: str) -> tuple[SimpleCommand, int]:
    """Reads one command and the operator that ends it, and returns it with the next offset."""
    words: list[Word] = []
    redirects: list[Redirect] = []
    severed = False  # An image may have only `sh`, to which `a &>f b` is `a &` and then `b`.
    while True:
        at = _skip(line, at)
        if not (found := OPERATOR.match(line, at)):
            word, at = _word(line, at)
            # Where a command may start, bash reads `a[` up to its `]`, over blanks and operators.
            subscript = SUBSCRIPT.match(word.source) and (not words or ASSIGNMENT.match(words[-1].source))
            if subscript or severed or (not words and word.source in KEYWORDS):
                raise _Stop
            words.append(word)
        elif operator := found["redirect"]:
            target, at = _word(line, _skip(line, found.end()))
            if operator.endswith("&") and re.match("-.", target.source):  # `>&-rm` is `>&- rm`
                raise _Stop
            redirects.append(Redirect(operator, target))
            severed = severed or operator.startswith("&")
        else:
            return SimpleCommand(tuple(words), tuple(redirects), before, found[0]), found.end()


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
    braces = "," in braced or ".." in braced
    tilde = unquoted[0] == "~" or ("=" in unquoted and ("=~" in unquoted or ":~" in unquoted))
    glob = "*" in unquoted or "?" in unquoted or "]" in unquoted.partition("[")[2]
    return Word("".join(texts), source, known and not (tilde or braces), glob), at


def _heredoc(line: str, at: int, heredoc: Redirect) -> tuple[Redirect, int]:
    """Returns a heredoc's body as the equivalent here-string, and the offset where it ends."""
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
