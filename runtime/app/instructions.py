"""Finds `AGENTS.md` files and skills. They are text, never templates."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from runtime.adapters import disk, folders
from runtime.adapters.tools.context import Context
from runtime.adapters.tools.tool import Tool, as_tool, tool
from runtime.core.policies.paths import is_secret
from runtime.core.policies.reading import restriction
from runtime.core.policies.rules import names_only
from runtime.errors import InputError, ToolError
from runtime.schemas.config import PolicyConfig

NAMES = "AGENTS.override.md", "AGENTS.md"
SKILL_FOLDERS = ".agents/skills", ".claude/skills"


MAX_FILE_BYTES = 256_000
MAX_SKILLS = 200
MAX_NAME_CHARS = 64
MAX_DESCRIPTION_CHARS = 1024
FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|$)", re.DOTALL)


class Instructions(NamedTuple):
    """What `AGENTS.md` files and skills add to a run: prompt text, the `skill` tool, and warnings."""

    text: str
    tools: list[Tool]
    notices: list[str]


def read_instructions(workspace: str | None, policy: PolicyConfig) -> Instructions:
    """Reads the user's instructions and skills, then the project's from its root down, so the nearest wins."""
    own, project = folders.user_config().parent, folders.down_to(workspace) if workspace else []
    notices: list[str] = []

    def readable(paths: Iterable[Path], cloned: bool) -> Iterator[Path]:
        """Yields the files that exist and are safe to read. A cloned project could link one to a secret."""
        for path in filter(os.path.isfile, paths):
            if cloned and not is_public(path.resolve(), project[0]):
                notices.append(f"{path} is a link to a secret or out of the project, so it is not read.")
            elif why := _ruled_out(path, workspace or "/", policy):
                notices.append(f"{path} is not read: {why}.")
            else:
                yield path

    parts = []
    for folder in own, *project:
        file = next(readable((folder / name for name in NAMES), cloned=folder is not own), None)
        if file and (text := text_of(file).strip()):
            parts.append(f"Instructions from {file}:\n\n{text}")

    files = [*readable(_skill_files([Path.home() / SKILL_FOLDERS[0], own / "skills"]), cloned=False)]
    files += readable(_skill_files(folder / parent for folder in project for parent in SKILL_FOLDERS), cloned=True)
    found = _load_skills(files, notices)
    return Instructions("\n\n".join(parts), [_skill_tool(found)] if found else [], notices)


def _ruled_out(path: Path, workspace: str, policy: PolicyConfig) -> str:
    """Returns why a rule keeps a file from the model, or "". Nobody is asked here, so an ask rule counts too.

    An ask rule for every file is about the model's own reads, and not about instructions.
    """
    named = replace(policy, ask=tuple(rule for rule in policy.ask if not names_only(rule, "read_file")))
    found = restriction([str(path), str(path.resolve())], workspace, named)
    return found.reason if found and found.rule else ""


def _skill_files(parents: Iterable[Path]) -> Iterator[Path]:
    return (file for parent in parents for file in sorted(parent.glob("*/SKILL.md")))


class Skill(NamedTuple):
    """A skill's description and location."""

    description: str
    folder: Path
    file: Path
    """Where its `SKILL.md` really was when that was checked."""


def _load_skills(files: Iterable[Path], notices: list[str]) -> dict[str, Skill]:
    """Loads the skills by name. A later one replaces an earlier one of the same name."""
    skills: dict[str, Skill] = {}
    for file in files:
        try:
            name, skill = _skill(file)
        except InputError as error:
            notices.append(f"A skill is left out. {error}")
            continue
        if name in skills and skills[name].folder != skill.folder:
            notices.append(f"Two skills are named {name}: {skill.folder} is used, not {skills[name].folder}.")
        skills[name] = skill
    if len(skills) > MAX_SKILLS:
        raise InputError(f"There are {len(skills)} skills, and the limit is {MAX_SKILLS}.")
    return skills


def _skill_tool(skills: dict[str, Skill]) -> Tool:
    """Returns the `skill` tool, with the skills listed in its description."""

    @tool("read")
    def skill(context: Context, name: str, file: str = "SKILL.md") -> str:
        if name not in skills:
            raise ToolError(f"There is no skill {name!r}. The skills are: {', '.join(skills)}.")
        folder = skills[name].folder
        path = (folder / file).resolve()
        if not (path.is_file() and (is_public(path, folder) or path == skills[name].file)):
            raise ToolError(f"The skill {name} has no file {file}.")
        if why := _ruled_out(folder / file, context.state.setup.workspace, context.state.config.policy):
            raise ToolError(f"It is not read: {why}.")
        return f"[From {folder}]\n{text_of(path)}"

    skill.__doc__ = (
        "Load a skill's instructions, or a `file` that they name. Do so first if one of these fits the task:"
    )
    made = as_tool(skill)
    catalogue = "".join(f"\n- {name}: {entry.description}" for name, entry in sorted(skills.items()))
    return Tool(replace(made.spec, description=made.spec.description + catalogue), made.call)


def is_public(real: Path, root: Path) -> bool:
    """Returns whether a resolved path is under `root` and is not a secret.

    Git's own files count as secrets, since the address of a remote often holds a token.
    """
    if not real.is_relative_to(root):
        return False
    inside = real.relative_to(root)
    return not is_secret(str(inside)) and ".git" not in map(str.lower, inside.parts)


def text_of(path: Path) -> str:
    """Reads a file that goes into the prompt, up to the size limit."""
    return disk.read_text(path, MAX_FILE_BYTES, "a prompt")


def _skill(file: Path) -> tuple[str, Skill]:
    front = FRONT_MATTER.match(text_of(file))
    fields = _fields(front[1]) if front else {}
    if "description" not in fields:
        raise InputError(f"{file} must begin with front matter, between --- lines, that has a description.")
    description = _one_line(fields["description"], MAX_DESCRIPTION_CHARS)
    name = _one_line(fields.get("name", file.parent.name), MAX_NAME_CHARS)
    return name, Skill(description, file.parent.resolve(), file.resolve())


def _fields(front: str) -> dict[str, str]:
    """Parses front matter, and returns the fields that hold some text."""
    import yaml

    try:
        fields = yaml.load(front, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):  # real skills have unquoted colons in their descriptions
        fields = dict(re.findall(r"(?m)^(\w+):(.*(?:\n[ \t].*)*)", front))
    pairs = fields.items() if isinstance(fields, dict) else ()
    return {key: value for key, value in pairs if isinstance(value, str) and value.strip()}


def _one_line(text: str, chars: int) -> str:
    return " ".join(text.split())[:chars]
