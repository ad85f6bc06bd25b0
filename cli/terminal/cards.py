"""How an action looks: while it runs, when it has ended, and when it waits for approval."""

import difflib
import re
from collections.abc import Iterator, Sequence

from rich.text import Text

from runtime.adapters.wording import describe
from runtime.cli import questions
from runtime.cli.terminal.paint import cut, fold, paragraph, split, styled, wrap
from runtime.cli.text import count, line
from runtime.core.state import OpenAction, State
from runtime.schemas.actions import Action, Outcome

HEAD_ROWS, TAIL_ROWS, LIVE_ROWS, DIFF_ROWS = 2, 4, 5, 40
LONG_ROWS = 12
SUBJECTS = "pattern", "path", "question", "query", "agent", "task"
HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
SIGNS = {"+": "green", "-": "red"}
GUTTER = styled("  │ ", "dim")
FOLDED = styled("↪ ", "dim")
BAR = styled("┃ ", "yellow")


def title(item: OpenAction, mark: Text, width: int, note: str = "") -> Text:
    """One line, whatever the arguments."""
    tool, arguments = item.action.tool, item.action.arguments
    if tool == "bash":
        first, *more = split(str(arguments.get("command", "")).strip())
        name, subject = {"user": "!", "check": "check"}.get(item.by, "$"), first
        note = ", ".join(filter(None, [f"+{count(len(more), 'line')}" if more else "", note]))
    else:
        named = [str(arguments[key]) for key in SUBJECTS if arguments.get(key)]
        name, subject = tool, " ".join(named) or describe(item.action).removeprefix(tool)
    ending = styled(note and f"  {note}", "dim")
    start = Text.assemble(mark, " ", styled(line(name, width), "bold"), " ", styled(line(subject, width)))
    return cut(cut(start, width - ending.cell_len) + ending, width)


def running(item: OpenAction, output: str, width: int) -> list[Text]:
    tail = split(output)[-LIVE_ROWS:] if output else []
    return [title(item, styled("○", "cyan"), width), *(_output_row(text, width) for text in tail)]


def ended(item: OpenAction, state: State, width: int, quiet: bool = False) -> list[Text]:
    outcome, tool = item.outcome or Outcome(), state.setup.tool(item.action.tool)
    problem = "It was cut off by a crash. The model is told that it may have run." * (outcome.ended == "unknown")
    problem = problem or outcome.error
    mark = styled("✗", "red") if problem or outcome.code else styled("●", "green")
    lines, note, rows = split(outcome.output) if outcome.output.strip() else [], "", []
    if outcome.diff:
        changes = list(_numbered(outcome.diff))
        note = " ".join(f"{sign}{sum(text.startswith(sign) for _, text in changes)}" for sign in SIGNS)
        rows = [
            cut(styled(f"  {number:>4} ", "dim") + _change(text[:width]), width) for number, text in changes[:DIFF_ROWS]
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


def question(state: State, width: int) -> tuple[list[Text], list[Text]]:
    """What is asked, in full; and how to answer. Every row has the bar, so no text can pass for another prompt."""
    asked, item, room = state.question, questions.asked_about(state), width - len(BAR)
    if asked is None:
        return [], []
    if asked.kind == "approval" and item and item.stage == "proposed":
        body, later = _exactly(item.action, room), questions.followers(state, item)
        size = f" It is {len(body):,} rows long." if len(body) >= LONG_ROWS else ""
        ask = wrap(styled(f"Allow {'the first of these' if later else 'this'}?", "bold") + styled(size), room)
        body += paragraph(asked.text, room, "", styled("Why it asks: ", "dim"))
        if later:
            body += [
                Text(),
                styled("After it:", "dim"),
                *(row for other in later for row in _exactly(other.action, room)),
            ]
        body.append(Text())
    elif asked.kind == "approval":  # a subagent's, whose text holds the action and the reason
        body = [row for text in split(asked.text) for row in fold(styled(text, "bold"), room, "  ", FOLDED)]
        ask = [styled("Allow this?", "bold")]
    else:
        body, ask = paragraph(asked.text, room, "bold", ""), []
    choices = questions.choices(state)
    widest = max((len(key) for key, _ in choices), default=0)
    for key, meaning in choices:
        ask += wrap(styled(meaning), room, styled(f"  {key:<{widest}}  ", "bold cyan"))
    return [BAR + row for row in body], [BAR + row for row in ask]


def _exactly(action: Action, width: int) -> list[Text]:
    """All of an action, with nothing folded away. An edit is shown as its change."""
    texts = {"edit_file": ("old", "new"), "write_file": ("content",)}.get(action.tool, ())
    if not all(isinstance(action.arguments.get(name), str) for name in texts):
        texts = ()
    rest = Action(action.tool, {name: value for name, value in action.arguments.items() if name not in texts})
    heading = describe(rest)
    lead, heading = ("$ ", heading.removeprefix("$ ")) if action.tool == "bash" else ("● ", heading)
    rows = [
        row
        for at, text in enumerate(heading.split("\n"))
        for row in fold(styled(text, "bold"), width, "  " if at else lead, FOLDED)
    ]
    if texts == ("content",):
        changes = [f"+{text}" for text in split(action.arguments["content"])]
    else:
        changes = list(_difference(*(action.arguments[name].split("\n") for name in texts))) if texts else []
    return rows + [row for text in changes for row in fold(_change(text), width, "  ", FOLDED)]


def _difference(old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    for kind, old_start, old_end, new_start, new_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        yield from (f"{' ' if kind == 'equal' else '-'}{text}" for text in old[old_start:old_end])
        yield from (f"+{text}" for text in new[new_start:new_end] if kind != "equal")


def _numbered(diff: str) -> Iterator[tuple[str, str]]:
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


def _change(text: str) -> Text:
    return styled(f"{text[:1]} {text[1:]}", SIGNS.get(text[:1], "dim"))


def _output_row(text: str, width: int) -> Text:
    return cut(GUTTER + styled(text[: width + 1], "dim"), width)
