"""The `update_plan` tool."""

from msgspec.structs import replace

from runtime.adapters.tools.tool import tool
from runtime.errors import ToolError
from runtime.schemas.actions import Outcome, PlanStep

MAX_STEPS = 30
MAX_STEP_CHARS = 200


@tool("read")
async def update_plan(steps: list[PlanStep]) -> Outcome:
    """Show the user a checklist, for longer work: up to 30 steps. Resend it as it changes, beside other calls."""
    if len(steps) > MAX_STEPS:
        raise ToolError(f"A checklist has at most {MAX_STEPS} steps.")
    checklist = tuple(replace(each, step=" ".join(each.step.split())) for each in steps)
    for number, each in enumerate(checklist, 1):
        if not 0 < len(each.step) <= MAX_STEP_CHARS:
            raise ToolError(f"Step {number} must have from 1 to {MAX_STEP_CHARS} characters.")
    done = sum(each.status == "completed" for each in checklist)
    return Outcome(f"The plan is updated: {done} of {len(checklist)} done.", checklist=checklist)
