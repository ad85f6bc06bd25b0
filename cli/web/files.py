"""A step's files, their blame, and its diff. All content from a snapshot reaches the page through here."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import anyio

from runtime.adapters.secrets.scrubber import Scrubber
from runtime.adapters.snapshots.snapshot import Snapshot, logged, parents
from runtime.adapters.snapshots.store import LINK, Change, GitStore, Version
from runtime.app.travel.blame import Author, blame
from runtime.app.travel.changes import work_in
from runtime.app.travel.index import LogIndex
from runtime.app.travel.timeline import files_at, of_step
from runtime.cli.patches import PatchedFile, files_in
from runtime.core.policies.reading import restriction
from runtime.errors import InputError
from runtime.schemas.config import Setup

MAX_FILE_BYTES = 2_000_000
MAX_LINES = 5000
MAX_FILES = 1000
SEE_ALL = "`runtime diff` has them all."


class TreeRow(NamedTuple):
    """A file or a folder in the tree. A folder's path ends in a slash."""

    path: str
    changed: bool
    children: "list[TreeRow] | None"
    """None unless it is an open folder."""


class Tree(NamedTuple):
    """The files at a step, with the one that is open."""

    rows: list[TreeRow]
    notes: list[str]
    lines: list[tuple[str, Author | None]]
    problem: str
    """Why the open file is not shown, or not all of it."""


class Diff(NamedTuple):
    """Changes to files, and a note on each that is not shown."""

    files: list[PatchedFile]
    notes: list[str]


def withheld(path: str, setups: Iterable[Setup]) -> str:
    """Returns why a file's content is not shown: the model could not read it freely either. Or else nothing."""
    found = (restriction([logged(path)], setup.workspace, setup.config.policy) for setup in setups)
    return next((f"{each.reason}, so its content is not shown." for each in found if each), "")


def setups_of(*indexes: LogIndex) -> list[Setup]:
    """Returns the settings whose rules and secrets count: each run's first, and its latest."""
    return [state.setup for index in indexes for state in (index.state(1), index.transcript.state)]


async def diff_of(store: GitStore, changes: dict[str, Change], setups: list[Setup]) -> Diff:
    """Returns changes as the page may show them. Long files are cut, so that none crowds the others out."""
    notes = {path: why for path in changes if (why := withheld(path, setups))}
    blobs = [version.blob for change in changes.values() for version in change if version]
    sizes = dict(zip(blobs, await store.sizes(blobs), strict=True))
    for path, change in changes.items():
        if (size := max(sizes[version.blob] for version in change if version)) > MAX_FILE_BYTES:
            notes.setdefault(path, f"{logged(path)} changed. It has {size:,} bytes, which is too many to show.")
    shown = {path: change for path, change in changes.items() if path not in notes}
    files = files_in(await _masked(await store.patch(shown), setups))
    more = [f"Of {len(files):,} files, {MAX_FILES:,} are shown. {SEE_ALL}"] if files[MAX_FILES:] else []
    return Diff(_within_budget(files[:MAX_FILES]), [*notes.values(), *more])


def _within_budget(files: list[PatchedFile]) -> list[PatchedFile]:
    """Cuts the files to `MAX_LINES` in all. Each has an equal share, and what a short one leaves goes to the rest."""
    lengths = sorted(sum(len(hunk.rows) for hunk in file.diff.hunks) for file in files)
    left = MAX_LINES
    for done, length in enumerate(lengths):
        if length > (share := left // (len(lengths) - done)):
            return [_truncated(file, share) for file in files]
        left -= length
    return files


def _truncated(file: PatchedFile, limit: int) -> PatchedFile:
    hunks, length = [], 0
    for hunk in file.diff.hunks:
        if length < limit:
            hunks.append(hunk._replace(rows=hunk.rows[: limit - length]))
        length += len(hunk.rows)
    if length <= limit:
        return file
    remark = f"{file.remark} These are the first {limit:,} of {length:,} lines. {SEE_ALL}"
    return PatchedFile(file.diff._replace(hunks=hunks), remark.lstrip())


async def step_diff(store: GitStore, index: LogIndex, step: int) -> Diff:
    """Returns what a step changed. Where no snapshot shows that, it says why."""
    if not index.spans:
        raise InputError("This run has no snapshots. The conversation shows what its file tools changed.")
    work = await work_in(store, of_step(index.spans, step))
    diff = await diff_of(store, work.changes, setups_of(index))
    diff.notes.extend(f"{logged(path)}: {one.why}." for path, one in work.omitted.items() if not one.incidental)
    return diff


async def tree_at(store: GitStore, index: LogIndex, step: int, path: str, with_blame: bool) -> Tree:
    """Returns the files after a step, with the folders down to `path` open."""
    seq = index.end_of(step)
    snapshot, exact = files_at(index.events, seq)
    if snapshot is None:
        raise InputError("No snapshot holds the files of this step.")
    files = await store.files(snapshot.tree)
    names = {logged(name): name for name in files}
    changed: Collection[str] = ()
    with suppress(InputError):
        changed = (await work_in(store, of_step(index.spans, step))).changes
    marked = {name for each in map(logged, changed) for name in (each, *(f"{up}/" for up in parents(each)))}
    notes = [] if exact else [f"Step {step} has no snapshot yet, so these are the files before it."]
    tree = Tree(list(_rows("", list(names), path, marked, notes)), notes, [], "")
    if not path or path.endswith("/"):
        return tree
    try:
        if path not in names:
            why = snapshot.why_skipped(path)
            raise InputError(f"No snapshot holds {path}: it is {why}." if why else f"There is no {path} at this step.")
        lines = await _lines(store, index, path, files[names[path]])
        authors = await _authors(store, index, snapshot, seq, names[path]) if with_blame else []
    except InputError as error:
        return tree._replace(problem=str(error))
    shown = [(line, authors[at] if at < len(authors) else None) for at, line in enumerate(lines[:MAX_LINES])]
    cut = f"These are the first {MAX_LINES:,} of {len(lines):,} lines." if len(lines) > MAX_LINES else ""
    return tree._replace(lines=shown, problem=cut)


def _rows(folder: str, names: list[str], opened: str, marked: set[str], notes: list[str]) -> Iterator[TreeRow]:
    inside = [name for name in names if name.startswith(folder)]
    paths = {folder + "".join(name[len(folder) :].partition("/")[:2]) for name in inside}
    if len(paths) > MAX_FILES:
        notes.append(f"Of the {len(paths):,} entries in {folder or 'the workspace'}, {MAX_FILES:,} are listed.")
    for path in sorted(paths, key=lambda path: (not path.endswith("/"), path.lower(), path))[:MAX_FILES]:
        is_open = path.endswith("/") and opened.startswith(path)
        yield TreeRow(path, path in marked, list(_rows(path, inside, opened, marked, notes)) if is_open else None)


async def _lines(store: GitStore, index: LogIndex, path: str, version: Version) -> list[str]:
    if why := withheld(path, setups_of(index)):
        raise InputError(why)
    [size] = await store.sizes([version.blob])
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path} has {size:,} bytes, which is too many to show.")
    [content] = [content async for content in store.contents([version.blob])]
    if not content or b"\0" in content:
        raise InputError(f"{path} is {'not text' if content else 'empty'}.")
    text = await _masked(content, setups_of(index))
    if version.kind == LINK:
        raise InputError(f"{path} is a symbolic link to {text}")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").removesuffix("\n").split("\n")


async def _authors(store: GitStore, index: LogIndex, snapshot: Snapshot, seq: int, path: str) -> list[Author]:
    """Returns each line's author, from the log up to the snapshot, which may be logged after its step."""
    ends = [span.end for span in index.spans if span.end and span.after and span.after.tree == snapshot.tree]
    end = min(ends, key=lambda end: abs(end - seq), default=len(index.events))
    return (await blame(store, index.events[:end], path))[0]


async def _masked(content: bytes, setups: list[Setup]) -> str:
    return await anyio.to_thread.run_sync(lambda: Scrubber(*setups).keys(content))
