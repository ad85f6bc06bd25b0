"""Finds a checkout's git folders and settings, and the files through which they make git run something."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress

from runtime.adapters.environments.scripts.quarantine import named_in, stamp

IN_GIT_FOLDER = "config", "config.worktree", "hooks", "commondir", "gitdir", "modules"
FOR_GIT = "PATH", "HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"

_settings: dict[str, dict[str, object]] = {}
"""For each checkout, the stamp of each file that its config named when git was last asked."""


def protected_in(checkout: str) -> list[str]:
    """Returns a checkout's config files, the folders where git looks for hooks, and the hooks that are links."""
    known = _settings.get(checkout)
    if not known or any(stamp(os.path.realpath(path)) != was for path, was in known.items()):
        known = _settings[checkout] = {path: stamp(os.path.realpath(path)) for path in _named_by_config(checkout)}
    paths = [*known, *(f"{top}/{name}" for top in _tops(f"{checkout}/.git") for name in ("config", "hooks"))]
    return paths + [link for path in paths for link in _links_in(path)]


def git_folders(marker: str) -> Iterator[str]:
    """Yields the folder that a `.git` is or names, its common folder, and those of its worktrees and submodules."""
    for top in _tops(marker):
        for parent, folders, names in os.walk(top):
            if parent == top or "HEAD" in names:
                yield parent
                folders[:] = [name for name in folders if name in ("modules", "worktrees")]


def shared_git_folder(checkout: str) -> str:
    """Returns the real path of the folder that a commit in the checkout writes, or an empty string.

    A `.git` file can name any repository, so it counts only if that one names the checkout in return.
    """
    marker = f"{checkout}/.git"
    if os.path.islink(marker) or not (tops := _tops(marker)) or not os.path.isfile(f"{tops[0]}/HEAD"):
        return ""
    if os.path.isdir(marker):
        return marker
    if os.path.realpath(named_in(f"{tops[0]}/gitdir") or "/") == marker:  # a linked worktree
        own, common = os.path.realpath(tops[0]), os.path.realpath(tops[-1])
        return common if os.path.dirname(own) == f"{common}/worktrees" else ""
    trees = [value for _, key, value in _git_config(checkout, "--show-scope") if key == "core.worktree"]
    is_submodule = len(tops) == 1 and any(os.path.realpath(os.path.join(tops[0], tree)) == checkout for tree in trees)
    return os.path.realpath(tops[0]) if is_submodule else ""


def global_settings(folder: str) -> list[tuple[str, str]]:
    """Returns the user's own git settings as they apply in a folder, with conditional includes resolved."""
    return [(key, value) for scope, key, value in _git_config(folder, "--show-scope") if scope == "global"]


def _tops(marker: str) -> list[str]:
    own = marker if os.path.isdir(marker) else named_in(marker)
    return [folder for folder in (own, own and named_in(f"{own}/commondir")) if folder]


def _links_in(folder: str) -> list[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        return [entry.path for entry in entries if entry.is_symlink()]
    return []


def _named_by_config(checkout: str) -> Iterator[str]:
    """Yields the config files that git reads there or would include, and `core.hooksPath`."""
    for origin, key, value in _git_config(checkout, "--show-origin"):
        source = os.path.join(checkout, origin.removeprefix("file:"))
        yield source
        if key == "core.hookspath" and value:
            yield os.path.join(checkout, os.path.expanduser(value))
        elif key.startswith("include") and key.endswith(".path") and value:
            yield os.path.join(os.path.dirname(source), os.path.expanduser(value))


def _git_config(folder: str, label: str) -> Iterator[tuple[str, str, str]]:
    """Yields each setting that git reads in a folder: what the option `label` shows of it, its key and its value."""
    argv = "git", "config", "--list", label, "--null"
    env = {name: os.environ[name] for name in FOR_GIT if name in os.environ}
    try:
        done = subprocess.run(argv, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return
    fields = os.fsdecode(done.stdout).split("\0")
    for shown, setting in zip(fields[::2], fields[1::2], strict=False):
        key, has_value, value = setting.partition("\n")
        yield shown, key, value if has_value else "true"
