"""The record of each copy of a checkout: a worktree, or an attempt's files.

A copy lies in `RUNTIME_HOME/copies/KEY/`, beside its record. So the path of a workspace says whether it is one, and
any run that works there is treated alike, whether it was started, forked or resumed there.
"""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from runtime.adapters import disk, folders

RECORD, LANDED = ".record.json", "landed"


class Merge(msgspec.Struct, frozen=True):
    """One merge into the checkout: its trees before and after, and what an undo needs besides."""

    before: str
    after: str
    base: str
    """The copy's base until then."""
    modes: dict[str, int]
    conflicts: dict[str, str]
    time: float
    commit: str = ""
    """The copy's commit until then."""


class Copy(msgspec.Struct, frozen=True):
    """A copy of a checkout, and what has been merged from it."""

    folder: str
    origin: str
    branch: str = ""
    """A worktree's branch. An attempt has none."""
    mounted_at_origin: bool = False
    """The sandbox shows it at the origin's path."""
    overlays: tuple[str, ...] = ()
    """The folders that were not copied. The sandbox shows the origin's, under a layer that takes the writes."""
    base: str = ""
    """The tree that its unmerged changes start from. It is empty until the copy is complete."""
    commit: str = ""
    """The newest commit that `base` includes, if the origin is in a repository."""
    skipped: dict[str, str] = {}
    """What its first tree does not hold."""
    made: float = 0.0
    """When it was complete."""
    last: str = ""
    """Its final tree, if its files are no longer kept."""
    modes: dict[str, int] = {}
    """The permissions that go with `last`."""
    unheld: dict[str, str] = {}
    """The changed files that `last` cannot hold, each with the reason."""
    installed: tuple[str, ...] = ()
    """The folders of installed packages that were changed."""
    merges: tuple[Merge, ...] = ()
    writing: tuple[tuple[str, str], ...] = ()
    """The checkout's trees before and after each merge or undo that was begun and has not finished."""
    undoing: bool = False
    """The last of those is an undo."""

    @property
    def place(self) -> Path:
        """The folder that holds the copy and its record."""
        return Path(self.folder).parent

    @property
    def snapshot_owner(self) -> str:
        """The name under which the snapshot store keeps its trees."""
        return f"copy.{self.place.name}"

    def layer(self, overlay: str) -> Path:
        """Returns the folder whose `upper` takes the writes to an overlay."""
        return self.place / ".layers" / str(self.overlays.index(overlay))

    def at_origin(self, path: str) -> str:
        """Returns the origin's counterpart of a path in the copy. Any other path is returned as it is."""
        return moved(path, self.folder, self.origin)

    def save(self) -> None:
        """Writes the record, atomically."""
        disk.write_private(self.place / RECORD, msgspec.json.encode(self))


def root(home: Path | None = None) -> Path:
    """Returns the real path of the folder that holds all copies."""
    return Path(os.path.realpath(home or folders.home()), "copies")


def find(workspace: str, home: Path | None = None) -> Copy | None:
    """Returns the record of the copy that a real path is or lies in."""
    if "/copies/" in workspace and workspace.startswith(top := f"{root(home)}/"):
        record = Path(top, workspace.removeprefix(top).partition("/")[0], RECORD)
        with suppress(OSError, msgspec.DecodeError):
            copy = msgspec.json.decode(record.read_bytes(), type=Copy)
            return copy if Path(workspace).is_relative_to(copy.folder) else None
    return None


def checkout_of(workspace: str) -> str:
    """Returns the user's own folder that a workspace stands for: its origin if it is a copy, and else itself."""
    while copy := find(workspace):
        workspace = copy.at_origin(workspace)
    return workspace


def best_of_file(run: str, home: Path | None = None) -> Path:
    """Returns the file that describes a run's best of N, for as long as that is unfinished."""
    return (home or folders.home()) / "best-of" / run / "state.json"


def has_best_of(run: str) -> bool:
    """Returns whether a run has an unfinished best of N. The path of a log has none."""
    return "/" not in run and os.path.isfile(best_of_file(run))


def note_landing(log: Path, continued: str) -> None:
    """Notes beside a run's log, with the log's size, which run carries on now that its best of N has landed."""
    disk.write_private(log.with_name(LANDED), f"{log.stat().st_size} {continued}".encode())


def landed_as(log: Path) -> str:
    """Returns the run that carries on from a run's best of N, if that has landed and the run has not moved since."""
    with suppress(OSError):
        size, _, continued = log.with_name(LANDED).read_text().partition(" ")
        return continued if size == str(log.stat().st_size) else ""
    return ""


def moved(path: str, old: str, new: str) -> str:
    """Returns where a path is once the folder `old` is at `new`."""
    return new + path.removeprefix(old) if path == old or path.startswith(f"{old}/") else path
