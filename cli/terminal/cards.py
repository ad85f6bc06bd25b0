"""Draws actions: while they wait for approval, while they run, and when they have ended. Other questions too."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from runtime.cli import questions
from runtime.cli.terminal.paint import cut, fold, paragraph, split, styled, wrap
from runtime.core.state import OpenAction
from runtime.schemas.actions import Action, Outcome, PlanStep
from runtime.schemas.updates import ActionItem, Question
from runtime.view.diffs import FileDiff, files_of
from runtime.view.wording import brief, count, describe, line, subject

HEAD_ROWS, TAIL_ROWS, LIVE_ROWS, DIFF_ROWS = 2, 4, 5, 40
GUTTER = styled("  │ ", "dim")
SIGNS = {"+": "green", "-": "red"}
FILE_MARK = "* "
LONG_ROWS = 12
TEXTS = {"edit_file": {"old": "-", "new": "+"}, "write_file": {"content": "+"}, "apply_patch": {"patch": ""}}
STEP_STYLES = {"pending": ("☐", ""), "in_progress": ("▸", "bold cyan"), "completed": ("✔", "dim")}
FOLDED = styled("↪ ", "dim")
BAR = styled("┃ ", "yellow")


def title(item: OpenAction | ActionItem, mark: Text, width: int, note: str = "") -> Text:
    """Returns an action's heading, which is one row whatever the arguments."""
    tool, arguments = item.action.tool, item.action.arguments
    if tool == "bash":
        first, *more = split(str(arguments.get("command", "")).strip())
        name, about = {"user": "!", "check": "check"}.get(item.by, "$"), first
        note = ", ".join(filter(None, [f"+{count(len(more), 'line')}" if more else "", note]))
    else:
        name, about = tool, subject(brief(item.action, item.tool) if isinstance(item, ActionItem) else item.action)
    ending = styled(note and f"  {note}", "dim")
    start = Text.assemble(mark, " ", styled(line(name, width), "bold"), " ", styled(line(about, width)))
    return cut(cut(start, width - ending.cell_len) + ending, width)


def running(item: OpenAction, output: str, width: int) -> list[Text]:
    """Returns the rows of a running action: its heading, and the tail of its output."""
    lines = split(output)[-LIVE_ROWS:] if output else []
    tail = [text.rstrip("\r").rpartition("\r")[2] for text in lines]  # a progress bar's latest state
    return [title(item, styled("○", "cyan"), width), *(_output_row(text, width) for text in tail)]


def ended(item: ActionItem, width: int, quiet: bool = False) -> list[Text]:
    """Returns the rows of an action that has ended: its heading, its output or diff, and any error."""
    outcome, tool = item.outcome or Outcome(), item.tool
    problem = outcome.error
    if outcome.ended == "unknown":
        problem = "It was cut off by a crash. The model is told that it may have run."
    mark = styled("✗", "red") if problem or outcome.code else styled("●", "green")
    lines, note, rows = split(outcome.output) if outcome.output.strip() else [], "", []
    if outcome.diff:
        changes = list(numbered(outcome.diff, item.action.tool == "apply_patch"))
        note = " ".join(f"{sign}{sum(text.startswith(sign) for _, text in changes)}" for sign in SIGNS)
        rows = [
            cut(styled(f"  {number:>4} ", "dim") + changed(text[:width]), width) for number, text in changes[:DIFF_ROWS]
        ]
        if len(changes) > DIFF_ROWS:
            rows.append(styled(f"       … {count(len(changes) - DIFF_ROWS, 'more line')}", "dim"))
    elif outcome.checklist is not None:
        note, rows = progress(outcome.checklist), checklist(outcome.checklist, width)
    elif item.by == "user":
        rows = [row for text in lines for row in fold(styled(text), width, GUTTER, GUTTER)]
    elif tool and tool.kind == "read" and not tool.resumable:  # the user's or a subagent's answer is shown
        note = count(len(lines), "line") if lines else ""
    else:
        if (hidden := len(lines) - HEAD_ROWS - TAIL_ROWS) > 1:
            lines[HEAD_ROWS:-TAIL_ROWS] = [f"… {count(hidden, 'more line')}"]
        rows = [_output_row(text, width) for text in lines]
    if outcome.job:
        note = "in the background"
    elif outcome.code and not problem:
        note = f"exit code {outcome.code}"
    why = paragraph(line(problem, 400), width, "red", styled("  └ ", "dim")) if problem else []
    return [title(item, mark, width, note), *(() if quiet and item.by != "user" else rows), *why]


def _output_row(text: str, width: int) -> Text:
    return cut(GUTTER + styled(text[: width + 1], "dim"), width)


def progress(steps: Sequence[PlanStep]) -> str:
    """Returns how much of a checklist is done."""
    return f"{sum(each.status == 'completed' for each in steps)} of {len(steps)} done"


def checklist(steps: Sequence[PlanStep], width: int) -> list[Text]:
    """Returns a row for each step of a checklist."""
    return [
        cut(styled(f"  {mark} {line(each.step, width)}", style), width)
        for each in steps
        for mark, style in [STEP_STYLES[each.status]]
    ]


def numbered(diff: str, named: bool = False) -> Iterator[tuple[str, str]]:
    """Yields a unified diff's lines, each with its number. If `named`, each file starts with a line for its name."""
    for file in files_of(diff):
        if named:
            yield "", FILE_MARK + file.title
        yield from _numbered(file)


def _numbered(file: FileDiff) -> Iterator[tuple[str, str]]:
    """Yields a file's lines. A line's number is that in the old file if it is removed, else in the new."""
    for at, (old, new, rows) in enumerate(file.hunks):
        if at:
            yield "⋮", ""
        for text in rows:
            yield str(old if text.startswith("-") else new), text
            old, new = old + (not text.startswith("+")), new + (not text.startswith("-"))


def changed(text: str) -> Text:
    """Styles a line of a diff or a patch: a heading, or else by its sign."""
    if text.startswith(("*", "@")):
        return styled(text.removeprefix(FILE_MARK), "bold")
    return styled(f"{text[:1]} {text[1:]}", SIGNS.get(text[:1], "dim"))


def question(asked: Question, width: int) -> tuple[list[Text], list[Text]]:
    """Returns the rows of a question, in full, and the rows of its choices.

    An approval shows all that its action will do. Every row has the bar, so no text can pass for a prompt.
    """
    room = width - len(BAR)
    if asked.subject:
        body = _whole_action(asked.subject, room, asked.preview.diff if asked.preview else "")
        size = f" It is {len(body):,} rows long." if len(body) >= LONG_ROWS else ""
        heading = styled("Allow the first of these?" if asked.later else "Allow this?", "bold")
        ask = [Text(), *wrap(heading + styled(size), room)]
        if asked.subagent:
            body[:0] = paragraph(f"Subagent {asked.subagent} asks:", room, "dim", "")
        body += paragraph(asked.reason, room, "", styled("Why it asks: ", "dim"))
        if asked.later:
            body += [Text(), styled("After it:", "dim")]
            body += [row for action in asked.later for row in _whole_action(action, room)]
    elif asked.kind == "plan":  # as its source, since rendering would hide some of what is approved
        body, ask = paragraph(asked.text, room, "", ""), [Text(), styled("Build this plan?", "bold")]
    elif asked.kind == "approval":  # its text is all that is known of it
        body = [row for text in split(asked.text) for row in fold(styled(text, "bold"), room, "  ", FOLDED)]
        ask = [styled("Allow this?", "bold")]
    else:
        body, ask = paragraph(asked.text, room, "bold", ""), []
    choices = questions.keys(asked)
    widest = max((len(key) for key, _ in choices), default=0)
    for key, meaning in choices:
        ask += wrap(styled(meaning), room, styled(f"  {key:<{widest}}  ", "bold cyan"))
    return [BAR + row for row in body], [BAR + row for row in ask]


def _texts(action: Action) -> dict[str, str]:
    """Returns the arguments that hold a file's text, each with its diff sign."""
    signs = TEXTS.get(action.tool, {})
    return signs if all(isinstance(action.arguments.get(name), str) for name in signs) else {}


def _whole_action(action: Action, width: int, diff: str = "") -> list[Text]:
    """Returns the rows of a whole action, with nothing hidden."""
    texts = _texts(action)
    heading = describe(Action(action.tool, {key: value for key, value in action.arguments.items() if key not in texts}))
    lead, heading = ("$ ", heading.removeprefix("$ ")) if action.tool == "bash" else ("● ", heading)
    rows = [
        row
        for at, text in enumerate(heading.split("\n"))
        for row in fold(styled(text, "bold"), width, "  " if at else lead, FOLDED)
    ]
    changes = [(f"{number:>4} ", text) for number, text in numbered(diff, action.tool == "apply_patch")]
    changes = changes or [("", sign + text) for name, sign in texts.items() for text in split(action.arguments[name])]
    for number, text in changes:
        rows += fold(changed(text), width, styled(f"  {number}", "dim"), Text(" " * len(number)) + FOLDED)
    return rows
