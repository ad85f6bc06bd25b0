"""How an action looks while it runs, and when it has ended."""

import re
from collections.abc import Iterator

from rich.text import Text

from runtime.cli.terminal.paint import cut, fold, paragraph, split, styled
from runtime.core.state import OpenAction
from runtime.schemas.actions import Outcome
from runtime.schemas.updates import ActionItem
from runtime.view.wording import count, line, subject

HEAD_ROWS, TAIL_ROWS, LIVE_ROWS, DIFF_ROWS = 2, 4, 5, 40
GUTTER = styled("  │ ", "dim")


HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
SIGNS = {"+": "green", "-": "red"}


def title(item: OpenAction | ActionItem, mark: Text, width: int, note: str = "") -> Text:
    """One line, whatever the arguments."""
    tool, arguments = item.action.tool, item.action.arguments
    if tool == "bash":
        first, *more = split(str(arguments.get("command", "")).strip())
        name, about = {"user": "!", "check": "check"}.get(item.by, "$"), first
        note = ", ".join(filter(None, [f"+{count(len(more), 'line')}" if more else "", note]))
    else:
        name, about = tool, subject(item.action)
    ending = styled(note and f"  {note}", "dim")
    start = Text.assemble(mark, " ", styled(line(name, width), "bold"), " ", styled(line(about, width)))
    return cut(cut(start, width - ending.cell_len) + ending, width)


def running(item: OpenAction, output: str, width: int) -> list[Text]:
    lines = split(output)[-LIVE_ROWS:] if output else []
    tail = [text.rstrip("\r").rpartition("\r")[2] for text in lines]  # a progress bar's latest state
    return [title(item, styled("○", "cyan"), width), *(_output_row(text, width) for text in tail)]


def ended(item: ActionItem, width: int, quiet: bool = False) -> list[Text]:
    outcome, tool = item.outcome or Outcome(), item.tool
    problem = "It was cut off by a crash. The model is told that it may have run." * (outcome.ended == "unknown")
    problem = problem or outcome.error
    mark = styled("✗", "red") if problem or outcome.code else styled("●", "green")
    lines, note, rows = split(outcome.output) if outcome.output.strip() else [], "", []
    if outcome.diff:
        changes = list(numbered(outcome.diff))
        note = " ".join(f"{sign}{sum(text.startswith(sign) for _, text in changes)}" for sign in SIGNS)
        rows = [
            cut(styled(f"  {number:>4} ", "dim") + changed(text[:width]), width) for number, text in changes[:DIFF_ROWS]
        ]
        rows += [styled(f"       … {count(len(changes) - DIFF_ROWS, 'more line')}", "dim")] * (len(changes) > DIFF_ROWS)
    elif item.by == "user":
        rows = [row for text in lines for row in fold(styled(text), width, GUTTER, GUTTER)]
    elif tool and tool.kind == "read" and not tool.resumable:  # a person's or a subagent's answer is shown
        note = count(len(lines), "line") if lines else ""
    else:
        if (hidden := len(lines) - HEAD_ROWS - TAIL_ROWS) > 1:
            lines[HEAD_ROWS:-TAIL_ROWS] = [f"… {count(hidden, 'more line')}"]
        rows = [_output_row(text, width) for text in lines]
    note = "in the background" if outcome.job else f"exit code {outcome.code}" if outcome.code and not problem else note
    why = paragraph(line(problem, 400), width, "red", styled("  └ ", "dim")) if problem else []
    return [title(item, mark, width, note), *(() if quiet and item.by != "user" else rows), *why]


def _output_row(text: str, width: int) -> Text:
    return cut(GUTTER + styled(text[: width + 1], "dim"), width)


def numbered(diff: str) -> Iterator[tuple[str, str]]:
    """The lines of a unified diff, each with its number in the old file if it is taken out, else in the new."""
    old = new = None
    for text in split(diff):
        if hunk := HUNK.match(text):
            if old is not None:
                yield "⋮", ""
            old, new = int(hunk[1]), int(hunk[2])
        elif old is not None and new is not None and not text.startswith("\\"):
            yield str(old if text.startswith("-") else new), text
            old, new = old + (not text.startswith("+")), new + (not text.startswith("-"))


def changed(text: str) -> Text:
    return styled(f"{text[:1]} {text[1:]}", SIGNS.get(text[:1], "dim"))
