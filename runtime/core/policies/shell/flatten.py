"""Turns a line with loops, groups and substitutions into plain lines that hold the same commands.

tree-sitter only says where the structure is. What is left is read by `shell.read`, which stops at whatever
tree-sitter has missed.
"""

import functools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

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
UNKNOWN, SEPARATOR = "${_}", " ; "
MISREAD = re.compile(r"[^\t\n -~]")
"""Characters that are letters to bash, and may be blanks to tree-sitter."""
RUNS = re.compile(r"`|[$<>]\(|\\\n")

Cut = tuple[int, int, str]


def flatten(line: str) -> tuple[str, list[str], bool]:
    """The line without its structure, the lines inside its substitutions, and whether that is sure to be all."""
    if len(line) > LONGEST_CHARS or sum(map(line.count, "|()")) > MOST_MARKS:
        return line, [], False
    from tree_sitter import Parser

    root = Parser(_bash()).parse(MISREAD.sub("%", line).encode()).root_node
    substitutions = list(_outermost(root))
    inner = [_inside(line[node.start_byte : node.end_byte]) for node in substitutions]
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


def _inside(substitution: str) -> str:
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
    """Where the part of a construct that holds no command ends, or 0."""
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
