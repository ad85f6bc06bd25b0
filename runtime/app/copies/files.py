"""Copies a checkout's files. No copy shares a file with its original, so nothing can be written through one."""

import errno
import os
import shlex
import shutil
import stat
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from runtime.adapters.copies import Copy
from runtime.adapters.environments.relocation import link_target, relocate, rewritten
from runtime.adapters.snapshots.project import CACHES, INSTALLED
from runtime.app.config.layers import Tree
from runtime.core.policies.rules import words_of
from runtime.schemas.config import Config

NO_KERNEL_COPY = errno.EXDEV, errno.ENOSYS, errno.EINVAL, errno.EOPNOTSUPP, errno.EPERM


def is_installation(folder: Path) -> bool:
    """Returns whether a folder holds installed packages."""
    return folder.name in INSTALLED or os.path.isfile(folder / "pyvenv.cfg")


def copy_path(copy: Copy, path: str, but: Collection[str] = ()) -> None:
    """Copies a file or a folder of the origin with its modes and times, but for caches and the paths in `but`.

    Unless the copy stands in for the origin, what led to the origin then leads to the copy.
    """
    source, target = Path(copy.origin, path), Path(copy.folder, path)
    left_out, installations = {f"{copy.origin}/{name}" for name in but} | {str(copy.place.parents[1])}, list[Path]()
    target.parent.mkdir(parents=True, exist_ok=True)
    todo = [(str(source), str(target))]
    while todo:
        old, new = todo.pop()
        with suppress(FileNotFoundError, PermissionError):  # it has just gone, or is not the user's to read
            found = os.lstat(old)
            if stat.S_ISREG(found.st_mode):
                _copy_file(old, new, found)
            elif stat.S_ISLNK(found.st_mode):
                os.symlink(os.readlink(old) if copy.stands_in else link_target(old, copy), new)
            elif stat.S_ISDIR(found.st_mode):
                names = os.listdir(old)
                os.mkdir(new, stat.S_IMODE(found.st_mode) | 0o700)
                inside = ((f"{old}/{name}", f"{new}/{name}") for name in names if name not in CACHES)
                todo += (pair for pair in inside if pair[0] not in left_out)
                if "pyvenv.cfg" in names or (".bin" in names and old.endswith("/node_modules")):
                    installations.append(Path(new))
    for installation in () if copy.stands_in else installations:
        relocate(installation, copy)


def redirected_settings(config: Config, copy: Copy) -> Tree:
    """Returns the check for a copy, and more deny and ask rules: those that name the origin must hold there too."""

    def rules(kind: str) -> list[str]:
        pairs = ((words, [rewritten(word, copy) for word in words]) for words in map(words_of, getattr(policy, kind)))
        return [shlex.join(new) for old, new in pairs if list(old) != new]

    policy, check = config.policy, rewritten(config.agent.check, copy, shell=True)
    agent = {"check": check} if check != config.agent.check else {}
    return {"agent": agent, "policy": {"deny": rules("deny"), "ask": rules("ask")}}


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
