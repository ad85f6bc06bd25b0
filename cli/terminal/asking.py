"""How a question looks. An approval shows all that its action will do."""

from rich.text import Text

from runtime.cli import questions
from runtime.cli.terminal.cards import changed, numbered
from runtime.cli.terminal.paint import fold, paragraph, split, styled, wrap
from runtime.schemas.actions import Action
from runtime.schemas.updates import Question
from runtime.view.wording import describe

LONG_ROWS = 12
TEXTS = {"edit_file": {"old": "-", "new": "+"}, "write_file": {"content": "+"}}
FOLDED = styled("↪ ", "dim")
BAR = styled("┃ ", "yellow")


def question(asked: Question, width: int) -> tuple[list[Text], list[Text]]:
    """Returns what is asked, in full, and how to answer. Every row has the bar, so no text can pass for a prompt."""
    room = width - len(BAR)
    if asked.subject:
        body = _exactly(asked.subject, room, asked.preview.diff if asked.preview else "")
        size = f" It is {len(body):,} rows long." if len(body) >= LONG_ROWS else ""
        heading = styled("Allow the first of these?" if asked.later else "Allow this?", "bold")
        ask = [Text(), *wrap(heading + styled(size), room)]
        if asked.subagent:
            body[:0] = paragraph(f"Subagent {asked.subagent} asks:", room, "dim", "")
        body += paragraph(asked.reason, room, "", styled("Why it asks: ", "dim"))
        if asked.later:
            body += [Text(), styled("After it:", "dim")]
            body += [row for action in asked.later for row in _exactly(action, room)]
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
    """The arguments that hold a file's text, each with its sign."""
    signs = TEXTS.get(action.tool, {})
    return signs if all(isinstance(action.arguments.get(name), str) for name in ("path", *signs)) else {}


def _exactly(action: Action, width: int, diff: str = "") -> list[Text]:
    """All of an action, with nothing folded away."""
    texts = _texts(action)
    heading = describe(Action(action.tool, {key: value for key, value in action.arguments.items() if key not in texts}))
    lead, heading = ("$ ", heading.removeprefix("$ ")) if action.tool == "bash" else ("● ", heading)
    rows = [
        row
        for at, text in enumerate(heading.split("\n"))
        for row in fold(styled(text, "bold"), width, "  " if at else lead, FOLDED)
    ]
    changes = [(f"{number:>4} ", text) for number, text in numbered(diff)]
    changes = changes or [("", sign + text) for name, sign in texts.items() for text in split(action.arguments[name])]
    for number, text in changes:
        rows += fold(changed(text), width, styled(f"  {number}", "dim"), Text(" " * len(number)) + FOLDED)
    return rows
