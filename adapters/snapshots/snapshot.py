"""One snapshot: a tree in the store, and what the log says about it."""

import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from runtime.adapters.snapshots.project import CACHES
from runtime.core.patch import difference, merge
from runtime.schemas import events as ev

IGNORED, TOO_LARGE, UNREADABLE, REPOSITORY = "ignored", "too large", "unreadable", "git's own"
WITHHELD = "holding a secret"
TABLES = "skipped", "modes", "owners", "links", "refs"


class Snapshot(NamedTuple):
    """A tree's hash, with the paths that it skips and what git cannot hold. `SnapshotTaken` has each field."""

    tree: str
    skipped: dict[str, str]
    modes: dict[str, int]
    owners: dict[str, str] = {}
    links: dict[str, int] = {}
    refs: dict[str, str] = {}
    remote: bool = False

    def why_skipped(self, path: str) -> str:
        """Returns why the tree lacks a path. Empty means that there truly was no such file."""
        name = logged(path)
        names = name, f"{name}/", *(f"{folder}/" for folder in parents(name))
        return next((self.skipped[name] for name in names if name in self.skipped), "")

    def lacks(self) -> list[str]:
        """Returns the skipped paths, but for any `.git`, and for caches, which come back by themselves."""
        files = (path for path, why in self.skipped.items() if why != REPOSITORY)
        return [path for path in files if os.path.basename(path.rstrip("/")) not in CACHES]

    def repositories(self) -> list[str]:
        """Returns the path of each `.git`. Most git commands write there, so it is worth a word only if it has gone."""
        return [path for path, why in self.skipped.items() if why == REPOSITORY]

    def tables(self, last: "Snapshot | None") -> dict[str, Any]:
        """Returns each table as a merge patch over that of `last`."""
        pairs = ((name, getattr(last, name, {}), getattr(self, name)) for name in TABLES)
        return {name: {} if old == new else difference(old, new) for name, old, new in pairs}

    def event(self, step: int, cause: ev.SnapshotCause, last: "Snapshot | None" = None) -> ev.SnapshotTaken:
        """Returns the event that logs this snapshot, as a difference from `last`."""
        return ev.SnapshotTaken(step, cause, self.tree, whole=last is None, remote=self.remote, **self.tables(last))


def read(event: ev.SnapshotTaken, last: Snapshot | None) -> Snapshot:
    """Returns the snapshot that an event logs, given the one before it."""
    tables: dict[str, Any] = {}
    for name in TABLES:
        old, patch = {} if event.whole else getattr(last, name, {}), getattr(event, name)
        tables[name] = merge(old, patch) if patch else old
    return Snapshot(event.tree, remote=event.remote, **tables)


def last_logged(events: Iterable[ev.Event]) -> Snapshot | None:
    """Returns the last good snapshot of a log."""
    last = None
    for event in events:
        if type(event) is ev.SnapshotTaken and event.tree:
            last = read(event, last)
    return last


def logged(path: str) -> str:
    """Returns a file's name as the log can hold it, since it need not be UTF-8."""
    try:
        return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")
    except UnicodeEncodeError:  # the locale cannot spell it, so it came from the log already
        return path


def on_disk(name: str) -> str:
    """Returns the path for a name from the log, which is UTF-8 whatever the locale."""
    return os.fsdecode(name.encode(errors="surrogateescape"))


def parents(path: str) -> Iterator[str]:
    """Yields the folders above a relative path, the nearest first."""
    while path := path.rpartition("/")[0]:
        yield path


def folders_of(paths: Iterable[str]) -> set[str]:
    """Returns all the folders above these relative paths."""
    nearest = {path.rpartition("/")[0] for path in paths} - {""}
    return nearest.union(*map(parents, nearest))
