"""Copies a run's snapshots into a bundle, scrubbed. A tree that changes gets a new hash, which the logs must name."""

import json
import os
import re
import tempfile
import zlib
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Sequence
from itertools import pairwise
from pathlib import Path

from runtime.adapters.secrets.values import in_secret_file, is_password
from runtime.adapters.secrets.workspace import MAX_FILE_BYTES
from runtime.adapters.snapshots import trees
from runtime.adapters.snapshots.snapshot import WITHHELD, logged
from runtime.adapters.snapshots.store import EMPTY, Change, GitStore, Version
from runtime.adapters.snapshots.withholding import Exposed, with_trees
from runtime.app.export.bundle.container import Writer
from runtime.app.export.bundle.selection import SECRET
from runtime.app.export.renaming import RenamingScrubber
from runtime.schemas import events as ev
from runtime.schemas.config import Setup

ATTRIBUTE = re.compile(r"[a-z_]+(\.([a-z_]+|[A-Z_]+))+")


class SourceScrubber(RenamingScrubber):
    """A scrubber for files, which must still run: `connect(PASSWORD=self.password)` stays as it is."""

    def __init__(self, *setups: Setup) -> None:
        super().__init__(*setups)
        self._homes = [home for home in self._homes if not home.fullmatch("/root")]  # it names nobody, and is in tests

    def _mask(self, label: str, match: re.Match[str]) -> str:
        if match.re.groups:
            value = match[0].removeprefix(match[1]).rstrip(",")
            if ATTRIBUTE.fullmatch(value) or not is_password(value):
                return match[0]
        return super()._mask(label, match)


class Files:
    """Every version of every file in a sequence of trees. Call `learn`, then `write`, then `relogged`."""

    def __init__(self, store: GitStore, steps: dict[str, dict[str, Change]], scrub: SourceScrubber) -> None:
        self._store, self._steps, self._scrub = store, steps, scrub
        self.versions: dict[str, set[str]] = defaultdict(set)
        """The blobs of each path."""
        for changes in steps.values():
            for path, (_, new) in changes.items():
                if new:
                    self.versions[path].add(new.blob)
        self.left_out: dict[str, str] = {}
        self.masked: list[str] = []
        self._excluded: dict[str, str] = {}
        self._suspect: set[str] = set()
        self._trees: dict[str, str] = {}
        self._lacking: Exposed = {}

    @classmethod
    async def of(cls, store: GitStore, names: Sequence[str], scrub: SourceScrubber) -> "Files":
        """Lists the files of these trees, or raises `SnapshotMissing`."""
        return cls(store, dict(zip(names, await store.changes(list(pairwise([EMPTY, *names]))), strict=True)), scrub)

    async def learn(self, excluded: dict[str, str], workspace: str) -> None:
        """Notes the paths to leave out, and has the scrubber learn each secret that a file held at any step."""
        self._excluded = excluded
        for path in (path for path, why in excluded.items() if why == SECRET):
            async for _, content in self._contents([path]):
                text = content[:MAX_FILE_BYTES].decode(json.detect_encoding(content), "replace")
                values = () if "\0" in text else in_secret_file(text, os.path.basename(logged(path)))
                self._scrub.secrets.add(pair for pair in values if pair[1] not in workspace)
        async for blob, content in self._contents(self.versions.keys() - excluded.keys()):
            if self._scrubbed(content) != content:
                self._suspect.add(blob)

    async def write(self, writer: Writer) -> None:
        """Adds the scrubbed files and trees to a bundle."""
        named = [path for path in self.versions if self._scrub.has_key(os.fsencode(path))]
        self.left_out = dict.fromkeys(named, WITHHELD) | self._excluded
        kept, blobs = self.versions.keys() - self.left_out.keys(), dict[str, str]()
        async for blob, content in self._contents(kept):
            suspect = blob in self._suspect or self._scrub.secrets.found_in(content)
            if (clean := self._scrubbed(content) if suspect else content) is not None:
                blobs[blob] = trees.encoded(b"blob", clean)[0]
                writer.add(f"files/{blobs[blob]}", clean)
        self.masked = sorted(path for path in kept if any(blobs.get(old, old) != old for old in self.versions[path]))
        self._write_trees(writer, kept, blobs)
        self.left_out |= {path: WITHHELD for path in kept if not self.versions[path] <= blobs.keys()}

    def relogged(self, events: Sequence[ev.Event]) -> list[ev.Event]:
        """Returns a log that names the new trees, and lists what each of them lacks as skipped."""
        return with_trees(events, self._trees, self._lacking, self.left_out)

    def _write_trees(self, writer: Writer, kept: Collection[str], blobs: dict[str, str]) -> None:
        folders: trees.Folders = {}
        lacking: dict[str, str] = {}
        with tempfile.TemporaryDirectory() as folder:
            for tree, changes in self._steps.items():
                lacking = {path: blob for path, blob in lacking.items() if path not in changes}
                versions: dict[str, Version | None] = dict.fromkeys(changes)
                for path, (_, new) in changes.items():
                    if new and path in kept and new.blob in blobs:
                        versions[path] = Version(new.kind, blobs[new.blob])
                    elif new:
                        lacking[path] = new.blob
                self._trees[tree] = trees.amend(Path(folder), folders, versions, sync=False)
                self._lacking[tree] = lacking
            for file in sorted(Path(folder).glob("*/*")):
                writer.add(
                    f"trees/{file.parent.name}{file.name}", zlib.decompress(file.read_bytes()).split(b"\0", 1)[1]
                )

    def _scrubbed(self, content: bytes) -> bytes | None:
        """Returns a file's content with its secrets masked, or None if it has some and is not text."""
        if b"\0" in content:
            return None if self._scrub.has_key(content) else content
        return self._scrub.raw(content)

    async def _contents(self, paths: Collection[str]) -> AsyncIterator[tuple[str, bytes]]:
        blobs = sorted({blob for path in paths for blob in self.versions[path]})
        names = iter(blobs)
        async for content in self._store.contents(blobs):
            yield next(names), content
