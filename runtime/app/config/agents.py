"""Reads Markdown agent files as the settings of subagents."""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from runtime.adapters.mcp.names import prefix, tool_name
from runtime.adapters.tools import TOOLS
from runtime.app.config import trust
from runtime.app.config.claude_rules import MCP_TOOL
from runtime.app.config.layers import Layer, Tree
from runtime.app.documents import Document, Reader, markdown_files, no_description, parse, plain_name

KIND = "agent"
MAX_AGENTS = 100
SUBAGENTS = Layer("default", {"agents": {
    "planner": {
        "description": "Explores the code without changing it, for findings or a plan. Use it for a wide search.",
        "read_only": True,
        "tools": ["bash", "read_file", "grep", "glob", "read_output", "recall", "ask_user", "skill"],
    },
    "general": {"description": "Has your tools. Use it for a separate piece of work whose details you will not need."},
}})  # fmt: skip
ALIASES = {
    ("bash", "shell", "run_shell_command", "terminal"): ("bash", "job"),
    ("read", "notebookread", "read_many_files"): ("read_file",),
    ("write",): ("write_file",),
    ("edit", "multiedit", "notebookedit", "replace", "apply_patch"): ("edit_file",),
    ("file_editor",): ("read_file", "write_file", "edit_file"),
    ("grep_search", "search_file_content"): ("grep",),
    ("ls", "list_directory"): ("glob",),
    ("webfetch",): ("web_fetch",),
    ("todowrite", "write_todos", "task_tracker"): ("update_plan",),
    ("askuserquestion",): ("ask_user",),
    ("task", "agent", "delegate"): ("delegate",),
    ("skill",): ("skill",),
}
"""The names that other agents give their tools, in lower case, with ours. `apply_patch` would do more than edit."""
READERS = {"read_file", "grep", "glob", "read_output", "recall", "skill", "ask_user", "update_plan"}
DISALLOWED = "disallowedTools", "disallowed-tools", "disallowed_tools"
STEP_LIMITS = "maxTurns", "max_turns", "max_iteration_per_run"
NOT_APPLIED = "hooks", "mcpServers", "skills", "isolation", "background", "memory", "temperature"
Trust = Callable[[Path, Document], bool]


class AgentFile(NamedTuple):
    """A file that defines a subagent."""

    path: Path
    document: Document
    cloned: bool


def agent_layers(reader: Reader, trusts: Trust = trust.accepts) -> list[Layer]:
    """Returns the layers of the agent files. They hold no prompts, or every log would grow by all of them."""
    return [layer for name, file in find_agents(reader).items() for layer in _layers(reader, name, file, trusts)]


def find_agents(reader: Reader) -> dict[str, AgentFile]:
    """Returns the agent files by name. Of two with one name, and of too many, the nearer ones are kept."""
    found: dict[str, AgentFile] = {}
    for folder, cloned in reader.places("agents"):
        for path in markdown_files(folder):
            if (text := reader.read(KIND, path.stem, path, cloned)) is None:
                continue
            document = parse(text)
            name = plain_name(document.line("name") or path.stem)
            name = f"custom-{name}" if name in SUBAGENTS.values["agents"] else name
            if path.name == "README.md" and not document.fields:
                continue
            if not (name and document.line("description")):
                reader.record(KIND, path.stem, path, no_description(path))
                continue
            if old := found.pop(name, None):
                reader.record(KIND, name, old.path, detail=f"replaced by {path}")
            found[name] = AgentFile(path, document, cloned)
    extra = {name: found.pop(name).path for name in list(found)[:-MAX_AGENTS]}
    reader.record_excess(KIND, extra, f"There is room for {MAX_AGENTS} agent files")
    return found


def _layers(reader: Reader, name: str, file: AgentFile, trusts: Trust) -> list[Layer]:
    """Returns an agent's settings. Only its model needs trust: all else can only narrow what its parent may do."""
    path, document, cloned = file
    tools, unknown = _tools(document.line("tools", 10_000))
    withheld, unknown_withheld = _tools(" ".join(document.line(key, 10_000) for key in DISALLOWED))
    for tool in unknown_withheld:
        if (server := MCP_TOOL.fullmatch(tool)) and server[2] in (None, "*"):
            withheld.append(f"{prefix(server[1])}*")
        else:
            unknown.append(tool)
    ignored = [*unknown, *(key for key in NOT_APPLIED if key in document.fields)]
    values: Tree = {"description": document.line("description"), "from_file": True}
    values["prompt_hash"] = hashlib.sha256(document.body.encode()).hexdigest()[:12]
    if "tools" in document.fields and document.line("tools").strip("[]'\"") not in ("*", "all"):
        values |= {"tools": [*tools, "read_output"], "read_only": READERS.issuperset(tools)}
    if withheld:
        values["disabled_tools"] = withheld
    if (mode := document.line("permissionMode")) == "plan":
        values["read_only"] = True
    elif mode not in ("", "default"):
        ignored.append("permissionMode")
    if steps := next(filter(re.compile("[0-9]{1,6}").fullmatch, map(document.line, STEP_LIMITS)), ""):
        values["agent"] = {"step_limit": int(steps)}
    layers, problem = [Layer(str(path), {"agents": {name: values}})], ""
    if not (model := trust.risks(document).get("model")):
        ignored += ["model"] if document.line("model") not in ("", "inherit") else []
    elif not cloned or trusts(path, document):
        layers.append(Layer(str(path), {"agents": {name: {"model": {"model_name": model}}}}, trusted=cloned))
    else:
        problem = f"{path} is not trusted, so its model is ignored. To accept it: runtime trust"
    reader.record(KIND, name, path, problem, f"not applied: {', '.join(ignored)}" if ignored else "")
    return layers


def _tools(listed: str) -> tuple[list[str], list[str]]:
    """Returns our names for the tools in a list, and those that we lack. A pattern in brackets grants nothing."""
    ours: list[str] = []
    unknown = []
    for name in re.findall(r"[\w*.-]+", re.sub(r"\([^)]*\)", "", listed)):
        aliased = next((tools for names, tools in ALIASES.items() if name.lower() in names), ())
        if served := re.fullmatch(r"(?:mcp__)?(?!mcp__)([\w-]+?)__([\w.-]+)", name):
            ours.append(tool_name(served[1], served[2]))
        elif aliased or name.lower() in TOOLS:
            ours += aliased or [name.lower()]
        elif name.lower() not in ("*", "all"):
            unknown.append(name)
    return list(dict.fromkeys(ours)), unknown
