"""The mini preset's one tool: `bash`, with a command and nothing else."""

from typing import Any

from runtime.adapters.tools import bash as built_in
from runtime.adapters.tools.context import Context
from runtime.adapters.tools.tool import Tool
from runtime.engine.ports import Pause
from runtime.schemas.actions import Outcome, ToolSpec

SPEC = ToolSpec(
    "bash",
    "Run a command in a fresh bash, with no stdin. Returns stdout and stderr together.",
    {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
    "execute",
)


async def _call(context: Context, given: dict[str, Any]) -> Outcome | Pause:
    """Runs the command. Other arguments are ignored, so the model cannot lift the timeout."""
    return await built_in.bash(context, given["command"])


bash = Tool(SPEC, _call)
