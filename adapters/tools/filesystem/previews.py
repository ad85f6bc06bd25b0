"""What a write, an edit or a patch would do to the files as they are now, for the user who is asked about it."""

import posixpath
from contextlib import suppress

import anyio

from runtime.adapters.environments.protocol import Environment
from runtime.adapters.tools.filesystem import formats
from runtime.adapters.tools.filesystem.changes import Change, Mask, PatchPlan, after_edit, after_write
from runtime.adapters.tools.filesystem.edits import TOO_LONG
from runtime.core.patch_format import parse, paths_of
from runtime.core.policies.reading import restriction
from runtime.errors import ToolError
from runtime.schemas.actions import Action
from runtime.schemas.config import PolicyConfig
from runtime.schemas.updates import Preview

PREVIEW_BYTES, PREVIEW_SECONDS = 1_000_000, 2


async def preview(action: Action, environment: Environment, policy: PolicyConfig, mask: Mask) -> Preview | None:
    """Returns None if a file is very large or restricted, or the change cannot apply. The call itself is then shown."""
    match action:
        case Action("write_file" | "edit_file", {"path": str(path)}):
            paths = [path]
        case Action("apply_patch", {"patch": str(patch)}):
            paths = paths_of(patch)
        case _:
            return None
    workspace = environment.workspace
    with suppress(OSError, ToolError, ValueError), anyio.move_on_after(PREVIEW_SECONDS):
        reals = await environment.resolve([posixpath.join(workspace, path) for path in paths])
        if restriction([*paths, *reals], workspace, policy):
            return None
        contents: dict[str, bytes | None] = dict.fromkeys(reals)
        for real in reals:
            with suppress(FileNotFoundError):
                contents[real] = await environment.read(real, PREVIEW_BYTES + 1)
        if any(len(content or b"") > PREVIEW_BYTES for content in contents.values()):
            return None
        named = dict(zip(paths, reals, strict=True))
        return await anyio.to_thread.run_sync(
            _preview, action, named, contents, workspace, mask, abandon_on_cancel=True
        )
    return None


def _preview(
    action: Action, reals: dict[str, str], contents: dict[str, bytes | None], workspace: str, mask: Mask
) -> Preview | None:
    if not (changes := _changes(action, reals, contents, mask)):
        return None
    diff = "".join(change.diff(workspace, mask) for change in changes)
    binary = any(formats.is_binary(formats.decoded(change.after).text) for change in changes)
    if binary or f"\n{TOO_LONG}\n" in diff:  # the diff would hide part of what is written
        diff = ""
    return Preview(mask(formats.decoded(changes[0].before).text).decode(errors="replace"), diff)


def _changes(action: Action, reals: dict[str, str], contents: dict[str, bytes | None], mask: Mask) -> list[Change]:
    if action.tool == "apply_patch":
        plan = PatchPlan(reals, contents, mask)
        for section in parse(action.arguments["patch"]):
            plan.add(section)
        return plan.changes
    ((real, before),) = contents.items()
    match action.arguments if before is not None else None:
        case {"content": str(content)} if action.tool == "write_file":
            after = after_write(real, before or b"", content)
        case {"old": str(old), "new": str(new), **rest}:
            after, _ = after_edit(real, before or b"", old, new, bool(rest.get("all")), mask)
        case _:
            return []
    return [Change(real, real, before or b"", after)]
