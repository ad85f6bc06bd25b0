"""Walks a workspace, and finds which files a snapshot is to hold. git is asked only about names that are new."""

import os
import stat
import tempfile
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

import anyio

from runtime.adapters.disk import COARSE_TICK_SECONDS, TICK_SECONDS, changed_by
from runtime.adapters.git import joined, split
from runtime.adapters.snapshots.project import CACHES, DRAFT, INSTALLED, Project
from runtime.adapters.snapshots.snapshot import IGNORED, REPOSITORY, TOO_LARGE, UNREADABLE, folders_of, logged
from runtime.adapters.snapshots.store import GitStore
from runtime.errors import Failure
from runtime.schemas.config import SnapshotsConfig

T = TypeVar("T")

WATCHED_PATHS = 1000
"""How much of what lies inside ignored folders is watched for changes, though none of it is copied."""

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
    owners: dict[str, str] = field(default_factory=dict)
    links: dict[str, int] = field(default_factory=dict)
    ctimes: dict[str, int] = field(default_factory=dict)
    """When each path that was looked at last changed, in nanoseconds. That includes folders and skipped paths."""
    inodes: set[int] = field(default_factory=set)
    """Those of the files that are held."""
    unheld: dict[str, str] = field(default_factory=dict)
    """The watched paths that are not held, each with the skipped path that it is or lies in."""
    rules: dict[str, Stamp] = field(default_factory=dict)
    """The .gitignore files."""
    size: int = 0
    time: float = field(default_factory=time.time)
    _checklist: list[bytes] = field(default_factory=list)

    def stamp(self, found: os.stat_result) -> Stamp:
        """Returns a file's stamp, which is empty if it changed too recently to be trusted."""
        if changed_by(found) > self.time:
            return ()
        return found.st_ctime_ns, found.st_mtime_ns, found.st_size, found.st_ino, found.st_mode

    def finish(self) -> None:
        """Prepares for `still_holds`, which an action waits for. A scan with a path too fresh to trust never holds."""
        latest = max(self.ctimes.values())
        if latest / 1e9 + (TICK_SECONDS if latest % 10**9 else COARSE_TICK_SECONDS) <= self.time:
            self._checklist = os.fsencode("\0".join([path or "." for path in self.ctimes])).split(b"\0")

    def still_holds(self, workspace: Path) -> bool:
        """Returns whether nothing has changed since, and if so counts as made now.

        It lists no folder, since a new name changes its folder's time.
        """
        if not self._checklist:
            return False
        now, top, lstat = time.time(), os.open(workspace, os.O_RDONLY), os.lstat
        try:
            same = [lstat(path, dir_fd=top).st_ctime_ns for path in self._checklist] == list(self.ctimes.values())
        except OSError:
            return False
        finally:
            os.close(top)
        if same:
            self.time = now
        return same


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
        self._owner = 0, 0
        self._rules: dict[str, Stamp] = {}
        self._ignored: dict[str, bool] = {}
        self._wanted: set[str] = set()
        """What is held even if it is ignored, and the folders on the way there."""
        self.want(tracked)
        self.walking = False
        """A thread is reading the workspace now, and is not merely queued."""

    def want(self, paths: Collection[str]) -> bool:
        """Includes these paths from now on, even if they are ignored, and returns whether any is new."""
        new = set(paths) - self._wanted
        self._wanted.update(new, (f"{folder}/" for folder in folders_of(new)))
        return bool(new)

    async def survey(self, limits: SnapshotsConfig) -> WorkspaceScan:
        """Scans the workspace, or raises `TooLarge`."""
        survey, top = WorkspaceScan(), self._workspace.stat()
        survey.ctimes[""], self._owner = top.st_ctime_ns, (top.st_uid, top.st_gid)
        unknown = await self._in_thread(lambda: self._walk(survey, limits, None))
        if self._ignored and (survey.rules != self._rules or not all(survey.rules.values())):
            self._ignored = {}
            return await self.survey(limits)
        while unknown:
            await self._ask(list(unknown))
            unknown = await self._in_thread(partial(self._walk, survey, limits, unknown))
        self._rules = survey.rules
        if survey.size > limits.max_total_bytes:
            raise TooLarge(self._workspace, f"holds over {limits.max_total_bytes:,} bytes (snapshots.max_total_bytes)")
        if folders := sorted(path for path in survey.unheld if path[-1] == "/"):
            await self._in_thread(lambda: self._watch_inside(folders, survey))
        survey.finish()
        return survey

    async def _in_thread(self, walk: Callable[[], T]) -> T:
        def flagged() -> T:
            self.walking = True
            try:
                return walk()
            finally:
                self.walking = False

        return await anyio.to_thread.run_sync(flagged, abandon_on_cancel=True)

    async def _ask(self, paths: list[str]) -> None:
        self._ignored |= await check_ignore(self._store, self._workspace, self._excludes, paths)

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
                    self._skip(path, entry, survey, IGNORED)
                else:
                    try:
                        if path[-1] == "/":
                            listings.append(self._enter(path, entry, survey))
                        else:
                            self._examine(path, entry, survey, limits)
                    except PermissionError:
                        self._skip(path, entry, survey, UNREADABLE)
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

    def _skip(self, path: str, entry: os.DirEntry[str], survey: WorkspaceScan, why: str) -> None:
        survey.skipped[logged(path)] = why
        if path != self._home:
            _watch(path, entry, survey, path)

    def _watch_inside(self, folders: list[str], survey: WorkspaceScan) -> None:
        """Notes the times of what lies in skipped folders, the shallowest first, until there are too many."""
        most = len(survey.unheld) + WATCHED_PATHS
        for folder in folders:  # it grows
            if os.path.basename(folder[:-1]) in (*INSTALLED, "venv", ".git"):
                continue
            with suppress(OSError), os.scandir(f"{self._workspace}/{folder}") as entries:
                for entry in entries:
                    path = f"{folder}{entry.name}/" if entry.is_dir(follow_symlinks=False) else folder + entry.name
                    if len(survey.unheld) >= most:
                        return
                    if path != self._home and _watch(path, entry, survey, survey.unheld[folder]) and path[-1] == "/":
                        folders.append(path)

    def _enter(self, path: str, entry: os.DirEntry[str], survey: WorkspaceScan) -> dict[str, os.DirEntry[str]]:
        found, inside = entry.stat(follow_symlinks=False), self._list(path, survey)
        survey.ctimes[path] = found.st_ctime_ns
        if not inside or found.st_mode & 0o777 != executable(self._usual):
            survey.modes[logged(path)] = stat.S_IMODE(found.st_mode)
        if (found.st_uid, found.st_gid) != self._owner:
            survey.owners[logged(path)] = f"{found.st_uid}:{found.st_gid}"
        return inside

    def _examine(self, path: str, entry: os.DirEntry[str], survey: WorkspaceScan, limits: SnapshotsConfig) -> None:
        found = entry.stat(follow_symlinks=False)
        mode = found.st_mode
        if stat.S_ISREG(mode):
            if found.st_size > limits.max_file_bytes:
                return self._skip(path, entry, survey, TOO_LARGE)
            if mode & 0o7777 != (executable(self._usual) if mode & 0o100 else self._usual):
                survey.modes[logged(path)] = stat.S_IMODE(mode)
            if found.st_nlink > 1:
                survey.links[logged(path)] = found.st_ino
        elif not stat.S_ISLNK(mode):
            return None
        elif ".gitmodules" in path.lower().split("/"):  # git refuses such a link
            return self._skip(path, entry, survey, IGNORED)
        if (found.st_uid, found.st_gid) != self._owner:
            survey.owners[logged(path)] = f"{found.st_uid}:{found.st_gid}"
        survey.stamps[path], survey.ctimes[path] = survey.stamp(found), found.st_ctime_ns
        survey.inodes.add(found.st_ino)
        survey.size += found.st_size
        return None


async def check_ignore(store: GitStore, workspace: Path, excludes: Path, paths: list[str]) -> dict[str, bool]:
    """Returns whether each path is ignored, by the workspace's .gitignore files or by the patterns in `excludes`."""
    names = [f"./{path.rstrip('/')}" for path in paths]  # a leading colon would be a pathspec's magic
    answer = await store.git(
        "-C", str(workspace), "-c", f"core.excludesFile={excludes}",
        "check-ignore", "--no-index", "-z", "--stdin",
        feed=joined(names), GIT_WORK_TREE=str(workspace), GIT_FLUSH="0",
    )  # fmt: skip
    ignored = set(split(answer))
    return {path: name in ignored for path, name in zip(paths, names, strict=True)}


async def ignored_now(store: GitStore, workspace: Path, project: Project, paths: Collection[str]) -> list[str]:
    """Returns those of these files that the project ignores today, and does not track."""
    top = os.path.realpath(workspace)
    untracked = sorted(set(paths).difference(project.tracked))
    # git refuses a path that leads through a link
    asked = [path for path in untracked if os.path.realpath(folder := Path(top, path).parent) == str(folder)]
    if not asked:
        return []
    with tempfile.NamedTemporaryFile(buffering=0) as excludes:
        excludes.write(os.fsencode("\n".join(project.excludes)))
        answers = await check_ignore(store, workspace, Path(excludes.name), asked)
    return [path for path in asked if answers[path]]


def _watch(path: str, entry: os.DirEntry[str], survey: WorkspaceScan, skipped: str) -> bool:
    """Notes the time of a path that is not held, and returns whether it did. A cache is not worth it."""
    if entry.name not in (*CACHES, DRAFT):
        with suppress(OSError):
            survey.ctimes[path], survey.unheld[path] = entry.stat(follow_symlinks=False).st_ctime_ns, skipped
    return path in survey.unheld


def executable(mode: int) -> int:
    """Returns a mode with the exec bit set for all who may read."""
    return mode | mode >> 2 & 0o111
