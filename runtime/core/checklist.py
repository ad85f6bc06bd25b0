"""The model's checklist as text, for people and for the model itself."""

from collections.abc import Sequence

from runtime.schemas.actions import PlanStep

MARKS = {"pending": "[ ]", "in_progress": "[>]", "completed": "[x]"}


def as_text(checklist: Sequence[PlanStep]) -> str:
    """Returns a line for each step, with a mark for its status."""
    return "\n".join(f"{MARKS[each.status]} {each.step}" for each in checklist)
