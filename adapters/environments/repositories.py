"""Finds the files through which a workspace can make git, or this program, run something later."""

import os
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from runtime.adapters.environments.sweep import submodules

IN_GIT_FOLDER = "config", "config.worktree", "hooks", "commondir", "gitdir", "modules"
NOT_SEARCHED = {".git", "node_modules", "site-packages", "__pycache__"}


class Submodules:
    """Watches the indexes of the user's repositories for a submodule that is not among them."""

    def __init__(self, workspace: str, known: Iterable[str]) -> None:
        self._workspace, self.known = workspace, list(known)
        for mark in self.known:  # it grows: what is staged already has been swept, or the user staged it
            self.known += [path for path in self._staged_in(mark) if os.path.lexists(path)]
        self._folders = [folder for mark in self.known for folder in git_folders(mark)]
        self._stamps: object = None
        self._staged: list[str] = []

    def new(self) -> str:
        """git is asked only when an index has changed."""
        if (stamps := list(map(_index_stamps, self._folders))) != self._stamps:
            self._stamps, self._staged = stamps, [path for mark in self.known for path in self._staged_in(mark)]
        return next(filter(os.path.lexists, self._staged), "")

    def _staged_in(self, mark: str) -> list[str]:
        return [path for path in submodules(os.path.dirname(mark), self._workspace) if path not in self.known]


def _index_stamps(folder: str) -> object:
    """A split index is in several files."""
    with suppress(OSError):
        found = [os.stat(f"{folder}/{name}") for name in os.listdir(folder) if "index" in name]
        return [(status.st_ino, status.st_size, status.st_ctime_ns) for status in found]
    return object()


def marks(workspace: str) -> Iterator[str]:
    """Each `.git` and `runtime.toml` in the workspace, and the places at its top where they could be."""
    yield from (f"{workspace}/.git", f"{workspace}/runtime.toml")
    for parent, folders, names in os.walk(workspace):
        yield from (f"{parent}/{name}" for name in (".git", "runtime.toml") if name in names or name in folders)
        folders[:] = [name for name in folders if name not in NOT_SEARCHED]


def git_folders(mark: str) -> Iterator[str]:
    """The folder that a `.git` is or names, the one that it shares with, and those of its worktrees and submodules."""
    folder = mark if os.path.isdir(mark) else _named_in(mark, "gitdir:")
    for top in filter(None, [folder, folder and _named_in(f"{folder}/commondir")]):
        yield top
        for parent, folders, names in os.walk(top):
            if parent == top or "HEAD" in names:
                yield parent
                folders[:] = [name for name in folders if name in ("modules", "worktrees")]


def named_by_config(checkout: str, environ: dict[str, str]) -> Iterator[str]:
    """The config files that git reads there or would include, and the folder where it looks for hooks."""
    try:
        listing = subprocess.run(
            ["git", "config", "--list", "--show-origin", "--null"], cwd=checkout, env=environ,
            stdin=subprocess.DEVNULL, capture_output=True, timeout=10,
        ).stdout  # fmt: skip
    except (OSError, subprocess.TimeoutExpired):
        return
    fields = os.fsdecode(listing).split("\0")
    for origin, setting in zip(fields[::2], fields[1::2], strict=False):
        source, (key, _, value) = os.path.join(checkout, origin.removeprefix("file:")), setting.partition("\n")
        if origin.startswith("file:"):
            yield source
        if key == "core.hookspath" and value:
            yield os.path.join(checkout, os.path.expanduser(value))
        elif key.startswith("include") and key.endswith(".path") and value:
            yield os.path.join(os.path.dirname(source), os.path.expanduser(value))


def checkout_of(workspace: str) -> str:
    """The top of the repository that holds it, or else itself."""
    places = Path(workspace), *Path(workspace).parents
    return str(next((place for place in places if os.path.exists(place / ".git")), workspace))


def _named_in(path: str, prefix: str = "") -> str:
    with suppress(OSError):
        if os.path.isfile(path) and (named := os.fsdecode(Path(path).read_bytes()).removeprefix(prefix).strip()):
            return "" if "\0" in named else os.path.join(os.path.dirname(path), named)
    return ""
