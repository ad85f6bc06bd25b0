"""Copies a workspace into the store. It only reads the workspace, and rereads only what has changed."""

import hashlib
import marshal
import os
import stat
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import anyio

from runtime.adapters.git import GitFailed, joined, split
from runtime.adapters.snapshots import packs, trees
from runtime.adapters.snapshots.project import project_of
from runtime.adapters.snapshots.refs import RefsReader
from runtime.adapters.snapshots.scanner import Stamp, TooLarge, WorkspaceScan, WorkspaceScanner
from runtime.adapters.snapshots.snapshot import UNREADABLE, Snapshot, logged
from runtime.adapters.snapshots.store import EMPTY, EXECUTABLE, FILE, LINK, GitStore, SnapshotMissing, Version
from runtime.adapters.tasks import Countdown, Offloader, first, task_group
from runtime.errors import Failure
from runtime.schemas.config import SnapshotsConfig

LISTING_SECONDS = 10
QUICK_CHECK_SECONDS = 0.005
MANY_FILES = 20
"""From so many on, git is quicker, and puts them into one pack."""
PACK_FILES, PACKS_AT_ONCE = 5000, 4
"""git compares each file with all that its pack already holds, so a large tree goes into several."""
LARGE_BYTES, LOOSE_VERSIONS = 200_000, 4
"""The versions of a file so large are stored as deltas, once so many have gathered or the session ends."""


class Snapshotter:
    """Takes the snapshots of one workspace.

    Its cache is its own, so runs that share a workspace never wait for each other.
    """

    def __init__(self, store: GitStore, workspace: str, shared: bool = True) -> None:
        """Starts with an empty cache. If it is `shared`, the cache is saved for the workspace's next run."""
        self.workspace, self._store, self._shared = Path(workspace), store, shared
        key = os.fsencode(f"{workspace}\0{sys.getfilesystemencoding()}")  # the cache holds names as they were decoded
        self._cache_file = store.indexes / hashlib.sha256(key).hexdigest()[:24]
        self._excludes = store.indexes / f"{os.urandom(8).hex()}.excludes"
        """It goes when the store frees anything, and so says that what is known may no longer be there."""
        self._scanner: WorkspaceScanner | None = None
        self._stamps: dict[str, Stamp] = {}
        self._folders: trees.Folders = {}
        self._tree = EMPTY
        self._refs, self._offload = RefsReader(None), Offloader(QUICK_CHECK_SECONDS)
        self._limits: SnapshotsConfig | None = None
        """Those of the last snapshot, while its scan can be relied on."""
        self._versions: dict[str, list[str]] = {}
        """The blobs of each large file that has changed, since they were last packed."""
        self.scan = WorkspaceScan()
        """What the last snapshot found."""

    async def take(self, run: str, limits: SnapshotsConfig, also: Collection[str] = ()) -> Snapshot:
        """Takes a snapshot, and keeps it for the run.

        `also` are paths to hold even if they are ignored. It raises `Failure` or `OSError`.
        """
        if not self.workspace.is_dir():
            raise Failure(f"The workspace {self.workspace} is not a folder.")
        if Path(os.path.realpath(os.path.expanduser("~"))).is_relative_to(self.workspace):
            raise TooLarge(self.workspace, "holds your whole home folder", "Work in a project's own folder.")
        if self._store.home.resolve() == self.workspace:
            raise Failure("RUNTIME_HOME is the workspace itself. Name another folder for it.")
        async with self._store.writing():
            try:
                return await self._take(run, limits, also)
            except (GitFailed, SnapshotMissing, OSError):  # a file went while it was read, or a crash spoiled the cache
                self._cache_file.unlink(missing_ok=True)
                return await self._take(run, limits, also)

    def expect_changes(self) -> None:
        """Has the next snapshot scan the workspace, without first checking whether anything has changed."""
        self._limits = None

    async def survey(self, limits: SnapshotsConfig, also: Collection[str]) -> WorkspaceScan:
        """Returns which files a snapshot would hold, and copies none."""
        async with self._store.writing():
            if self._scanner is None or not self._excludes.exists():
                self._scanner = await self._begin()
            self.expect_changes()
            self._scanner.want(also)
            return await self._scanner.survey(limits)

    async def compact(self, at_least: int = 2) -> None:
        """Packs the versions of each large file that has so many as deltas. If that fails, they stay as they are."""
        for path in [path for path, blobs in self._versions.items() if len(blobs) >= at_least]:
            with suppress(Failure, OSError):
                async with self._store.writing():
                    blobs = self._versions.pop(path)
                    await packs.add_versions(self._store.objects, self._store.git, f"{self.workspace}/{path}", blobs)

    def close(self) -> None:
        """Drops the scanner, and its file of ignore patterns."""
        self._scanner = None
        with suppress(OSError):
            self._excludes.unlink()

    async def _take(self, run: str, limits: SnapshotsConfig, also: Collection[str]) -> Snapshot:
        last = self._scanner if self._excludes.exists() else None
        try:
            if not last or last.want(also) or limits != self._limits or not await self._unchanged():
                await self._update(last, limits, also)
            self._store.keep(run, self._tree)
            refs = await self._refs.read()
        except BaseException:
            self.close()
            raise
        return Snapshot(self._tree, self.scan.skipped, self.scan.modes, self.scan.owners, self.scan.links, refs)

    async def _unchanged(self) -> bool:
        return await self._offload(lambda: self.scan.still_holds(self.workspace))

    async def _update(self, last: WorkspaceScanner | None, limits: SnapshotsConfig, also: Collection[str]) -> None:
        async def scan() -> tuple[WorkspaceScanner, WorkspaceScan]:
            scanner = self._scanner = last or await self._begin()
            scanner.want(also)
            return scanner, await scanner.survey(limits)

        # In a large batch, even an empty workspace waits long for a thread.
        limit = Countdown(LISTING_SECONDS, only_while=lambda: bool(self._scanner and self._scanner.walking))
        if not (scanned := await first(scan, limit.wait)):
            raise TooLarge(self.workspace, f"takes over {LISTING_SECONDS} s to list")
        scanner, survey = scanned
        changed, gone = await anyio.to_thread.run_sync(self._compare, survey)
        versions: dict[str, Version | None] = dict.fromkeys(gone)
        sizes = {path: self._size(path, survey) for path in changed}
        large = {path for path in changed if sizes[path] >= LARGE_BYTES and path in self._stamps}
        if many := len(changed) - len(large) >= MANY_FILES:
            versions |= await self._pack_all({path: sizes[path] for path in sorted(sizes.keys() - large)})
            await self._store.amended(self._tree, versions)
        if changed or versions:
            await anyio.to_thread.run_sync(self._amend, versions, large if many else changed, large)
        self._stamps, self.scan, self._limits = survey.stamps, survey, limits
        scanner.want(changed if last else survey.stamps)  # a file that is held stays so when a new rule ignores it
        if self._shared and (many or (changed and not last)):
            self._remember()
        await self.compact(LOOSE_VERSIONS)

    def _size(self, path: str, survey: WorkspaceScan) -> int:
        return stamp[2] if (stamp := survey.stamps[path]) else os.lstat(f"{self.workspace}/{path}").st_size

    async def _begin(self) -> WorkspaceScanner:
        excludes, tracked, _, top = await project_of(self.workspace)
        self._refs = RefsReader(top)
        self._excludes.write_bytes(os.fsencode("\n".join([*excludes, ""])))
        try:
            self._tree, self._stamps, self._folders = marshal.loads(self._cache_file.read_bytes())
        except (OSError, EOFError, ValueError, TypeError):
            self._tree, self._stamps, self._folders = EMPTY, {}, {}
        return WorkspaceScanner(self._store, self.workspace, self._excludes, tracked)

    def _remember(self) -> None:
        with suppress(OSError):
            draft = self._excludes.with_suffix(".draft")
            draft.write_bytes(marshal.dumps((self._tree, self._stamps, self._folders)))
            draft.replace(self._cache_file)

    def _compare(self, survey: WorkspaceScan) -> tuple[list[str], set[str]]:
        """Returns the files to read, and those to drop. Those that cannot be read leave the survey."""
        known = self._stamps
        changed = [path for path, stamp in survey.stamps.items() if not stamp or known.get(path) != stamp]
        for path in changed:
            if not os.access(file := f"{self.workspace}/{path}", os.R_OK) and not os.path.islink(file):
                del survey.stamps[path]
                survey.skipped |= {logged(path): UNREADABLE} if os.path.exists(file) else {}
        return [path for path in changed if path in survey.stamps], known.keys() - survey.stamps.keys()

    def _amend(self, versions: dict[str, Version | None], unread: Collection[str], large: set[str]) -> None:
        for path in unread:
            held = trees.blob_at(self._folders, path)
            versions[path] = version = self._read(self.workspace / path, held)
            if path in large and version.blob != held:
                self._versions.setdefault(path, [held]).append(version.blob)
        self._tree = trees.amend(self._store.objects, self._folders, versions)

    def _read(self, path: Path, held: str) -> Version:
        if path.is_symlink():
            kind, content = LINK, os.fsencode(os.readlink(path))
        else:
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                kind, content = EXECUTABLE if os.fstat(file.fileno()).st_mode & stat.S_IXUSR else FILE, file.read()
        return Version(kind, trees.put(self._store.objects, b"blob", content, held=held))

    async def _pack_all(self, sizes: dict[str, int]) -> dict[str, Version]:
        versions: dict[str, Version] = {}
        turns = anyio.Semaphore(PACKS_AT_ONCE)

        async def pack(some: list[str]) -> None:
            async with turns:
                versions.update(await self._pack(some))

        async with task_group() as group:
            for some in batches(sizes, packs.PACK_BYTES):
                group.start_soon(pack, some)
        return versions

    async def _pack(self, paths: list[str]) -> dict[str, Version]:
        with tempfile.TemporaryDirectory(dir=self._store.indexes) as folder:
            env = {"GIT_WORK_TREE": str(self.workspace), "GIT_INDEX_FILE": f"{folder}/index"}
            options = "-C", str(self.workspace), "-c", "core.bigFileThreshold=1"
            await self._store.git(*options, "update-index", "--add", "-z", "--stdin", feed=joined(paths), **env)
            listing = await self._store.git(*options, "ls-files", "--stage", "-z", feed=b"", **env)
        records = (record.split("\t", 1) for record in split(listing))
        return {path: Version(*about.split()[:2]) for about, path in records}


def batches(sizes: dict[str, int], most_bytes: int) -> Iterator[list[str]]:
    """Splits files into groups of a bounded number and size."""
    some, total = list[str](), 0
    for path, size in sizes.items():
        if some and (len(some) == PACK_FILES or total + size > most_bytes):
            yield some
            some, total = [], 0
        some.append(path)
        total += size
    if some:
        yield some
