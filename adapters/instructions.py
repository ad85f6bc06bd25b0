"""What the user and the project tell every agent: `AGENTS.md` files and skills. They are text, never templates."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from runtime.adapters import disk, folders
from runtime.adapters.tools.context import ToolError
from runtime.adapters.tools.tool import Tool, as_tool, tool
from runtime.core.policies.paths import is_secret
from runtime.errors import InputError

MAX_FILE_BYTES = 256_000
MAX_SKILLS = 200
MAX_NAME_CHARS = 64
MAX_DESCRIPTION_CHARS = 1024
FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|$)", re.DOTALL)
SKILL_FOLDERS = ".agents/skills", ".claude/skills"


class Skill(NamedTuple):
    description: str
    folder: Path
    file: Path
    """Where its `SKILL.md` really was when that was checked."""


class Instructions(NamedTuple):
    text: str
    tools: list[Tool]
    notices: list[str]


def read(workspace: str | None) -> Instructions:
    """The user's, and then the project's from its root down, so that the nearest has the last word."""
    own, project = folders.user_config().parent, folders.down_to(workspace) if workspace else []
    notices: list[str] = []

    def readable(path: Path, root: Path | None) -> bool:
        """A cloned project could link either kind of file to a secret of the user's."""
        if not os.path.isfile(path):
            return False
        if root and not _open_to_read(path.resolve(), root):
            notices.append(f"{path} is a link to a secret or out of the project, so it is not read.")
            return False
        return True

    places = [(own, None), *((folder, project[0]) for folder in project)]
    parts = []
    for folder, root in places:
        files = (folder / name for name in ("AGENTS.override.md", "AGENTS.md"))
        if (file := next((file for file in files if readable(file, root)), None)) and (text := _text(file).strip()):
            parts.append(f"Instructions from {file}:\n\n{text}")

    skills: dict[str, Skill] = {}
    shelves = [(Path.home() / SKILL_FOLDERS[0], None), (own / "skills", None)]
    for shelf, root in shelves + [(folder / name, root) for folder, root in places[1:] for name in SKILL_FOLDERS]:
        for file in (file for file in sorted(shelf.glob("*/SKILL.md")) if readable(file, root)):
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
    return Instructions("\n\n".join(parts), [_loader(skills)] if skills else [], notices)


def _open_to_read(real: Path, root: Path) -> bool:
    """Git's own files count as secrets, since the address of a remote often holds a token."""
    if not real.is_relative_to(root):
        return False
    inside = real.relative_to(root)
    return not is_secret(str(inside)) and ".git" not in map(str.lower, inside.parts)


def _text(path: Path) -> str:
    return disk.read_text(path, MAX_FILE_BYTES, "a prompt")


def _skill(file: Path) -> tuple[str, Skill]:
    import yaml

    front = FRONT_MATTER.match(_text(file))
    try:
        fields = yaml.load(front[1], yaml.BaseLoader) if front else None
    except (yaml.YAMLError, RecursionError):  # real skills have unquoted colons in their descriptions
        pairs = re.findall(r"(?m)^(\w+):(.*(?:\n[ \t].*)*)", front[1] if front else "")
        fields = dict(pairs)
    description = fields.get("description") if isinstance(fields, dict) else None
    if not (isinstance(fields, dict) and isinstance(description, str) and description.strip()):
        raise InputError(f"{file} must begin with front matter, between --- lines, that has a description.")
    name = fields.get("name")
    name = _one_line(name if isinstance(name, str) and name.strip() else file.parent.name, MAX_NAME_CHARS)
    return name, Skill(_one_line(description, MAX_DESCRIPTION_CHARS), file.parent.resolve(), file.resolve())


def _one_line(text: str, chars: int) -> str:
    return " ".join(text.split())[:chars]


def _loader(skills: dict[str, Skill]) -> Tool:
    @tool("read")
    def skill(name: str, file: str = "SKILL.md") -> str:
        if name not in skills:
            raise ToolError(f"There is no skill {name!r}. The skills are: {', '.join(skills)}.")
        folder = skills[name].folder
        path = (folder / file).resolve()
        if not (path.is_file() and (_open_to_read(path, folder) or path == skills[name].file)):
            raise ToolError(f"The skill {name} has no file {file}.")
        return f"[From {folder}]\n{_text(path)}"

    skill.__doc__ = (
        "Load a skill's instructions, or a `file` that they name. Do so first if one of these fits the task:"
    )
    made = as_tool(skill)
    catalogue = "".join(f"\n- {name}: {entry.description}" for name, entry in sorted(skills.items()))
    return Tool(replace(made.spec, description=made.spec.description + catalogue), made.call)
