"""Draws a question. Every row has the bar, so no text can pass for a prompt."""

from functools import cache, partial
from typing import Literal, NamedTuple

from rich.text import Text

from runtime.cli import questions
from runtime.cli.terminal import diffs
from runtime.cli.terminal.diffs import FOLDED, DiffLine
from runtime.cli.terminal.paint import cut, fold, paragraph, split, styled, wrap
from runtime.schemas.actions import Action
from runtime.schemas.updates import Question
from runtime.view.wording import count, describe, line, quoted, subject

BAR = styled("┃ ", "yellow")
TEXTS = {"edit_file": {"old": "-", "new": "+"}, "write_file": {"content": "+"}, "apply_patch": {"patch": ""}}
"""The arguments that hold a file's text, each with its diff sign."""
HEADINGS = {"approval": "Allow this?", "plan": "Build this plan?", "question": "Pick one, or type your own answer."}
FEWEST_ROWS = 3
Density = Literal["spaced", "tight", "terse"]
"""How choices are set: a row each; sharing rows; or in a word each, on a screen that has room for little else."""
LAYOUTS: tuple[tuple[int, Density], ...] = (3, "spaced"), (1, "spaced"), (1, "tight")
"""Each is tried in turn: the lines of context in a diff, and the density."""


class Card(NamedTuple):
    """A question's rows, laid out for one size of screen."""

    rows: list[Text]
    """What stands above the choices. It ends with what is asked about."""
    overflow: list[Text]
    """All of what is asked about, if `rows` has no room for it."""
    shows_batch: bool
    """The later actions are all there, and whole."""
    density: Density


def card(asked: Question, width: int, height: int) -> Card:
    """Lays a question out in `height` rows, with its choices.

    Where room is short, context and spacing go first, then the list of later actions, and last the middle of the body.
    """
    room = width - len(BAR)
    why, bodies = _clamped(_why(asked, room), room), cache(partial(_body, asked, room))
    diff = asked.preview.diff if asked.preview else ""
    too_long = len(diffs.trimmed(diffs.numbered(diff), 0)) > height  # for any layout, so only the last is drawn
    for context, density in LAYOUTS[-1:] if too_long else LAYOUTS:
        body = bodies(context if diff else 0)
        free = height - len(choices(asked, width, density)) - len(why)
        if len(body) + len(_later(asked, room, height)) <= free:
            break
    needed = min(len(body), FEWEST_ROWS)
    if free < needed + bool(asked.later):
        density = "terse"
        free = height - len(choices(asked, width, density))
        why = why[: max(free - needed - bool(asked.later), 0)]
        free -= len(why)
    later = _later(asked, room, free - len(body)) if free > needed else []
    shows_batch = later[1:-1] == _dimmed([row for action in asked.later for row in _whole_action(action, room)])
    free = max(free - len(later), 2)
    if len(body) <= free:
        return Card(_barred(later + body + why), [], shows_batch, density)
    tail = (free - 1) // 3
    head = free - 1 - tail
    gap = cut(styled(f"  … {count(len(body) - head - tail, 'more row')}. Ctrl-O shows all.", "bold yellow"), room)
    return Card(_barred([*later, *body[:head], gap, *body[len(body) - tail :], *why]), _barred(body), False, density)


def whole(asked: Question, width: int) -> list[Text]:
    """Returns all that an answer can approve, in the order in which it would run, for the pager."""
    rows = _body(asked, width) + _why(asked, width)
    if always := asked.choice("always"):
        rows += paragraph(quoted(always.grants), width, "", styled("The rule: ", "dim"))
    for number, action in enumerate(asked.later, 2):
        rows += [Text(), styled(f"Call {number} of {len(asked.later) + 1}:", "dim"), *_whole_action(action, width)]
    return rows


def choices(asked: Question, width: int, density: Density = "spaced", selected: int = 0) -> list[Text]:
    """Returns the rows of a question's choices. `selected` is the number of the one that Enter takes."""
    room, rows, keys = width - len(BAR), list[Text](), questions.keys(asked)
    widest = max((len(key) for key, _ in keys), default=0)
    if not questions.menu(asked):
        for key, meaning in keys:
            rows += wrap(styled(meaning), room, styled(f"  {key:<{widest}}  ", "bold cyan"))
        return _barred(rows)
    tight = density != "spaced"
    for number, (key, meaning) in enumerate(keys, 1):
        mark, style = ("❯", "bold cyan") if number == selected else (" ", "")
        if asked.kind == "question":
            entry = wrap(styled(meaning, style), room, styled(f"{mark} {key}  ", "bold cyan"))
        else:
            label = styled(f"{mark} {number} ", "bold cyan") + styled(f"{key}  ", "dim")
            entry = _clamped(wrap(styled(_meaning(asked, key, meaning, density), style), room, label), room)
        if tight and rows and rows[-1].cell_len + entry[0].cell_len < room:
            rows[-1] += Text(" ") + entry.pop(0)
        rows += entry
    heading = styled(HEADINGS[asked.kind], "bold")
    return _barred([heading, *rows] if tight else [Text(), heading, *rows])


def _meaning(asked: Question, key: str, label: str, density: Density) -> str:
    """Returns what a choice of an approval or a plan does, in as many words as there is room for."""
    kind = questions.WORDS[key]
    if density == "terse":
        return f"always {quoted(always.grants)}" if kind == "always" and (always := asked.choice(kind)) else kind
    return label.partition(":")[0] if density == "tight" and kind in questions.MODES else label


def _barred(rows: list[Text]) -> list[Text]:
    return [Text.assemble(BAR, row) for row in rows]


def _clamped(rows: list[Text], width: int) -> list[Text]:
    """Shortens a reason or a rule, which may repeat a long command and push it off the screen."""
    return rows if len(rows) <= 2 else [rows[0], cut(rows[1] + Text(" …"), width)]


def _dimmed(rows: list[Text]) -> list[Text]:
    return [styled(row.plain, "dim") for row in rows]


def _body(asked: Question, width: int, context: int = 3) -> list[Text]:
    if asked.subject:
        asker = paragraph(f"Subagent {asked.subagent} asks:", width, "dim", "") if asked.subagent else []
        return asker + _whole_action(asked.subject, width, asked.preview.diff if asked.preview else "", context)
    if asked.kind == "approval":  # its text is all that is known of it
        return [row for text in split(asked.text) for row in fold(styled(text, "bold"), width, "  ", FOLDED)]
    # A plan is shown as its source, since rendering would hide some of what is approved.
    return paragraph(asked.text, width, "" if asked.kind == "plan" else "bold", "")


def _why(asked: Question, width: int) -> list[Text]:
    if not asked.subject:
        return []
    return paragraph(asked.reason, width, "", styled("Why it asks: ", "dim"))


def _later(asked: Question, width: int, height: int) -> list[Text]:
    """Returns a row for each later action of the reply; or, if they need more than `height`, one row for them all."""
    if not asked.later:
        return []
    if len(asked.later) + 2 > height:
        tools = ", ".join(action.tool for action in asked.later)
        return [cut(styled(line(f"Later in this reply: {tools}", width), "dim"), width)]
    return _dimmed([cut(Text("Later in this reply:"), width), *(_one_row(each, width) for each in asked.later), Text()])


def _one_row(action: Action, width: int) -> Text:
    if _texts(action):
        return cut(styled(line(f"● {action.tool} {subject(action)}", width)), width)
    first, *more = _whole_action(action, width)
    return cut(first + Text(" …"), width) if more else first


def _texts(action: Action) -> dict[str, str]:
    signs = TEXTS.get(action.tool, {})
    return signs if all(isinstance(action.arguments.get(name), str) for name in signs) else {}


def _whole_action(action: Action, width: int, diff: str = "", context: int = 3) -> list[Text]:
    """Returns the rows of a whole action, with nothing hidden."""
    texts = _texts(action)
    heading = describe(Action(action.tool, {key: value for key, value in action.arguments.items() if key not in texts}))
    lead, heading = ("$ ", heading.removeprefix("$ ")) if action.tool == "bash" else ("● ", heading)
    rows = [
        row
        for at, text in enumerate(heading.split("\n"))
        for row in fold(styled(text, "bold"), width, "  " if at else lead, FOLDED)
    ]
    path = str(action.arguments.get("path", ""))
    changes = diffs.trimmed(diffs.numbered(diff, action.tool == "apply_patch"), context) or [
        DiffLine(sign, text, path=path) if sign else _patch_line(text)
        for name, sign in texts.items()
        for text in split(action.arguments[name])
    ]
    return rows + diffs.folded(changes, width)


def _patch_line(text: str) -> DiffLine:
    return DiffLine(text[0], text[1:]) if text.startswith((" ", "+", "-")) else DiffLine("", text)
