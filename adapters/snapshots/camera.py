"""Copies a workspace into the store. It only reads the workspace, and rereads only what has changed."""

import hashlib
import os
import re
import stat
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import CompletedProcess

import anyio

from runtime.adapters.snapshots.git import GitFailed, git, joined, split
from runtime.adapters.snapshots.project import project_of
from runtime.adapters.snapshots.snapshot import IGNORED, TOO_LARGE, UNREADABLE, Snapshot, folders_of, logged
from runtime.adapters.snapshots.store import EMPTY, FILE, GitStore, Version, index_info
from runtime.errors import Failure
from runtime.schemas.config import SnapshotsConfig

LISTING_SECONDS = 10
PACK_FROM_FILES = 50
CLOSED_FOLDER = re.compile(r"^warning: could not open directory '(.*)': Permission denied$", re.MULTILINE)
CLEAN, NEW, EXCLUDED = "A ", "??", "!!"
"""Codes of `git status`. With no commit, every file in the index counts as added."""


class TooLarge(Failure):
    def __init__(self, workspace: Path, how: str, advice: str = "Name its bulk in .gitignore.") -> None:
        super().__init__(f"{workspace} {how}, so changes in it cannot be rewound. {advice}")


@dataclass
class Survey:
    """The workspace as it was found, and what the index needs in order to match it."""

    stamps: dict[str, tuple[int, ...]] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    modes: dict[str, int] = field(default_factory=dict)
    add: list[str] = field(default_factory=list)
    drop: list[str] = field(default_factory=list)
    size: int = 0


class Camera:
    """It has an index of its own, so runs that share a workspace never wait for each other."""

    def __init__(self, store: GitStore, workspace: str, shared: bool = True) -> None:
        """If it is `shared`, it leaves its index for the workspace's next run."""
        self.workspace, self._store, self._shared = Path(workspace), store, shared
        self._latest = store.indexes / hashlib.sha256(os.fsencode(workspace)).hexdigest()[:24]
        """The last index that any run made of this workspace."""
        self._index = store.indexes / os.urandom(8).hex()
        self._excludes = self._index.with_suffix(".excludes")
        self._tracked: list[str] = []
        self._stamps: dict[str, tuple[int, ...]] = {}
        self._usual, self._tree = 0, ""
        home = store.home.resolve()
        self._home = f"{home.relative_to(workspace)}/" if home.is_relative_to(workspace) else None

    async def take(self, run: str, limits: SnapshotsConfig, also: Collection[str] = ()) -> Snapshot:
        """`also` are paths to hold even if they are ignored. It raises `Failure` or `OSError`."""
        if not self.workspace.is_dir():
            raise Failure(f"The workspace {self.workspace} is not a folder.")
        if Path(os.path.realpath(os.path.expanduser("~"))).is_relative_to(self.workspace):
            raise TooLarge(self.workspace, "holds your whole home folder", "Work in a project's own folder.")
        if self._home == "./":
            raise Failure("RUNTIME_HOME is the workspace itself. Name another folder for it.")
        async with self._store.writing():
            try:
                return await self._take(run, limits, also)
            except GitFailed:  # a file changed while git read it, or a crash spoiled the latest index
                self._latest.unlink(missing_ok=True)
                return await self._take(run, limits, also)

    def close(self) -> None:
        self._stamps, self._tree = {}, ""
        for path in self._index, self._index.with_suffix(".lock"), self._excludes:
            with suppress(OSError):
                path.unlink()

    async def _take(self, run: str, limits: SnapshotsConfig, also: Collection[str]) -> Snapshot:
        try:
            with anyio.move_on_after(LISTING_SECONDS) as listing:
                if not self._excludes.exists():
                    await self._begin(also)
                codes = await self._list()
            if listing.cancelled_caught:
                raise TooLarge(self.workspace, f"takes over {LISTING_SECONDS} s to list")
            survey = await anyio.to_thread.run_sync(self._survey, codes, limits, also, abandon_on_cancel=True)
            await self._put(dict.fromkeys(survey.drop))
            if survey.add:
                # Many files go into one pack, which is quicker than a file for each.
                pack = ["-c", "core.bigFileThreshold=1"] * (len(survey.add) >= PACK_FROM_FILES)
                await self._git(*pack, "update-index", "--add", "--replace", "-z", "--stdin", feed=joined(survey.add))
            if survey.add or survey.drop or not self._tree:
                self._tree = (await self._git("write-tree")).stdout.decode().strip()
            self._store.keep(run, self._tree)
        except BaseException:
            self.close()
            raise
        self._stamps = survey.stamps
        if self._shared:
            self._share()
        return Snapshot(self._tree, survey.skipped, survey.modes)

    def _share(self) -> None:
        """git replaces an index and never edits one, so a link is as good as a copy."""
        with suppress(OSError):
            draft = self._index.with_suffix(".link")
            draft.hardlink_to(self._index)
            draft.replace(self._latest)
            draft.unlink(missing_ok=True)  # renaming a file onto itself does nothing

    async def _begin(self, also: Collection[str]) -> None:
        self.close()
        excludes, tracked = await project_of(self.workspace)
        self._tracked = sorted(tracked)
        home = ["/" + re.sub(r"([*?[\\])", r"\\\1", self._home)] if self._home else []
        self._excludes.write_bytes(os.fsencode("\n".join([*excludes, *home, ""])))
        self._usual = self._excludes.stat().st_mode & 0o666  # what the umask leaves of a new file
        with suppress(OSError):
            self._index.hardlink_to(self._latest)
        if self._index.exists():  # what another run held, this one may have to ignore
            ignored = split((await self._git("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")).stdout)
            await self._put(dict.fromkeys(set(ignored).difference(tracked, also)))

    async def _list(self) -> dict[str, str]:
        """Each path with its code. git looks into a nested repository only if the index has a file there."""
        seeded: set[str] = set()
        while True:
            done = await self._git("status", "--porcelain", "-z", "--no-renames", "-uall", "--ignored=matching")
            codes, nested = await anyio.to_thread.run_sync(self._parse, done)
            if not (nested := nested - seeded):
                return codes
            seeded |= nested
            await self._put({f"{folder}/{self._index.name}": Version(FILE, EMPTY) for folder in nested})

    def _parse(self, status: CompletedProcess[bytes]) -> tuple[dict[str, str], set[str]]:
        """The codes, and the repositories that git did not look into: new ones, and those that replaced a file."""
        codes = {record[3:]: record[:2] for record in split(status.stdout)}
        changed = ((path, code) for path, code in codes.items() if code not in (CLEAN, EXCLUDED))
        nested = {
            path.rstrip("/")
            for path, code in changed
            if (path.endswith("/") if code == NEW else _is_repository(self.workspace / path))
        }
        return codes | dict.fromkeys(CLOSED_FOLDER.findall(os.fsdecode(status.stderr)), UNREADABLE), nested

    def _survey(self, codes: dict[str, str], limits: SnapshotsConfig, also: Collection[str]) -> Survey:
        survey, root, wanted = Survey(), f"{self.workspace}/", sorted(also)
        for path in [path for path, code in codes.items() if code == EXCLUDED]:
            for inside in *_within(path, self._tracked), *_within(path, wanted):
                if os.path.realpath(folder := os.path.dirname(root + inside)) == folder:
                    codes[inside] = NEW
        if sum(code != EXCLUDED for code in codes.values()) > limits.max_files:
            raise TooLarge(self.workspace, f"has over {limits.max_files:,} files (snapshots.max_files)")
        for path, code in codes.items():
            reason: str | None
            if code == EXCLUDED or (self._home and path.startswith(self._home)):
                reason = IGNORED
            elif code == UNREADABLE or code[1] == "D":
                reason = UNREADABLE * (code == UNREADABLE)
            elif (reason := self._examine(root, path, code, limits, survey)) is None:
                continue
            if reason:
                survey.skipped[logged(path)] = reason
            if code[0] == "A":
                survey.drop.append(path)
        if survey.size > limits.max_total_bytes:
            raise TooLarge(self.workspace, f"holds over {limits.max_total_bytes:,} bytes (snapshots.max_total_bytes)")
        usual = self._usual | self._usual >> 2 & 0o111
        for folder in folders_of(survey.stamps):
            with suppress(OSError):
                if usual & ~(mode := os.lstat(root + folder).st_mode):
                    survey.modes[logged(folder) + "/"] = stat.S_IMODE(mode)
        return survey

    def _examine(self, root: str, path: str, code: str, limits: SnapshotsConfig, survey: Survey) -> str | None:
        """None if the snapshot is to hold the file. If not, the reason, which is empty where there is no file."""
        try:
            found = os.lstat(root + path)
        except OSError as error:
            return UNREADABLE * isinstance(error, PermissionError)
        mode, stamp = found.st_mode, (found.st_ctime_ns, found.st_ino)
        regular = stat.S_ISREG(mode)
        if not (regular or stat.S_ISLNK(mode)):
            return ""
        if regular and found.st_size > limits.max_file_bytes:
            return TOO_LARGE
        if code != CLEAN or self._stamps.get(path, stamp) != stamp:
            if regular and not os.access(root + path, os.R_OK):
                return UNREADABLE
            if code == CLEAN:  # git compares whole seconds, and would not look again
                survey.drop.append(path)
            survey.add.append(path)
        usual = self._usual | (self._usual >> 2 & 0o111 if mode & 0o100 else 0)
        if regular and usual & ~mode:
            survey.modes[logged(path)] = stat.S_IMODE(mode)
        survey.stamps[path] = stamp
        survey.size += found.st_size
        return None

    async def _put(self, versions: Mapping[str, Version | None]) -> None:
        if versions:
            await self._git("update-index", "-z", "--index-info", feed=index_info(versions))

    async def _git(self, *arguments: str, feed: bytes = b"") -> CompletedProcess[bytes]:
        env = self._store.environ() | {"GIT_WORK_TREE": str(self.workspace), "GIT_INDEX_FILE": str(self._index)}
        return await git(
            "-c", f"core.excludesFile={self._excludes}", *arguments, cwd=self.workspace, env=env, feed=feed
        )


def _within(path: str, ordered: list[str]) -> Iterator[str]:
    """Those that are this file, or lie in this folder."""
    end = path[:-1] + "0" if path.endswith("/") else path + "\0"  # "0" is the character after "/"
    yield from ordered[bisect_left(ordered, path) : bisect_left(ordered, end)]


def _is_repository(path: Path) -> bool:
    return not os.path.islink(path) and os.path.lexists(path / ".git")
