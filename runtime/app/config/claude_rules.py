"""Translates the deny and ask rules of Claude Code's settings. They only tighten, so they need no trust.

A translation covers all that the original does, and as with any rule of ours, perhaps more.
"""

import itertools
import json
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runtime.adapters.tools import TOOLS
from runtime.app.config import sources
from runtime.app.config.check import rule_problem
from runtime.app.config.layers import Layer
from runtime.core.hooks.conditions import CONDITION
from runtime.core.hosts import parse_entry
from runtime.core.policies.rules import glob_match

WHOLE_TOOLS = {
    "Bash": "*/*", "Read": "read_file", "Edit": "write_file", "Write": "write_file", "Glob": "glob", "Grep": "grep",
    "WebFetch": "web_fetch", "Agent": "delegate", "Task": "delegate", "Skill": "skill", "TodoWrite": "update_plan",
    "AskUserQuestion": "ask_user",
}  # fmt: skip
"""`*/*` is every program, and no tool."""
PATH_TOOLS = {"Read": "read_file", "Edit": "write_file", "Write": "write_file", "MultiEdit": "write_file"}
MCP_TOOL = re.compile(r"mcp__((?:(?!__)[\w-])+)(?:__([\w*-]+))?")
ABOUT_THE_LINE = re.compile(r"^(\*|\w+=)|\*\w+ \w|[`(|&;<>]")
"""A command's words cannot tell these: no program, an assignment, a phrase inside an argument, or shell syntax."""
ODD_PATH = re.compile(r"^!|[?[{\\]|(^|/)\.\.(/|$)")
MAX_GLOBSTARS = 3
UNREAD = "No deny or ask rule in it holds."
UNTRANSLATED = "rules have no equivalent here, and do not hold"


def read(path: Path, below: str = "") -> Layer:
    """Returns a settings file's rules in our terms, or raises `InputError`.

    `below` is the way from the folder that the file's paths start from down to the workspace.
    """
    text = sources.read_text(path, "replace")
    entries = _permissions(text) if sources.from_json(str(path), text).values else []
    policy: dict[str, list[str]] = {}
    skipped = []
    for kind in "deny", "ask":
        lists = (value if isinstance(value, list) else [value] for key, value in entries if key == kind and value)
        left_out = []
        for rule in itertools.chain.from_iterable(lists):
            try:
                policy.setdefault(kind, []).append(translate(str(rule), below))
            except ValueError:
                left_out.append(str(rule))
        if left_out:
            skipped.append(f"These {kind} {UNTRANSLATED}: {', '.join(left_out)}.")
    policy = {kind: list(dict.fromkeys(rules)) for kind, rules in policy.items() if rules}
    return Layer(str(path), {"policy": policy} if policy else {}, skipped=tuple(skipped))


def _permissions(text: str) -> list[tuple[str, Any]]:
    """Returns the keys and values of a valid file's `permissions`, with each one that a pasted snippet repeats."""
    top = json.loads(text, object_pairs_hook=tuple)
    return [entry for key, value in top if key == "permissions" and isinstance(value, tuple) for entry in value]


def translate(rule: str, below: str = "") -> str:
    """Returns our rule for one such as `Bash(git push:*)`, or raises `ValueError` if there is none."""
    rule = rule.replace("\N{NO-BREAK SPACE}", " ").strip()
    rule = rule.replace("\N{REPLACEMENT CHARACTER}", "*")  # the file was not UTF-8, so that letter is not known
    if not (rule.isprintable() and (parsed := CONDITION.fullmatch(rule))):
        raise ValueError(rule)
    tool, pattern = parsed[1], (parsed[2] or "").strip()
    if pattern in ("", "*", "domain:*"):
        if served := MCP_TOOL.fullmatch(tool):
            return f"{served[1]}__{served[2] or '*'}"
        if tool in WHOLE_TOOLS:
            return WHOLE_TOOLS[tool]
    elif tool == "Bash":
        return _command(re.sub(r":\*$", " *", pattern).strip())
    elif tool in PATH_TOOLS:
        return " ".join([PATH_TOOLS[tool], *map(_quoted, _paths(pattern, below))])
    elif tool == "WebFetch" and pattern.startswith("domain:"):
        parse_entry(host := pattern.removeprefix("domain:").strip())
        return f"web_fetch {host}"
    raise ValueError(rule)


def with_both_readings(layer: Layer) -> Layer:
    """Adds to a layer's deny and ask rules what each means in Claude Code, if it may be written as one of those."""
    policy = layer.values.get("policy")
    if layer.source == "log" or not isinstance(policy, dict):
        return layer
    rules = {
        kind: [each for rule in policy[kind] for each in (rule, *_other_reading(rule, policy[kind]))]
        for kind in ("deny", "ask")
        if isinstance(policy.get(kind), list | tuple)
    }
    return layer._replace(values=layer.values | {"policy": policy | rules}) if rules else layer


def _other_reading(rule: object, given: Sequence[object]) -> list[str]:
    """Returns `git push` for `git push:*`, and `web_fetch` for `WebFetch`, unless that is given too."""
    if not isinstance(rule, str):
        return []
    found = []
    if prefix := re.fullmatch(r"\s*(.*[^\s*]):\*\s*", rule):
        found = [prefix[1]]
    elif rule in WHOLE_TOOLS or MCP_TOOL.fullmatch(rule):
        found = [translate(rule)]
    return [each for each in found if each not in given]


def _command(pattern: str) -> str:
    if rule_problem(pattern) or ABOUT_THE_LINE.search(pattern):
        raise ValueError(pattern)
    program = shlex.split(pattern)[0]
    # Projects deny the program `grep` so that the tool is used. A rule's program matches under any path.
    is_tool = any(glob_match(tool, program) for tool in TOOLS)
    return f"/bin/{pattern}" if is_tool else pattern


def _paths(pattern: str, below: str) -> list[str]:
    """Returns our patterns for one in the style of `.gitignore`, where `//` is the root and `/` the project."""
    if ODD_PATH.search(pattern) or pattern.count("/**/") > MAX_GLOBSTARS:
        raise ValueError(pattern)
    if pattern.startswith("//"):
        pattern = pattern[1:]
    elif pattern.startswith("~/"):
        pattern = os.path.expanduser(pattern)
    else:
        pattern = re.sub(r"^(\.?/|\*\*/)+", "", pattern) or "*"
    first, *rest = re.sub(r"\*\*/\*+", "*", pattern).split("/**/")
    ways = itertools.product([first], *((f"/{part}", f"/*/{part}") for part in rest))
    patterns = [re.sub(r"\*+", "*", "".join(way)) for way in ways]
    if below:
        patterns += [each.removeprefix(f"{below}/") for each in patterns]
    return list(dict.fromkeys(patterns))


def _quoted(pattern: str) -> str:
    return pattern if re.fullmatch(r"[\w*./@+-]+", pattern) else shlex.quote(pattern)
