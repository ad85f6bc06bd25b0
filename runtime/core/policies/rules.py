"""Whether a rule covers a command or a path. Rules that allow are read narrowly, and rules that bar broadly."""

import functools
import posixpath
import shlex
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Literal

from runtime.core.policies.paths import shown
from runtime.core.policies.shell import Word
from runtime.core.policies.unwrap import program
from runtime.schemas.actions import ToolSpec

Match = Literal["no", "maybe", "yes"]
"""`maybe`: it depends on a word that only the running shell knows."""


@functools.lru_cache(maxsize=1024)
def words_of(rule: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(rule)) or ("",)
    except ValueError:
        return tuple(rule.split())


def fits(text: str, pattern: str) -> bool:
    """Only `*` is special."""
    return fnmatchcase(text, pattern.replace("[", "[[]").replace("?", "[?]")) if "*" in pattern else text == pattern


def allows(rule: str, words: Sequence[str]) -> bool:
    """Word for word. A last `*` also stands for no more words."""
    pattern, text = "\0".join(words_of(rule)), "\0".join(words)
    return fits(text, pattern) or (pattern.endswith("\0*") and fits(text, pattern[:-2]))


def bars(rule: str, words: Sequence[Word]) -> Match:
    """The rule's program under any path, its options in any place and order, and any further arguments."""
    first, *rest = words_of(rule)
    name, texts = program(words[0]), [word.text for word in words]
    if allows(rule, texts) or allows(rule, [name, *texts[1:]]):
        return "yes"
    if not fits(name, first.rpartition("/")[2].lower()):
        return "no"
    options = [part for part in rest if part.startswith("-")]
    operands = [part for part in rest if not part.startswith("-") and part != "*"]
    if all(_has_option(option, texts[1:]) for option in options) and _leads(operands, words[1:], hopeful=False):
        return "yes"
    vague = any(word.glob or not word.known for word in words[1:])
    possible = not all(word.known for word in words) or all(_has_option(option, texts[1:]) for option in options)
    return "maybe" if vague and possible and _leads(operands, words[1:], hopeful=True) else "no"


def _has_option(option: str, texts: Sequence[str]) -> bool:
    if option.startswith("--") or not option[1:].isalpha():
        return any(fits(text, option) or fits(text.partition("=")[0], option) for text in texts)
    letters = {letter for text in texts if text.startswith("-") and text[1:].isalpha() for letter in text[1:]}
    return letters.issuperset(option[1:])


def _leads(operands: list[str], words: Sequence[Word], hopeful: bool) -> bool:
    """Whether the first operand comes first, and the others follow. A word after an option may be its value."""
    matched, after_option = 0, False
    for word in words:
        if matched == len(operands) or (hopeful and not word.known):
            return True
        wanted = operands[matched]
        if fits(word.text, wanted) or (hopeful and word.glob and _may_expand_to(wanted, word.text)):
            matched += 1
        elif not (matched or after_option or word.text.startswith(("-", "+"))):
            return False
        after_option = word.text.startswith("-") and "=" not in word.text
    return matched == len(operands)


def _may_expand_to(text: str, pattern: str) -> bool:
    return len(pattern) > 200 or (pattern.count("/") == text.count("/") and fnmatchcase(text, pattern))


def names_only(rule: str, tool: str) -> bool:
    """Whether the rule names the tool and no particular path."""
    name, *patterns = words_of(rule)
    return fits(tool, name) and patterns in ([], ["*"])


def bars_tool(rule: str, tool: ToolSpec) -> bool:
    """Under its original name too, which may hold spaces. Two tools can share that, so no rule allows by it."""
    original = tool.original or tool.name
    return names_only(rule, tool.name) or names_only(rule, original) or ("__" in rule and fits(original, rule))


def allows_path(rule: str, tool: str, path: str, workspace: str) -> bool:
    """A pattern reaches outside the workspace only if it is absolute."""
    name, *patterns = words_of(rule)
    if not fits(tool, name) or len(patterns) != 1:
        return False
    if patterns[0].startswith("/"):
        return fits(path, patterns[0])
    relative = shown(path, workspace)
    return not relative.startswith("/") and fits(relative, posixpath.normpath(patterns[0]))


def bars_path(rule: str, tools: Iterable[str], path: str, workspace: str) -> bool:
    """A relative pattern holds at any depth, and a folder's name covers what is in it."""
    name, *patterns = words_of(rule)
    if not any(fits(tool, name) for tool in tools):
        return False
    for pattern in patterns or ["*"]:
        pattern = posixpath.normpath(pattern.lower().removeprefix("~/")).removesuffix("/*")
        if pattern.startswith("/"):
            text = path
        else:
            text, pattern = "/" + shown(path, workspace), "*/" + pattern
        if fits(text.lower() + "/", pattern + "/*"):
            return True
    return False
