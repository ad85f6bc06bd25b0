"""An action as an editor's tool call: when it is proposed, when it needs permission, and when it has ended."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress

from acp import schema

from runtime.adapters.environments import files
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.tools.edits import MAX_FILE_BYTES
from runtime.app.export.markdown import fenced, inline
from runtime.core.state import OpenAction, State
from runtime.schemas import events as ev
from runtime.schemas.actions import Action, Outcome
from runtime.view.transcript import result
from runtime.view.wording import describe, line, subject, visible

Content = schema.ContentToolCallContent | schema.FileEditToolCallContent
TITLE_CHARS = 200
KINDS: dict[str, schema.ToolKind] = {
    "grep": "search", "glob": "search", "recall": "search", "delegate": "think", "ask_user": "other",
}  # fmt: skip
DECLARED: dict[str, schema.ToolKind] = {"read": "read", "write": "edit", "execute": "execute"}
HUNK = re.compile(r"^@@ -(\d+)(?:,\d+)? \+(\d+).*\n", re.MULTILINE)


def proposed(item: OpenAction, state: State) -> schema.ToolCallStart:
    action, tool = item.action, state.setup.tool(item.action.tool)
    kind = KINDS.get(action.tool) or (DECLARED[tool.kind] if tool and not tool.external else "other")
    offset = action.arguments.get("offset") if action.tool == "read_file" else None
    return schema.ToolCallStart(
        tool_call_id=str(item.id), title=_title(action), name=action.tool, kind=kind, status="pending",
        locations=_locations(action, state, offset), raw_input=action.arguments,
    )  # fmt: skip


def asked(item: OpenAction, about: OpenAction, question: ev.UserAsked, state: State) -> schema.ToolCallUpdate:
    """All of what will run, since a title is cut short; and why it asks. It may be `about` a subagent's action."""
    call = schema.ToolCallUpdate(**proposed(item, state).model_dump(exclude={"session_update"}))
    change, exact = _change(about, state), describe(about.action)
    if item.stage != "proposed":  # the question's text holds the action and the reason
        call.title, texts = line(question.text, TITLE_CHARS), [fenced(visible(question.text))]
    else:
        # An editor shows a diff as it is, so one with marks that hide or reorder text is spelled out too.
        plain = change and not about.action.arguments.get("all") and visible(exact) == exact
        texts = [*([] if plain else [fenced(visible(exact))]), f"Why it asks: {inline(question.text)}"]
    call.content = [*([change] if change else []), *map(_text, texts)]
    return call


def running(action: int, output: str = "") -> schema.ToolCallProgress:
    content = [_text(fenced(output))] if output.strip() else []
    return schema.ToolCallProgress(tool_call_id=str(action), status="in_progress", content=[*content])


def ended(item: OpenAction, state: State) -> schema.ToolCallProgress:
    outcome = item.outcome or Outcome()
    failed = bool(outcome.code or outcome.error or outcome.ended)
    paths = _paths(item.action, state)
    hunks = list(_hunks(outcome.diff, paths[0])) if paths else []
    texts = ["" if hunks else fenced(outcome.output), fenced(outcome.error or result(outcome)) if failed else ""]
    content: list[Content] = [*(diff for _, diff in hunks), *map(_text, filter(None, texts))]
    return schema.ToolCallProgress(
        tool_call_id=str(item.id), title=_title(item.action), status="failed" if failed else "completed",
        content=[*content], locations=_locations(item.action, state, hunks[0][0]) if hunks else None,
        raw_output=None if outcome.code is None else {"exit_code": outcome.code},
    )  # fmt: skip


def _title(action: Action) -> str:
    if action.tool == "bash":
        return line(str(action.arguments.get("command", "")).strip().replace("\n", " ⏎ "), TITLE_CHARS) or "bash"
    return line(f"{action.tool} {subject(action)}", TITLE_CHARS)


def _text(markdown: str) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=schema.TextContentBlock(text=markdown))


def _paths(action: Action, state: State) -> list[str]:
    tool = state.setup.tool(action.tool)
    named = (action.arguments.get(name) for name in (tool.paths if tool and action.tool != "glob" else ()))
    return [posixpath.normpath(posixpath.join(state.setup.workspace, path)) for path in named if isinstance(path, str)]


def _locations(action: Action, state: State, number: object) -> list[schema.ToolCallLocation]:
    number = number if type(number) is int and 0 < number < 2**31 else None
    return [schema.ToolCallLocation(path=path, line=number) for path in _paths(action, state)]


def _change(item: OpenAction, state: State) -> schema.FileEditToolCallContent | None:
    match item.action:
        case Action("edit_file", {"path": str(), "old": str(old), "new": str(new)}):
            return schema.FileEditToolCallContent(path=_paths(item.action, state)[0], old_text=old, new_text=new)
        case Action("write_file", {"path": str(), "content": str(new)}):
            [path], held = _paths(item.action, state), None
            if state.setup.workspace == state.config.environment.cwd:  # or the file is in a container
                with suppress(OSError, ValueError):
                    held = Secrets(state.config).mask(files.read(path, MAX_FILE_BYTES)).decode(errors="replace")
            return schema.FileEditToolCallContent(path=path, old_text=held, new_text=new)
    return None


def _hunks(diff: str, path: str) -> Iterator[tuple[int, schema.FileEditToolCallContent]]:
    """The log holds a unified diff, and the protocol takes the texts before and after. Each comes with its line."""
    parts = HUNK.split(diff)[1:]
    for old_start, new_start, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        rows = body.split("\n")[:-1]
        old, new = ("".join(f"{row[1:]}\n" for row in rows if row[:1] in (" ", sign)) for sign in "-+")
        context = next((at for at, row in enumerate(rows) if not row.startswith(" ")), 0)
        change = schema.FileEditToolCallContent(path=path, old_text=None if old_start == "0" else old, new_text=new)
        yield int(new_start) + context, change
