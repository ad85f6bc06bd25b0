"""Snapshots in Postgres: each is a git pack of what its tree holds beyond an earlier one."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from runtime.adapters.postgres.database import Database
from runtime.adapters.postgres.store import PostgresBlobs
from runtime.adapters.snapshots.store import EMPTY, HASH, Change, GitStore, SnapshotMissing, Version

PART_BYTES = 8 << 20
KEEP = """
with found as (select tree from runtime.snapshots where tree = %(tree)s for key share),
kept as (insert into runtime.kept select %(run)s, tree from found on conflict do nothing)
select tree from found"""
LINEAGE = """
with recursive needed as (
    select * from runtime.snapshots where tree = any(%(trees)s)
    union select snapshots.* from runtime.snapshots, needed where snapshots.tree = needed.base
) select tree, base, parts from needed"""
FREE = """
with recursive needed as (
    select tree from runtime.kept
    union select base from runtime.snapshots join needed using (tree) where base is not null
), gone as (
    delete from runtime.snapshots where not exists (select from needed where needed.tree = snapshots.tree)
    returning parts
) delete from runtime.blobs where digest in (select unnest(parts) from gone)"""


class SharedSnapshots(GitStore):
    """A local store that fetches the trees it lacks. Nothing keeps those, so they are only a cache."""

    def __init__(self, home: Path, database: Database) -> None:
        super().__init__(home)
        self._database, self._blobs = database, PostgresBlobs(database)

    async def changes(self, pairs: Sequence[tuple[str, str]]) -> list[dict[str, Change]]:
        """Returns the paths that differ in each pair of trees, fetching the trees if need be."""
        with suppress(SnapshotMissing):
            return await super().changes(pairs)
        await self._fetch(tree for pair in pairs for tree in pair)
        return await super().changes(pairs)

    async def amended(self, tree: str, versions: Mapping[str, Version | None]) -> str:
        """Returns the tree with these files put in or taken out, fetching it if need be."""
        if tree != EMPTY:
            await self.changes([(tree, tree)])
        return await super().amended(tree, versions)

    async def ship(self, run: str, tree: str, base: str) -> None:
        """Stores the tree for as long as the run exists. `base` is one that the run has shipped, or `EMPTY`."""
        if tree == EMPTY or await self._database(KEEP, run=run, tree=tree):
            return
        with tempfile.TemporaryDirectory(dir=self.indexes) as folder:
            wanted = f"{tree}\n" if base == EMPTY else f"{tree}\n^{base}\n"
            name = await self.git("pack-objects", "--revs", "-q", "--window=0", f"{folder}/new", feed=wanted.encode())
            with open(f"{folder}/new-{name.decode().strip()}.pack", "rb") as pack:
                parts = [await self._blobs.put(part) for part in iter(lambda: pack.read(PART_BYTES), b"")]
        await self._database(
            """with new as (
                insert into runtime.snapshots values (%(tree)s, %(base)s, %(parts)s) on conflict do nothing
            ) insert into runtime.kept values (%(run)s, %(tree)s) on conflict do nothing""",
            run=run, tree=tree, base=None if base == EMPTY else base, parts=parts,
        )  # fmt: skip

    async def _fetch(self, trees: Iterable[str]) -> None:
        """Copies trees from the database, with those that they build on.

        A base comes before what is built on it, so a tree that is here is whole, however a fetch ends.
        """
        rows = await self._database(LINEAGE, trees=list(filter(HASH.fullmatch, set(trees))))
        async with self.writing():
            answers = await self.git("cat-file", "--batch-check", feed="".join(f"{row[0]}\n" for row in rows).encode())
            found = zip(rows, answers.splitlines(), strict=True)
            lacking = {tree: (base, parts) for (tree, base, parts), answer in found if answer.endswith(b"missing")}
            for tree in list(lacking):
                lineage = []
                while tree in lacking:
                    tree, parts = lacking.pop(tree)
                    lineage.append(parts)
                for parts in reversed(lineage):
                    await self._take_in(parts)

    async def _take_in(self, parts: Sequence[str]) -> None:
        with tempfile.TemporaryDirectory(dir=self.indexes) as folder:
            with open(f"{folder}/new.pack", "wb") as pack:
                for digest in parts:
                    if (part := await self._blobs.get(digest)) is None:
                        raise SnapshotMissing
                    pack.write(part)
            name = (await self.git("index-pack", "--no-rev-index", pack.name)).decode().strip()
            (packs := self.objects / "pack").mkdir(exist_ok=True)
            for suffix in "pack", "idx":
                Path(folder, f"new.{suffix}").replace(packs / f"pack-{name}.{suffix}")


async def free(database: Database) -> None:
    """Deletes the snapshots that no run keeps, or builds on."""
    await database(FREE)
