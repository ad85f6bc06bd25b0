"""Finds the files through which a workspace can make git, or this program, run something later."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

IN_GIT_FOLDER = "config", "config.worktree", "hooks", "commondir", "gitdir", "modules"
NOT_SEARCHED = {".git", "node_modules", "site-packages", "__pycache__"}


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
