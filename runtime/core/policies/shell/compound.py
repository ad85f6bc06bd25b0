"""Reads a line that has subshells or `for` loops of plain commands, one level deep.

A pattern only proposes where one lies. The lexer must then read all of its body, and find the whole of it where a
command starts; so a wrong proposal, as in a comment, makes the line unreadable.
"""

import re
from typing import NamedTuple

from runtime.core.policies.shell import lexer
from runtime.core.policies.shell.lexer import Redirect, SimpleCommand, Word
from runtime.core.policies.shell.options import Unclear

QUOTED = r"""'[^']*+'|"(?:[^"\\]|\\.)*+"|\\[^\n]"""
BODY = rf"""(?:{QUOTED}|[^()'"\\#])"""
COMPOUND = re.compile(
    rf"""{QUOTED}|\((?P<subshell>{BODY}++)\)"""
    r"|for +(?P<name>[a-z]+) +in +(?P<items>[^;\n#]++)[;\n][ \n]*+do[ \n]"
    rf"(?P<body>{BODY}+?)[;\n][ \t]*+done",
    re.DOTALL,
)
"""A loop's variable has a plain name in lower case, which no program takes a setting from."""
MARK = "\2"
LITERAL = re.compile(r"[\w./-]+", re.ASCII)
LONGEST_CHARS = 2000
MOST_UNROLLED = 60
ECHO = Word("echo", "echo")


class Compounds(NamedTuple):
    """A line's commands, in which one word stands for each subshell or loop, and the commands behind those words."""

    commands: tuple[SimpleCommand, ...]
    bodies: dict[str, tuple[SimpleCommand, ...]]


def read(line: str) -> Compounds:
    """Parses a line, with its loops unrolled. Raises `Unclear` if it is more than this module reads."""
    if (plain := lexer.read(line)).whole:
        return Compounds(plain.commands, {})
    if MARK in line or "<<" in line or len(line) > LONGEST_CHARS:  # a here-document could start inside a body
        raise Unclear("")
    bodies: dict[str, tuple[SimpleCommand, ...]] = {}

    def marked(found: re.Match[str]) -> str:
        if not found.lastgroup:
            return found[0]
        mark = f"{MARK}{len(bodies)}{MARK}"
        bodies[mark] = _plain(found["subshell"]) if found["subshell"] else _unrolled(found)
        return mark

    commands = _plain(COMPOUND.sub(marked, line))
    if [command.source for command in commands if MARK in command.source] != list(bodies):
        raise Unclear("")
    return Compounds(commands, bodies)


def _plain(text: str) -> tuple[SimpleCommand, ...]:
    commands, whole = lexer.read(text)
    if not (whole and commands):
        raise Unclear("")
    return commands


def _unrolled(loop: re.Match[str]) -> tuple[SimpleCommand, ...]:
    """Returns the commands of every round, after an `echo` that expands the items as the loop does."""
    (header, *more), body = _plain(f"echo {loop['items']}"), _plain(loop["body"])
    items = header.words[1:]
    moves = any(word.text == "cd" for command in body for word in (*command.words[:1], *items))
    if more or header.after or header.redirects or moves or len(items) * len(body) > MOST_UNROLLED:
        raise Unclear("")
    return header, *(_round(command, loop["name"], item) for item in items for command in body)


def _round(command: SimpleCommand, name: str, item: Word) -> SimpleCommand:
    program = command.words[0] if command.words else ECHO
    # git reads one name otherwise than several, so what a whole pattern reaches says nothing of each round.
    if not program.known or (item.glob and any(word.text == "git" for word in command.words)):
        raise Unclear("")
    words = tuple(_filled(word, name, item, printed=program == ECHO) for word in command.words)
    redirects = tuple(Redirect(operator, _filled(target, name, item)) for operator, target in command.redirects)
    return command._replace(words=words, redirects=redirects)


def _filled(word: Word, name: str, item: Word, printed: bool = False) -> Word:
    """Returns a word with an item in place of the loop's variable. A pattern stands for all that it matches."""
    variable = rf"\${name}\b|\$\{{{name}\}}"
    if word.known:
        return word
    if re.fullmatch(rf'"(?:{variable})"', word.source):
        return item
    value = "_" if printed and re.fullmatch(r'"[^"]*"', word.source) else item.source
    if not LITERAL.fullmatch(value) or re.search(r"['\\]|\$\$", word.source):
        raise Unclear("")
    source = re.sub(variable, value, word.source, flags=re.ASCII)
    if "$" in source:
        raise Unclear("")
    return _plain(f"echo {source}")[0].words[1]
