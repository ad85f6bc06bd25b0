"""Translates between actions and the tool calls that scripts written for Claude Code or Codex expect."""

import posixpath
from collections.abc import Iterator
from typing import Any, NamedTuple

from runtime.core.patch_format import Section, is_patch_tool, sections_of
from runtime.schemas.actions import Action, Outcome
from runtime.schemas.config import Setup

TOOLS: dict[str, tuple[str, dict[str, str]]] = {
    "bash": ("Bash", {"background": "run_in_background", "outside": "dangerouslyDisableSandbox"}),
    "read_file": ("Read", {"path": "file_path"}),
    "write_file": ("Write", {"path": "file_path"}),
    "edit_file": ("Edit", {"path": "file_path", "old": "old_string", "new": "new_string", "all": "replace_all"}),
    "apply_patch": ("apply_patch", {"patch": "command"}),
    "grep": ("Grep", {"include": "glob", "ignore_case": "-i", "limit": "head_limit"}),
    "glob": ("Glob", {}),
    "web_fetch": ("WebFetch", {}),
    "delegate": ("Agent", {"agent": "subagent_type", "task": "prompt"}),
    "skill": ("Skill", {"name": "skill"}),
    "update_plan": ("TodoWrite", {"steps": "todos"}),
    "propose_plan": ("ExitPlanMode", {}),
    "ask_user": ("AskUserQuestion", {}),
}
"""Each built-in tool's name for hooks, with the arguments that they know by another name."""
FORMER_NAMES = {"Agent": "Task"}


class ToolUse(NamedTuple):
    """An action, or one file of a patch, as a hook is given it."""

    name: str
    input: dict[str, Any]
    is_part: bool = False


def whole(action: Action, setup: Setup) -> ToolUse:
    """Returns an action under the names that hooks know."""
    if _is_the_programs(action, setup):
        return ToolUse(action.tool, action.arguments)
    if action.tool not in TOOLS:
        return ToolUse(f"mcp__{action.tool}" if "__" in action.tool else action.tool, action.arguments)
    name, renamed = TOOLS[action.tool]
    given = {renamed.get(key, key): value for key, value in action.arguments.items()}
    if isinstance(given.get("file_path"), str):
        given["file_path"] = _absolute(given["file_path"], setup)
    if name == "Bash" and isinstance(given.get("timeout"), int | float):
        given["timeout"] *= 1000
    if name == "Edit":
        given.setdefault("replace_all", False)
    return ToolUse(name, given)


def parts(action: Action, setup: Setup, done: bool) -> list[ToolUse]:
    """Returns a patch as an `Edit` or a `Write` of each file. Once it is `done`, the files that went are left out."""
    if not is_patch_tool(setup.tool(action.tool)):
        return []
    return [use for section in sections_of(action.arguments.get("patch")) for use in _uses(section, setup, done)]


def arguments_for(action: Action, setup: Setup, updated: dict[str, Any]) -> dict[str, Any]:
    """Returns the action's arguments with the changes of a hook's `updatedInput` laid over them."""
    if _is_the_programs(action, setup):
        return action.arguments | updated
    ours = {theirs: key for key, theirs in TOOLS.get(action.tool, ("", {}))[1].items()}
    changed = {ours.get(key, key): value for key, value in updated.items()}
    if action.tool == "bash":
        changed.pop("description", None)
        if isinstance(changed.get("timeout"), int | float):
            changed["timeout"] /= 1000
    return action.arguments | changed


def response(use: ToolUse, outcome: Outcome) -> dict[str, Any]:
    """Returns an outcome as a `tool_response`."""
    if use.name == "Bash":
        return {"stdout": outcome.output, "stderr": "", "interrupted": False, "exit_code": outcome.code}
    path = {"filePath": use.input["file_path"]} if "file_path" in use.input else {}
    return {**path, "success": True, "output": outcome.output}


def _is_the_programs(action: Action, setup: Setup) -> bool:
    tool = setup.tool(action.tool)
    return tool is not None and tool.program


def _uses(section: Section, setup: Setup, done: bool) -> Iterator[ToolUse]:
    if section.operation == "Add":
        yield ToolUse("Write", {"file_path": _absolute(section.path, setup), "content": section.content}, True)
        return
    old = "\n".join(line for hunk in section.hunks for line in hunk.old)
    new = "\n".join(line[1:] for hunk in section.hunks for line in hunk.lines if line[0] != "-")
    goes = section.operation == "Delete" or section.move_to
    for path in filter(None, ("" if goes and done else section.path, section.move_to)):
        given = {"file_path": _absolute(path, setup), "old_string": old, "new_string": new, "replace_all": False}
        yield ToolUse("Edit", given, True)


def _absolute(path: str, setup: Setup) -> str:
    return posixpath.normpath(posixpath.join(setup.workspace, path))
