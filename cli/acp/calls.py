"""An action as an editor's tool call: when it is proposed, when it needs permission, and when it has ended."""

import posixpath
from collections.abc import Iterator, Sequence

from acp import schema
from msgspec.structs import replace

from runtime.app.export.markdown import fenced, inline
from runtime.core.patch_format import named_paths
from runtime.schemas.actions import Action, Outcome, PlanStep
from runtime.schemas.updates import ActionItem, Question
from runtime.view.diffs import FileDiff, files_of
from runtime.view.wording import brief, describe, line, subject, visible

Content = schema.ContentToolCallContent | schema.FileEditToolCallContent
TITLE_CHARS = 200
KINDS: dict[str, schema.ToolKind] = {
    "grep": "search", "glob": "search", "recall": "search", "delegate": "think", "ask_user": "other",
    "web_fetch": "fetch", "update_plan": "think", "propose_plan": "switch_mode",
}  # fmt: skip
DECLARED: dict[str, schema.ToolKind] = {"read": "read", "write": "edit", "execute": "execute"}


def proposed(item: ActionItem, workspace: str) -> schema.ToolCallStart:
    """Returns the announcement of a call."""
    action, tool = item.action, item.tool
    kind = KINDS.get(action.tool) or (DECLARED[tool.kind] if tool and not tool.external else "other")
    offset = action.arguments.get("offset") if action.tool == "read_file" else None
    return schema.ToolCallStart(
        tool_call_id=str(item.id), title=_title(brief(action, tool)), name=action.tool, kind=kind, status="pending",
        locations=_locations(item, workspace, offset), raw_input=action.arguments,
    )  # fmt: skip


def asked(item: ActionItem, question: Question, workspace: str) -> schema.ToolCallUpdate:
    """Returns the call for a permission request: the whole action, since a title is truncated, and why it asks."""
    if question.subject and not question.subagent:
        item = replace(item, action=question.subject)
    call = schema.ToolCallUpdate(**proposed(item, workspace).model_dump(exclude={"session_update"}))
    changes, subject = _changes(question, workspace), question.subject
    if question.kind == "plan":
        call.title, texts = "Build this plan?", [visible(question.text)]
    elif question.subagent or subject is None:  # the question's text holds the action and the reason
        call.title, texts = line(question.text, TITLE_CHARS), [fenced(visible(question.text))]
    else:
        # An editor shows a diff as it is, so one with marks that hide or reorder text is spelled out too.
        exact = describe(subject)
        plain = changes and not subject.arguments.get("all") and visible(exact) == exact
        texts = [*([] if plain else [fenced(visible(exact))]), f"Why it asks: {inline(question.text)}"]
        texts[:0] = _moves(question.preview.diff if question.preview else "")
    call.content = [*changes, *map(_text, texts)]
    return call


def running(action: int, output: str = "") -> schema.ToolCallProgress:
    """Returns the update for a call in progress, with its latest output."""
    content = [_text(fenced(output))] if output.strip() else []
    return schema.ToolCallProgress(tool_call_id=str(action), status="in_progress", content=[*content])


def ended(item: ActionItem, workspace: str) -> schema.ToolCallProgress:
    """Returns the final update of a call: its status, and its output or diff."""
    outcome = item.outcome or Outcome()
    failed = bool(outcome.code or outcome.error or outcome.ended)
    paths = _paths(item, workspace)
    named = paths[0] if len(paths) == 1 else ""
    hunks = [hunk for file in files_of(outcome.diff) for hunk in _hunks(file, workspace, named)] if paths else []
    texts = _moves(outcome.diff) if hunks else [fenced(outcome.output)]
    texts.append(fenced(outcome.error or item.result) if failed else "")
    content: list[Content] = [*(diff for _, diff in hunks), *map(_text, filter(None, texts))]
    return schema.ToolCallProgress(
        tool_call_id=str(item.id), title=_title(brief(item.action, item.tool)),
        status="failed" if failed else "completed",
        content=[*content], locations=_locations(item, workspace, hunks[0][0]) if hunks and named else None,
        raw_output=None if outcome.code is None else {"exit_code": outcome.code},
    )  # fmt: skip


def plan(checklist: Sequence[PlanStep]) -> schema.AgentPlanUpdate:
    """Returns the model's checklist as the editor's plan."""
    entries = [
        schema.PlanEntry(content=visible(each.step), priority="medium", status=each.status) for each in checklist
    ]
    return schema.AgentPlanUpdate(entries=entries)


def _title(action: Action) -> str:
    if action.tool == "bash":
        return line(str(action.arguments.get("command", "")).strip().replace("\n", " ⏎ "), TITLE_CHARS) or "bash"
    return line(f"{action.tool} {subject(action)}", TITLE_CHARS)


def _text(markdown: str) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=schema.TextContentBlock(text=markdown))


def _paths(item: ActionItem, workspace: str) -> list[str]:
    return [_absolute(path, workspace) for path in named_paths(item.action, item.tool) if path != "."]


def _absolute(path: str, workspace: str) -> str:
    return posixpath.normpath(posixpath.join(workspace, path))


def _locations(item: ActionItem, workspace: str, number: object) -> list[schema.ToolCallLocation]:
    number = number if type(number) is int and 0 < number < 2**31 else None
    return [schema.ToolCallLocation(path=path, line=number) for path in _paths(item, workspace)]


def _changes(question: Question, workspace: str) -> list[schema.FileEditToolCallContent]:
    match question.subject:
        case Action("edit_file", {"path": str(path), "old": str(old), "new": str(new)}):
            return [schema.FileEditToolCallContent(path=_absolute(path, workspace), old_text=old, new_text=new)]
        case Action("write_file", {"path": str(path), "content": str(new)}):
            before = question.preview.before if question.preview else None
            return [schema.FileEditToolCallContent(path=_absolute(path, workspace), old_text=before, new_text=new)]
        case Action("apply_patch") if question.preview:
            return [change for file in files_of(question.preview.diff) for _, change in _hunks(file, workspace)]
    return []


def _moves(diff: str) -> list[str]:
    """Returns the names of the files that hunks alone do not account for: those moved, deleted, or with no lines."""
    titles = [file.title for file in files_of(diff) if not file.hunks or file.old not in ("", file.new)]
    return [fenced(visible("\n".join(titles)))] if titles else []


def _hunks(file: FileDiff, workspace: str, path: str = "") -> Iterator[tuple[int, schema.FileEditToolCallContent]]:
    """Yields each hunk of a file as its line number, and the texts before and after."""
    path = path or _absolute(file.new or file.old, workspace)
    for old_start, new_start, rows in file.hunks:
        old, new = ("".join(f"{row[1:]}\n" for row in rows if row[0] in (" ", sign)) for sign in "-+")
        context = next((at for at, row in enumerate(rows) if not row.startswith(" ")), 0)
        change = schema.FileEditToolCallContent(path=path, old_text=old if old_start else None, new_text=new)
        yield new_start + context, change
