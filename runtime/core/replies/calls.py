"""Reads one tool call as the action that it stands for, or as a slip that costs only that call."""

import re
import shlex
from collections.abc import Callable
from typing import Any

import msgspec

from runtime.core import patch_format
from runtime.core.patch import too_deep
from runtime.core.replies.arguments import MAX_DEPTH, BadArgument, converted, nearest
from runtime.core.replies.constraints import constrained
from runtime.core.text import clip
from runtime.schemas import events as ev
from runtime.schemas.actions import Action, ToolSpec
from runtime.schemas.config import Setup
from runtime.schemas.messages import Call

MAX_ARGUMENT_BYTES = 1_000_000
MAX_SCHEMA_CHARS = 1500
OTHER_NAMES = {
    "shell": "bash", "shell_command": "bash", "exec_command": "bash", "run_shell_command": "bash", "terminal": "bash",
    "read": "read_file", "view": "read_file", "write": "write_file", "create_file": "write_file",
    "edit": "edit_file", "multiedit": "edit_file", "replace": "edit_file", "str_replace": "edit_file",
    "str_replace_editor": "edit_file", "str_replace_based_edit_tool": "edit_file",
    "ls": "glob", "list": "glob", "search": "grep", "task": "delegate", "agent": "delegate",
    "todowrite": "update_plan", "exitplanmode": "propose_plan", "askuserquestion": "ask_user",
}  # fmt: skip
"""Other agents' names for tools, in lower case."""
SHELL = re.compile(r"(?:/usr)?(?:/bin/)?(?:ba|z)?sh")
ENDS_AN_AND_LIST = re.compile(r"[;\n]|\|\||(?<![&>|])&(?![&>])")


def read_call(call: Call, call_id: str, setup: Setup) -> ev.Proposal:
    """Returns how the call's action differs from it as it was sent, or why it cannot run."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name[:64]) or "unnamed"
    arguments, broken = decoded(call)
    stand_in = Call(name=name, arguments="{}" if broken else call.arguments) if broken or name != call.name else None
    if (tool := _accepted(call.name, setup)) is None:
        meant = _meant(call.name, setup)
        return ev.Proposal(call_id, slip=_no_such_tool(call.name, meant, setup), tool=meant, stand_in=stand_in)
    if broken:
        slip = f"In your call of {name}, the arguments cannot be read.\nThey are {broken}."
        return ev.Proposal(call_id, slip=f"{slip} You sent: {clip(call.arguments, 400)}", stand_in=stand_in)
    try:
        given = _shell_arguments(arguments) if name == "bash" else arguments
        values = converted(given, tool.parameters, fill=not tool.converts)
        action = Action(name, constrained(values, tool.parameters) if tool.program else values)
    except BadArgument as error:
        return ev.Proposal(call_id, slip=f"In your call of {name}, {error}\n{_usage(tool)}")
    for rewrite in REWRITES:
        action = rewrite(action, setup)
    now = action.arguments
    changed = {key: value for key, value in now.items() if key not in arguments or not _same(value, arguments[key])}
    dropped = tuple(key for key in arguments if key not in now)
    return ev.Proposal(call_id, tool="" if action.tool == name else action.tool, changed=changed, dropped=dropped)


def decoded(call: Call) -> tuple[dict[str, Any], str]:
    """Returns a call's arguments; or none, with what they are instead."""
    if len(call.arguments.encode()) > MAX_ARGUMENT_BYTES:
        return {}, f"over {MAX_ARGUMENT_BYTES} bytes"
    try:
        arguments = msgspec.json.decode(call.arguments if call.arguments.strip() else "{}", type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        return {}, f"not a JSON object ({error})"
    return ({}, f"nested over {MAX_DEPTH} deep") if too_deep(arguments, MAX_DEPTH) else (arguments, "")


def _accepted(name: str, setup: Setup) -> ToolSpec | None:
    """Returns the tool of that name, if the model may call it."""
    return next((tool for tool in setup.accepted if tool.name == name), None)


def _in_folder(action: Action, setup: Setup) -> Action:
    """Turns the `cwd` of `bash` into a `cd`, so that the policy and the user see all that will run in one line."""
    if action.tool != "bash" or "cwd" not in action.arguments:
        return action
    arguments = dict(action.arguments)
    folder, command = str(arguments.pop("cwd")), str(arguments.get("command", ""))
    if folder.rstrip("/") in (".", setup.workspace) or not folder:
        return Action("bash", arguments)
    if ENDS_AN_AND_LIST.search(command):  # or a part of it would run even if the `cd` failed
        command = f"(\n{command}\n)"
    folder = f"./{folder}" if folder.startswith("-") else folder
    return Action("bash", arguments | {"command": f"cd {shlex.quote(folder)} && {command}"})


def _as_patch(action: Action, setup: Setup) -> Action:
    """Turns a command that only gives `apply_patch` a here-document into a call of that tool."""
    if action.tool != "bash" or not patch_format.is_patch_tool(_accepted("apply_patch", setup)):
        return action
    patch = patch_format.from_command(str(action.arguments.get("command")), str(action.arguments.get("cwd", "")))
    return action if patch is None else Action("apply_patch", {"patch": patch})


def _as_steps(action: Action, setup: Setup) -> Action:
    """Takes the items of a checklist under the name that Claude Code and opencode give their text."""
    tool = setup.tool(action.tool)
    if action.tool != "update_plan" or not tool or tool.external:
        return action
    steps = [
        {"step": item["content"], "status": item.get("status")}
        if isinstance(item, dict) and "content" in item
        else item
        for item in action.arguments["steps"]
    ]
    return Action(action.tool, {"steps": steps})


REWRITES: tuple[Callable[[Action, Setup], Action], ...] = (_as_patch, _in_folder, _as_steps)
"""Each is given the converted action in turn, and may return another, of any tool that the run has."""


def _shell_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """Takes a command as a list of words, and a timeout in milliseconds, as Codex's shell does."""
    arguments = dict(arguments)
    key = "cmd" if "cmd" in arguments else "command"
    match arguments.get(key):
        case [str(shell), "-c" | "-lc", str(line)] if SHELL.fullmatch(shell):
            arguments[key] = line
        case [*words] if words and all(isinstance(word, str) for word in words):
            arguments[key] = shlex.join(words)
    milliseconds = arguments.get("timeout_ms")
    if isinstance(milliseconds, int | float) and abs(milliseconds) < 2**53 and "timeout" not in arguments:
        arguments["timeout"] = arguments.pop("timeout_ms") / 1000
    return arguments


def _same(one: Any, other: Any) -> bool:
    """Whether two values are the same JSON. To Python, 2 and 2.0 are equal."""
    return one is other or msgspec.json.encode(one) == msgspec.json.encode(other)


def _meant(name: str, setup: Setup) -> str:
    """Returns the tool that an unknown name most likely stands for, or nothing."""
    names, bare = [tool.name for tool in setup.offered], name.rpartition(".")[2]
    known = OTHER_NAMES.get(bare.lower(), "")
    if known == "edit_file" and "apply_patch" in names:
        known = "apply_patch"
    return known if known in names else nearest(bare, names)


def _no_such_tool(name: str, meant: str, setup: Setup) -> str:
    if setup.tool(name):
        first = f"The tool {name} is turned off."
    else:
        first = f"There is no tool {clip(name, 80)!r}."
        if tool := setup.tool(meant):
            return f"{first} Did you mean {meant}?\n{_usage(tool)}"
    return f"{first}\nThe tools are: {clip(', '.join(tool.name for tool in setup.offered), 2000) or 'none'}."


def _usage(tool: ToolSpec) -> str:
    return f"The schema of {tool.name}: {clip(msgspec.json.encode(tool.parameters).decode(), MAX_SCHEMA_CHARS)}"
