"""A temporary folder that holds one snapshot after another. What is still right in it is not written again."""

import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import anyio

from runtime.adapters.disk import changed_by
from runtime.adapters.snapshots.restore import unpack
from runtime.adapters.snapshots.snapshot import Snapshot, folders_of, logged
from runtime.adapters.snapshots.store import GitStore, Version


class Replica:
    """A temporary folder into which snapshots are checked out."""

    def __init__(self, store: GitStore, workspace: str) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="runtime-scratch-", ignore_cleanup_errors=True)
        self.store, self.folder = store, Path(self._temporary.name).resolve() / (Path(workspace).name or "root")
        self._written: dict[str, tuple[Version, int | None, int, int]] = {}
        """Each file as it was written: what, with which mode, and its inode and time of change."""

    async def hold(self, snapshot: Snapshot) -> list[str]:
        """Makes the folder this snapshot, whatever a command has done in it. It returns the files that it wrote."""
        files = await self.store.files(snapshot.tree)
        right = self.untouched(snapshot, files)
        needed = folders_of(right)
        for path, is_folder in self._walk(""):
            if path not in (needed if is_folder else right):
                (os.rmdir if is_folder else os.unlink)(f"{self.folder}/{path}")
        self.folder.mkdir(exist_ok=True)
        lacking, stable_at = {path: version for path, version in files.items() if path not in right}, 0.0
        await unpack(self.store, snapshot, self.folder, lacking)
        for path, version in lacking.items():
            found = os.lstat(f"{self.folder}/{path}")
            self._written[path] = version, snapshot.modes.get(logged(path)), found.st_ino, found.st_ctime_ns
            stable_at = max(stable_at, changed_by(found))
        await anyio.sleep(max(stable_at - time.time(), 0))  # or a change within the same tick would go unseen
        return list(lacking)

    def untouched(self, snapshot: Snapshot, files: Mapping[str, Version]) -> set[str]:
        """Returns the files that nothing has changed since they were written, and that this snapshot has just so."""
        right = set()
        for path, _ in self._walk(""):
            if written := self._written.get(path):
                found = os.lstat(f"{self.folder}/{path}")
                if written == (files.get(path), snapshot.modes.get(logged(path)), found.st_ino, found.st_ctime_ns):
                    right.add(path)
        return right

    def close(self) -> None:
        """Deletes the folder."""
        self._temporary.cleanup()

    def _walk(self, inside: str) -> Iterator[tuple[str, bool]]:
        """Yields each path, and whether it is a folder, which comes after what it holds. It follows no link."""
        folder = os.path.normpath(f"{self.folder}/{inside}")
        if os.path.islink(folder):
            os.unlink(folder)
        if not os.path.isdir(folder):
            return
        if (mode := os.stat(folder).st_mode) & 0o700 != 0o700:
            os.chmod(folder, mode | 0o700)
        for entry in list(os.scandir(folder)):
            if is_folder := entry.is_dir(follow_symlinks=False):
                yield from self._walk(f"{inside}{entry.name}/")
            yield inside + entry.name, is_folder
