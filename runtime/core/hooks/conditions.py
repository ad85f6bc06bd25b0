"""A hook's `if`, such as `Bash(git push *)` or `Edit(*.py)`, which narrows it by a call's arguments."""

import re
from collections.abc import Sequence

from runtime.core.hooks.tools import ToolUse
from runtime.core.policies.paths import shown
from runtime.core.policies.rules import glob_match

CONDITION = re.compile(r"(?s)([^()]*?)(?:\((.*)\))?")


def may_hold(condition: str, use: ToolUse, workspace: str) -> bool:
    """Whether the condition covers any part of the call, or that cannot be told. The hook then runs."""
    return any(found is not False for found in _findings(condition, use, workspace))


def surely_holds(condition: str, use: ToolUse, workspace: str) -> bool:
    """Whether it covers all of the call. Only then can the hook allow it."""
    return all(_findings(condition, use, workspace))


def _findings(condition: str, use: ToolUse, workspace: str) -> Sequence[bool | None]:
    """Returns, for each part of the call, whether the condition covers it; or None where that is not known."""
    if not condition:
        return [True]
    if not (parsed := CONDITION.fullmatch(condition.strip())):
        return [None]
    name, pattern = parsed.groups()
    if not glob_match(use.name, name):
        return [None if (name, use.name) == ("Edit", "Write") or "|" in condition else False]
    if pattern in (None, "", "*"):
        return [True]
    if use.name == "Bash":
        return _commands(re.sub(r":\*$", " *", pattern), str(use.input.get("command", "")))
    if not isinstance(path := use.input.get("file_path"), str):
        return [None]
    pattern, path = pattern.removeprefix("./").replace("**/", "*").lstrip("/"), shown(path, workspace)
    if glob_match(path, pattern):
        return [True]
    return [None if glob_match(path, f"*/{pattern.removeprefix('~/')}") else False]


def _commands(pattern: str, line: str) -> list[bool | None]:
    from runtime.core.policies.shell.unwrap import unwrap

    found = unwrap(line)
    texts = [" ".join(word.text for word in words) for words in found.commands]
    findings: list[bool | None] = [glob_match(text, pattern) or glob_match(f"{text} ", pattern) for text in texts]
    unread = not (found.complete and findings and all(words[0].known for words in found.commands if words))
    does_more = any(findings) and re.search("[<>=$]", line)  # a redirection, an assignment or an expansion
    return [*findings, None] if unread or does_more else findings
