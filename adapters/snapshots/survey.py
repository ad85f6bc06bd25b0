"""Walks a workspace, and finds which files a snapshot is to hold. git is asked only about names that are new."""

import os
import stat
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from runtime.adapters.snapshots.git import joined, split
from runtime.adapters.snapshots.snapshot import IGNORED, REPOSITORY, TOO_LARGE, UNREADABLE, folders_of, logged
from runtime.adapters.snapshots.store import GitStore
from runtime.errors import Failure
from runtime.schemas.config import SnapshotsConfig

TICK_SECONDS, COARSE_TICK_SECONDS = 0.011, 2.0
"""A file's times move on no oftener than this. The second is for a file system that keeps whole seconds."""

Stamp = tuple[int, ...]
"""It changes whenever its file does. It is empty for a file so fresh that it could change within the same tick."""


class TooLarge(Failure):
    """The workspace is past a limit for snapshots."""

    def __init__(self, workspace: Path, how: str, advice: str = "Name its bulk in .gitignore.") -> None:
        super().__init__(f"{workspace} {how}, so changes in it cannot be rewound. {advice}")


@dataclass
class WorkspaceScan:
    """The result of one scan of the workspace."""

    stamps: dict[str, Stamp] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    modes: dict[str, int] = field(default_factory=dict)
    rules: dict[str, Stamp] = field(default_factory=dict)
    """The .gitignore files."""
    size: int = 0
    time: float = field(default_factory=time.time)

    def stamp(self, found: os.stat_result) -> Stamp:
        """Returns a file's stamp, which is empty if it changed too recently to be trusted."""
        if changed_by(found) > self.time:
            return ()
        return found.st_ctime_ns, found.st_mtime_ns, found.st_size, found.st_ino, found.st_mode


class WorkspaceScanner:
    """Scans a workspace, and caches which paths are ignored.

    Here a folder's path ends in a slash, and the workspace's own is empty.
    """

    def __init__(self, store: GitStore, workspace: Path, excludes: Path, tracked: Collection[str]) -> None:
        """Starts with the `tracked` paths included.

        `excludes` is a new file of patterns that hold besides the workspace's .gitignore files.
        """
        self._store, self._workspace, self._excludes = store, workspace, excludes
        self._usual = excludes.stat().st_mode & 0o666  # what the umask leaves of a new file
        home = store.home.resolve()
        self._home = f"{home.relative_to(workspace)}/" if home.is_relative_to(workspace) else None
        self._rules: dict[str, Stamp] = {}
        self._ignored: dict[str, bool] = {}
        self._wanted: set[str] = set()
        """What is held even if it is ignored, and the folders on the way there."""
        self.want(tracked)

    def want(self, paths: Collection[str]) -> None:
        """Includes these paths from now on, even if they are ignored."""
        new = set(paths) - self._wanted
        self._wanted.update(new, (f"{folder}/" for folder in folders_of(new)))

    async def survey(self, limits: SnapshotsConfig) -> WorkspaceScan:
        """Scans the workspace, or raises `TooLarge`."""
        survey = WorkspaceScan()
        unknown = await anyio.to_thread.run_sync(self._walk, survey, limits, None, abandon_on_cancel=True)
        if self._ignored and (survey.rules != self._rules or not all(survey.rules.values())):
            self._ignored = {}
            return await self.survey(limits)
        while unknown:
            await self._ask(list(unknown))
            unknown = await anyio.to_thread.run_sync(self._walk, survey, limits, unknown, abandon_on_cancel=True)
        self._rules = survey.rules
        if survey.size > limits.max_total_bytes:
            raise TooLarge(self._workspace, f"holds over {limits.max_total_bytes:,} bytes (snapshots.max_total_bytes)")
        return survey

    async def _ask(self, paths: list[str]) -> None:
        names = [f"./{path.rstrip('/')}" for path in paths]  # a leading colon would be a pathspec's magic
        answer = await self._store.git(
            "-C", str(self._workspace), "-c", f"core.excludesFile={self._excludes}",
            "check-ignore", "--no-index", "-z", "--stdin",
            feed=joined(names), GIT_WORK_TREE=str(self._workspace), GIT_FLUSH="0",
        )  # fmt: skip
        ignored = set(split(answer))
        self._ignored |= {path: name in ignored for path, name in zip(paths, names, strict=True)}

    def _walk(
        self, survey: WorkspaceScan, limits: SnapshotsConfig, start: dict[str, os.DirEntry[str]] | None
    ) -> dict[str, os.DirEntry[str]]:
        """Walks from these entries, or from the top, and returns those that git must first be asked about."""
        unknown, listings = {}, [start or self._list("", survey)]
        while listings:
            for path, entry in listings.pop().items():
                if (ignored := self._ignored.get(path)) is None:
                    unknown[path] = entry
                elif (ignored and path not in self._wanted) or path == self._home:
                    survey.skipped[logged(path)] = IGNORED
                else:
                    try:
                        if path[-1] == "/":
                            listings.append(self._enter(path, entry, survey))
                        else:
                            self._examine(path, entry, survey, limits)
                    except PermissionError:
                        survey.skipped[logged(path)] = UNREADABLE
                    except (FileNotFoundError, NotADirectoryError):
                        continue  # it has just gone
            if len(survey.stamps) > limits.max_files:
                raise TooLarge(self._workspace, f"has over {limits.max_files:,} files (snapshots.max_files)")
        return unknown

    def _list(self, folder: str, survey: WorkspaceScan) -> dict[str, os.DirEntry[str]]:
        found = {}
        with os.scandir(f"{self._workspace}/{folder}") as entries:
            for entry in entries:
                path = f"{folder}{entry.name}/" if entry.is_dir(follow_symlinks=False) else folder + entry.name
                if entry.name.lower() == ".git":
                    survey.skipped[logged(path)] = REPOSITORY
                else:
                    found[path] = entry
        if rules := found.get(f"{folder}.gitignore"):
            survey.rules[folder] = survey.stamp(rules.stat(follow_symlinks=False))
        return found

    def _enter(self, path: str, entry: os.DirEntry[str], survey: WorkspaceScan) -> dict[str, os.DirEntry[str]]:
        found, mode = self._list(path, survey), entry.stat(follow_symlinks=False).st_mode
        if not found or _executable(self._usual) & ~mode:
            survey.modes[logged(path)] = stat.S_IMODE(mode)
        return found

    def _examine(self, path: str, entry: os.DirEntry[str], survey: WorkspaceScan, limits: SnapshotsConfig) -> None:
        found = entry.stat(follow_symlinks=False)
        mode = found.st_mode
        if stat.S_ISREG(mode):
            if found.st_size > limits.max_file_bytes:
                survey.skipped[logged(path)] = TOO_LARGE
                return
            if (_executable(self._usual) if mode & 0o100 else self._usual) & ~mode:
                survey.modes[logged(path)] = stat.S_IMODE(mode)
        elif not stat.S_ISLNK(mode):
            return
        elif ".gitmodules" in path.lower().split("/"):  # git refuses such a link
            survey.skipped[logged(path)] = IGNORED
            return
        survey.stamps[path] = survey.stamp(found)
        survey.size += found.st_size


def changed_by(found: os.stat_result) -> float:
    """Returns the latest that the file's last change may have been, since its times lag the clock."""
    return found.st_ctime + (TICK_SECONDS if found.st_ctime % 1 else COARSE_TICK_SECONDS)


def _executable(mode: int) -> int:
    return mode | mode >> 2 & 0o111
