"""Finds the secrets that lie in a workspace: in its likely secret files at any depth, and in git's settings.

It is asked around every action, so it keeps what it has read, and reads again only what has changed.
"""

import json
import os
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, TypeVar, cast

from runtime.adapters import disk, folders
from runtime.adapters.secrets.values import Named, in_git_config, in_secret_file, is_random
from runtime.core.policies.paths import INSTALLED, is_secret, within

T = TypeVar("T")

MAX_FOLDERS = 20_000
MAX_FILE_BYTES = 1_000_000
MAX_OTHER_VALUES = 200
"""From files that are no `.env`. Each value slows masking, and a project may hold thousands of keys for its tests."""
SKIPPED = INSTALLED | {".git", "__pycache__"}


class WorkspaceSecrets:
    """The secret values in one workspace."""

    def __init__(self, workspace: str) -> None:
        self.folder, self._lock = workspace, threading.Lock()
        self._cache: dict[str, tuple[object, Any]] = {}

    def values(self, deep: bool) -> list[Named]:
        """Returns the secrets as they are now: if `deep`, those of every folder, and not only of the top one."""
        found: list[Named] = []
        others: list[Named] = []
        with self._lock:
            top = str(folders.down_to(self.folder)[0])
            files = list(self._files(self.folder, MAX_FOLDERS if deep else 1))
            if deep and top != self.folder and not within(os.path.realpath(os.path.expanduser("~")), top):
                files += self._files(top, MAX_FOLDERS)  # the sandbox shows the rest of a monorepo too
            for path in [f"{top}/.git", *files]:
                name = os.path.basename(path).lower()
                if name == ".git":
                    found += (value for config in _git_configs(path) for value in self._cached(config, _git_values))
                elif name.startswith(".env") or name.endswith((".env", ".vars")):
                    found += self._dotenv(path)
                elif len(others) < MAX_OTHER_VALUES:
                    others += self._cached(path, _file_values)
            for config in "~/.gitconfig", os.path.join(os.environ.get("XDG_CONFIG_HOME", "~/.config"), "git/config"):
                found += self._cached(os.path.expanduser(config), _git_values)  # `insteadOf` rewrites a remote
        # The workspace's path is in every log, which must stay usable.
        return [pair for pair in found + others[:MAX_OTHER_VALUES] if pair[1] not in self.folder]

    def _dotenv(self, path: str) -> list[Named]:
        """Returns a `.env`'s secrets, without the placeholders that were copied from a template beside it."""
        templates = (f"{os.path.dirname(path)}/.env.{ending}" for ending in ("example", "sample", "template", "dist"))
        copied = {pair for file in templates for pair in self._cached(file, _file_values) if not is_random(pair[1])}
        return [pair for pair in self._cached(path, _file_values) if pair not in copied]

    def _files(self, root: str, most_folders: int) -> Iterator[str]:
        """Yields the likely secrets and each `.git`, the shallowest first."""
        queue, entries = [root], partial(self._entries, root)
        for folder in islice(queue, most_folders):
            for path, is_folder in self._cached(folder, entries):
                if not is_folder:
                    yield path
                elif path != self.folder:
                    queue.append(path)

    def _entries(self, root: str, folder: str) -> list[tuple[str, bool]]:
        found = []
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name not in SKIPPED and entry.is_dir(follow_symlinks=False):
                    found.append((entry.path, True))
                elif entry.name == ".git" or is_secret(entry.path[len(root) :]):
                    found.append((entry.path, False))
        return sorted(found)

    def _cached(self, path: str, read: Callable[[str], list[T]]) -> list[T]:
        """Returns what `read` makes of a file or folder, or nothing if that cannot be read."""
        try:
            status = os.stat(path)
            stamp = status.st_ino, status.st_ctime_ns, status.st_size
            if (known := self._cache.get(path)) and known[0] == stamp:
                return cast("list[T]", known[1])
            settled = disk.changed_by(status) < time.time()
            self._cache[path] = stamp if settled else None, (result := read(path))
        except (OSError, ValueError):
            return []
        return result


def _git_configs(dot_git: str) -> Iterator[str]:
    """Yields a checkout's config files. In a linked worktree or a submodule, `.git` names the folder that has them."""
    folder = dot_git
    with suppress(OSError, ValueError):
        if pointer := _text(dot_git).removeprefix("gitdir:").strip():
            folder = os.path.join(os.path.dirname(dot_git), pointer)
            yield os.path.join(folder, _text(f"{folder}/commondir").strip(), "config")
    yield f"{folder}/config"


def _git_values(path: str) -> list[Named]:
    return list(in_git_config(_text(path)))


def _file_values(path: str) -> list[Named]:
    return list(dict.fromkeys(in_secret_file(_text(path), os.path.basename(path))))


def _text(path: str) -> str:
    """Returns the start of a text file, or "" for anything else. Opening a named pipe would wait for ever."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        return ""
    with open(path, "rb") as file:
        content = file.read(MAX_FILE_BYTES)
    text = content.decode(json.detect_encoding(content), "surrogateescape")  # PowerShell writes UTF-16
    return "" if "\0" in text else text
