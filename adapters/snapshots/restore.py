"""Writes files from the store into a folder."""

import os
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from runtime.adapters.snapshots.project import DRAFT
from runtime.adapters.snapshots.scanner import executable
from runtime.adapters.snapshots.snapshot import Snapshot, folders_of, logged, on_disk, parents
from runtime.adapters.snapshots.store import EXECUTABLE, LINK, Change, GitStore, Version


class Attributes(NamedTuple):
    """What the restored paths had besides their content, as in a `Snapshot`."""

    modes: Mapping[str, int]
    owners: Mapping[str, str] = {}
    links: Mapping[str, int] = {}


def obstacles(folder: Path, changes: Mapping[str, Change]) -> dict[str, str]:
    """Returns the changes that would harm something that is not among them, each with what is in the way."""
    found = {}
    for path, (old, new) in changes.items():
        nearest = next((above for above in parents(path) if _is_folder(folder / above)), "")
        if not os.access(folder / nearest, os.W_OK):
            found[path] = "its folder is read-only"
        elif new and (other := next(_in_the_way(folder, path, bool(old), changes), None)):
            found[path] = "no snapshot holds what is there now" if other == path else f"{other} is in the way"
    return found


async def restore(store: GitStore, folder: Path, changes: Mapping[str, Change], then: Attributes) -> None:
    """Applies changes to a folder. A file that is there keeps its owner and permissions, but for its exec bit.

    Each file changes at a stroke, so a crash leaves it old or new, unless only writing in place can keep its other
    names or its owner. Nothing is written through a symbolic link.
    """
    modes, top = then.modes, folder.stat()
    linked = {inode: folder / path for path, inode in then.links.items() if _inode(folder / path) == inode}

    def owner(name: str) -> tuple[int, int]:
        uid, _, gid = then.owners.get(name, f"{top.st_uid}:{top.st_gid}").partition(":")
        return int(uid), int(gid)

    removed = [path for path, change in changes.items() if not change.new]
    written = [(path, change.new) for path, change in changes.items() if change.new]
    for path in removed:
        (folder / path).unlink(missing_ok=True)
    for name in sorted(folders_of(removed) - folders_of(path for path, _ in written), reverse=True):
        with suppress(OSError):
            (folder / name / DRAFT).unlink(missing_ok=True)
            if f"{logged(name)}/" not in modes:  # if it is, the folder was there, and may have been empty
                (folder / name).rmdir()
    remaining, checked = iter(written), folder
    async for content in store.contents([version.blob for _, version in written]):
        path, version = next(remaining)
        if (target := folder / path).parent != checked:  # writing in a folder cannot change the way to it
            for name in reversed(list(parents(path))):
                if not _is_folder(folder / name):
                    (folder / name).mkdir(modes.get(f"{logged(name)}/", 0o777) | 0o700)
                    _give(folder / name, owner(f"{logged(name)}/"))
            checked = target.parent
        inode = then.links.get(logged(path), 0)
        if inode and _inode(target) == inode:
            _overwrite(target, content, _mode(target, version.kind, None))
        elif not (inode in linked and _relink(linked[inode], target, content)):
            _write(target, version.kind, content, modes.get(logged(path)), owner(logged(path)))
        if inode:
            linked.setdefault(inode, target)


def set_modes(folder: Path, modes: Mapping[str, int | None]) -> None:
    """Sets the permissions of those of these paths that exist. None is those of a new one."""
    for name, mode in sorted(modes.items(), reverse=True):
        if (target := folder / on_disk(name)).exists() and not target.is_symlink():
            target.chmod(usual_mode(bool(target.stat().st_mode & stat.S_IXUSR)) if mode is None else mode)


def usual_mode(is_executable: bool) -> int:
    """Returns what the umask leaves of a new file's mode. Asking for the umask would change it for other threads."""
    with tempfile.TemporaryDirectory() as folder:
        (probe := Path(folder, "probe")).touch()
        mode = stat.S_IMODE(probe.stat().st_mode)
    return executable(mode) if is_executable else mode


def clear_drafts(folder: Path, paths: Iterable[str]) -> None:
    """Deletes what a restore of these paths left behind when it was killed."""
    for name in "", *folders_of(paths):
        if os.path.realpath(folder / name) == os.path.normpath(os.path.join(os.path.realpath(folder), name)):
            with suppress(OSError):
                (folder / name / DRAFT).unlink()


async def unpack(store: GitStore, snapshot: Snapshot, folder: Path, files: Mapping[str, Version]) -> None:
    """Writes these files of a snapshot, and its empty folders, into a folder that holds nothing else but its files."""
    for name in sorted(folders_of(files)):  # all before any link is made, so that nothing can be written through one
        if not _is_folder(folder / name):
            (folder / name).mkdir(snapshot.modes.get(f"{logged(name)}/", 0o777) | 0o700)
    remaining = iter(files.items())
    async for content in store.contents([version.blob for version in files.values()]):
        path, version = next(remaining)
        _create(f"{folder}/{path}", version.kind, content, snapshot.modes.get(logged(path)))
    for name, mode in sorted((on_disk(name), mode) for name, mode in snapshot.modes.items()):
        # A log may be untrusted, so a name must lead neither up nor through a link.
        if name.endswith("/") and not {"", ".", "..", ".git"} & set(name[:-1].lower().split("/")) and "\0" not in name:
            with suppress(OSError):
                if os.path.realpath(folder / name) == os.path.join(os.path.realpath(folder), name[:-1]):
                    (folder / name).mkdir(mode & 0o777 | 0o700, parents=True)


def _in_the_way(folder: Path, path: str, held: bool, changes: Mapping[str, Change]) -> Iterator[str]:
    def stays(other: str) -> bool:
        return other not in changes or changes[other].new is not None

    for above in reversed(list(parents(path))):
        if above in changes and not stays(above):
            return
        if above in changes or (os.path.lexists(folder / above) and not _is_folder(folder / above)):
            yield above
    if _is_folder(folder / path):
        inside = (entry for entry in (folder / path).rglob("*") if not _is_folder(entry) and entry.name != DRAFT)
        yield from filter(stays, (str(entry.relative_to(folder)) for entry in inside))
    elif os.path.lexists(folder / path) and not held:
        yield path


def _write(target: Path, kind: str, content: bytes, recorded: int | None, owner: tuple[int, int]) -> None:
    draft = _draft(target)
    mode, found = _mode(target, kind, recorded), target.lstat() if _inode(target) else None
    _create(draft, kind, content, mode)
    if (
        _give(draft, (found.st_uid, found.st_gid) if found else owner)
        or not found
        or kind == LINK
        or found.st_nlink > 1
    ):
        draft.replace(target)
        return
    draft.unlink()
    try:
        _overwrite(target, content, mode)
    except PermissionError:
        _create(draft, kind, content, mode)
        draft.replace(target)


def _draft(target: Path) -> Path:
    """Clears the way for a file, and returns the name under which to make it."""
    if _is_folder(target):
        for empty, _, _ in os.walk(target, topdown=False):
            Path(empty, DRAFT).unlink(missing_ok=True)
            os.rmdir(empty)
    (draft := target.with_name(DRAFT)).unlink(missing_ok=True)
    return draft


def _overwrite(target: Path, content: bytes, mode: int | None) -> None:
    if mode is not None and not os.access(target, os.W_OK):
        target.chmod(mode | 0o200)
    with open(os.open(target, os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW), "wb") as file:
        file.write(content)
    if mode is not None and mode != stat.S_IMODE(target.stat().st_mode):
        target.chmod(mode)


def _relink(other: Path, target: Path, content: bytes) -> bool:
    """Makes a path another name of the file that it once was, if that has the content, and returns whether it did."""
    try:
        if other.read_bytes() != content:
            return False
        os.link(other, draft := _draft(target))
    except OSError:
        return False
    draft.replace(target)
    return True


def _give(path: Path, owner: tuple[int, int]) -> bool:
    """Gives a path to an owner, and returns whether this process may."""
    try:
        if ((found := path.lstat()).st_uid, found.st_gid) != owner:
            os.lchown(path, *owner)
    except OSError:
        return False
    return True


def _inode(path: Path) -> int:
    """Returns the inode of a regular file, or else 0."""
    with suppress(OSError):
        if stat.S_ISREG((found := path.lstat()).st_mode):
            return found.st_ino
    return 0


def _create(path: Path | str, kind: str, content: bytes, mode: int | None) -> None:
    """Creates a file or a link. With no mode, the umask decides."""
    if kind == LINK:
        return os.symlink(content, path)
    default = 0o777 if kind == EXECUTABLE else 0o666
    first = default if mode is None else 0o600
    handle, rest = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, first), memoryview(content)
    try:
        while rest:
            rest = rest[os.write(handle, rest) :]
        if mode is not None:
            os.fchmod(handle, mode & 0o777)
    finally:
        os.close(handle)


def _mode(target: Path, kind: str, recorded: int | None) -> int | None:
    """Returns a restored file's mode: the one that it has now with the right exec bit, or else the recorded one."""
    if not _inode(target):
        return recorded
    now = target.stat().st_mode & 0o777
    if bool(now & stat.S_IXUSR) == (kind == EXECUTABLE):
        return now
    return executable(now) | stat.S_IXUSR if kind == EXECUTABLE else now & 0o666


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
