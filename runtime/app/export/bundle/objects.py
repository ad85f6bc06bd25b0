"""Checks a bundle's git trees and files, and puts them into the snapshot store.

`git fsck` would not do: it bounds no tree's expansion, and refuses honest projects over their `.gitmodules`.
"""

import hashlib
import os
import re
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from runtime.adapters.snapshots import trees
from runtime.adapters.snapshots.store import EMPTY, LINK, GitStore
from runtime.app.export.bundle.container import Reader, Refused

MAX_PATHS, MAX_SNAPSHOT_BYTES = 200_000, 2 << 30
"""In one snapshot, once it is written out. A tree may name one subtree many times."""
MAX_DEPTH, MAX_NAME_BYTES, MAX_LINK_BYTES = 100, 255, 4095
TREE_ENTRY = re.compile(rb"(40000|100644|100755|120000) ([^\0/]{1,%d})\0(.{20})" % MAX_NAME_BYTES, re.DOTALL)
INVISIBLE = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
"""HFS+ ignores these in a name."""
DOT_GIT = re.compile(r"(?is)(.*\\)?(\.git|git~1)[. ]*([:\\].*)?")
"""With all that NTFS takes for the same name."""
KINDS = {"trees": (b"tree", 2), "files": (b"blob", 3)}
"""The git type of each folder's entries, and its number in a pack."""


class _Extent(NamedTuple):
    paths: int
    size: int
    depth: int


def is_safe(path: str) -> bool:
    """Returns whether a relative path stays in its folder and out of any `.git`, on every file system."""
    names = INVISIBLE.sub("", path).split("/")
    return "\0" not in path and not any(name in ("", ".", "..") or DOT_GIT.fullmatch(name) for name in names)


class Objects:
    """The objects of a bundle's snapshots. Each snapshot must be whole, so that none can borrow from the store."""

    def __init__(self, reader: Reader, roots: Iterable[str]) -> None:
        """Checks the trees, or raises `Refused`."""
        self._reader, self._extents = reader, {EMPTY: _Extent(0, 0, 0)}
        self._entries: dict[str, None] = {}
        self._links: set[str] = set()
        for root in roots:
            self._measure(root, 0)

    def pack(self) -> bytes:
        """Returns them as a git pack, or raises `Refused` if a file does not match its hash."""
        pack = bytearray(b"PACK" + struct.pack(">II", 2, len(self._entries)))
        for entry in self._entries:
            content = self._read(entry)
            byte, rest = KINDS[entry.partition("/")[0]][1] << 4 | len(content) & 15, len(content) >> 4
            while rest:
                pack.append(byte | 128)
                byte, rest = rest & 127, rest >> 7
            pack += bytes([byte]) + zlib.compress(content, 1)
        return bytes(pack + hashlib.sha1(pack, usedforsecurity=False).digest())

    def _measure(self, tree: str, level: int) -> _Extent:
        if tree not in self._extents and level <= MAX_DEPTH:
            paths = size = depth = 0
            for kind, name in self._children(tree):
                one = self._measure(name, level + 1) if kind == "40000" else _Extent(0, self._file(kind, name), 0)
                paths, size, depth = paths + one.paths + 1, size + one.size, max(depth, one.depth + 1)
                if paths > MAX_PATHS or size > MAX_SNAPSHOT_BYTES:
                    raise Refused(f"a snapshot holds over {MAX_PATHS:,} paths or {MAX_SNAPSHOT_BYTES:,} bytes")
            self._extents[tree] = _Extent(paths, size, depth)
        if level > MAX_DEPTH or level + self._extents[tree].depth > MAX_DEPTH:
            raise Refused(f"a snapshot's folders are over {MAX_DEPTH} deep")
        return self._extents[tree]

    def _children(self, tree: str) -> Iterator[tuple[str, str]]:
        """Yields the kind and the hash of each entry of a tree."""
        content, at, last, seen = self._read(f"trees/{tree}"), 0, b"", set()
        self._entries[f"trees/{tree}"] = None
        while at < len(content):
            if not (found := TREE_ENTRY.match(content, at)):
                raise Refused(f"tree {tree} holds something that is no file, link or folder")
            kind, name, digest = found.groups()
            if not is_safe(os.fsdecode(name)):
                raise Refused(f"a snapshot holds the name {os.fsdecode(name)!r}")
            key = name + b"/" if kind == b"40000" else name
            if name in seen or key < last:
                raise Refused(f"tree {tree} holds {os.fsdecode(name)!r} twice, or out of order")
            seen.add(name)
            at, last = found.end(), key
            yield kind.decode(), digest.hex()

    def _file(self, kind: str, blob: str) -> int:
        size = self._reader.size(entry := f"files/{blob}")
        self._entries[entry] = None
        if kind == LINK and blob not in self._links:
            if not 0 < size <= MAX_LINK_BYTES or b"\0" in self._read(entry):
                raise Refused(f"{entry} cannot be the target of a link")
            self._links.add(blob)
        return size

    def _read(self, entry: str) -> bytes:
        content, (folder, _, name) = self._reader.read(entry), entry.partition("/")
        if trees.encoded(KINDS[folder][0], content)[0] != name:
            raise Refused(f"{entry} does not match its hash")
        return content


async def keep(store: GitStore, run: str, pack: bytes, roots: Iterable[str]) -> None:
    """Adds a pack to the store, and has a run keep these trees of it."""
    async with store.writing():
        await store.git("-c", "core.fsyncMethod=fsync", "index-pack", "--stdin", feed=pack)
        for root in roots:
            store.keep(run, root)
