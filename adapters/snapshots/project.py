"""What the project's own repository says about which files count. It is only ever read."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from runtime.adapters.snapshots.git import GitFailed, git, split

CACHES = "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"
INSTALLED = "node_modules", ".venv", ".tox", ".nox"
DRAFT = ".runtime-restoring"
"""A restored file is written under this name, and then renamed."""
ALWAYS = [*(f"{name}/" for name in CACHES + INSTALLED), "/venv/", DRAFT]


class Project(NamedTuple):
    """The ignore patterns and tracked files that a repository gives a workspace."""

    excludes: list[str]
    """Patterns that hold besides the workspace's own .gitignore files."""
    tracked: list[str]
    """These count even where a pattern matches them."""
    prefix: str = ""
    """The way from the top of the repository to the workspace, with its last slash."""


async def project_of(workspace: Path) -> Project:
    """Reads the repository that holds a workspace. With none, only the default patterns apply."""
    top = next((folder for folder in (workspace, *workspace.parents) if os.path.exists(folder / ".git")), None)
    if top is None:
        return Project(ALWAYS, [])
    # The user's settings say which repositories are safe to read.
    env = {name: os.environ[name] for name in ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL") if name in os.environ}
    try:
        tracked = split(await git("-c", "core.fsmonitor=false", "ls-files", "-z", cwd=workspace, env=env))
        exclude = top / ".git" / "info" / "exclude"
        if not (top / ".git").is_dir():  # a linked worktree, or a submodule
            answer = await git("rev-parse", "--git-path", "info/exclude", cwd=top, env=env)
            exclude = top / os.fsdecode(answer).removesuffix("\n")
    except GitFailed:  # git does not take it for a repository
        return Project(ALWAYS, [])
    if top != workspace and not tracked:  # it merely lies below one, such as a home folder's
        return Project(ALWAYS, [])
    above = [folder for folder in reversed(workspace.parents) if folder.is_relative_to(top)]
    sources = [(exclude, top), *((folder / ".gitignore", folder) for folder in above)]
    patterns = [pattern for file, folder in sources for pattern in _below(file, workspace.relative_to(folder))]
    return Project(ALWAYS + patterns, tracked, "".join(f"{name}/" for name in workspace.relative_to(top).parts))


def _below(file: Path, way: Path) -> Iterator[str]:
    """Yields the file's patterns, as they read from a folder that lies `way` below the one that they are for."""
    text = file.read_text("utf-8-sig", "surrogateescape") if os.path.isfile(file) else ""
    for line in text.splitlines():
        pattern = line.removeprefix("!")
        if "/" not in pattern.rstrip("/ "):
            yield line
            continue
        parts = pattern.lstrip("/").split("/")
        for name in way.parts:
            if parts and parts[0] != "**":
                parts = parts[1:] if parts[0] and Path(name).match(parts[0]) else []
        if any(parts) and not line.startswith("#"):
            yield ("!/" if line.startswith("!") else "/") + "/".join(parts)
