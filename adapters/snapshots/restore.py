"""Writes files from the store into a folder."""

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from runtime.adapters.snapshots.project import DRAFT
from runtime.adapters.snapshots.snapshot import Snapshot, folders_of, logged, parents
from runtime.adapters.snapshots.store import EXECUTABLE, LINK, Change, GitStore, Version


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


async def restore(store: GitStore, folder: Path, changes: Mapping[str, Change], modes: Mapping[str, int]) -> None:
    """Applies changes to a folder.

    Each file changes at a stroke, so a crash leaves it old or new. Nothing is written through a link.
    """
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
            checked = target.parent
        _write(target, version.kind, content, modes.get(logged(path)))


async def unpack(store: GitStore, snapshot: Snapshot, folder: Path, files: Mapping[str, Version]) -> None:
    """Writes these files of a snapshot, and its empty folders, into a folder that holds nothing else but its files."""
    for name in sorted(folders_of(files)):  # all before any link is made, so that nothing can be written through one
        if not _is_folder(folder / name):
            (folder / name).mkdir(snapshot.modes.get(f"{logged(name)}/", 0o777) | 0o700)
    remaining = iter(files.items())
    async for content in store.contents([version.blob for version in files.values()]):
        path, version = next(remaining)
        _create(f"{folder}/{path}", version.kind, content, snapshot.modes.get(logged(path)))
    for name, mode in sorted(snapshot.modes.items()):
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


def _write(target: Path, kind: str, content: bytes, recorded: int | None) -> None:
    draft = target.with_name(DRAFT)
    draft.unlink(missing_ok=True)
    if _is_folder(target):
        for empty, _, _ in os.walk(target, topdown=False):
            os.rmdir(empty)
    _create(draft, kind, content, _mode(target, kind == EXECUTABLE, recorded))
    draft.replace(target)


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


def _mode(target: Path, executable: bool, recorded: int | None) -> int | None:
    """Returns a restored file's mode. Others may never read or write more than they can now, or could then."""
    if target.is_symlink() or not target.is_file():
        return recorded
    now = stat.S_IMODE(target.stat().st_mode) & 0o666 | 0o600
    widest = now | (now >> 2 & 0o111 if executable else 0)
    return widest if recorded is None else widest & recorded


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
