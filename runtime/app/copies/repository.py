"""Reads and changes the user's own git repository, with their settings."""

import os
import stat
import tempfile
from collections.abc import Collection
from pathlib import Path

from runtime.adapters.git import LOCATION_VARIABLES, git, joined, split
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.snapshots.store import EXECUTABLE, FILE, LINK, GitStore, Version


async def user_git(folder: str, *arguments: str, feed: bytes = b"", index: str = "") -> bytes:
    """Runs git as the user would, with their filters, such as Git LFS. `index` replaces their index file."""
    environ = {name: value for name, value in Secrets().child_environ().items() if name not in LOCATION_VARIABLES}
    return await git(*arguments, cwd=folder, env=environ | ({"GIT_INDEX_FILE": index} if index else {}), feed=feed)


async def head(folder: str) -> str:
    """Returns the commit that is checked out, or raises `GitFailed`."""
    return (await user_git(folder, "rev-parse", "--verify", "HEAD")).decode().strip()


async def status(top: str) -> list[str]:
    """Returns the paths that `git status` lists."""
    arguments = "--no-optional-locks", "status", "--porcelain", "-z", "--no-renames", "--untracked-files=normal"
    return [record[3:] for record in split(await user_git(top, *arguments))]


async def checked_out(
    store: GitStore, folder: str, commit: str, paths: Collection[str], most_bytes: int
) -> dict[str, Version]:
    """Stores a commit's files at these paths as a checkout would write them, but for larger ones, and returns them."""
    found = {}
    prefix = os.fsdecode(await user_git(folder, "rev-parse", "--show-prefix")).removesuffix("\n")
    with tempfile.TemporaryDirectory() as temporary:
        index, files = f"{temporary}/index", Path(temporary, "files")
        await user_git(folder, "read-tree", "--no-sparse-checkout", commit, index=index)
        present = set(split(await user_git(folder, "ls-files", "-z", index=index))).intersection(paths)
        await user_git(
            folder, "checkout-index", f"--prefix={files}/", "-z", "--stdin", feed=joined(present), index=index
        )
        for path in present:
            file = files / prefix / path
            if file.is_symlink():
                found[path] = Version(LINK, await store.put(os.fsencode(os.readlink(file))))
            elif file.is_file() and file.stat().st_size <= most_bytes:  # a submodule is a folder
                kind = EXECUTABLE if file.stat().st_mode & stat.S_IXUSR else FILE
                found[path] = Version(kind, await store.put(file.read_bytes()))
    return found
