"""Maps what the user types at a question to one of its choices."""

import getpass
import math
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from runtime.app.client import RunClient
from runtime.errors import InputError
from runtime.schemas.updates import Choice, ChoiceKind, Question
from runtime.view.questions import picked, picks
from runtime.view.wording import quoted

WORDS: dict[str, ChoiceKind] = {
    "y": "allow", "yes": "allow", "a": "always", "always": "always", "p": "project", "project": "project",
    "b": "batch", "batch": "batch", "n": "reject", "no": "reject",
    "e": "edits", "edits": "edits", "ep": "edits", "s": "auto", "auto": "auto", "sp": "auto",
    "v": "revise",
}  # fmt: skip
REMEMBERING = "ep", "sp"
MODES = "edits", "auto"
KEYS = {
    "edits": "e",
    "auto": "s",
    "revise": "v",
    "allow": "y",
    "batch": "b",
    "always": "a",
    "project": "p",
    "reject": "n",
    "message": "text",
    "raise": "a number",
}
KEPT = {
    "always": "Allowed for the rest of this run",
    "project": "Allowed in this project from now on, and saved in your config",
}


def keys(question: Question) -> list[tuple[str, str]]:
    """Returns what can be typed, each with what it does."""
    if offered := picks(question):
        return [(key, choice.label) for key, choice in offered.items()]
    names = KEYS | {"allow": "Enter"} if question.kind == "finish" else KEYS
    return [
        (key, f"{choice.label} ({key}p: and keep that)" if choice.kind in MODES else choice.label)
        for choice in question.choices
        if (key := names.get(choice.kind))
    ]


def menu(question: Question) -> dict[str, Choice]:
    """Returns the choices that a key or the arrows can take, by their keys."""
    if question.kind not in ("approval", "plan"):
        return picks(question)
    return {str(number): choice for number, choice in enumerate(question.choices, 1)}


def kind_of(question: Question, text: str) -> ChoiceKind | None:
    """Returns the kind of choice that a typed word or number names."""
    text = text.strip().lower()
    return choice.kind if (choice := menu(question).get(text)) else WORDS.get(text)


def approves(text: str) -> bool:
    """Whether the text, at an approval, might let the action run."""
    return text.strip() in [*"123456789"] or WORDS.get(text.strip().lower(), "reject") not in ("reject", "revise")


def login_name() -> str:
    """Returns the name that this user's answers are logged under."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # as in a container, whose user may have no name
        return ""


async def answer(
    run: RunClient, question: Question, text: str, edit: Callable[[str], Awaitable[str]] | None = None
) -> str:
    """Answers with a typed line, and returns a remark for the user. An `InputError` leaves the question open.

    `edit` lets the user rewrite a plan.
    """
    if (choice := _choose(question, text.strip())) is None:
        return ""
    if choice.kind == "revise" and edit:
        choice = replace(choice, text=await edit(question.text))
    await run.answer(question, choice, login_name())
    if choice.kind in MODES:
        return f"Now in {choice.kind} mode{', which your config keeps for this project' if choice.remember else ''}."
    return f"{KEPT[choice.kind]}: {quoted(choice.grants)}" if choice.kind in KEPT else ""


def _choose(question: Question, text: str) -> Choice | None:
    if question.kind == "question":
        reply = question.choice("reply") if text else None
        return picked(question, text) or (reply and replace(reply, text=text))
    kind = kind_of(question, text)
    if kind and (choice := question.choice(kind)):
        return replace(choice, remember=text.lower() in REMEMBERING)
    if question.kind == "plan":
        if not text or kind:
            raise InputError("Type y to approve the plan, n to keep planning, or what to change in it.")
        return replace(question.choices[-1], text=text)
    if question.kind == "approval":
        if not text:
            raise InputError("Enter alone approves nothing. Type y to allow, or n to reject.")
        if kind in MODES:
            raise InputError(f"The {kind} mode is not offered here. Type y to allow, or n to reject.")
        if kind in KEPT:
            raise InputError("No rule can safely cover this. Type y to allow it once.")
        return question.choice("allow") if kind == "batch" else replace(question.choices[-1], text=text)
    if choice := question.choice("raise"):
        return replace(choice, limit=limit_in(question, text))
    if not text:
        return question.choice("allow") if question.kind == "finish" else None
    choice = question.choice("message") or question.choice("reply")
    return choice and replace(choice, text=text)


def limit_in(question: Question, text: str) -> float:
    """Returns the new limit that a text gives, or raises `InputError`."""
    whole = question.limit == "steps"
    try:
        limit = int(text) if whole else float(text.removeprefix("$"))
    except ValueError:
        limit = math.nan
    if limit == 0 or question.used < limit < math.inf:
        return limit
    number = "whole number" if whole else "number"
    raise InputError(f"Type a {number} above {question.used:g}, 0 for no limit, or n to stop.")
