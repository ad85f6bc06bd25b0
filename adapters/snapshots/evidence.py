"""Gathers what the disk shows about the changes between two snapshots, at the time of the second."""

import ctypes
import glob
import os
import shlex
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from typing import Any

from runtime.adapters.disk import TICK_SECONDS
from runtime.adapters.snapshots.peers import Claims
from runtime.adapters.snapshots.project import CACHES, INSTALLED
from runtime.adapters.snapshots.scanner import WorkspaceScan
from runtime.adapters.snapshots.snapshot import REPOSITORY, logged, parents
from runtime.schemas import events as ev

MOST_WORDS, MOST_MATCHES, MOST_COMMAND_CHARS = 400, 200, 20_000
AT_FDCWD, AT_SYMLINK_NOFOLLOW, STATX_BTIME, STATX_BYTES, BTIME_OFFSET = -100, 0x100, 0x800, 256, 80


@dataclass
class Bracket:
    """What is known of the writing since the last snapshot."""

    writers: set[ev.Writer] = field(default_factory=set)
    began: float | None = None
    ended: float | None = None
    """When the action began and ended, if it did so since that snapshot."""
    edited: set[str] = field(default_factory=set)
    named: dict[str, bool] = field(default_factory=dict)
    """The absolute paths that the command's words may name, and whether each existed before it."""
    removed: set[str] = field(default_factory=set)
    """The absolute paths that were gone when the action ended, of those that it named."""


class Witness:
    """Compares each scan of a workspace with the one before."""

    def __init__(self, workspace: str) -> None:
        self._root = workspace.rstrip("/") + "/"
        self._last: WorkspaceScan | None = None
        self._made: set[str] = set()
        """What the run itself made where no snapshot holds it. Nothing is lost when that goes."""

    def compare(self, new: WorkspaceScan, bracket: Bracket, claims: Claims) -> tuple[ev.Activity, set[str]]:
        """Returns the evidence for the log, and the paths that the run may have written."""
        old, self._last = self._last or new, new
        changed = set() if old is new else {path for path, _ in old.ctimes.items() ^ new.ctimes.items()}
        if not bracket.writers - {"user"}:
            self._made -= {self._root + path for path in changed}
            return ev.Activity(), set()
        files = {path for path in changed if path in old.stamps or path in new.stamps}
        edited = {path.removeprefix(self._root) for path in bracket.edited}
        skipped = {old.unheld.get(path) or new.unheld.get(path, "") for path in changed if path not in files}
        skipped |= {new.unheld[path] for path in files if path in new.unheld}
        skipped |= {old.unheld[path] for path in files if path in old.unheld}
        contested = (claims.paths & files) | {path for path in files if _outside(path, old, new, bracket)}
        if claims.since is not None:
            contested |= {path for path in files - edited if _changed_at(path, old, new) >= claims.since}
        activity = ev.Activity(
            edited=_names(bracket.edited),
            contested=_names(contested),
            touched=_names(skipped - {""}),
            arrived=_names(path for path in files if path in new.stamps and self._arrived(path, old)),
            vanished=_names(path.removeprefix(self._root) for path in self._vanished(old, new, changed, bracket)),
        )
        return activity, edited or files

    def _arrived(self, path: str, old: WorkspaceScan) -> bool:
        """Returns whether a file is older than the last snapshot, which did not hold it under any name."""
        with suppress(OSError):
            found = os.lstat(self._root + path)
            if found.st_ino not in old.inodes and path not in old.unheld:
                return (_birth(self._root + path, found) or found.st_mtime) < old.time - TICK_SECONDS
        return False

    def _vanished(self, old: WorkspaceScan, new: WorkspaceScan, changed: set[str], bracket: Bracket) -> set[str]:
        gone = {self._root + path for path in changed if path in old.unheld and path not in new.ctimes}
        gone |= {self._root + path for path in old.skipped.keys() - new.skipped if old.skipped[path] == REPOSITORY}
        gone |= {path for path, existed in bracket.named.items() if existed and self._unseen(path, old)}
        lost = {path for path in gone if not os.path.lexists(path.rstrip("/"))}
        lost |= {path for path in bracket.removed if self._unseen(path, old)}  # its name may be in use again
        lost = {path for path in lost if self._precious(path)}
        if lost:
            self._made.clear()  # any of it may hold what was lost
        else:
            self._made |= {self._root + path for path in changed if path in new.unheld and path not in old.ctimes}
            self._made |= {path for path, existed in bracket.named.items() if not existed and os.path.lexists(path)}
        return {path for path in lost if not any(f"{above}/" in lost for above in parents(path.rstrip("/")))}

    def _unseen(self, path: str, scan: WorkspaceScan) -> bool:
        inside = path.removeprefix(self._root)
        return inside not in scan.ctimes and f"{inside}/" not in scan.ctimes

    def _precious(self, path: str) -> bool:
        comes_back = {*CACHES, *INSTALLED}.intersection(path.removeprefix(self._root).split("/"))
        return not (comes_back or path in self._made)


def after_a_gap(scan: WorkspaceScan, events: Sequence[ev.Event]) -> ev.Activity:
    """Returns the evidence for a process's first snapshot: the skipped paths that changed since a bracket left open."""
    taken = [event for event in events if type(event) is ev.SnapshotTaken]
    good = max((at for at, event in enumerate(taken) if event.tree), default=0)
    if not any(event.activity and event.activity.writers for event in taken[good:]):
        return ev.Activity()
    since = (taken[good].time - TICK_SECONDS) * 1e9
    return ev.Activity(touched=_names({top for path, top in scan.unheld.items() if scan.ctimes[path] > since}))


def named_paths(command: str, workspace: str) -> dict[str, bool]:
    """Returns the absolute paths that a command's words may name, and whether each exists.

    Nothing is concluded from the text. It only says where else to look, before and after.
    """
    lexer = shlex.shlex(command[:MOST_COMMAND_CHARS], posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    found = {}
    with suppress(ValueError):  # the rest is not shell, as in a here-document
        for path in islice(_places(lexer, workspace), MOST_WORDS):
            matches = glob.iglob(path) if not glob.has_magic(os.path.dirname(path)) else ()
            for match in path, *islice(matches, MOST_MATCHES):
                if not match.startswith(("/proc/", "/dev/")):
                    found[match] = os.path.lexists(match)
    return found


def _places(words: Iterable[str], workspace: str) -> Iterator[str]:
    """Yields where each word may lead: from the workspace, and from the last folder named, as after `cd` or `-C`."""
    folder = workspace
    for word in words:
        name = os.path.expanduser(os.path.expandvars(word))
        for start in dict.fromkeys([workspace, folder]):
            path = os.path.normpath(os.path.join(start, name))
            if os.path.isdir(path):
                folder = path
            if "/" in name or start != workspace:
                yield path


def _outside(path: str, old: WorkspaceScan, new: WorkspaceScan, bracket: Bracket) -> bool:
    """Returns whether a path changed before or after the action, in the time that a snapshot takes."""
    at = _changed_at(path, old, new) / 1e9
    early = bracket.began is not None and old.time < at < bracket.began - TICK_SECONDS and at % 1 != 0
    return early or (bracket.ended is not None and bracket.ended < at <= new.time + 1)


def _changed_at(path: str, old: WorkspaceScan, new: WorkspaceScan) -> int:
    """Returns the latest that a path may have changed. A deletion, or a folder's move, shows only in a folder above."""
    times: list[int] = []
    for name in _way_up(path):
        if name in new.ctimes:
            if name in old.ctimes and times:
                break
            times.append(new.ctimes[name])
            if name in old.ctimes:
                break
    return max(times)


def _way_up(path: str) -> Iterator[str]:
    yield path
    yield from (f"{folder}/" for folder in parents(path))
    yield ""


def _names(paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(map(logged, paths)))


def _birth(path: str, found: os.stat_result) -> float:
    """Returns when a file was made, or 0 if its file system does not say. On Linux, only `statx` tells."""
    if statx := _statx():
        answer = ctypes.create_string_buffer(STATX_BYTES)
        failed = statx(AT_FDCWD, os.fsencode(path), AT_SYMLINK_NOFOLLOW, STATX_BTIME, answer)
        if not failed and struct.unpack_from("I", answer)[0] & STATX_BTIME:
            seconds, nanoseconds = struct.unpack_from("qI", answer, BTIME_OFFSET)
            return float(seconds + nanoseconds / 1e9)
    return getattr(found, "st_birthtime", 0.0)


@cache
def _statx() -> Any:
    return getattr(ctypes.CDLL(None), "statx", None)
