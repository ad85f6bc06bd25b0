"""Values and outside text as a person reads them, in a terminal or in an export."""

import re
from collections.abc import Sequence

import msgspec

from runtime.core.patch_format import paths_of
from runtime.schemas.actions import Action, ToolSpec

UNSAFE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff]"
)
"""Control codes, and the invisible marks that reorder or hide what is around them."""


def visible(text: str) -> str:
    """Escapes the control codes and invisible marks in a text."""
    return UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def line(text: str, width: int) -> str:
    """Returns the start of a text, on one line."""
    flat = visible(" ".join(text[: width * 8].split()))
    return flat if len(flat) <= width else flat[: width - 1] + "…"


def dollars(cost: float | None, estimated: bool = False) -> str:
    """Formats a cost, which may be unknown or an estimate."""
    return "cost unknown" if cost is None else f"{'~' if estimated else ''}${cost:.{4 if 0 < cost < 0.01 else 2}f}"


def count(number: int, noun: str) -> str:
    """Returns a number with its noun, in the singular or the plural."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int) -> str:
    """Returns the first names, and how many more there are."""
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def quoted(rules: Sequence[str]) -> str:
    """Returns the rules as a list in backticks."""
    return ", ".join(f"`{rule}`" for rule in rules)


def duration(seconds: float) -> str:
    """Formats a length of time."""
    if seconds < 59.95:
        return f"{seconds * 1000:.0f} ms" if seconds < 0.9995 else f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else "{} h {} min".format(*divmod(minutes, 60))


def describe(action: Action) -> str:
    """Returns exactly what an action will do."""
    rest = {name: value for name, value in action.arguments.items() if (action.tool, name) != ("bash", "command")}
    arguments = " ".join(f"{name}={msgspec.json.encode(value).decode()}" for name, value in rest.items())
    if action.tool == "bash" and "command" in action.arguments:
        return f"$ {action.arguments.get('command')}" + (f"  [{arguments}]" if rest else "")
    return f"{action.tool} {arguments}"


def brief(action: Action, tool: ToolSpec | None) -> Action:
    """Returns an action without the arguments that have their defaults, for a line of progress."""
    defaults = tool.defaults.items() if tool else ()
    return Action(
        action.tool, {name: value for name, value in action.arguments.items() if (name, value) not in defaults}
    )


def subject(action: Action) -> str:
    """Returns what a call of a tool is about, for its title."""
    if action.tool == "apply_patch" and (paths := paths_of(action.arguments.get("patch"))):
        return listed(paths, 5)
    if action.tool == "update_plan":
        return ""
    keys = "pattern", "path", "url", "question", "query", "agent", "task", "plan"
    named = [str(action.arguments[key]) for key in keys if action.arguments.get(key)]
    return " ".join(named) or describe(action).removeprefix(action.tool)
