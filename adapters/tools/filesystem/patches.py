"""The `apply_patch` tool."""

import posixpath

import anyio

from runtime.adapters.tools.context import Context
from runtime.adapters.tools.filesystem import guards
from runtime.adapters.tools.filesystem.changes import Change, PatchPlan
from runtime.adapters.tools.filesystem.transaction import Transaction
from runtime.adapters.tools.tool import tool
from runtime.core.patch_format import Section, parse, paths_of
from runtime.errors import ToolError
from runtime.schemas.actions import Outcome

LETTERS = {"Add": "A", "Update": "M", "Delete": "D"}
GONE = ""
"""In place of a hash, for a file that was deleted or moved away."""


@tool("write", paths=["patch"])
async def apply_patch(context: Context, patch: str) -> Outcome:
    """Edit files, all or none, each up to 20 MB. Give 3 lines of context around a change, and hunks in file order.

    *** Begin Patch
    *** Add File: a
    +line
    *** Delete File: b
    *** Update File: c
    *** Move to: d (optional)
    @@ a line above the hunk (optional)
     context
    -old
    +new
    *** End Patch
    """
    try:
        sections = parse(patch)
        reals = {path: await context.resolve(path) for path in paths_of(patch)}
        before = {real: await guards.current(context, path, real) for path, real in reals.items()}
        stale = {real: context.files[real] for real, held in before.items() if guards.is_stale(context, real, held)}
        plan, notes, unread = PatchPlan(reals, before, context.secrets.mask), list[str](), dict[str, bytes]()
        for section in sections:
            real = reals[section.path]
            if section.operation != "Update" and (held := before[real]) is not None:
                unread[section.path] = guards.check_discard(context, section.path, real, held)
            notes += await _add(context, plan, section, reals, real in stale)
            if real in stale and section.move_to:
                stale[reals[section.move_to]] = stale.pop(real)
    except ToolError as error:
        raise ToolError(f"apply_patch verification failed: {error}\nNo file was changed.") from None

    kept = (f"==> {path} <==\n".encode() + content for path, content in unread.items() if content)
    spill, told = await guards.keep(context, b"\n".join(kept))
    diff = await anyio.to_thread.run_sync(_diff, context, sections, plan.changes)
    await Transaction(context.environment).commit(before, plan.contents, _origins(plan.changes, before))
    listed = (f"{LETTERS[section.operation]} {section.move_to or section.path}" for section in sections)
    report = "\n".join(["Success. Updated the following files:", *listed, *notes, told.strip()]).rstrip()
    files = {real: GONE if held is None else guards.digest(held) for real, held in plan.contents.items()}
    return Outcome(report, files=files | stale, diff=diff, spill=spill)


async def _add(context: Context, plan: PatchPlan, section: Section, reals: dict[str, str], stale: bool) -> list[str]:
    """Checks a section, and adds it to the plan. Returns notes for the model."""
    path, real = section.path, reals[section.path]
    if section.operation != "Add" and plan.contents[real] is None:
        raise await guards.missing(context, path, real)
    if section.operation == "Delete" or section.move_to:
        await _refuse_link(context, path, real)
    if section.move_to and (found := context.restriction(path, real)):
        raise ToolError(f"A patch cannot move a file that may not be read freely: {found.reason}.")
    added = (line for hunk in section.hunks for line in hunk.lines if line[0] == "+")
    guards.check_masks(context, "\n".join([section.content, *added]), plan.contents[real])
    try:
        async with guards.explained(context, path, real, stale):
            notes = await anyio.to_thread.run_sync(plan.add, section, stale, abandon_on_cancel=True)
    except ToolError as error:
        raise ToolError(f"{path}: {error}") from None
    notes = [] if context.restriction(path, real) else [f"{path}: {note}" for note in notes]
    return [*notes, f"{path} {guards.STALE_KEPT}"] if stale else notes


async def _refuse_link(context: Context, path: str, real: str) -> None:
    """Refuses to remove a link, whose target was judged, and would go in its place."""
    folder, name = posixpath.split(posixpath.join(context.environment.workspace, path))
    (parent,) = await context.environment.resolve([folder])
    if posixpath.join(parent, name) != real:
        raise ToolError(f"{path} is a link. Delete or move it with bash.")


def _origins(changes: list[Change], before: dict[str, bytes | None]) -> dict[str, str]:
    """Returns, for each file that is moved, the path that it had before the patch."""
    origins = {real: real for real, held in before.items() if held is not None}
    for change in changes:
        if origin := origins.pop(change.source, None):
            origins[change.target] = origin
    return origins


def _diff(context: Context, sections: list[Section], changes: list[Change]) -> str:
    return "".join(
        change.diff(
            context.environment.workspace, context.secrets.mask,
            hidden=bool(change.before and context.restriction(section.path, change.source)),
        )
        for section, change in zip(sections, changes, strict=True)
    )  # fmt: skip
