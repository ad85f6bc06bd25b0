"""Translates `model.reasoning` into what a model takes, by its row in the table."""

from typing import Any

from runtime.adapters.models.route import Route
from runtime.adapters.models.table import Row

EFFORTS = "none", "minimal", "low", "medium", "high", "xhigh", "max"
SUMMARIZED = {"type": "adaptive", "display": "summarized"}


def effort(route: Route) -> str | None:
    """Returns the model's `reasoning_effort` that is nearest to the setting, or None if there is none to send."""
    level = route.config.reasoning
    if not level or (route.row and not route.row.get("supports_reasoning")):
        return None
    wanted = EFFORTS.index("none" if level == "off" else level)
    return min(reversed(_efforts(route.row)), key=lambda name: abs(EFFORTS.index(name) - wanted))


def _efforts(row: Row) -> list[str]:
    if listed := [name for name in EFFORTS if name in row.get("reasoning_effort_levels", ())]:
        return listed
    stops = not row.get("thinking_always_on") and row.get("litellm_provider") != "openai"
    usual = {"none": stops, "low": True, "medium": True, "high": True}
    return [name for name in EFFORTS if row.get(f"supports_{name}_reasoning_effort", usual.get(name))] or ["medium"]


def default_thinking(row: Row) -> dict[str, Any] | None:
    """Returns the `thinking` that shows a summary of what the model would think anyway."""
    if row.get("supports_adaptive_thinking") and (row.get("thinking_always_on") or row.get("thinking_on_by_default")):
        return SUMMARIZED
    return None
