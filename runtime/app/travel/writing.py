"""Writes a previewed change into the user's folder, for a rewind or a merge."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from runtime.adapters.snapshots.peers import Presence
from runtime.adapters.snapshots.restore import obstacles
from runtime.adapters.snapshots.store import Change, GitStore
from runtime.errors import InputError


async def require_as_previewed(
    store: GitStore, folder: Path, previewed: str, now: str, changes: Mapping[str, Change], verb: str
) -> None:
    """Raises `InputError` if a file to be written differs between the two trees, or something is now in its way."""
    [meanwhile] = await store.changes([(previewed, now)])
    if moved := sorted(changes.keys() & meanwhile.keys()) or sorted(obstacles(folder, changes)):
        raise InputError(f"{moved[0]} has changed since the preview, so nothing was {verb}. Try again.")


@contextmanager
def announced(store: GitStore, folder: Path, run: str, paths: Sequence[str]) -> Iterator[None]:
    """Tells the runs that are open in a folder that the block writes these paths, so none takes that for its work."""
    with closing(Presence(store.home, str(folder), run)) as presence:
        presence.begin()
        yield
        presence.publish(list(paths), done=True)
