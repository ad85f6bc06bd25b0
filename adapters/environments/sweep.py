"""Takes back what a sandbox's commands put where no mount could stop them.

A mount can guard only a file or folder that is there. It cannot keep a name free, or a link as it is. So those are
checked instead, and whatever took their place is moved out of the workspace. It is kept, since it may be the user's.

It is also the sandbox's will, run as a script, so it uses only the standard library.
"""

import fcntl
import json
import os
import re
import shutil
import sys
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


def sweep(names: dict[str, str | None], folders: list[str], refuge: str) -> dict[str, str]:
    """Makes `names` as they were, and says where each intruder went. Nothing may be running in the sandbox."""
    for folder in folders:  # or a command could hide its work by locking the folder
        if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
            with suppress(OSError):
                os.chmod(folder, os.stat(folder).st_mode | 0o700)
    moved = {}
    for path, link in names.items():
        if link_at(path) == link or (link is None and _is_plain_repository(path)):
            continue
        moved[path] = _move_away(path, refuge) if os.path.lexists(path) else ""
        if link is not None:
            os.symlink(link, path)
    return moved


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
    if any(os.path.exists(above / "runtime.toml") for above in Path(path).parent.parents):
        return False  # the search for the project's rules would end here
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
