"""Keeps the store's packs small, so that a change to a large file and a deletion each cost little.

A new pack is on the disk before what it replaces is deleted, so any of this can be killed.
"""

import hashlib
import os
import shutil
import struct
import tempfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from runtime.adapters import disk
from runtime.adapters.snapshots import trees

PACK_BYTES = 16 << 20
"""About the most that is written again to take one object out."""
DELTAS, DELTAS_PER_PACK = "deltas", 48
DRAFTS = "drafts-"
INDEX_HEADER_BYTES, HASH_BYTES = 8 + 256 * 4, 20


class Git(Protocol):
    """Runs git on the store."""

    async def __call__(self, *arguments: str, feed: bytes = b"", **env: str) -> bytes:
        """Returns its output."""


async def add_versions(objects: Path, git: Git, file: str, blobs: Collection[str]) -> None:
    """Moves loose versions of a file into the pack of its earlier ones, where each is a delta."""
    family = f"{DELTAS}{hashlib.sha256(os.fsencode(file)).hexdigest()[:16]}"
    wanted, replaced = {blob for blob in blobs if trees.loose(objects, blob).exists()}, []
    if not wanted:
        return
    for index in objects.glob(f"pack/{family}-*.idx"):
        if len(held := contents(index)) < DELTAS_PER_PACK and index.with_suffix(".pack").stat().st_size < PACK_BYTES:
            wanted |= held
            replaced.append(index)
    made = await _write(objects, git, family, wanted)
    for index in set(replaced) - made:
        _delete(index)
    for blob in blobs:
        trees.loose(objects, blob).unlink(missing_ok=True)


async def prune(objects: Path, git: Git, live: set[str]) -> None:
    """Deletes every object that is not live. What needs no room goes first, to make room for the rest."""
    for file in objects.glob("[0-9a-f][0-9a-f]/*"):
        if file.parent.name + file.name not in live:
            file.unlink()
    for folder in objects.glob("[0-9a-f][0-9a-f]"):
        with suppress(OSError):
            folder.rmdir()
    for folder in objects.glob(f"{DRAFTS}*"):
        shutil.rmtree(folder)
    mixed = {}
    for file in list(objects.glob("pack/*")):
        if not (file.with_suffix(".idx").exists() and file.with_suffix(".pack").exists()) or file.name[0] == ".":
            file.unlink(missing_ok=True)  # a writer was killed
        elif file.suffix == ".idx" and not (held := contents(file)) <= live:
            if held.isdisjoint(live):
                _delete(file)
            else:
                mixed[file] = held & live
    made = set[Path]()
    for index in sorted(mixed, key=lambda index: index.with_suffix(".pack").stat().st_size):
        made |= await _write(objects, git, index.name.partition("-")[0], mixed[index])
        if index not in made:
            _delete(index)


def contents(index: Path) -> set[str]:
    """Returns the objects that a pack's index (of version 2) lists."""
    data = index.read_bytes()
    [count] = struct.unpack_from(">I", data, INDEX_HEADER_BYTES - 4)
    return set(data[INDEX_HEADER_BYTES : INDEX_HEADER_BYTES + count * HASH_BYTES].hex(" ", HASH_BYTES).split())


async def _write(objects: Path, git: Git, family: str, names: Collection[str]) -> set[Path]:
    """Packs these objects, and returns the new indexes. The first release made packs of any size, which this splits."""
    deltas = family.startswith(DELTAS)
    options = ["--window=4", "--threads=1"] if deltas else ["--window=0", f"--max-pack-size={PACK_BYTES}"]
    arguments = "-c", "core.fsyncMethod=fsync", "pack-objects", "-q", "--delta-base-offset", *options
    (folder := objects / "pack").mkdir(exist_ok=True)
    # In a folder of its own, since git leaves its draft behind when the disk fills.
    with tempfile.TemporaryDirectory(prefix=DRAFTS, dir=objects) as drafts:
        env = {"GIT_OBJECT_DIRECTORY": drafts, "GIT_ALTERNATE_OBJECT_DIRECTORIES": "objects"}
        written = await git(*arguments, f"{drafts}/{family}", feed="".join(f"{n}\n" for n in names).encode(), **env)
        made = {folder / f"{family}-{name}.idx" for name in written.decode().split()}
        for index in made:
            for file in index.with_suffix(".pack"), index:
                Path(drafts, file.name).replace(file)
    disk.sync_folder(folder)
    return made


def _delete(index: Path) -> None:
    for suffix in ".idx", ".pack", ".rev":
        index.with_suffix(suffix).unlink(missing_ok=True)
