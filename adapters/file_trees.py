"""Copies and measures trees of files. No copy shares a file with its original, so none can write to that."""

import errno
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

NO_KERNEL_COPY = errno.EXDEV, errno.ENOSYS, errno.EINVAL, errno.EOPNOTSUPP, errno.EPERM
Chooser = Callable[[str, list[str]], Iterable[str]]
"""Takes a folder and its names, and returns those to copy."""


def copy_tree(
    source: str,
    target: str,
    chosen: Chooser = lambda _, names: names,
    link_target: Callable[[str], str] = os.readlink,
    tolerated: tuple[type[OSError], ...] = (FileNotFoundError,),
) -> None:
    """Copies a file, a link or a folder with its modes and times. Sockets and pipes are left out.

    So is a path that raises a `tolerated` error. A folder that exists is filled, but no file is overwritten, and no
    link is written through.
    """
    os.makedirs(os.path.dirname(target), exist_ok=True)
    todo = [(source, target)]
    while todo:
        old, new = todo.pop()
        with suppress(*tolerated):
            found = os.lstat(old)
            if stat.S_ISREG(found.st_mode):
                _copy_file(old, new, found)
            elif stat.S_ISLNK(found.st_mode):
                os.symlink(link_target(old), new)
            elif stat.S_ISDIR(found.st_mode):
                names = os.listdir(old)
                if os.path.islink(new) or not os.path.isdir(new):
                    os.mkdir(new, stat.S_IMODE(found.st_mode) | 0o700)
                todo += ((f"{old}/{name}", f"{new}/{name}") for name in chosen(old, names))


def files_under(path: Path) -> Iterator[Path]:
    """Yields everything under a path but folders, following no link."""
    if path.is_symlink() or not path.is_dir():
        yield path
    elif os.access(path, os.R_OK | os.X_OK):
        for entry in path.iterdir():
            yield from files_under(entry)


def is_within(path: Path, most_files: int, most_bytes: int) -> bool:
    """Returns whether a file or a folder is no larger than these limits."""
    sizes = [file.lstat().st_size for file in islice(files_under(path), most_files + 1) if os.path.lexists(file)]
    return len(sizes) <= most_files and sum(sizes) <= most_bytes


def _copy_file(old: str, new: str, found: os.stat_result) -> None:
    """Copies a regular file. On Btrfs, XFS and ZFS, `copy_file_range` shares its blocks until one is written."""
    with open(old, "rb", buffering=0) as source, open(new, "xb", buffering=0) as target:
        try:
            left = found.st_size if hasattr(os, "copy_file_range") else -1
            while left > 0 and (copied := os.copy_file_range(source.fileno(), target.fileno(), left)):
                left -= copied
        except OSError as error:
            if error.errno not in NO_KERNEL_COPY:
                raise
        if left:
            with open(target.fileno(), "wb", closefd=False) as buffered:
                shutil.copyfileobj(source, buffered)
        os.fchmod(target.fileno(), found.st_mode & 0o777)
        os.utime(target.fileno(), ns=(found.st_atime_ns, found.st_mtime_ns))
