"""Creates a git worktree for a run, with the checkout's installed packages, and removes a copy."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

import anyio
from msgspec.structs import replace

from runtime.adapters import copies
from runtime.adapters.copies import Copy
from runtime.adapters.environments.scripts.quarantine import remove
from runtime.adapters.git import GitFailed, split
from runtime.adapters.snapshots.snapshot import IGNORED, Snapshot, parents
from runtime.app.archive import Archive
from runtime.app.copies.repository import head, status, user_git
from runtime.app.copies.work import record_base, skipped_in, snapshot_of
from runtime.app.relocation import copy_path, is_installation
from runtime.errors import Failure, InputError
from runtime.schemas.config import Config
from runtime.view.wording import count, listed

NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._-]*(/[A-Za-z0-9_][A-Za-z0-9._-]*)*")
MOST_NAME_CHARS, NAMES_SHOWN = 64, 5
INCLUDE = ".worktreeinclude"


async def create(archive: Archive, config: Config, name: str) -> tuple[Copy, list[str]]:
    """Creates a worktree of the workspace's repository at its `HEAD`, and returns it with what the user should know.

    One of that name that no run has worked in, as after a kill, is finished or taken as it is.
    """
    if not NAME.fullmatch(name) or len(name) > MOST_NAME_CHARS or ".." in name or name.endswith((".", ".lock")):
        raise InputError(
            f"{name!r} cannot name a worktree. Use up to {MOST_NAME_CHARS} letters, digits, dots, dashes and"
            " underscores, with a slash between parts."
        )
    top = await _repository(config.environment.cwd)
    key = hashlib.sha256(os.fsencode(f"{top}\0{name}")).hexdigest()[:8]
    copy = Copy(str(copies.root(archive.home) / key / name.replace("/", "-")), top, f"worktree-{name}")
    if (earlier := copies.find(copy.folder, archive.home)) and earlier.base:
        if users := await runs_in(archive, earlier):
            raise InputError(
                f"There is already a worktree {name}. Go on in it with `runtime resume {users[0]}`, remove it with"
                f" `runtime rm {' '.join(users)}`, or choose another name."
            )
        if os.path.isdir(earlier.folder):
            return earlier, []
    if earlier:
        await discard(archive, earlier)
    if await user_git(top, "branch", "--list", copy.branch):
        raise InputError(f"There is already a branch {copy.branch}. Choose another name, or delete that branch.")
    try:
        copy.save()
        await user_git(top, "worktree", "add", "--quiet", "-b", copy.branch, copy.folder, "HEAD")
        copy = replace(copy, commit=await head(copy.folder))
        await _check_out_submodules(top, copy.folder)
        notices = await _uncommitted(top) + await _copy_ignored(archive, copy, config)
        return await record_base(archive.snapshots(), copy, config.snapshots), notices
    except BaseException as error:
        with anyio.CancelScope(shield=True):
            await discard(archive, copy)
        if isinstance(error, Failure | OSError):
            raise InputError(f"Cannot make the worktree {name}: {error}") from None
        raise


async def runs_in(archive: Archive, copy: Copy) -> list[str]:
    """Returns the runs whose workspace is in a copy, the latest first."""
    runs = [run async for run in archive.summaries(cluster=False) if run.role != "subagent"]
    return [run.id for run in runs if Path(run.cwd).is_relative_to(copy.folder)]


async def is_untouched(archive: Archive, copy: Copy, config: Config) -> bool:
    """Returns whether a worktree's files are as they were made."""
    store = archive.snapshots()
    return (await snapshot_of(store, copy.folder, copy.snapshot_owner, config.snapshots)).tree == copy.base


async def discard(archive: Archive, copy: Copy) -> str:
    """Deletes a copy with its record. A branch stays if it has commits of its own, and its name is then returned."""
    await anyio.to_thread.run_sync(remove, copy.folder)
    kept = ""
    if copy.branch:
        with suppress(GitFailed):  # git may never have known it, and the repository may be gone
            await user_git(copy.origin, "worktree", "remove", "--force", "--force", copy.folder)
        with suppress(GitFailed):
            holders = await user_git(copy.origin, "for-each-ref", f"--contains={copy.branch}", "--format=%(refname)")
            kept = copy.branch
            if set(os.fsdecode(holders).split()) - {f"refs/heads/{copy.branch}", "refs/stash"}:
                await user_git(copy.origin, "branch", "-D", copy.branch)
                kept = ""
    archive.snapshots().release(copy.snapshot_owner)
    await anyio.to_thread.run_sync(remove, str(copy.place))
    return kept


async def _repository(workspace: str) -> str:
    try:
        top = os.fsdecode(await user_git(workspace, "rev-parse", "--show-toplevel")).removesuffix("\n")
    except GitFailed as error:
        raise InputError(f"--worktree needs a git repository, and {workspace} is in none. {error}") from None
    try:
        await head(top)
    except GitFailed:
        raise InputError(f"A worktree starts from a commit, and {top} has none yet. Commit something first.") from None
    return os.path.realpath(top)


async def _uncommitted(top: str) -> list[str]:
    if paths := await status(top):
        names = listed(paths, NAMES_SHOWN)
        return [f"The checkout's uncommitted changes do not come along ({count(len(paths), 'path')}): {names}."]
    return []


async def _check_out_submodules(origin: str, folder: str) -> None:
    """Clones the origin's checked-out submodules from there, so that a merge has their files as its base."""
    if not os.path.isfile(f"{folder}/.gitmodules"):
        return
    with suppress(GitFailed):
        names = split(await user_git(origin, "submodule", "--quiet", "foreach", r'printf "%s\0" "$name" "$sm_path"'))
        for name, path in zip(names[::2], names[1::2], strict=True):
            with suppress(GitFailed):  # it is not committed yet
                settings = "-c", "protocol.file.allow=always", "-c", f"submodule.{name}.url={origin}/{path}"
                await user_git(folder, *settings, "submodule", "update", "--checkout", "--no-fetch", "--", path)
                await _check_out_submodules(f"{origin}/{path}", f"{folder}/{path}")


async def _copy_ignored(archive: Archive, copy: Copy, config: Config) -> list[str]:
    """Copies the installed packages and what .worktreeinclude names, and returns a notice of what else is ignored."""
    scan = Snapshot("", await skipped_in(archive.snapshots(), copy.origin, config.snapshots), {})
    ignored = [path.rstrip("/") for path in scan.lacks() if scan.skipped[path] == IGNORED]
    wanted = [path for path in ignored if is_installation(Path(copy.origin, path))]
    wanted += [name for name in (".venv", "venv", "node_modules") if os.path.islink(f"{copy.origin}/{name}")]
    if os.path.isfile(f"{copy.origin}/{INCLUDE}"):
        named = await user_git(copy.origin, "ls-files", "-z", "--others", "--ignored", f"--exclude-from={INCLUDE}")
        wanted += [path for path in split(named) if scan.why_skipped(path) == IGNORED]

    def copy_all() -> None:
        for path in wanted:
            target = Path(copy.folder, path)
            if not os.path.lexists(target) and target.parent.resolve() == target.parent:
                copy_path(copy, path)

    await anyio.to_thread.run_sync(copy_all)
    taken = {*wanted, *(folder for path in wanted for folder in parents(path))}
    if missing := [path for path in ignored if path not in taken]:
        return [f"These ignored paths are not copied: {listed(missing, NAMES_SHOWN)}. {INCLUDE} names any to copy."]
    return []
