"""Takes secrets out of stored runs: their logs, outputs and snapshots. Nothing else ever rewrites a log."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

import msgspec

from runtime.adapters import disk
from runtime.adapters.logs.files import FileStore
from runtime.adapters.logs.outlines import SUFFIX, Outline, outline
from runtime.adapters.snapshots.withholding import Exposed, exposed, withheld_from
from runtime.app.archive import Archive, Recording
from runtime.app.export.log import encoded_with_drift
from runtime.app.export.renaming import RenamingScrubber
from runtime.app.travel.removal import Family, Outlines, outlines, release_trees, require_closed
from runtime.app.travel.timeline import spans
from runtime.core.fold import state_of
from runtime.core.reducer import begin
from runtime.errors import Failure, InputError
from runtime.schemas import events as ev

JOURNAL = "scrubbing.jsonl"
"""The runs and secrets of a scrub that is under way. Once one run is clean, nothing may reveal them in the next."""
SECRET_IS_NEEDED = "A secret that was given is also a word that the log itself needs, such as its workspace's name."


class SecretsFound(NamedTuple):
    """Where one run holds secrets: how many events and stored outputs, and which files."""

    events: int
    outputs: int
    files: list[str]


async def relatives(archive: Archive, runs: Sequence[str]) -> list[str]:
    """Returns these runs, all that begin with a copy of the same events, and the subagents of each."""
    family, firsts = Family(archive, await outlines(archive)), {}
    for run in await FileStore(archive.home).runs():
        with suppress(InputError):
            firsts[run] = begin((await archive.store.read(run, 1))[0]).run
    roots = {firsts.get(run) for run in runs}
    found = list(dict.fromkeys([*runs, *(run for run, root in firsts.items() if root in roots)]))
    for parent in found:  # it grows, by their children and theirs
        found += sorted(firsts.keys() & await family.subagents(parent) - set(found))
    return found


class Scrub:
    """The removal of secrets from a set of runs: `plan` finds them, and `apply` removes them.

    A run that either cannot reach goes into `failed`.
    """

    def __init__(self, archive: Archive, runs: Sequence[str], given: Sequence[str]) -> None:
        self.findings: dict[str, SecretsFound] = {}
        self.failed: dict[str, str] = {}
        self.drifted: dict[str, int] = {}
        """The first decision of a run that no longer replays."""
        self.lingers = False
        """An output or a file that holds a secret is still stored, since some other run refers to it."""
        self._archive, self._logs, self._store = archive, FileStore(archive.home), archive.snapshots()
        self._runs, self._journal = list(runs), archive.home / JOURNAL
        self._scrub, self._holds, self._given = RenamingScrubber(homes=False), dict[str, bool](), given
        self._scrub.secrets.add(("secret", value) for value in given)

    async def plan(self) -> None:
        """Fills in `findings`, and changes nothing.

        A value that a pattern matches in one place is looked for in every other.
        """
        await self._take_up_unfinished()
        needed = set(self._runs)
        for run in self._runs:
            with self._noting_failure(run):
                events = await self._logs.read(run)
                for setup in begin(events[0]).setup, state_of(events).setup:
                    self._scrub.secrets.learn(setup.config, deep=True)
                    names = setup.workspace, setup.config.environment.cwd, setup.config.model.model_name
                    if any(value in name for value in self._given for name in (run, *names)):
                        raise InputError(SECRET_IS_NEEDED)
                    needed.update(names)
                self._scrub(events)
                await self._outputs(events)
        self._scrub.mask_everywhere(needed)
        for run in self._reachable():
            with self._noting_failure(run):
                events = await self._logs.read(run)
                outputs, trees = await self._outputs(events), await self._exposed(events)
                files = sorted({self._scrub(path) for paths in trees.values() for path in paths})
                if any(found := SecretsFound(sum(self._scrub(one) != one for one in events), len(outputs), files)):
                    self.findings[run] = found

    async def apply(self) -> None:
        """Rewrites the logs, outputs, snapshots and prompt history without the secrets.

        No run that holds a secret may be open: once the others are scrubbed, nothing might reveal that secret.
        """
        for run in self.findings:
            try:
                await require_closed(self._archive, [run])
            except InputError:
                raise InputError(f"Nothing was changed, since run {run} is open. Close it, and scrub again.") from None
        if self.findings:
            self._write_journal()
        every = await outlines(self._archive)
        stored, shared = _blobs(every.values()), _blobs(every[run] for run in every.keys() - set(self._reachable()))
        for run in self._reachable():
            with self._noting_failure(run):
                await self._rewrite(run, every, shared)
                every[run] = await self._archive.outline(run)
        for digest in stored - _blobs(every.values()):
            await self._archive.blobs.remove(digest)
        await self._store.free()
        self._rewrite_prompts()
        if self.failed.keys().isdisjoint(self.findings):
            self._journal.unlink(missing_ok=True)
        self.lingers |= bool(await self._store.held([blob for blob, holds in self._holds.items() if holds]))

    async def _take_up_unfinished(self) -> None:
        """Adds the runs and the secrets of any scrub that was cut short."""
        for line in self._journal.read_bytes().splitlines() if self._journal.exists() else ():
            with suppress(ValueError):  # it was cut short itself, and so nothing was changed
                runs, given, found = json.loads(line)
                self._runs += [run for run in runs if run not in self._runs and await self._logs.has(run)]
                self._scrub.secrets.add(("secret", value) for value in given)
                self._scrub.found.update((label, value) for label, value in found)

    def _write_journal(self) -> None:
        """Appends to the journal. A draft to rename could be left behind, with the secrets in it."""
        line = json.dumps([self._runs, self._given, sorted(self._scrub.found)])
        try:
            with open(self._journal, "a", encoding="ascii", opener=partial(os.open, mode=0o600)) as file:
                file.write(f"\n{line}\n")
                file.flush()
                disk.sync(file.fileno())
        except OSError as error:
            raise Failure(f"Nothing was changed, since {self._journal} cannot be written: {error.strerror}.") from error

    async def _rewrite(self, run: str, every: Outlines, shared: set[str]) -> None:
        """Scrubs one run.

        The log is replaced after all that only it refers to, so a scrub that is cut short can be repeated.
        """
        path, (log, events) = self._logs.path(run), await self._logs.open(run)
        try:
            for leftover in (
                *path.parent.glob("torn-after-*"),
                *path.parent.glob(f".{path.name}.*"),
                path.with_name(path.name + SUFFIX),
            ):
                leftover.unlink(missing_ok=True)
            outputs = await self._outputs(events)
            clean = await withheld_from(self._store, run, events, await self._exposed(events))
            content = self._encoded(run, clean) if self._scrub(clean) != events else b""
            for digest, output in outputs.items():
                await self._archive.blobs.put(output)
                self.lingers |= digest in shared
                if digest not in shared:  # its old name must serve until no log has it
                    disk.write_private(self._archive.home / "blobs" / digest, output)
            if content:
                written = path.stat()
                disk.write_private(path, content)
                os.utime(path, ns=(written.st_atime_ns, written.st_mtime_ns))  # or it would become the `last` run
            await release_trees(self._archive, run, every, but=outline(run, clean).trees)
        finally:
            await log.close()

    def _encoded(self, run: str, events: list[ev.Event]) -> bytes:
        try:
            content, drift = encoded_with_drift(events, self._scrub, Recording(run, events).native)
        except msgspec.ValidationError:
            raise InputError(SECRET_IS_NEEDED) from None
        if drift:
            self.drifted[run] = drift
        return content

    async def _outputs(self, events: Sequence[ev.Event]) -> dict[str, bytes]:
        """Returns the scrubbed content of each stored output that holds a secret, by its old digest."""
        found = {}
        for digest in {event.outcome.spill for event in events if type(event) is ev.ActionFinished}:
            if (old := await self._archive.blobs.get(digest)) and (new := self._scrub.raw(old)) != old:
                found[digest], name = new, hashlib.sha256(new).hexdigest()
                self._scrub.rename(digest, name)
        return found

    async def _exposed(self, events: Sequence[ev.Event]) -> Exposed:
        trees = list(dict.fromkeys(span.after.tree for span in spans(events) if span.after))
        here = await self._store.held(trees)
        return await exposed(self._store, [tree for tree in trees if tree in here], self._scrub.secrets, self._holds)

    def _rewrite_prompts(self) -> None:
        """Scrubs the prompt history, which is kept for the Up key."""
        with suppress(FileNotFoundError):
            lines = (path := self._archive.home / "history.jsonl").read_bytes()
            if (clean := self._scrub.raw(lines)) != lines:
                disk.write_private(path, clean)

    def _reachable(self) -> list[str]:
        return [run for run in self._runs if run not in self.failed]

    @contextmanager
    def _noting_failure(self, run: str) -> Iterator[None]:
        try:
            yield
        except (Failure, OSError) as error:
            self.failed[run] = self._scrub(str(error))


def _blobs(runs: Iterable[Outline | None]) -> set[str]:
    return {digest for found in runs if found for digest in found.blobs}
