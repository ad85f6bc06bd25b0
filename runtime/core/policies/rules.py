"""How a rule is written, and whether it covers a tool, a path, or a command word for word."""

import functools
import posixpath
import shlex
import unicodedata
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from runtime.core.policies.paths import shown
from runtime.schemas.actions import ToolSpec


@functools.lru_cache(maxsize=1024)
def words_of(rule: str) -> tuple[str, ...]:
    """Splits a rule into words, as a shell would."""
    rule = rule.replace("\N{NO-BREAK SPACE}", " ")  # as in a rule that was copied from a web page
    try:
        return tuple(shlex.split(rule)) or ("",)
    except ValueError:
        return tuple(rule.split())


def glob_match(text: str, pattern: str) -> bool:
    """Whether a text matches a pattern in which only `*` is special."""
    return fnmatchcase(text, pattern.replace("[", "[[]").replace("?", "[?]")) if "*" in pattern else text == pattern


def allows(rule: str, words: Sequence[str]) -> bool:
    """Whether a rule matches a command word for word. A last `*` also matches no more words."""
    pattern, text = "\0".join(words_of(rule)), "\0".join(words)
    return glob_match(text, pattern) or (pattern.endswith("\0*") and glob_match(text, pattern[:-2]))


def names_only(rule: str, tool: str) -> bool:
    """Whether the rule names the tool and no particular path."""
    name, *patterns = words_of(rule)
    return glob_match(tool, name) and patterns in ([], ["*"])


def matches_tool(rule: str, tool: ToolSpec) -> bool:
    """Whether a deny or ask rule names a tool, by its present or its original name.

    The original name may hold spaces. Two tools can share it, so no rule allows by it.
    """
    original = tool.original or tool.name
    return names_only(rule, tool.name) or names_only(rule, original) or ("__" in rule and glob_match(original, rule))


def allows_path(rule: str, tool: str, path: str, workspace: str) -> bool:
    """Whether an allow rule covers a tool's path. Only an absolute pattern reaches outside the workspace."""
    name, *patterns = words_of(rule)
    if not (path and glob_match(tool, name) and len(patterns) == 1):
        return False
    if patterns[0].startswith("/"):
        return glob_match(path, patterns[0])
    relative = shown(path, workspace)
    return not relative.startswith("/") and glob_match(relative, posixpath.normpath(patterns[0]))


def matches_path(rule: str, tools: Iterable[str], path: str, workspace: str) -> bool:
    """Whether a deny or ask rule covers a path, for any of the tools.

    A relative pattern holds at any depth, and a folder's name covers what is in it.
    """
    name, *patterns = words_of(rule)
    if not any(glob_match(tool, name) for tool in tools):
        return False
    for pattern in patterns or ["*"]:
        pattern = posixpath.normpath(_folded(pattern).removeprefix("~/")).removesuffix("/*")
        if pattern.startswith("/"):
            text = path
        else:
            text, pattern = "/" + shown(path, workspace), "*/" + pattern
        if glob_match(_folded(text) + "/", pattern + "/*"):
            return True
    return False


def _folded(path: str) -> str:
    """Returns one spelling for the names that look alike, and that are one file on macOS."""
    return unicodedata.normalize("NFC", path.lower())
