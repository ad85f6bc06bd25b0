"""Finds every command that a line may run, for deny and ask rules: in substitutions, behind wrappers, in `bash -c`.

A line with loops, groups or substitutions is first flattened. tree-sitter only says where the structure is. What is
left is read by `lexer.read`, which stops at whatever tree-sitter has missed.
"""

import functools
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from runtime.core.policies.shell import lexer
from runtime.core.policies.shell.lexer import ASSIGNMENT, Word
from runtime.core.policies.shell.options import Unclear, parse

Words = tuple[Word, ...]
Part = str | Words | None
"""A line, a command, or None for what cannot be read."""

WRAPPERS: dict[str, tuple[str, int]] = {
    # Its options, and how many operands come before the command.
    "builtin": ("", 0),
    "busybox": ("", 0),
    "caffeinate": ("-dimsu -tw=", 0),
    "chroot": ("", 1),
    "chrt": ("-abfior", 1),
    "command": ("-pvV", 0),
    "doas": ("-n -u=", 0),
    "env": ("-i0v -uC= --ignore-environment --unset= --chdir=", 0),
    "exec": ("-cl -a=", 0),
    "flock": ("-nsxuo -wE=", 1),
    "ionice": ("-t -cn=", 0),
    "ltrace": ("-fc -eo=", 0),
    "nice": ("-0..9 -n= --adjustment=", 0),
    "nohup": ("", 0),
    "npx": ("-y --yes", 0),
    "nsenter": ("", 0),
    "setsid": ("-cfw", 0),
    "stdbuf": ("-ioe=", 0),
    "strace": ("-fc -eos=", 0),
    "sudo": ("-AbEHnPS -ugDpC= --user= --preserve-env?", 0),
    "taskset": ("-ac", 1),
    "time": ("-pvl -fo=", 0),
    "timeout": ("-v -ks= --signal= --kill-after= --foreground --preserve-status", 1),
    "unbuffer": ("", 0),
    "unshare": ("-fimnpruU", 0),
    "uvx": ("-q --from= --with=", 0),
    "xargs": ("-0rtx -adEILnPs= --null --no-run-if-empty", 0),
    "xvfb-run": ("-a", 0),
    "bundle exec": ("", 0),
    "conda run": ("-np=", 0),
    "hatch run": ("", 0),
    "npm exec": ("-y --yes", 0),
    "pdm run": ("", 0),
    "pipenv run": ("", 0),
    "pipx run": ("-q --spec=", 0),
    "pnpm dlx": ("", 0),
    "pnpm exec": ("", 0),
    "poetry run": ("", 0),
    "uv run": ("-q --with= --frozen --no-sync", 0),
}
SHELLS = {"ash", "bash", "csh", "dash", "fish", "ksh", "runuser", "script", "sh", "su", "tcsh", "zsh", "source", "."}
EVALUATORS = {"alias", "eval", "parallel", "trap", "watch"}
"""Their arguments are shell text."""
FIND_ACTIONS = {"-exec", "-execdir", "-ok", "-okdir"}
UNKNOWN, SEPARATOR = "${_}", " ; "
INPUT = Word(UNKNOWN, UNKNOWN, known=False)
REREADINGS, MOST_WORK = 8, 100_000
"""Nested text is read again at each depth. These bound that work, in characters and words."""
if TYPE_CHECKING:
    from tree_sitter import Language, Node

LONGEST_CHARS = 20_000
MOST_MARKS = 1000
"""On pipes and parentheses, tree-sitter can take quadratic time and memory."""

SUBSTITUTIONS = {"command_substitution", "process_substitution"}
VALUES = {"expansion", "arithmetic_expansion", "ansi_c_string", "array"}
HEADED = {"for_statement", "c_style_for_statement", "function_definition"}
SYNTAX = {"if", "then", "elif", "else", "fi", "while", "until", "do", "done", "esac", "{", "}", "(", ")", "!"}
SYNTAX |= {";;", ";&", ";;&"}
MISREAD = re.compile(r"[^\t\n -~]")
"""Characters that are letters to bash, and may be blanks to tree-sitter."""
RUNS = re.compile(r"`|[$<>]\(|\\\n")

Cut = tuple[int, int, str]


class Unwrapped(NamedTuple):
    """The commands that a line may run, and whether those are sure to be all."""

    commands: tuple[Words, ...]
    """Each starts with its program."""
    complete: bool


def unwrap(start: str | Words) -> Unwrapped:
    """Finds every command that a line, or the words of one command, may run."""
    todo: list[Part] = [start] if isinstance(start, str) else [*_started([start])]
    size = len(start) if isinstance(start, str) else sum(len(word.source) + 1 for word in start)
    budget = min(REREADINGS * (size + 20), MOST_WORK)
    done: list[Part] = []
    while todo and budget > 0:
        done.append(item := todo.pop())
        for part in _inside(item):
            todo.append(part)
            budget -= len(part or "") + 1
            if budget <= 0:
                break
    return Unwrapped(tuple(item for item in done + todo if isinstance(item, tuple)), None not in done and not todo)


def program(word: Word) -> str:
    """Returns a program's lower-case name without its folder, or "" if that depends on an expansion."""
    name = word.text.rpartition("/")[2].lower()
    return "" if (word.glob or not word.known) and re.search(r"[$*?\[{}~]", name) else name


def _inside(part: Part) -> Iterable[Part]:
    if part is None:
        return ()
    return _in_line(part) if isinstance(part, str) else _in_command(part)


def _in_line(text: str) -> Iterator[Part]:
    line = lexer.read(text)
    yield from _started(command.words for command in line.commands)
    if line.whole:
        return
    flat, inner, sure = flatten(text)
    line = lexer.read(flat, gaps=True)
    yield from inner
    if not (sure and line.whole):
        yield None
        yield from _started(_rough_commands(text))
    yield from _started(command.words for command in line.commands)


def _rough_commands(text: str) -> Iterator[Words]:
    """Splits a line that cannot be parsed into likely commands.

    A denial needs no proof that the words are a command, so a rough cut still finds some.
    """
    unquoted = re.sub(r"""\\\n|['"\\]""", "", text)
    for piece in dict.fromkeys(re.split(r"[\n;&|()`{}]", unquoted)):
        yield tuple(Word(word, word) for word in piece.split())


def _started(commands: Iterable[Words]) -> Iterator[Words]:
    return filter(None, map(_from_program, commands))


def _from_program(words: Words) -> Words:
    starts = (
        at for at, word in enumerate(words) if not ASSIGNMENT.match(word.text) and word.text not in lexer.KEYWORDS
    )
    return words[next(starts, len(words)) :]


def _in_command(words: Words) -> Iterator[Part]:
    name, rest = program(words[0]), words[1:]
    if rest and f"{name} {rest[0].text}" in WRAPPERS:
        name, rest = f"{name} {rest[0].text}", rest[1:]
    if not name:
        yield None
    elif name in WRAPPERS:
        yield from _wrapped(name, rest)
    elif name in SHELLS:
        yield from _given_to_shell(rest)
    elif name == "eval":
        yield from _text(rest)
    elif name in EVALUATORS:
        yield from (text for at in range(len(rest)) for text in _text(rest[at:]))
        yield from (word.text.partition("=")[2] for word in rest if name == "alias")
    elif name == "find":
        filled = tuple(INPUT if "{}" in word.text else word for word in rest)
        yield from (filled[at + 1 :] for at, word in enumerate(rest[:-1]) if word.text in FIND_ACTIONS)
    elif name == "uv":  # its own options may come first
        for at, word in enumerate(rest):
            if word.text in ("pip", "run"):
                yield rest[at:] if word.text == "pip" else (words[0], *rest[at:])
                break
    elif re.fullmatch(r"py|(python|pypy)[\d.]*", name):
        yield from _module(rest)


def _module(rest: Words) -> Iterator[Words]:
    """Yields the command that `python -m` runs, if the interpreter's options lead up to one."""
    for at, word in enumerate(rest):
        if found := re.fullmatch(r"-[bBdEiIOPqsSuv]*m(.*)", word.text):
            attached = (word._replace(text=found[1]),) if found[1] else ()
            yield from filter(None, [attached + rest[at + 1 :]])
            return
        if not word.text.startswith("-") and not (at and rest[at - 1].text in ("-W", "-X")):
            return


def _wrapped(name: str, rest: Words) -> Iterator[Part]:
    listed, skipped = WRAPPERS[name]
    try:
        arguments = parse(rest, listed)
    except Unclear:
        yield None
        yield from (rest[at:] for at in range(len(rest)))
        yield from (word.text for word in rest if " " in word.text)
        return
    words = _from_program(tuple(arguments.operands[skipped:]))
    if name == "xargs" and words:
        marks = arguments.values("-I")
        words = (*(INPUT if any(mark in word.text for mark in marks) else word for word in words), INPUT)
    if words and words[0].text.startswith("-"):  # `env - rm`, `flock FILE -c TEXT`
        yield from _text(words[1:])
    if words and not (name == "command" and arguments.has("-v", "-V")):
        yield words


def _given_to_shell(rest: Words) -> Iterator[Part]:
    if any(re.fullmatch(r"-[a-zA-Z]+|--command", word.text) and "c" in word.text for word in rest):
        for word in rest:
            yield from _text((word,))
        return
    script = next((word for word in rest if not re.fullmatch(r"-[elnuvx]+", word.text)), INPUT)
    if not program(script) or (script.text.startswith(("-", "+", "/dev/", "/proc/")) and script.text != "--version"):
        yield None  # its commands may come from a pipe
    else:
        yield rest[rest.index(script) :]


def _text(words: Words) -> Iterator[str | None]:
    """Yields words as shell text to be parsed again, and None if a variable's value would be parsed too."""
    yield " ".join(word.text for word in words)
    if not all(word.known for word in words):
        yield None


def flatten(line: str) -> tuple[str, list[str], bool]:
    """Returns the line without its structure, the lines in its substitutions, and whether that is surely all."""
    if len(line) > LONGEST_CHARS or sum(map(line.count, "|()")) > MOST_MARKS:
        return line, [], False
    from tree_sitter import Parser

    root = Parser(_bash()).parse(MISREAD.sub("%", line).encode()).root_node
    substitutions = list(_outermost(root))
    inner = [_substituted(line[node.start_byte : node.end_byte]) for node in substitutions]
    blanked = _apply(line, [(n.start_byte, n.end_byte, "_" * (n.end_byte - n.start_byte)) for n in substitutions])
    cuts = sorted(_cuts(root))
    hidden = any(RUNS.search(blanked, start + 1, end) for start, end, _ in cuts)  # past the `$` of its own `$((`
    return _apply(line, cuts), inner, not (root.has_error or hidden)


@functools.cache
def _bash() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def _outermost(root: "Node") -> Iterator["Node"]:
    nodes = [root]
    while nodes:
        node = nodes.pop()
        if node.type in SUBSTITUTIONS:
            yield node
        else:
            nodes += reversed(node.named_children)


def _substituted(substitution: str) -> str:
    text = substitution.lstrip()
    return re.sub(r"\\([$`\\])", r"\1", text[1:-1]) if text.startswith("`") else text[2:-1]


def _cuts(root: "Node") -> Iterator[Cut]:
    nodes = [root]
    while nodes:
        node = nodes.pop()
        kind, children = node.type, node.children
        opening = children[0].type if children else ""
        if kind in SUBSTITUTIONS or kind in VALUES:
            blanks = len(node.text or b"") - len((node.text or b"").lstrip())  # inside quotes, it takes them along
            yield node.start_byte + blanks, node.end_byte, UNKNOWN
        elif (kind in SYNTAX and not node.is_named) or opening in ("[[", "(("):
            yield node.start_byte, node.end_byte, SEPARATOR
        elif opening == "[" or kind in ("brace_expression", "simple_expansion"):  # their `!` and `{` are no syntax
            yield from ((inner.start_byte, inner.end_byte, UNKNOWN) for inner in _outermost(node))
        else:
            if head := _head(node):
                yield node.start_byte, head, SEPARATOR
            nodes += [child for child in children if child.start_byte >= head]


def _head(node: "Node") -> int:
    """Returns the offset at which a construct's header, which holds no command, ends; or 0."""
    if node.type in HEADED and (body := node.child_by_field_name("body")):
        return body.start_byte
    last = {"case_statement": "in", "case_item": ")"}.get(node.type)
    return next((child.end_byte for child in node.children if child.type == last), 0) if last else 0


def _apply(line: str, cuts: list[Cut]) -> str:
    pieces: list[str] = []
    at = 0
    for start, end, text in cuts:
        pieces += line[at:start], text
        at = end
    return "".join(pieces) + line[at:]
