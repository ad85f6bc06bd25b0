"""Draws actions while they run, and when they have ended."""

from collections.abc import Sequence

from rich.text import Text

from runtime.cli.terminal import diffs
from runtime.cli.terminal.paint import cut, fold, paragraph, split, styled
from runtime.core.state import OpenAction
from runtime.schemas.actions import Outcome, PlanStep
from runtime.schemas.updates import ActionItem
from runtime.view.wording import brief, count, line, subject

HEAD_ROWS, TAIL_ROWS, LIVE_ROWS, DIFF_ROWS = 2, 4, 5, 40
GUTTER = styled("  │ ", "dim")
STEP_STYLES = {"pending": ("☐", ""), "in_progress": ("▸", "bold cyan"), "completed": ("✔", "dim")}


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
        changes = diffs.numbered(outcome.diff, item.action.tool == "apply_patch")
        note = diffs.tally(changes)
        rows = [cut(margin + text, width) for margin, text in diffs.coloured(changes[:DIFF_ROWS])]
        if len(changes) > DIFF_ROWS:
            rows.append(styled(f"       … {count(len(changes) - DIFF_ROWS, 'more line')}; /diff shows all", "dim"))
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
