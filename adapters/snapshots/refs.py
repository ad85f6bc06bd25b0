"""Reads where a project's `HEAD` and branches point. git is asked only when one of their files has changed."""

import os
import time
from contextlib import suppress
from pathlib import Path

from runtime.adapters.disk import changed_by
from runtime.adapters.git import GitFailed, git
from runtime.adapters.snapshots.project import user_environ

BRANCHES = "refs/heads/"


class RefsReader:
    """The refs of the repository at `top`, if there is one."""

    def __init__(self, top: Path | None) -> None:
        self._top, self._read_at = top, 0.0
        self._folders: list[str] = []
        """The worktree's own git folder, and the one that it shares."""
        self._refs: dict[str, str] = {}

    async def read(self) -> dict[str, str]:
        """Returns the commit of each branch, by its full name, and the branch or the commit of `HEAD`."""
        if self._top is None or (self._folders and not self._changed()):
            return self._refs
        self._read_at, self._refs = time.time(), {}
        with suppress(GitFailed):
            self._folders = self._folders or await self._git("rev-parse", "--git-dir", "--git-common-dir")
            branches = await self._git("for-each-ref", "--format=%(objectname) %(refname)", BRANCHES)
            current = [BRANCHES + name for name in await self._git("branch", "--show-current")]
            [head] = current or await self._git("rev-parse", "HEAD")
            self._refs = {"HEAD": head} | {name: commit for commit, name in (row.split(" ", 1) for row in branches)}
        return self._refs

    def _changed(self) -> bool:
        """Returns whether a ref may have moved. git renames each into place, which changes its folder's time."""
        own, common = (os.path.join(self._top or "", folder) for folder in self._folders[:2])
        paths = [f"{own}/HEAD", f"{common}/packed-refs", f"{common}/reftable"]
        for path in *paths, *(folder for folder, _, _ in os.walk(f"{common}/{BRANCHES}")):
            with suppress(OSError):
                if changed_by(os.stat(path)) > self._read_at:
                    return True
        return False

    async def _git(self, *arguments: str) -> list[str]:
        output = await git(*arguments, cwd=self._top or "", env=user_environ())
        return output.decode(errors="replace").split("\n")[:-1]
