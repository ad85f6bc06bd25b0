"""Finds skills, and makes the `skill` tool that loads them."""

import os
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from runtime.adapters.tools.context import Context
from runtime.adapters.tools.tool import Tool, as_tool, tool
from runtime.app.documents import (
    MAX_NAME_CHARS,
    Document,
    Reader,
    is_public,
    markdown_files,
    no_description,
    parse,
    read_text,
)
from runtime.errors import ToolError

KIND = "skill"
FILE = "SKILL.md"
MAX_SKILLS = 200


class Skill(NamedTuple):
    """A skill, and where it is."""

    path: Path
    document: Document
    cloned: bool
    folder: Path
    file: Path
    """Where its folder and its `SKILL.md` really were when they were checked."""

    @property
    def for_model(self) -> bool:
        """Whether the model may load it."""
        return not self.document.flag("disable-model-invocation")


def find_skills(reader: Reader) -> dict[str, Skill]:
    """Returns the skills by name. Of two with one name, and of too many, the nearer to the workspace are kept."""
    skills: dict[str, Skill] = {}
    for folder, cloned in reader.places("skills"):
        for path in markdown_files(folder, FILE):
            if (text := reader.read(KIND, path.parent.name, path, cloned)) is None:
                continue
            if cloned and not is_public(path.parent.resolve() / FILE, reader.folders[0]):
                reader.record(KIND, path.parent.name, path, f"{path} is left out: its folder is not the project's.")
                continue
            document = parse(text)
            name = document.line("name", MAX_NAME_CHARS) or path.parent.name
            if not document.line("description"):
                reader.record(KIND, name, path, no_description(path))
                continue
            if (old := skills.pop(name, None)) and old.document == document:
                reader.record(KIND, name, old.path, detail=f"the same as {path}")
            elif old:
                reader.record(KIND, name, old.path, f"Two skills are named {name}: {path} is used, not {old.path}.")
            skills[name] = Skill(path, document, cloned, path.parent.resolve(), path.resolve())
            reader.record(KIND, name, path, detail="" if skills[name].for_model else "only as a slash command")
    offered = [name for name, skill in skills.items() if skill.for_model]
    extra = {name: skills.pop(name).path for name in offered[:-MAX_SKILLS]}
    reader.record_excess(KIND, extra, f"The model is offered {MAX_SKILLS} skills at most")
    return skills


def skill_text(name: str, skill: Skill, file: str, reader: Reader) -> str:
    """Returns a file of a skill as the model is sent it, or raises `ToolError` or `InputError`."""
    named = skill.folder / (skill.path.name if file == FILE else file)
    real = Path(os.path.realpath(named))
    if not (real.is_file() and (is_public(real, skill.folder) or real == skill.file)):
        raise ToolError(f"The skill {name} has no file {file}.")
    reader.check(named, None)
    return f"[From {skill.folder}]\n{read_text(real)[0]}"


def skill_tools(found: dict[str, Skill]) -> list[Tool]:
    """Returns the `skill` tool with the model's skills listed in its description, or nothing if it has none."""
    skills = {name: entry for name, entry in sorted(found.items()) if entry.for_model}

    @tool("read")
    def skill(context: Context, name: str, file: str = FILE) -> str:
        """Load a skill's instructions, or a `file` that they name. Do so first if one of these fits the task:"""
        if name not in skills:
            raise ToolError(f"There is no skill {name!r}. The skills are: {', '.join(skills)}.")
        return skill_text(name, skills[name], file, Reader(context.state.setup.workspace, context.state.config.policy))

    if not skills:
        return []
    made = as_tool(skill)
    catalogue = "".join(f"\n- {name}: {entry.document.line('description')}" for name, entry in skills.items())
    return [Tool(replace(made.spec, description=made.spec.description + catalogue), made.call)]
