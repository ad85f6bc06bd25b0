"""The tools that read, write and edit one file."""

from typing import Annotated

import anyio
from msgspec import Meta
from msgspec.structs import replace

from runtime.adapters.tools.context import Context
from runtime.adapters.tools.filesystem import formats, guards
from runtime.adapters.tools.filesystem.changes import Change, after_edit, after_write
from runtime.adapters.tools.filesystem.edits import MAX_FILE_BYTES, lines_of, places
from runtime.adapters.tools.images import BadImage, store_image
from runtime.adapters.tools.tool import tool
from runtime.core.text import clip
from runtime.errors import ToolError
from runtime.schemas.actions import Outcome
from runtime.schemas.config import Count

PAGE_LINES = 2000


@tool("read", paths=["path"])
async def read_file(
    context: Context, path: str, offset: Count = 1, limit: Annotated[int, Meta(ge=1)] = PAGE_LINES
) -> Outcome:
    """Read text as numbered lines, {output_limit} bytes at a time; a notebook as cells; or an image. Up to 20 MB.

    Args:
        offset: The first line.
        limit: The most lines.
    """
    real = await context.resolve(path)
    try:
        content = await context.environment.read(real, MAX_FILE_BYTES + 1)
    except IsADirectoryError:
        raise ToolError(f"{path} is a folder. `glob` lists files.") from None
    except FileNotFoundError:
        raise await guards.missing(context, path, real) from None
    whole = len(content) <= MAX_FILE_BYTES
    seen = {real: guards.digest(content)} if whole else {}
    view = formats.view(real, content, context.secrets.mask)
    if problem := formats.encoding_problem(view.text):
        raise ToolError(f"{path} cannot be read. {problem}")
    if formats.is_binary(view.text):
        if not whole:
            raise ToolError(f"{path} is binary, and over {MAX_FILE_BYTES:,} bytes. Use bash.")
        try:
            image = await store_image(context.archive.blobs, content)
        except BadImage as error:
            raise ToolError(f"{path} ({len(content):,} bytes) is not UTF-8 text, and {error}. Use bash.") from None
        return Outcome(f"{path} is an image, which follows.", images=(image,), files=seen)
    lines = lines_of(context.secrets.mask(view.text))
    if not whole and len(lines) > 1:
        lines.pop()  # it may have been cut short
    page = _page(lines, max(offset, 1), limit, context.state.config.tools.output_limit)
    beyond = "" if whole else f"[Only the first {MAX_FILE_BYTES:,} bytes are counted. Use bash for the rest.]"
    return Outcome("\n".join(filter(None, [view.guide, page, beyond])), files=seen)


@tool("write", paths=["path"])
async def write_file(context: Context, path: str, content: str) -> Outcome:
    """Create a file, with any missing folders, or replace all of one. To change only a part, edit it instead."""
    if path.endswith("/"):
        raise ToolError(f"{path} names a folder. Name a file in it, and the folder is made too.")
    real = await context.resolve(path)
    before = await guards.current(context, path, real)
    guards.check_masks(context, content, before)
    after = after_write(real, before or b"", content)
    if before is None:
        return await _save(context, path, Change("", real, b"", after), f"Created {path}.")
    spill, told = await guards.keep(context, guards.check_discard(context, path, real, before))
    return replace(
        await _save(context, path, Change(real, real, before, after), f"Replaced {path}.{told}"), spill=spill
    )


@tool("write", paths=["path"])
async def edit_file(context: Context, path: str, old: str, new: str, all: bool = False) -> Outcome:
    """Replace exact text in a file of up to 20 MB. Everything else stays as it is, line endings too.

    Args:
        old: Copied exactly, without line numbers, and long enough to be unique in the file.
        all: Replace every occurrence.
    """
    real = await context.resolve(path)
    if (before := await guards.current(context, path, real)) is None:
        raise await guards.missing(context, path, real)
    guards.check_masks(context, new, before)
    stale = guards.is_stale(context, real, before)
    async with guards.explained(context, path, real, stale):
        after, lines = after_edit(real, before, old, new, all, context.secrets.mask)
        if stale and len(lines) > 1:
            raise ToolError("Read it again before you replace text in several places.")
    count = f"{len(lines)} places in " if len(lines) > 1 else ""
    report = f"Edited {count}{path}, at {places(lines)}."
    outcome = await _save(context, path, Change(real, real, before, after), report)
    if stale:
        return replace(outcome, output=f"{report} It {guards.STALE_KEPT}", files={real: context.files[real]})
    return outcome


def _page(lines: list[str], first: int, limit: int, budget: int) -> str:
    if not lines:
        return "[The file is empty.]"
    if first > len(lines):
        raise ToolError(f"There is no line {first}: the last is {len(lines)}.")
    page: list[str] = []
    room = budget
    for number, line in enumerate(lines[first - 1 : first - 1 + limit], first):
        row = f"{number}\t{clip(line, budget // 4, ' of this line')}"
        room -= len(row.encode()) + 1
        if room < 0 and page:
            break
        page.append(row)
    if (last := first + len(page) - 1) < len(lines):
        page.append(f"[Lines {first}-{last} of {len(lines)}. Go on with offset={last + 1}.]")
    return "\n".join(page)


async def _save(context: Context, path: str, change: Change, report: str) -> Outcome:
    diff = ""
    if not (change.before and context.restriction(path, change.target)):
        diff = await anyio.to_thread.run_sync(change.diff, context.environment.workspace, context.secrets.mask)
    with anyio.CancelScope(shield=True):  # once it has begun, the outcome must say what became of it
        await context.environment.write(change.target, change.after)
    return Outcome(report, files={change.target: guards.digest(change.after)}, diff=diff)
