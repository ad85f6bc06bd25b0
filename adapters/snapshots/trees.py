"""A git tree that is amended in memory, so that a small change starts no process and costs only its own folders."""

import hashlib
import os
import tempfile
import zlib
from collections.abc import Mapping
from pathlib import Path

from runtime.adapters.snapshots.snapshot import folders_of

Folders = dict[str, dict[bytes, bytes]]
"""Each folder's entries as git encodes them, by name. A subfolder's name ends in a slash, which is how git sorts it."""


def amend(objects: Path, folders: Folders, versions: Mapping[str, tuple[str, str] | None], sync: bool = True) -> str:
    """Puts in these kinds and blobs or takes them out, writes the trees that change, and returns the top one."""
    touched = {path for path, version in versions.items() if _enter(folders, path, b"", version)}
    for folder in sorted(folders_of(touched), key=len, reverse=True):
        _enter(folders, folder, b"/", ("40000", _tree(objects, folders[folder], sync)) if folders[folder] else None)
        if not folders[folder]:
            del folders[folder]
    return _tree(objects, folders.get("", {}), sync)


def encoded(kind: bytes, content: bytes) -> tuple[str, bytes]:
    """Returns an object's hash, and the bytes that it is the hash of."""
    whole = b"%b %d\0%b" % (kind, len(content), content)
    return hashlib.sha1(whole, usedforsecurity=False).hexdigest(), whole


def put(objects: Path, kind: bytes, content: bytes, sync: bool = True, held: str = "") -> str:
    """Writes a loose object, unless it is there or is the one that is `held` already, and returns its hash."""
    name, whole = encoded(kind, content)
    if name != held and not (target := loose(objects, name)).exists():
        target.parent.mkdir(exist_ok=True)
        handle, draft = tempfile.mkstemp(prefix="tmp_obj_", dir=target.parent)
        try:
            with open(handle, "wb") as file:
                file.write(zlib.compress(whole, 1))
                if sync:  # before a log names it
                    file.flush()
                    os.fsync(handle)
        except OSError:
            os.unlink(draft)
            raise
        os.replace(draft, target)
    return name


def loose(objects: Path, name: str) -> Path:
    """Returns where an object lies if it is in no pack."""
    return objects / name[:2] / name[2:]


def blob_at(folders: Folders, path: str) -> str:
    """Returns the blob of a file, or an empty string if there is none."""
    folder, _, name = path.rpartition("/")
    return folders.get(folder, {}).get(os.fsencode(name), b"")[-20:].hex()


def _enter(folders: Folders, path: str, slash: bytes, version: tuple[str, str] | None) -> bool:
    """Sets or removes a folder's entry, and returns whether that changed anything."""
    folder, _, last = path.rpartition("/")
    entries, name = folders.setdefault(folder, {}), os.fsencode(last)
    old = entries.pop(name + slash, None)
    if version:
        entries[name + slash] = b"%b %b\0%b" % (version[0].encode(), name, bytes.fromhex(version[1]))
    return old != entries.get(name + slash)


def _tree(objects: Path, entries: dict[bytes, bytes], sync: bool) -> str:
    return put(objects, b"tree", b"".join([entries[name] for name in sorted(entries)]), sync)
