"""What the project's own repository says about which files count. It is only ever read."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from runtime.adapters import copies
from runtime.adapters.git import GitFailed, git, split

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
    top: Path | None = None


def user_environ() -> dict[str, str]:
    """Returns the variables that lead git to the user's settings, which say which repositories are safe to read."""
    names = "HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"
    return {name: os.environ[name] for name in names if name in os.environ}


async def project_of(workspace: Path) -> Project:
    """Reads the repository that holds a workspace. With none, only the default and the user's patterns apply."""
    if (copy := copies.find(str(workspace))) and not copy.branch:  # an attempt may lack the repository around its files
        return (await project_of(Path(copy.at_origin(str(workspace)))))._replace(top=None)
    top = next((folder for folder in (workspace, *workspace.parents) if os.path.exists(folder / ".git")), None)
    env, ignore = user_environ(), await _global_ignore_file(workspace)
    alone = Project([*ALWAYS, *_below(workspace / ignore, Path())], [])
    if top is None:
        return alone
    try:
        tracked = split(await git("-c", "core.fsmonitor=false", "ls-files", "-z", cwd=workspace, env=env))
        exclude = top / ".git" / "info" / "exclude"
        if not (top / ".git").is_dir():  # a linked worktree, or a submodule
            answer = await git("rev-parse", "--git-path", "info/exclude", cwd=top, env=env)
            exclude = top / os.fsdecode(answer).removesuffix("\n")
    except GitFailed:  # git does not take it for a repository
        return alone
    if top != workspace and not tracked:  # it merely lies below one, such as a home folder's
        return alone
    above = [folder for folder in reversed(workspace.parents) if folder.is_relative_to(top)]
    sources = [(top / ignore, top), (exclude, top), *((folder / ".gitignore", folder) for folder in above)]
    patterns = [pattern for file, folder in sources for pattern in _below(file, workspace.relative_to(folder))]
    prefix = "".join(f"{name}/" for name in workspace.relative_to(top).parts)
    return Project(ALWAYS + patterns, tracked, prefix, top)


async def _global_ignore_file(workspace: Path) -> str:
    usual = os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git", "ignore")
    with suppress(GitFailed):
        arguments = "config", "--path", f"--default={usual}", "--get", "core.excludesFile"
        return os.fsdecode(await git(*arguments, cwd=workspace, env=user_environ())).removesuffix("\n")
    return usual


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
