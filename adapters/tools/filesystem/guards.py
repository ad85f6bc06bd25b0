"""What the file tools share: the checks before a write, and errors that say no more than the model may read."""

import difflib
import hashlib
import posixpath
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio

from runtime.adapters.tools.context import Context, refuse_masks
from runtime.adapters.tools.filesystem import formats
from runtime.adapters.tools.filesystem.edits import MAX_FILE_BYTES, Miss, lines_of
from runtime.adapters.tools.filesystem.listing import list_folder
from runtime.adapters.tools.filesystem.nearest import folded, nearest
from runtime.adapters.tools.output import spill_id
from runtime.core.policies.paths import is_secret, shown
from runtime.errors import ToolError

LOOKALIKES, LOOKALIKE_SECONDS = 3, 3
STALE = "has changed since you last read it, by a command or by the user"
STALE_KEPT = f"{STALE}; those changes are kept."


def digest(content: bytes) -> str:
    """Returns the hash that `Outcome.files` holds."""
    return hashlib.sha256(content).hexdigest()[:16]


async def current(context: Context, path: str, real: str) -> bytes | None:
    """Returns the content of a file that is about to be changed, or None if there is none."""
    try:
        content = await context.environment.read(real, MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        return None
    if len(content) > MAX_FILE_BYTES:
        raise ToolError(f"{path} is over {MAX_FILE_BYTES:,} bytes. Use bash to change it.")
    return content


def is_stale(context: Context, real: str, content: bytes | None) -> bool:
    """Whether a file differs from what the model last saw. It has not seen its own commands' changes either.

    An exact edit of such a file loses nothing. But its outcome keeps the old hash, so that a whole write is refused.
    """
    return content is not None and real in context.files and context.files[real] != digest(content)


def check_masks(context: Context, incoming: str, content: bytes | None) -> None:
    """Raises `ToolError` if the incoming text holds a mask, unless the file has that as ordinary text."""
    text = formats.decoded(content or b"").text
    refuse_masks(incoming, but_for="" if context.secrets.mask(text) != text else text.decode(errors="replace"))


def check_discard(context: Context, path: str, real: str, content: bytes) -> bytes:
    """Raises `ToolError` if a file may not be replaced whole, or deleted. Returns what must be kept of it.

    Nobody has seen what is lost with an unread file, and no snapshot holds an ignored one.
    """
    if is_stale(context, real, content):
        raise ToolError(f"{path} {STALE}, so nothing was written. Read it again, and then make your change.")
    if real in context.files or not content:
        return b""
    if is_secret(shown(real, context.state.setup.workspace)):
        raise ToolError(f"{path} may be the only copy of some secrets. Read it first, so that it can be brought back.")
    if context.restriction(path, real):  # permission to write is not permission to read
        return b""
    return context.secrets.mask(formats.decoded(content).text)


async def keep(context: Context, unread: bytes) -> tuple[str, str]:
    """Stores what an unread file held. Returns the blob, and the sentence that tells the model."""
    if not unread:
        return "", ""
    spill = await context.archive.blobs.put(unread)
    told = f' You had not read it: read_output(id="{spill_id(spill)}") has what it held.'
    return spill, told if context.offers("read_output") else ""


@asynccontextmanager
async def explained(context: Context, path: str, real: str, stale: bool) -> AsyncIterator[None]:
    """Adds the nearest text to an edit that misses. An error about a restricted file tells nothing of its content."""
    try:
        yield
    except ToolError as error:
        restricted = context.restriction(path, real)
        if restricted and real not in context.files:
            raise ToolError(f"The edit does not apply, and no more can be said: {restricted.reason}.") from None
        said = f"{path} {STALE}. {error}" if stale else str(error)
        if not isinstance(error, Miss):
            raise ToolError(said) from None
        advice = ""
        if not restricted:
            lines = lines_of(context.secrets.mask(error.content))
            advice = await anyio.to_thread.run_sync(nearest, lines, error.sought, error.partial, abandon_on_cancel=True)
        raise ToolError(f"{said} {advice or 'Read the file again, and copy the text exactly.'}") from None


async def missing(context: Context, path: str, real: str) -> ToolError:
    """Returns the error for a file that is not there, with the workspace's files whose paths look like its own."""
    workspace, alike = context.environment.workspace, list[str]()
    with suppress(ToolError, OSError), anyio.move_on_after(LOOKALIKE_SECONDS):
        files, _ = await list_folder(context.environment, workspace)
        alike = await anyio.to_thread.run_sync(_lookalikes, shown(real, workspace), files, abandon_on_cancel=True)
    alike = [name for name in alike if not ((found := context.restriction(name)) and found.kind == "deny")]
    spelled = (name if name.isascii() or folded(name) == name else f"{name} (exactly {name!a})" for name in alike)
    return ToolError(f"No such file: {path}." + (f" Did you mean {' or '.join(spelled)}?" if alike else ""))


def _lookalikes(path: str, files: list[str]) -> list[str]:
    """Returns the files with the same name, or else a near one, those with the likest path first."""
    by_name: dict[str, list[str]] = {}
    for file in files:
        by_name.setdefault(folded(posixpath.basename(file)).lower(), []).append(file)
    name = folded(posixpath.basename(path)).lower()
    stem = posixpath.splitext(name)[0]
    names = [name]
    if name not in by_name:
        names = difflib.get_close_matches(name, by_name, LOOKALIKES, 0.8)
        names += (other for other in by_name if posixpath.splitext(other)[0] == stem and other not in names)
    return difflib.get_close_matches(path, [file for each in names for file in by_name[each]], LOOKALIKES, 0)
