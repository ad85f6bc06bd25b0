"""Merges three trees of the snapshot store with git's own merge, so renames, modes and markers are as git has them."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from runtime.adapters.git import GitFailed, split
from runtime.adapters.snapshots import trees
from runtime.adapters.snapshots.store import LINK, GitStore, Version
from runtime.errors import Failure

COMMIT = "tree {}\n{}author - <> 0 +0000\ncommitter - <> 0 +0000\n\n{}\n"
OURS = "yours"
MARKERS = "both changed it; see its conflict markers"
REASONS = {
    "CONFLICT (contents)": MARKERS,
    "CONFLICT (binary)": "both changed it, and it is binary, so yours stays",
    "CONFLICT (modify/delete)": "one side deleted it and the other changed it, so the changed one stays",
}


class Merged(NamedTuple):
    """The tree that a merge gives, and why each path that conflicts does."""

    tree: str
    conflicts: dict[str, str]


async def three_way(store: GitStore, checkout: Path, base: str, ours: str, theirs: str, label: str) -> Merged:
    """Applies the changes from `base` to `theirs` to `ours`. Call it while the store is held for `writing`.

    `label` names their side in conflict markers. The checkout's .gitattributes count, but no merge driver is run.
    """
    if base in (ours, theirs):
        return Merged(theirs if base == ours else ours, {})
    base, ours, theirs = await _with_agreed_line_ends(store, base, ours, theirs)
    with tempfile.TemporaryDirectory() as repository:  # the markers are labelled with the names of its branches
        parent = trees.put(store.objects, b"commit", COMMIT.format(base, "", "base").encode(), sync=False)
        Path(repository, "refs", "heads").mkdir(parents=True)
        Path(repository, "HEAD").write_text(f"ref: refs/heads/{OURS}\n")
        for name, tree in (OURS, ours), (label, theirs):
            commit = COMMIT.format(tree, f"parent {parent}\n", name).encode()
            Path(repository, "refs", "heads", name).write_text(trees.put(store.objects, b"commit", commit, sync=False))
        try:
            report = await store.git(
                "-C", str(checkout), "merge-tree", "--write-tree", "--name-only", "--stdin",
                feed=f"{OURS} {label}\n".encode(),
                GIT_DIR=repository, GIT_OBJECT_DIRECTORY=str(store.objects), GIT_WORK_TREE=str(checkout),
            )  # fmt: skip
        except GitFailed as error:
            raise Failure(f"Nothing was merged. A three-way merge needs git 2.39 or later. {error}") from None
    merged = _parsed(split(report))
    files = await store.files(merged.tree) if merged.conflicts else {}
    return Merged(merged.tree, {path: _reason(why, files.get(path)) for path, why in merged.conflicts.items()})


def _parsed(records: list[str]) -> Merged:
    """Reads `merge-tree`'s report: a status, the tree, the paths in conflict, and then messages about paths."""
    clean, tree, *rest = records
    if clean == "1":
        return Merged(tree, {})
    end = rest.index("")
    conflicts, messages = dict.fromkeys(rest[:end], ""), iter(rest[end + 1 :])
    while number := next(messages, ""):
        paths = [next(messages) for _ in range(int(number))]
        kind, text = next(messages), next(messages)
        for path in paths if kind.startswith("CONFLICT") else ():
            if conflicts.get(path) == "" or not rest[:end]:
                conflicts[path] = REASONS.get(kind) or text.partition(": ")[2].strip()
    return Merged(tree, conflicts)


def _reason(why: str, version: Version | None) -> str:
    return "both changed this link, so yours stays" if why == MARKERS and version and version.kind == LINK else why


async def _with_agreed_line_ends(store: GitStore, *sides: str) -> list[str]:
    """Where both changed a file and one also changed all its line ends, gives the other two versions those too.

    Snapshots hold raw bytes. Under `core.autocrlf`, a checkout and its worktree can differ in each line of a file that
    git takes to be the same.
    """
    ours, theirs = await store.changes([(sides[0], sides[1]), (sides[0], sides[2])])
    amended: list[dict[str, Version | None]] = [{}, {}, {}]
    both = {path: (*ours[path], theirs[path].new) for path in ours.keys() & theirs.keys()}
    files = {path: [one for one in three if one and one.kind != LINK] for path, three in both.items()}
    files = {path: versions for path, versions in files.items() if len(versions) == len(sides)}
    stream = store.contents([version.blob for versions in files.values() for version in versions])
    for path, versions in files.items():
        contents = [await anext(stream) for _ in versions]
        ends = list(map(_line_end, contents))
        if all(ends) and len(set(ends)) > 1:
            wanted = next(end for end in ends if end != ends[0])
            for changes, version, content, end in zip(amended, versions, contents, ends, strict=True):
                blob = trees.put(store.objects, b"blob", content.replace(end, wanted), sync=False)
                changes[path] = Version(version.kind, blob)
    return [
        await store.amended(tree, changes) if changes else tree for tree, changes in zip(sides, amended, strict=True)
    ]


def _line_end(content: bytes) -> bytes:
    """Returns how all the lines of a text end, or nothing if it is binary or mixed."""
    if b"\0" in content or b"\n" not in content:
        return b""
    return {0: b"\n", content.count(b"\n"): b"\r\n"}.get(content.count(b"\r\n"), b"")
