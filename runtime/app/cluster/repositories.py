"""Stores and restores the `.git` folders of a workspace on a worker."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import anyio

from runtime.adapters.snapshots import trees
from runtime.adapters.snapshots.restore import Attributes, restore
from runtime.adapters.snapshots.scanner import Stamp, WorkspaceScan
from runtime.adapters.snapshots.store import EMPTY, EXECUTABLE, FILE, Change, GitStore, Version
from runtime.errors import Failure


class Repositories:
    """Stores and restores a workspace's `.git` folders, which snapshots leave out.

    A stash, or a commit on another branch, is nowhere else. They are copied as plain files, since running git in a
    repository would run whatever its config names.
    """

    def __init__(self, store: GitStore, folder: Path) -> None:
        self._store, self._folder = store, folder
        self._given: set[str] = set()
        """The checkout's own objects. The next worker's checkout brings them too, so they are not stored."""
        self._stamps: dict[str, Stamp] = {}
        self._folders: trees.Folders = {}
        self._tree = EMPTY

    async def restore(self, tree: str | None) -> None:
        """Writes a stored tree over the fresh checkout, if the task has one. None leaves the checkout as it is."""
        fresh = dict(self._files([".git"]))
        self._given = {path for path in fresh if path.startswith(".git/objects/")}
        if tree is None:
            return
        files = await self._store.files(tree)
        if ".git/HEAD" not in files:
            shutil.rmtree(self._folder / ".git", ignore_errors=True)
        for path in fresh.keys() - self._given:
            (self._folder / path).unlink(missing_ok=True)
        await restore(
            self._store, self._folder, {path: Change(None, new) for path, new in files.items()}, Attributes({})
        )
        for config in (self._folder / path for path in files if path.endswith("/config")):
            if config.with_name("HEAD").exists():  # git needs these, even if empty
                config.with_name("objects").mkdir(exist_ok=True)
                config.with_name("refs").mkdir(exist_ok=True)

    async def take(self, run: str, marks: Iterable[str], max_bytes: int) -> str:
        """Stores these `.git` files and folders and returns their tree, or raises `Failure` or `OSError`."""
        async with self._store.writing():
            self._store.keep(run, tree := await anyio.to_thread.run_sync(self._copy, marks, max_bytes))
        return tree

    def _copy(self, marks: Iterable[str], max_bytes: int) -> str:
        survey = WorkspaceScan()
        files = {path: found for path, found in self._files(marks) if path not in self._given}
        if sum(found.st_size for found in files.values()) > max_bytes:
            raise Failure(f".git has gained over {max_bytes:,} bytes (snapshots.max_total_bytes).")
        stamps = {path: survey.stamp(found) for path, found in files.items()}
        versions: dict[str, Version | None] = dict.fromkeys(self._stamps.keys() - stamps.keys())
        for path in (path for path, stamp in stamps.items() if not stamp or stamp != self._stamps.get(path)):
            with open(os.open(self._folder / path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                blob = trees.put(self._store.objects, b"blob", file.read())
            versions[path] = Version(EXECUTABLE if files[path].st_mode & stat.S_IXUSR else FILE, blob)
        if versions:
            self._tree = trees.amend(self._store.objects, self._folders, versions)
        self._stamps = stamps
        return self._tree

    def _files(self, paths: Iterable[str]) -> Iterator[tuple[str, os.stat_result]]:
        """Yields the regular files under these paths, following no link.

        Locks are left out, since their holders do not move with the run.
        """
        for path in (path.rstrip("/") for path in paths):
            with suppress(FileNotFoundError):
                if stat.S_ISDIR((found := os.lstat(self._folder / path)).st_mode):
                    yield from self._files([f"{path}/{name}" for name in os.listdir(self._folder / path)])
                elif stat.S_ISREG(found.st_mode) and not path.endswith(".lock"):
                    yield path, found
