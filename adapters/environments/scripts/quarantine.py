"""Quarantines what a sandbox's commands put where no mount could stop them.

A mount can protect only what exists. It cannot keep a name free, a link as it is, or a folder free of a repository
whose config the user's git would apply. So those are checked instead, and what intrudes is moved out of the workspace.
It is kept, since it may be the user's. This file also runs as a script, as the sandbox's exit cleanup, so it uses only
the standard library.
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
MAX_BYTES = 10_000
MTIME_GRANULARITY_NS = 10**9
"""A file's clock is coarse, so a second change this soon after the first may leave the same time."""


class Baseline(NamedTuple):
    """The protected parts of the workspace as they were when the sandbox started."""

    workspace: str
    skipped: list[str]
    """Our own folders, which the sandbox cannot see."""
    quarantine_folder: str
    names: dict[str, str | None]
    """Each name that must stay free, and each link that must stay as it is."""
    folders: list[str]
    """Those that hold the names."""
    markers: list[str]
    """Those that were there at the start, and so are the user's."""


class FolderScan(NamedTuple):
    """The subfolders and markers of one folder, with its stamp when it was listed."""

    stamp: object
    folders: list[str]
    markers: list[str]


class MarkerFinder:
    """Finds markers: a `.git`, a bare repository's `HEAD`, a `runtime.toml`, or a locked folder that may hide one."""

    def __init__(self, workspace: str, skipped: Sequence[str]) -> None:
        self._workspace, self._skipped = workspace, skipped
        self._listings: dict[str, FolderScan] = {}

    def markers(self) -> list[str]:
        """Returns the path of every marker in the workspace.

        Only the folders that have changed since the last call are listed again.
        """
        earlier, self._listings = self._listings, {}
        folders = [self._workspace]
        for folder in folders:  # it grows
            now, listing = stamp(folder), earlier.get(folder)
            if not listing or listing.stamp != now:
                listing = self._list(folder, now)
            self._listings[folder] = listing
            folders += listing.folders
        return [marker for listing in self._listings.values() for marker in listing.markers]

    def _list(self, folder: str, now: object) -> FolderScan:
        try:
            entries = {entry.name: entry for entry in os.scandir(folder)}
            os.stat(f"{folder}/.")  # one that can be listed may still be closed
        except OSError as error:
            return FolderScan(now, [], [f"{folder}/"] if isinstance(error, PermissionError) else [])
        inner = [entry.path for entry in entries.values() if entry.is_dir(follow_symlinks=False)]
        bare = ("objects" in entries or "commondir" in entries) and "/.git/" not in f"{folder}/"[len(self._workspace) :]
        names = (".git", "runtime.toml", "HEAD") if bare else (".git", "runtime.toml")
        markers = [entries[name].path for name in names if name in entries]
        return FolderScan(now, [path for path in inner if path not in self._skipped], markers)


def stamp(path: str) -> object:
    """Returns a value that equals an earlier one only if the file or folder has not changed since."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return (
        (status.st_ino, status.st_ctime_ns) if time.time_ns() - status.st_ctime_ns > MTIME_GRANULARITY_NS else object()
    )


def link_at(path: str) -> str | None:
    """Returns a link's target; None if the name is free; an empty string if something else is there."""
    try:
        return os.readlink(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        return ""


def named_in(path: str) -> str:
    """Returns the folder that a `.git` file or a `commondir` names."""
    with suppress(OSError):
        named = os.fsdecode(_small(path)).removeprefix("gitdir: ").rstrip("\r\n")
        return os.path.join(os.path.dirname(path), named) if named and "\0" not in named else ""
    return ""


def is_harmless(marker: str) -> bool:
    """Returns whether a marker is as `git init`, `git clone` or `git worktree add` makes it."""
    folder, name = os.path.split(marker)
    if name == "runtime.toml":  # At a repository's top it hides no other, and until it is trusted it only tightens.
        return os.path.exists(f"{folder}/.git")
    if name not in (".git", "HEAD") or os.path.islink(marker):
        return False
    if name == "HEAD" or os.path.isdir(marker):
        return _runs_nothing(folder if name == "HEAD" else marker)
    own = named_in(marker)
    is_worktree = Path(own).parts[-3:-1] == (".git", "worktrees") and named_in(f"{own}/commondir") == f"{own}/../.."
    return is_worktree and own == os.path.realpath(own) and not os.path.lexists(f"{own}/config.worktree")


def quarantine(baseline: Baseline) -> dict[str, str]:
    """Restores the baseline, and returns where each intruding path was moved. Nothing may be running in the sandbox."""
    for folder in baseline.folders:
        _unlock(folder)
    moved = {}
    for path, link in baseline.names.items():
        new_repository = link is None and os.path.basename(path) == ".git" and not _cuts_off(path)
        if link_at(path) == link or (new_repository and is_harmless(path)):
            continue
        moved[path] = _move_away(path, baseline.quarantine_folder) if os.path.lexists(path) else ""
        if link is not None:
            os.symlink(link, path)
    finder, seen = MarkerFinder(baseline.workspace, baseline.skipped), set(baseline.markers)
    while new := [marker for marker in finder.markers() if marker not in seen]:  # again, for what a locked folder hid
        seen.update(new)
        for marker in new:
            _unlock(os.path.dirname(marker))
            if not marker.endswith("/") and os.path.lexists(marker) and not is_harmless(marker):
                moved[marker] = _move_away(marker, baseline.quarantine_folder)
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
    if not os.path.isfile(path) or os.path.getsize(path) > MAX_BYTES:
        raise OSError(f"{path} is not a small file")
    return Path(path).read_bytes()


def _cuts_off(path: str) -> bool:
    """Returns whether the search for the project's rules would end at this `.git`, before it has found them."""
    return any(os.path.exists(above / "runtime.toml") for above in Path(path).parent.parents)


def _unlock(folder: str) -> None:
    """Makes a folder accessible, or a command could keep what it planted by locking the folder."""
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        with suppress(OSError):
            os.chmod(folder, os.stat(folder).st_mode | 0o700)


def _move_away(path: str, quarantine_folder: str) -> str:
    """Moves a path to the quarantine folder, and returns where it is.

    The first rename alone makes it harmless, even if the move fails.
    """
    aside = f"{path}.refused-{os.urandom(4).hex()}"
    os.rename(path, aside)
    try:
        os.makedirs(quarantine_folder, mode=0o700, exist_ok=True)
        return str(shutil.move(aside, os.path.join(quarantine_folder, os.path.basename(aside))))
    except OSError:
        return aside


def main(private: str) -> None:
    """Waits for the sandbox to end, runs the quarantine if it was busy, and deletes its private folder."""
    with suppress(OSError), open(f"{private}/output", "rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        if os.path.exists(f"{private}/busy"):
            quarantine(Baseline(*json.loads(Path(private, "watched").read_bytes())))
    remove(private)


def remove(folder: str) -> None:
    """Deletes a tree, even where its folders are read-only, as in Go's module cache."""
    shutil.rmtree(folder, ignore_errors=True)
    for parent, inside, _ in os.walk(folder):  # what is left
        for path in (os.path.join(parent, name) for name in inside):
            if not os.path.islink(path):
                with suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
