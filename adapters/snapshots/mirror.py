"""Takes snapshots of a workspace inside an environment, through a copy on this machine that is kept up to date.

The scripts need only what BusyBox has.
"""

import io
import os
import shlex
import shutil
import stat
import tarfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import anyio

from runtime.adapters.environments.protocol import Environment, run_own
from runtime.adapters.snapshots.leftovers import LockedFolder
from runtime.adapters.snapshots.project import CACHES, INSTALLED
from runtime.adapters.snapshots.scanner import TooLarge
from runtime.adapters.snapshots.snapshot import Snapshot, logged, parents
from runtime.adapters.snapshots.snapshotter import Snapshotter, batches
from runtime.adapters.snapshots.store import EXECUTABLE, LINK, Change, GitStore
from runtime.errors import Failure
from runtime.schemas.config import SnapshotsConfig

SECONDS, MARK, NAMES_PER_CALL = 600, b"runtime-files:", 500
BYTES_PER_CALL = 8 << 20
"""Some environments cut a command's output at twice this."""
PRUNED = " -o ".join(f"-name {name}" for name in (".git", *CACHES, *INSTALLED))
LIST = f"""date +%s; command -v tar >/dev/null && stat -c %i . >/dev/null && find . -maxdepth 0 >/dev/null || exit
find . -mindepth 1 \\( \\( {PRUNED} \\) -prune -o ! -name '' \\) -exec stat -c '//%f %s %Z %i %z/%n' {{}} + || :"""
"""No path holds two slashes in a row, so they part the records."""
TRACKED = "git -c safe.directory='*' -c core.fsmonitor=false ls-files -z --cached --ignored --exclude-standard || :"


class Entry(NamedTuple):
    """A path in the environment, as `stat` shows it."""

    mode: int
    size: int
    second: int
    rest: bytes
    """Its inode and its time of change, in full."""


class Mirror:
    """A temporary copy of an environment's workspace. What is ignored or too large has an empty stand-in."""

    def __init__(self, store: GitStore, environment: Environment) -> None:
        self.environment = environment
        self._temporary = LockedFolder(store.mirrors)
        self._folder = self._temporary.path
        self.snapshotter = Snapshotter(store, str(self._folder), shared=False)
        self._entries: dict[str, Entry] = {}
        self._copied: set[str] = set()
        """The files whose content is here, and is known to be current."""
        self._tracked: list[str] | None = None

    async def take(self, run: str, limits: SnapshotsConfig, also: Collection[str] = ()) -> Snapshot:
        """Brings the copy up to date, and takes a snapshot of it. It raises `Failure` or `OSError`."""
        self._temporary.open()
        if self._tracked is None:
            self._tracked = os.fsdecode(await _output(self.environment, TRACKED)).split("\0")[:-1]
        also = [*also, *self._tracked]
        now, entries = await self._list()
        await anyio.to_thread.run_sync(self._arrange, entries)
        files = {path: entry for path, entry in entries.items() if not stat.S_ISDIR(entry.mode)}
        await self._copy({path: entry for path, entry in files.items() if path.endswith(".gitignore")}, limits)
        try:
            held = (await self.snapshotter.survey(limits, also)).stamps
        except TooLarge:
            raise TooLarge(Path(self.environment.workspace), "is past a limit in [snapshots]") from None
        await self._copy({path: files[path] for path in held if path in files}, limits)
        # Where times are whole seconds, a file that changed in this one may change again unseen.
        self._copied -= {path for path, entry in files.items() if entry.second >= now and b".000000000" in entry.rest}
        taken = await self.snapshotter.take(run, limits, also)
        return taken._replace(remote=True, owners={}, links={}, refs={})

    def close(self) -> None:
        """Deletes the copy."""
        self.snapshotter.close()
        self._temporary.close()

    async def _list(self) -> tuple[int, dict[str, Entry]]:
        now, *records = (await _output(self.environment, LIST)).split(b"//")
        entries: dict[str, Entry] = {}
        try:
            for record in records:
                about, _, name = record.removesuffix(b"\n").partition(b"/./")
                mode, size, second, rest = about.split(b" ", 3)
                entry, path = Entry(int(mode, 16), int(size), int(second), rest), os.fsdecode(name)
                above = entries.get(folder) if (folder := path.rpartition("/")[0]) else None
                # The environment is not trusted, so a name may lead neither up nor through a link.
                inside = not folder or (above and stat.S_ISDIR(above.mode))
                plain = stat.S_IFMT(entry.mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
                named = not ({"", ".", ".."} & set(path.split("/")) or ".git" in folder.lower().split("/"))
                if inside and plain and named:
                    entries.setdefault(path, entry)
            return int(now), entries
        except ValueError:
            raise Failure("The environment's `find` and `stat` gave a listing that cannot be read.") from None

    def _arrange(self, entries: dict[str, Entry]) -> None:
        """Gives the copy these names, with an empty stand-in of the right size for each file that has changed."""
        old, self._entries = self._entries, {}
        for path, entry in reversed(old.items()):
            new = entries.get(path)
            if new != entry and not (new and stat.S_ISDIR(new.mode) and stat.S_ISDIR(entry.mode)):
                self._copied.discard(path)
                _remove(self._folder / path)
        for path, entry in entries.items():
            if entry == old.get(path):
                continue
            target = self._folder / path
            if stat.S_ISDIR(entry.mode) or target.name.lower() == ".git":  # as a file, it would lead git elsewhere
                if target.is_symlink():
                    target.unlink()
                target.mkdir(exist_ok=True)
                target.chmod(entry.mode & 0o777 | 0o700)
            else:
                _remove(target)
                with target.open("xb") as file:
                    file.truncate(entry.size)
                target.chmod(entry.mode & 0o777 | 0o600)
        self._entries = entries

    async def _copy(self, files: Mapping[str, Entry], limits: SnapshotsConfig) -> None:
        stale = {path: entry.size for path, entry in files.items() if path not in self._copied}
        for some in batches(
            {path: size for path, size in stale.items() if size <= limits.max_file_bytes}, BYTES_PER_CALL
        ):
            calls = (some[at : at + NAMES_PER_CALL] for at in range(0, len(some), NAMES_PER_CALL))
            script = "\n".join(f"tar -cf - {shlex.join(f'./{path}' for path in names)} || :" for names in calls)
            found = await anyio.to_thread.run_sync(self._unpack, await _output(self.environment, script), set(some))
            self._copied |= found
            for path in set(some) - found:
                if await _output(self.environment, f"[ ! -e {shlex.quote(f'./{path}')} ] || echo there"):
                    raise Failure(f"{path} cannot be copied out of the environment.")
                _remove(self._folder / path)
                self._entries.pop(path)

    def _unpack(self, archive: bytes, wanted: set[str]) -> set[str]:
        found = set()
        with suppress(tarfile.TarError), tarfile.open(fileobj=io.BytesIO(archive), mode="r:", ignore_zeros=True) as tar:
            for member in tar:
                if (path := member.name.removeprefix("./")) not in wanted or not (member.issym() or _has_data(member)):
                    continue
                source, target = None if member.issym() else tar.extractfile(member), self._folder / path
                _remove(target)
                if source is None:
                    target.symlink_to(member.linkname)
                else:
                    target.write_bytes(source.read())
                    target.chmod(self._entries[path].mode & 0o777 | 0o600)
                found.add(path)
        return found


async def check_out_inside(
    store: GitStore, environment: Environment, wanted: Snapshot, limits: SnapshotsConfig
) -> None:
    """Makes the workspace of a new container hold a snapshot's files. What that skipped stays as the image has it."""
    owner = f"scratch-{os.urandom(5).hex()}"
    try:
        with closing(Mirror(store, environment)) as mirror:
            found = await mirror.take(owner, limits, await store.files(wanted.tree))
        [changes] = await store.changes([(found.tree, wanted.tree)])
    finally:
        store.release(owner)
    changes = {path: change for path, change in changes.items() if change.new or not wanted.why_skipped(path)}
    await _apply(store, environment, changes, wanted.modes)


async def _apply(
    store: GitStore, environment: Environment, changes: Mapping[str, Change], modes: Mapping[str, int]
) -> None:
    """Applies changes to an environment's workspace, or raises `Failure` or `OSError`."""
    if not changes:
        return
    written, archive = [(path, change.new) for path, change in changes.items() if change.new], io.BytesIO()
    contents = [content async for content in store.contents([version.blob for _, version in written])]
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for (path, version), content in zip(written, contents, strict=True):
            member = tarfile.TarInfo(f"./{path}")
            member.mode = modes.get(logged(path), 0o755 if version.kind == EXECUTABLE else 0o644)
            if version.kind == LINK:
                member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(content)
            else:
                member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    file = f"{environment.workspace}/.runtime-{os.urandom(6).hex()}.tar"
    await environment.write(file, archive.getvalue())
    lines = [*_removals(changes), f"tar -xmof {shlex.quote(file)}" if written else ":", f"rm {shlex.quote(file)}"]
    await _output(environment, "\n".join(["set -e", *lines]))


def _removals(changes: Mapping[str, Change]) -> Iterator[str]:
    for path, change in changes.items():
        if change.old:
            yield f"rm -f {shlex.quote(f'./{path}')}"
        if not change.new and (folder := next(parents(path), "")):
            yield f"rmdir -p {shlex.quote(f'./{folder}')} || :"


async def _output(environment: Environment, script: str) -> bytes:
    """Runs a script in the workspace, and returns its stdout. Marks set that apart from what a login shell prints."""
    chunks, code = list[bytes](), None
    mark = f"printf %s {MARK.decode()}"
    with anyio.move_on_after(SECONDS):
        code = await run_own(
            environment, f"{mark}\n(export LC_ALL=C\n{script}\n) 2>/dev/null\n[ $? = 0 ] && {mark}", chunks.append
        )
    if code != 0:
        raise Failure(f"The files in {environment.workspace} cannot be copied. That needs `find`, `stat` and `tar`.")
    return b"".join(chunks).partition(MARK)[2].rpartition(MARK)[0]


def _has_data(member: tarfile.TarInfo) -> bool:
    return member.isreg() or member.islnk()


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
