"""Where snapshots are kept: one git object store for all runs, so equal files are held once.

A snapshot is a tree, named by its hash. Readers use these names alone, and know nothing of where the store is.
"""

import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import anyio

from runtime.adapters import disk
from runtime.adapters.git import GitFailed, git, joined
from runtime.adapters.snapshots import leftovers, packs, trees
from runtime.errors import InputError

EMPTY = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
"""The tree with no files, which git knows without holding it."""
FILE, EXECUTABLE, LINK = "100644", "100755", "120000"
BATCH_BYTES = 32 << 20
HASH = re.compile(r"[0-9a-f]{40}")
CHANGE = re.compile(r"(\w{40}) \w{40}\n|:(\d+) (\d+) (\w+) (\w+) \w\0([^\0]+)\0")
HUNK = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+\d+(?:,(\d+))? @@", re.MULTILINE)
LAYOUT = {
    "HEAD": "ref: refs/heads/none\n",
    "config": """\
[core]
repositoryformatversion = 0
filemode = true
quotepath = false
compression = 1
protectNTFS = false
protectHFS = false
# An object is sent to the disk here, and made durable by the sync of the log that names it.
fsync = loose-object
fsyncMethod = writeout-only
[gc]
auto = 0
""",
    "info/attributes": "* -text -eol -ident -filter -working-tree-encoding\n",
}


class Version(NamedTuple):
    """A file, as a tree holds it."""

    kind: str
    blob: str


class Change(NamedTuple):
    """A file before and after. None is no file."""

    old: Version | None
    new: Version | None


class SnapshotMissing(InputError):
    """A tree or a blob is not in the store."""

    def __init__(self) -> None:
        super().__init__(
            "A snapshot that this needs is missing: snapshots stay in the RUNTIME_HOME, or the cluster,"
            " where the run was made. No file was changed."
        )


class GitStore:
    """The snapshot store in `RUNTIME_HOME/snapshots`."""

    def __init__(self, home: Path) -> None:
        self.home, self._folder = home, home / "snapshots"
        self.objects = self._folder / "objects"
        self.indexes = self._folder / "indexes"
        """What is kept there only saves time, and `free` clears it."""
        self.mirrors = home / "mirrors"
        """The copies of workspaces that are inside images."""

    # Reading

    async def changes(self, pairs: Sequence[tuple[str, str]]) -> list[dict[str, Change]]:
        """Returns the paths that differ in each pair of trees."""
        feed = "".join(f"{_checked(old)} {_checked(new)}\n" for old, new in pairs).encode()
        found: list[dict[str, Change]] = []
        listing = await self._read("diff-tree", "-r", "-z", "--stdin", feed=feed) if pairs else b""
        for header, old_kind, new_kind, old, new, path in CHANGE.findall(os.fsdecode(listing)):
            if header:
                found.append({})
            else:
                found[-1][path] = Change(_version(old_kind, old), _version(new_kind, new))
        if len(found) != len(pairs):
            raise SnapshotMissing
        return found

    async def files(self, tree: str) -> dict[str, Version]:
        """Returns a tree's files, by path."""
        [changes] = await self.changes([(EMPTY, tree)])
        return {path: change.new for path, change in changes.items() if change.new}

    async def held(self, names: Collection[str]) -> set[str]:
        """Returns those of these trees or blobs that are in the store."""
        asked = list(filter(HASH.fullmatch, names))
        if not (asked and self._folder.is_dir()):
            return set()
        answers = await self.git("cat-file", "--batch-check=%(objectname)", feed=_lines(asked))
        return set(answers.decode().splitlines()).intersection(asked)

    async def sizes(self, blobs: Sequence[str]) -> list[int]:
        """Returns each blob's size, or raises `SnapshotMissing`."""
        if not blobs:
            return []
        answers = (await self._read("cat-file", "--batch-check=%(objectsize)", feed=_lines(blobs))).splitlines()
        if not all(answer.isdigit() for answer in answers):
            raise SnapshotMissing
        return list(map(int, answers))

    async def contents(self, blobs: Sequence[str]) -> AsyncIterator[bytes]:
        """Yields each blob's content, with few in memory at once."""
        sizes, start, total = await self.sizes(blobs), 0, 0
        for end, size in enumerate(sizes, 1):
            total += size
            if total >= BATCH_BYTES or end == len(sizes):
                batch, at = await self._read("cat-file", "--batch=", feed=_lines(blobs[start:end])), 1
                for length in sizes[start:end]:
                    yield batch[at : at + length]
                    at += length + 2
                start, total = end, 0

    async def patch(self, changes: Mapping[str, Change], binary: bool = False) -> bytes:
        """Returns a unified diff. With `binary` it holds every byte, for `git apply`."""
        if not changes:
            return b""
        with tempfile.TemporaryDirectory() as folder:
            sides = ({path: change[side] for path, change in changes.items()} for side in (0, 1))
            old, new = (trees.amend(Path(folder), {}, versions, sync=False) for versions in sides)
            flags = ["--binary"] if binary else []
            arguments = "diff-tree", "-r", "-p", "-M", *flags, old, new
            return await self._read(*arguments, GIT_ALTERNATE_OBJECT_DIRECTORIES=folder)

    async def hunks(self, old: str, new: str) -> list[tuple[int, int, int]]:
        """Returns the hunks between two blobs: the position in the old one, the lines removed and the lines added."""
        diff = await self._read("diff", "--text", "-U0", _checked(old), _checked(new))
        numbers = ([int(number or 1) for number in hunk] for hunk in HUNK.findall(diff))
        return [(line - bool(removed), removed, added) for line, removed, added in numbers]

    async def merged(self, base: str, ours: str, theirs: str) -> str | None:
        """Returns the blob of a three-way merge, or None if the changes conflict or are not text."""
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder, name) for name in ("ours", "base", "theirs")]
            for file, content in zip(files, [one async for one in self.contents([ours, base, theirs])], strict=True):
                file.write_bytes(content)
            try:
                return await self.put(await self.git("merge-file", "--stdout", *map(str, files)))
            except GitFailed:
                return None

    # Writing

    async def put(self, content: bytes) -> str:
        """Stores a blob until the next `free`, and returns its hash."""
        async with self.writing():
            return trees.put(self.objects, b"blob", content, sync=False)

    @asynccontextmanager
    async def writing(self) -> AsyncIterator[None]:
        """Holds off `free` during the block, so that there is time to `keep` what is made."""
        async with self._locked(fcntl.LOCK_SH):
            yield

    async def amended(self, tree: str, versions: Mapping[str, Version | None]) -> str:
        """Returns the tree with these files put in or taken out."""
        with tempfile.TemporaryDirectory(dir=self.indexes) as folder:
            index = f"{folder}/index"
            if tree != EMPTY:
                await self.git("read-tree", _checked(tree), GIT_INDEX_FILE=index)
            await self.git("update-index", "-z", "--index-info", feed=_index_info(versions), GIT_INDEX_FILE=index)
            try:
                return (await self.git("write-tree", GIT_INDEX_FILE=index)).decode().strip()
            except GitFailed as error:
                raise (SnapshotMissing() if "invalid object" in str(error) else error) from None

    async def kept_with(self, run: str, tree: str, versions: Mapping[str, Version | None]) -> str:
        """Amends a tree, keeps the result for the run, and returns it."""
        async with self.writing():
            self.keep(run, made := await self.amended(tree, versions))
        return made

    def keep(self, run: str, tree: str) -> None:
        """Holds the tree for as long as the run exists, or raises `OSError`."""
        ref = self._refs(run) / _checked(tree)
        if not ref.exists():
            ref.parent.mkdir(parents=True, exist_ok=True)
            try:
                ref.write_text(f"{tree}\n")
            except OSError:
                ref.unlink(missing_ok=True)
                raise

    def share(self, run: str, other: str, tree: str) -> None:
        """Has another run keep one of this run's trees too. A hard link needs no room on a full disk."""
        self._refs(other).mkdir(exist_ok=True)
        try:
            os.link(self._refs(run) / tree, self._refs(other) / tree)
        except OSError:
            self.keep(other, tree)

    def kept(self, run: str) -> set[str]:
        """Returns the trees that a run keeps."""
        return {ref.name for ref in self._refs(run).glob("*")}

    def release(self, run: str, but: Collection[str] = ()) -> None:
        """Stops keeping a run's trees, except those in `but`.

        What only this run kept goes at the next `free`.
        """
        for tree in self.kept(run).difference(but):
            (self._refs(run) / tree).unlink()
        with suppress(OSError):
            self._refs(run).rmdir()

    async def free(self) -> None:
        """Deletes all that no run keeps. If it is cut short, the next call goes on from there."""
        leftovers.sweep(self.mirrors)
        if not self._folder.is_dir():
            return
        async with self._locked(fcntl.LOCK_EX):
            shutil.rmtree(self.indexes)  # they name objects that are about to go
            # A ref counts by its name, since a crash can leave it empty.
            if roots := {ref.name for ref in self._folder.glob("refs/runs/*/*")}:
                arguments = "rev-list", "--objects", "--no-object-names", "--missing=allow-any", "--stdin"
                live = await self.git(*arguments, feed=_lines(list(await self.held(roots))))
                await packs.prune(self.objects, self.git, set(live.decode().split()))
            else:
                await packs.prune(self.objects, self.git, set())
                shutil.rmtree(self._folder.rename(tempfile.mkdtemp(dir=self.home)))  # half a repository is of no use

    # The git beneath

    async def git(self, *arguments: str, feed: bytes = b"", **env: str) -> bytes:
        """Runs git on the store, where no setting of the user's or the system's may change a byte."""
        isolated = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull, "GIT_ATTR_NOSYSTEM": "1"}
        return await git(*arguments, cwd=self._folder, env=isolated | {"GIT_DIR": str(self._folder)} | env, feed=feed)

    async def _read(self, *arguments: str, feed: bytes = b"", **env: str) -> bytes:
        if not self._folder.is_dir():
            raise SnapshotMissing
        try:
            return await self.git(*arguments, feed=feed, **env)
        except GitFailed as error:
            lost = re.search("bad object|unable to read|corrupt", str(error))
            raise (SnapshotMissing() if lost else error) from None

    def _refs(self, run: str) -> Path:
        return self._folder / "refs" / "runs" / re.sub(r"[^\w-]", lambda found: f"%{ord(found[0]):x}", run)

    @asynccontextmanager
    async def _locked(self, kind: int) -> AsyncIterator[None]:
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(self.home / "snapshots.lock", "ab") as lock:
            while not disk.try_lock(lock, kind):
                await anyio.sleep(0.02)
            if not self._folder.is_dir():
                self._create()
            self.indexes.mkdir(exist_ok=True)
            yield

    def _create(self) -> None:
        """Creates the repository by hand, since `git init` costs a process and its defaults change between versions."""
        draft = Path(tempfile.mkdtemp(dir=self.home))
        try:
            for name in "objects", "refs", "info":
                (draft / name).mkdir()
            for name, text in LAYOUT.items():
                (draft / name).write_text(text)
            with suppress(OSError):  # another run was quicker
                draft.rename(self._folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _index_info(versions: Mapping[str, Version | None]) -> bytes:
    """Returns the input of `git update-index --index-info`."""
    gone = Version("0", "0" * 40)
    return joined("{} {}\t".format(*(version or gone)) + path for path, version in versions.items())


def _version(kind: str, blob: str) -> Version | None:
    return Version(kind, blob) if int(kind) else None


def _lines(hashes: Sequence[str]) -> bytes:
    return "".join(f"{_checked(name)}\n" for name in hashes).encode()


def _checked(name: str) -> str:
    """Returns a hash, or raises `SnapshotMissing`. A name from an untrusted log must not become an option or a path."""
    if not HASH.fullmatch(name):
        raise SnapshotMissing
    return name
