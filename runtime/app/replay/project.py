"""Today's project files, in place of those that a recording read. The user's personal files stay as recorded."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath

from msgspec.structs import replace

from runtime.adapters import folders
from runtime.app.config import claude_rules, hooks, trust
from runtime.app.config.agents import agent_layers
from runtime.app.config.layers import Layer
from runtime.app.documents import Reader
from runtime.app.project.instructions import HEADING, Sections
from runtime.app.project.rules import RuleFile, find_rules
from runtime.app.project.skills import FILE, Skill, find_skills, skill_text, skill_tools
from runtime.app.project.subfolders import OPENING, instructions_note
from runtime.errors import InputError, ToolError
from runtime.schemas import events as ev
from runtime.schemas.actions import Action, Outcome, ToolSpec
from runtime.schemas.config import Setup
from runtime.schemas.hooks import every_hook

SHARED_SETTINGS = trust.CLAUDE_SETTINGS[0], trust.MCP_JSON
"""Other programs' settings that are committed with a project."""
UNCOMMITTED = "settings.local.json", "CLAUDE.local.md"


def recorded_root(first: Setup) -> PurePath:
    """Returns the folder of a recording's project: that of its `runtime.toml`, or else its workspace."""
    workspace = _workspace(first)
    found = (PurePath(item.source).parent for item in first.inventory if PurePath(item.source).name == trust.OWN)
    return next(filter(workspace.is_relative_to, found), workspace)


def project_files(first: Setup) -> set[str]:
    """Returns the files of its project that a recording read."""
    root, paths = recorded_root(first), (PurePath(item.source) for item in first.inventory)
    return {str(path) for path in paths if path.is_relative_to(root) and path.name not in UNCOMMITTED}


def is_personal(source: str, first: Setup) -> bool:
    """Whether a setting's source belongs to the user who made the recording, and so to no other machine."""
    file = source.removeprefix(trust.TRUSTED).removesuffix(" [projects]")
    found = file in {item.source for item in first.inventory} - project_files(first)
    return (found and PurePath(file).name != trust.OWN) or source == "RUNTIME_MODEL" or source.endswith(" [projects]")


def whole_file(path: Path, first: Setup) -> Layer:
    """Returns all that a project's settings file asks for, as if it were trusted."""
    file = trust.read(path)
    layer = file.layer if path.name == trust.OWN else hooks.supported(file.layer)[0]
    # A script is compared only if it has a hash on both sides: one named by its full path has none in another checkout.
    today = trust.scripts_of(file)
    hashed = (hook for hook in every_hook(first.config.hooks) if hook.scripts)
    scripts = {hook.command: today.get(hook.command) or hook.scripts for hook in hashed}
    return hooks.from_project(layer, str(recorded_root(first)), scripts)._replace(trusted=True)


def was_distrusted(name: str, first: Setup) -> bool:
    """Whether a recording ignored settings of the project's file of this name, for lack of trust."""
    trusted = {source.removeprefix(trust.TRUSTED) for source in first.sources.values() if trust.TRUSTED in source}
    items = (item for item in first.inventory if item.source == str(recorded_root(first) / name))
    return any(item.problem and item.source not in trusted for item in items)


def rule_layers(folder: Path, below: str = "") -> list[Layer]:
    """Returns the deny and ask rules of the Claude Code settings in a folder."""
    path = folder / SHARED_SETTINGS[0]
    return [claude_rules.read(path, below)] if os.path.isfile(path) else []


@dataclass(frozen=True)
class Checkout:
    """The folder that holds a recording's project today."""

    folder: Path
    first: Setup

    @classmethod
    def among(cls, candidates: Sequence[Path], first: Setup) -> "Checkout | None":
        """Returns the first of the folders with most of the recorded project's files, or None if none has any."""
        if first.bare:
            return None
        names = [PurePath(path).relative_to(recorded_root(first)) for path in project_files(first)]
        held = {folder: sum(os.path.isfile(folder / name) for name in names) for folder in candidates}
        return cls(max(held, key=held.__getitem__), first) if any(held.values()) else None

    def layers(self) -> list[Layer]:
        """Returns the settings of its files other than `runtime.toml`, with the trust that the recording gave them."""
        agents = [layer for layer in agent_layers(self._reader(), self._trusts) if self._holds(layer.source)]
        shared = (self.folder / name for name in SHARED_SETTINGS if not was_distrusted(name, self.first))
        trusted = [whole_file(path, self.first) for path in shared if os.path.isfile(path)]
        return [*agents, *rule_layers(self.folder, "/".join(self._below.parts)), *trusted]

    def applied_to(self, recorded: Setup) -> Setup:
        """Returns a recorded setup with today's instructions and skills."""
        kinds = {item.kind for item in self.first.inventory}
        if not (_on_the_host(self.first) or kinds & {"instructions", "skill"}):
            return recorded  # its files were in a container, where none is read
        others = (spec for spec in recorded.tools if spec.name != "skill" or spec.external)
        tools = *others, *self._skill_tool(recorded)
        return replace(recorded, instructions=self._instructions(recorded), tools=tools)

    def skill_result(self, action: Action, limit: int) -> Outcome | None:
        """Returns the result of loading one of the project's skills, unless it is too long to be shown whole."""
        name = action.arguments.get("name", "")
        if action.tool != "skill" or name not in self._skills:
            return None
        try:
            text = skill_text(name, self._skills[name], action.arguments.get("file", FILE), self._reader())
        except (ToolError, InputError) as error:
            return Outcome(error=self.as_recorded(str(error)))
        return Outcome(self.as_recorded(text)) if len(text) <= limit else None

    def note(self, recorded: ev.Noted, limit: int) -> ev.Noted | None:
        """Returns a note as it would be today, if it has the instructions for a subfolder or for some paths."""
        if not (opening := OPENING.match(recorded.text)):
            return recorded
        subject, reader, workspace = opening[1], self._reader(), self.folder / self._below
        source: Path | RuleFile | None = workspace / subject.removeprefix("work in ")
        if not subject.endswith("/"):
            named = subject.removeprefix("the paths that ").removesuffix(" names")
            path = Path(os.path.normpath(_workspace(self.first) / named))
            if not self._held(str(path)):
                return recorded
            path = self.folder / path.relative_to(recorded_root(self.first))
            source = next((rule for rule in find_rules(reader, path.parent, True) if rule.path == path), None)
        note = instructions_note(subject, source, self._reader(), limit) if source else None
        return replace(note, text=self.as_recorded(note.text)) if note else None

    def as_recorded(self, text: str) -> str:
        """Returns a text with this folder's paths leading into the recorded project."""
        return text.replace(f"{self.folder}/", f"{recorded_root(self.first)}/")

    def _instructions(self, recorded: Setup) -> str:
        """Returns the recorded sections of the user's own files, and today's of the project's."""
        reader = self._reader()
        sections = Sections(reader)
        for folder in filter(self._holds, reader.folders):
            sections.add_folder(folder)
        root, today = f"{HEADING}{recorded_root(self.first)}/", self.as_recorded(sections.text)
        if (personal := _uncommitted(recorded.instructions)) != _uncommitted(today):
            today = "\n\n".join([*(each for each in _sections(today) if each not in _uncommitted(today)), *personal])
        return f"{recorded.instructions.partition(root)[0].rstrip()}\n\n{today}".strip()

    def _skill_tool(self, recorded: Setup) -> list[ToolSpec]:
        """Returns the `skill` tool, which lists the user's recorded skills and the project's of today."""
        today = [tool.spec for tool in skill_tools(self._skills)]
        if not (then := recorded.tool("skill")) or then.external:
            return [] if then else today
        shared = {item.name for item in recorded.inventory if item.kind == "skill" and self._held(item.source)}
        head, *listed = then.description.split("\n- ")
        kept = [line for line in listed if line.partition(": ")[0] not in shared | self._skills.keys()]
        lines = [*kept, *(line for spec in today for line in spec.description.split("\n- ")[1:])]
        lines.sort(key=lambda line: line.partition(": ")[0])
        return [replace(then, description="\n- ".join([head, *lines]))] if lines else []

    @cached_property
    def _skills(self) -> dict[str, Skill]:
        found = find_skills(self._reader())
        return {name: skill for name, skill in found.items() if skill.for_model and self._holds(skill.path)}

    @property
    def _below(self) -> PurePath:
        """The way from the project's folder down to the workspace."""
        return _workspace(self.first).relative_to(recorded_root(self.first))

    def _reader(self) -> Reader:
        reader = Reader(str(self.folder / self._below), self.first.config.policy)
        inner = [self.folder / path for path in (self._below, *self._below.parents)][::-1]
        reader.folders = [*folders.down_to(str(self.folder))[:-1], *inner]
        return reader

    def _trusts(self, path: Path, _: object) -> bool:
        return not (self._holds(path) and was_distrusted(str(path.relative_to(self.folder)), self.first))

    def _holds(self, path: str | Path) -> bool:
        return Path(path).is_relative_to(self.folder)

    def _held(self, path: str) -> bool:
        return PurePath(path).is_relative_to(recorded_root(self.first))


def _on_the_host(first: Setup) -> bool:
    return first.config.environment.environment_class in ("local", "bubblewrap")


def _workspace(first: Setup) -> PurePath:
    """Returns where the workspace was on the recording's machine. A bundle's `cwd` no longer says."""
    return PurePath(first.workspace if _on_the_host(first) else first.config.environment.cwd)


def _sections(instructions: str) -> list[str]:
    return re.split(rf"\n\n(?={HEADING}/)", instructions) if instructions else []


def _uncommitted(instructions: str) -> list[str]:
    return [each for each in _sections(instructions) if each.partition(":\n")[0].endswith(UNCOMMITTED)]
