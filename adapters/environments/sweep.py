"""Takes back what a sandbox's commands put where no mount could stop them.

A mount can guard only a file or folder that is there. It cannot keep a name free, or a link as it is. So those are
checked instead, and whatever took their place is moved out of the workspace. It is kept, since it may be the user's.
The same goes for a new repository that was staged as a submodule, whose config `git status` obeys from the top.

It is also the sandbox's will, run as a script, so it uses only the standard library.
"""

import fcntl
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

PLAIN_SETTING = re.compile(
    rb"\s*(\[(core|user|extensions|(remote|branch) \"[\w./-]+\")\]|(repositoryformatversion|filemode|bare|ignorecase"
    rb"|logallrefupdates|symlinks|name|email|objectformat|refstorage|url|fetch|remote|merge) = [^\\\r]*)?\s*"
)
"""A line of a git config that names no program and no other config."""


def link_at(path: str) -> str | None:
    """Where the link points; nothing if the name is free; an empty string if something else is there."""
    try:
        return os.readlink(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        return ""


def submodules(checkout: str, workspace: str) -> Iterator[str]:
    """Where in the workspace its index says that a `.git` may be. Listing them starts no program and no fetch."""
    argv = ["git", "-C", checkout, "-c", "core.fsmonitor=", "-c", "safe.directory=*", "ls-files", "--stage", "-z"]
    env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_ALLOW_PROTOCOL": ""}
    with suppress(OSError, subprocess.TimeoutExpired):
        listing = subprocess.run(argv, cwd="/", env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=10)
        for name in re.findall(rb"\x00160000 [^\t]*\t([^\x00]*)", b"\0" + listing.stdout):
            folder = os.path.realpath(os.path.join(checkout, os.fsdecode(name)))
            if folder.startswith(f"{workspace}/"):
                yield f"{folder}/.git"


def sweep(
    names: dict[str, str | None], folders: list[str], repositories: list[str], workspace: str, refuge: str
) -> dict[str, str]:
    """Makes `names` as they were, and says where each intruder went. Nothing may be running in the sandbox.

    `repositories` has each `.git` that is the user's own.
    """
    for folder in folders:
        _unlock(folder)
    moved = {}
    for path, link in names.items():
        if link_at(path) == link or (link is None and _is_plain_repository(path) and not _cuts_off(path)):
            continue
        moved[path] = _move_away(path, refuge) if os.path.lexists(path) else ""
        if link is not None:
            os.symlink(link, path)
    seen = list(dict.fromkeys([*repositories, *(path for path in names if path == f"{workspace}/.git")]))
    for mark in seen:  # it grows
        for path in submodules(os.path.dirname(mark), workspace):
            if path in seen or not os.path.lexists(path):
                continue
            if _is_plain_repository(path):
                seen.append(path)
            else:
                _unlock(os.path.dirname(path))
                moved[path] = _move_away(path, refuge)
    return moved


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


def _is_plain_repository(path: str) -> bool:
    """As `git init` makes it: with no hook, and no setting that runs a program."""
    if os.path.basename(path) != ".git" or os.path.islink(path):
        return False
    try:
        entries = list(os.scandir(path))
        if any(entry.is_symlink() or entry.name in ("commondir", "modules", "worktrees") for entry in entries):
            return False
        if not os.path.isfile(f"{path}/config") or os.path.getsize(f"{path}/config") > 10_000:
            return False
        hooks = os.listdir(f"{path}/hooks") if os.path.exists(f"{path}/hooks") else []
        with open(f"{path}/config", "rb") as config:
            return all(map(PLAIN_SETTING.fullmatch, config)) and all(hook.endswith(".sample") for hook in hooks)
    except OSError:
        return False


def _cuts_off(path: str) -> bool:
    """Whether the search for the project's rules would end at this `.git`, before it has found them."""
    return any(os.path.exists(above / "runtime.toml") for above in Path(path).parent.parents)


def main(private: str) -> None:
    """Waits for the sandbox's end, sweeps if anything was running in it, and deletes its private folder."""
    with suppress(OSError), open(f"{private}/output", "rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        if os.path.exists(f"{private}/busy"):
            with open(f"{private}/watched", "rb") as file:
                sweep(*json.load(file))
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
