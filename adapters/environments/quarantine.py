"""Takes back what a sandbox's commands put where no mount could stop them.

A mount can guard only what is there. It cannot keep a name free, a link as it is, or a folder without a repository
whose config the user's git would obey. So those are checked instead, and what intrudes is moved out of the workspace.
It is kept, since it may be the user's.

It is also the sandbox's will, run as a script, so it uses only the standard library.
"""

import fcntl
import json
import os
import re
import shutil
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

PLAIN_SETTING = re.compile(
    rb"(?i)\s*(\[(core|user|extensions|commit|tag|pull|push|init|gc|receive|submodule"
    rb'|(remote|branch) "[^"\\\0\r]+")\]'
    rb"|(repositoryformatversion|filemode|bare|ignorecase|logallrefupdates|symlinks|autocrlf|quotepath|sharedrepository"
    rb"|name|email|objectformat|refstorage|url|fetch|remote|merge|tagopt|mirror|gpgsign|rebase|ff|default|defaultbranch"
    rb"|auto|denynonfastforwards|active) = [^\\\r]*)?\s*"
)
"""A line of a git config that names no program and no other config."""
MOST_BYTES = 10_000
SETTLED_NS = 10**9
"""A file's clock is coarse, so a second change this soon after the first may leave the same time."""


class Watched(NamedTuple):
    workspace: str
    skipped: list[str]
    """Our own folders, which the sandbox cannot see."""
    refuge: str
    names: dict[str, str | None]
    """Each name that must stay free, and each link that must stay as it is."""
    folders: list[str]
    """Those that hold the names."""
    marks: list[str]
    """Those that were there at the start, and so are the user's."""


class Listing(NamedTuple):
    stamp: object
    folders: list[str]
    marks: list[str]


class Finder:
    """Finds each mark: a `.git`, a bare repository's `HEAD`, a `runtime.toml`, or a locked folder that may hide one."""

    def __init__(self, workspace: str, skipped: Sequence[str]) -> None:
        self._workspace, self._skipped = workspace, skipped
        self._listings: dict[str, Listing] = {}

    def marks(self) -> list[str]:
        """Only the folders that have changed since the last call are listed again."""
        earlier, self._listings = self._listings, {}
        folders = [self._workspace]
        for folder in folders:  # it grows
            now, listing = stamp(folder), earlier.get(folder)
            if not listing or listing.stamp != now:
                listing = self._list(folder, now)
            self._listings[folder] = listing
            folders += listing.folders
        return [mark for listing in self._listings.values() for mark in listing.marks]

    def _list(self, folder: str, now: object) -> Listing:
        try:
            entries = {entry.name: entry for entry in os.scandir(folder)}
            os.stat(f"{folder}/.")  # one that can be listed may still be closed
        except OSError as error:
            return Listing(now, [], [f"{folder}/"] if isinstance(error, PermissionError) else [])
        inner = [entry.path for entry in entries.values() if entry.is_dir(follow_symlinks=False)]
        bare = ("objects" in entries or "commondir" in entries) and "/.git/" not in f"{folder}/"[len(self._workspace) :]
        names = (".git", "runtime.toml", "HEAD") if bare else (".git", "runtime.toml")
        marks = [entries[name].path for name in names if name in entries]
        return Listing(now, [path for path in inner if path not in self._skipped], marks)


def stamp(path: str) -> object:
    """It is equal to an earlier one only if the file or folder has not changed since."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return (status.st_ino, status.st_ctime_ns) if time.time_ns() - status.st_ctime_ns > SETTLED_NS else object()


def link_at(path: str) -> str | None:
    """Where the link points; nothing if the name is free; an empty string if something else is there."""
    try:
        return os.readlink(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        return ""


def named_in(path: str) -> str:
    """The folder that a `.git` file or a `commondir` names."""
    with suppress(OSError):
        named = os.fsdecode(_small(path)).removeprefix("gitdir: ").rstrip("\r\n")
        return os.path.join(os.path.dirname(path), named) if named and "\0" not in named else ""
    return ""


def is_harmless(mark: str) -> bool:
    """Whether it is as `git init`, `git clone` or `git worktree add` makes it."""
    folder, name = os.path.split(mark)
    if name == "runtime.toml":  # At a repository's top it hides no other, and until it is trusted it only tightens.
        return os.path.exists(f"{folder}/.git")
    if name not in (".git", "HEAD") or os.path.islink(mark):
        return False
    if name == "HEAD" or os.path.isdir(mark):
        return _runs_nothing(folder if name == "HEAD" else mark)
    own = named_in(mark)
    is_worktree = Path(own).parts[-3:-1] == (".git", "worktrees") and named_in(f"{own}/commondir") == f"{own}/../.."
    return is_worktree and own == os.path.realpath(own) and not os.path.lexists(f"{own}/config.worktree")


def sweep(watched: Watched) -> dict[str, str]:
    """Puts all back as it was, and says where each intruder went. Nothing may be running in the sandbox."""
    for folder in watched.folders:
        _unlock(folder)
    moved = {}
    for path, link in watched.names.items():
        new_repository = link is None and os.path.basename(path) == ".git" and not _cuts_off(path)
        if link_at(path) == link or (new_repository and is_harmless(path)):
            continue
        moved[path] = _move_away(path, watched.refuge) if os.path.lexists(path) else ""
        if link is not None:
            os.symlink(link, path)
    finder, seen = Finder(watched.workspace, watched.skipped), set(watched.marks)
    while new := [mark for mark in finder.marks() if mark not in seen]:  # again, for what a locked folder hid
        seen.update(new)
        for mark in new:
            _unlock(os.path.dirname(mark))
            if not mark.endswith("/") and os.path.lexists(mark) and not is_harmless(mark):
                moved[mark] = _move_away(mark, watched.refuge)
    return moved


def _runs_nothing(git_folder: str) -> bool:
    try:
        if any(entry.is_symlink() or entry.name in ("commondir", "modules") for entry in list(os.scandir(git_folder))):
            return False
        hooks = os.listdir(f"{git_folder}/hooks") if os.path.exists(f"{git_folder}/hooks") else []
        settings = _small(f"{git_folder}/config").split(b"\n")
    except OSError:
        return False
    return all(map(PLAIN_SETTING.fullmatch, settings)) and all(hook.endswith(".sample") for hook in hooks)


def _small(path: str) -> bytes:
    if not os.path.isfile(path) or os.path.getsize(path) > MOST_BYTES:
        raise OSError(f"{path} is not a small file")
    return Path(path).read_bytes()


def _cuts_off(path: str) -> bool:
    """Whether the search for the project's rules would end at this `.git`, before it has found them."""
    return any(os.path.exists(above / "runtime.toml") for above in Path(path).parent.parents)


def _unlock(folder: str) -> None:
    """Or a command could keep its work by locking the folder."""
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        with suppress(OSError):
            os.chmod(folder, os.stat(folder).st_mode | 0o700)


def _move_away(path: str, refuge: str) -> str:
    """The rename alone disarms it, whatever becomes of the move."""
    aside = f"{path}.refused-{os.urandom(4).hex()}"
    os.rename(path, aside)
    try:
        os.makedirs(refuge, mode=0o700, exist_ok=True)
        return str(shutil.move(aside, os.path.join(refuge, os.path.basename(aside))))
    except OSError:
        return aside


def main(private: str) -> None:
    """Waits for the sandbox's end, sweeps if anything was running in it, and deletes its private folder."""
    with suppress(OSError), open(f"{private}/output", "rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        if os.path.exists(f"{private}/busy"):
            sweep(Watched(*json.loads(Path(private, "watched").read_bytes())))
    remove(private)


def remove(folder: str) -> None:
    """Even where folders are read-only, as in Go's module cache."""
    for parent, inside, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in inside):
            if not os.path.islink(path):
                with suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
