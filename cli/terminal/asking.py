"""How a question looks. An approval shows all that its action will do."""

import posixpath
from contextlib import suppress
from typing import NamedTuple

import anyio
from rich.text import Text

from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.tools.edits import edited, rewritten, unified_diff
from runtime.app.run import Run
from runtime.cli import questions
from runtime.cli.terminal.cards import changed, numbered
from runtime.cli.terminal.paint import fold, paragraph, split, styled, wrap
from runtime.core.policies.paths import is_secret, shown
from runtime.core.state import OpenAction, State
from runtime.errors import ToolError
from runtime.schemas.actions import Action
from runtime.view.wording import describe

LONG_ROWS = 12
COMPARED_BYTES, PATIENCE_SECONDS = 1_000_000, 2
TEXTS = {"edit_file": {"old": "-", "new": "+"}, "write_file": {"content": "+"}}
FOLDED = styled("↪ ", "dim")
BAR = styled("┃ ", "yellow")


class Preview(NamedTuple):
    """What an approval shows that is not in the run's state."""

    item: OpenAction | None = None
    diff: str = ""


async def preview(run: Run) -> Preview:
    if (item := await questions.subject(run)) is None or not _texts(item.action):
        return Preview(item)
    with suppress(OSError, ToolError, ValueError), anyio.move_on_after(PATIENCE_SECONDS):
        return Preview(item, await _diff(run, item.action))
    return Preview(item)


def question(state: State, seen: Preview, width: int) -> tuple[list[Text], list[Text]]:
    """What is asked, in full; and how to answer. Every row has the bar, so no text can pass for another prompt."""
    asked, own, room = state.question, questions.asked_about(state), width - len(BAR)
    if asked is None:
        return [], []
    if own and (item := seen.item):
        body, later = _exactly(item.action, room, seen.diff), questions.followers(state, own)
        size = f" It is {len(body):,} rows long." if len(body) >= LONG_ROWS else ""
        ask = [
            Text(),
            *wrap(styled(f"Allow {'the first of these' if later else 'this'}?", "bold") + styled(size), room),
        ]
        if own.pause:
            body[:0] = paragraph(f"Subagent {own.action.arguments.get('agent')} asks:", room, "dim", "")
        why = item.verdict.reason if own.pause and item.verdict else asked.text
        body += paragraph(why, room, "", styled("Why it asks: ", "dim"))
        if later:
            body += [Text(), styled("After it:", "dim")]
            body += [row for other in later for row in _exactly(other.action, room)]
    elif asked.kind == "approval":  # its text is all that is known of it
        body = [row for text in split(asked.text) for row in fold(styled(text, "bold"), room, "  ", FOLDED)]
        ask = [styled("Allow this?", "bold")]
    else:
        body, ask = paragraph(asked.text, room, "bold", ""), []
    choices = questions.choices(state, questions.grants(seen.item) if seen.item else ())
    widest = max((len(key) for key, _ in choices), default=0)
    for key, meaning in choices:
        ask += wrap(styled(meaning), room, styled(f"  {key:<{widest}}  ", "bold cyan"))
    return [BAR + row for row in body], [BAR + row for row in ask]


def _texts(action: Action) -> dict[str, str]:
    """The arguments that hold a file's text, each with its sign."""
    signs = TEXTS.get(action.tool, {})
    return signs if all(isinstance(action.arguments.get(name), str) for name in ("path", *signs)) else {}


async def _diff(run: Run, action: Action) -> str:
    """Against the file as it is now. There is none for a file of secrets, or a very large one."""
    arguments, place = action.arguments, run.environment
    (real,) = await place.resolve([posixpath.join(place.workspace, arguments["path"])])
    if any(is_secret(shown(path, place.workspace)) for path in (arguments["path"], real)):
        return ""
    if len(before := await place.read(real, COMPARED_BYTES + 1)) > COMPARED_BYTES:
        return ""
    if action.tool == "write_file":
        after = rewritten(before, arguments["content"])
    else:
        after, _ = edited(before, arguments["old"], arguments["new"], bool(arguments.get("all")))
    mask = Secrets(run.state.config).mask
    return await anyio.to_thread.run_sync(unified_diff, "", mask(before), mask(after), abandon_on_cancel=True)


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
