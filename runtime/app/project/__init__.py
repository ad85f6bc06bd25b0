"""What a project and its user have written for agents: `instructions`, those of `subfolders`, `skills` and `commands`.

Their settings, MCP servers and agent files are in `config`.
"""

from typing import NamedTuple

from runtime.adapters.tools.tool import Tool
from runtime.app.documents import Reader
from runtime.app.project.commands import find_commands
from runtime.app.project.instructions import starting_instructions
from runtime.app.project.skills import find_skills, skill_tools
from runtime.schemas.config import InventoryItem, PolicyConfig


class Instructions(NamedTuple):
    """What the Markdown files add to a run: prompt text, the `skill` tool, and what became of each file."""

    text: str
    tools: list[Tool]
    inventory: list[InventoryItem]

    @property
    def notices(self) -> list[str]:
        """The warnings about files that could not be used as they are."""
        return [item.problem for item in self.inventory if item.problem]


def read_instructions(workspace: str | None, policy: PolicyConfig) -> Instructions:
    """Reads the user's files, and then the project's."""
    reader = Reader(workspace, policy)
    text, skills = starting_instructions(reader), find_skills(reader)
    find_commands(reader, skills)
    return Instructions(text, skill_tools(skills), reader.inventory)
