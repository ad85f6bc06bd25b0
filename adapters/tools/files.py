"""The tools that read, write and edit one file."""

import hashlib
from typing import Annotated

import anyio
from msgspec import Meta

from runtime.adapters.tools.context import Context, refuse_masks
from runtime.adapters.tools.edits import MAX_FILE_BYTES, edited, lines_of, places, rewritten, unified_diff
from runtime.adapters.tools.images import BadImage, store_image
from runtime.adapters.tools.output import spill_id
from runtime.adapters.tools.tool import tool
from runtime.core.policies.paths import is_secret, shown
from runtime.core.text import clip
from runtime.errors import ToolError
from runtime.schemas.actions import Outcome
from runtime.schemas.config import Count

PAGE_LINES = 2000
BINARY_SAMPLE_BYTES = 8000


@tool("read", paths=["path"])
async def read_file(
    context: Context, path: str, offset: Count = 1, limit: Annotated[int, Meta(ge=1)] = PAGE_LINES
) -> Outcome:
    """Read a text file, with a number and a tab before each line; or look at an image (PNG, JPEG, GIF, WebP, BMP).

    Args:
        offset: The first line.
        limit: How many lines at most.
    """
    real = await context.resolve(path)
    try:
        content = await context.environment.read(real, MAX_FILE_BYTES + 1)
    except IsADirectoryError:
        raise ToolError(f"{path} is a folder. `glob` lists files.") from None
    whole = len(content) <= MAX_FILE_BYTES
    seen = {real: digest(content)} if whole else {}
    if 0 in content[:BINARY_SAMPLE_BYTES]:
        if not whole:
            raise ToolError(f"{path} is binary, and over {MAX_FILE_BYTES:,} bytes. Use bash.")
        try:
            image = await store_image(context.archive.blobs, content)
        except BadImage as error:
            raise ToolError(f"{path} ({len(content):,} bytes) is not UTF-8 text, and {error}. Use bash.") from None
        return Outcome(f"{path} is an image, which follows.", images=(image,), files=seen)
    lines = lines_of(context.secrets.mask(content))
    if not whole and len(lines) > 1:
        lines.pop()  # it may have been cut short
    page = _page(lines, max(offset, 1), limit, context.state.config.tools.output_limit)
    beyond = "" if whole else f"\n[Only the first {MAX_FILE_BYTES:,} bytes are counted. Use bash for the rest.]"
    return Outcome(page + beyond, files=seen)


@tool("write", paths=["path"])
async def write_file(context: Context, path: str, content: str) -> Outcome:
    """Create a file, with any missing folders, or replace all of one. To change part of a file, use edit_file."""
    if path.endswith("/"):
        raise ToolError(f"{path} names a folder. Name a file in it, and the folder is made too.")
    real = await context.resolve(path)
    try:
        before = await _current(context, path, real, content)
    except FileNotFoundError:
        refuse_masks(content)
        return await _save(context, path, real, b"", content.encode(), f"Created {path}.")
    report, spill, unread = f"Replaced {path}.", "", before and real not in context.files
    if unread and is_secret(shown(real, context.state.setup.workspace)):
        raise ToolError(f"{path} may be the only copy of some secrets. Read it first, so that it can be brought back.")
    if unread and not context.restriction(path, real):  # permission to write is not permission to read
        # Nobody has seen what is lost here, and no snapshot holds an ignored file.
        spill = await context.archive.blobs.put(context.secrets.mask(before))
        if context.offers("read_output"):
            report += f' You had not read it: read_output(id="{spill_id(spill)}") has what it held.'
    return await _save(context, path, real, before, rewritten(before, content), report, spill)


@tool("write", paths=["path"])
async def edit_file(context: Context, path: str, old: str, new: str, all: bool = False) -> Outcome:
    """Replace exact text in a file. Everything else stays as it is, line endings too.

    Args:
        old: Copied exactly, without line numbers, and long enough to be unique in the file.
        all: Replace every occurrence.
    """
    real = await context.resolve(path)
    before = await _current(context, path, real, new)
    try:
        after, lines = edited(before, old, new, all)
    except ToolError:
        if real not in context.files and (found := context.restriction(path, real)):  # the error may quote the file
            raise ToolError(f"The edit does not apply, and no more can be said: {found.reason}.") from None
        raise
    count = f"{len(lines)} places in " if len(lines) > 1 else ""
    return await _save(context, path, real, before, after, f"Edited {count}{path}, at {places(lines)}.")


def digest(content: bytes) -> str:
    """Returns the hash that `Outcome.files` holds."""
    return hashlib.sha256(content).hexdigest()[:16]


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


async def _current(context: Context, path: str, real: str, incoming: str) -> bytes:
    """Returns a file's content, or raises `ToolError` if the incoming text may not be written to it."""
    content = await context.environment.read(real, MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise ToolError(f"{path} is over {MAX_FILE_BYTES:,} bytes. Use bash to change it.")
    # A change by the model's own command counts too: it has not seen the result, and could undo it.
    if real in context.files and context.files[real] != digest(content):
        raise ToolError(
            f"{path} has changed since you last read it, by a command or by the user, so nothing was written. "
            "Read it again, and then make your change."
        )
    holds_secret = context.secrets.mask(content) != content
    refuse_masks(incoming, but_for="" if holds_secret else content.decode(errors="replace"))
    return content


async def _save(
    context: Context, path: str, real: str, before: bytes, after: bytes, report: str, spill: str = ""
) -> Outcome:
    name, mask = shown(real, context.environment.workspace), context.secrets.mask
    hidden = before and context.restriction(path, real)
    diff = "" if hidden else await anyio.to_thread.run_sync(unified_diff, name, mask(before), mask(after))
    with anyio.CancelScope(shield=True):  # once it has begun, the outcome must say what became of it
        await context.environment.write(real, after)
    return Outcome(report, files={real: digest(after)}, diff=diff, spill=spill)
