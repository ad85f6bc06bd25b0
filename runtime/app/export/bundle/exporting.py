"""Writes a run as a bundle."""

import hashlib
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

from msgspec.structs import replace

from runtime.adapters.logs.blobs import referred_to
from runtime.adapters.snapshots.snapshot import Snapshot, logged
from runtime.app.archive import Archive, Recording
from runtime.app.export.bundle import selection
from runtime.app.export.bundle.container import FORMAT, Manifest, Writer
from runtime.app.export.bundle.contents import children_of, explained, trees_of
from runtime.app.export.bundle.files import Files, SourceScrubber
from runtime.app.export.bundle.objects import is_safe
from runtime.app.export.log import HostScrubber, encoded_with_drift
from runtime.app.export.renaming import RenamingScrubber
from runtime.app.export.sharing import child_recording
from runtime.schemas import events as ev


class Bundle(NamedTuple):
    """A bundle's file, and what its maker should be told."""

    content: bytes
    manifest: Manifest
    drift: int
    """The first decision of the run's that would not be made again, or 0 if it replays."""


class _LogScrubber(HostScrubber, RenamingScrubber):
    """A scrubber of logs that replaces the host name, and renames stored outputs."""


async def export(recording: Recording, archive: Archive) -> bytes:
    """Returns the run's bundle. `bundle_of` also says what it lacks."""
    return (await bundle_of(recording, archive)).content


async def bundle_of(recording: Recording, archive: Archive) -> Bundle:
    """Returns the run's bundle, or raises `InputError` if a snapshot is missing or it would be past a limit."""
    runs, store = await _family(recording, archive), archive.snapshots()
    setups = [setup for run in runs for setup in selection.setups_of(run.events)]
    places = [name for setup in setups for name in (setup.workspace, setup.config.environment.cwd)]
    scrub, sources = _LogScrubber(*setups), SourceScrubber(*setups)
    sources.secrets, sources.found = scrub.secrets, scrub.found
    events = [event for run in runs for event in run.events]
    outputs = {event.outcome.spill for event in events if type(event) is ev.ActionFinished}

    # A secret that shows in one place is masked in all, so everything is read before anything is written.
    files = await Files.of(store, trees_of([events]), sources)
    await files.learn(await selection.left_out(store, runs, files.versions), "\0".join(places))
    scrub(events)
    for digest in outputs:
        scrub.raw(await archive.blobs.get(digest) or b"")
    scrub.mask_everywhere({*places, *(setup.config.model.model_name for setup in setups)})

    with explained("This run does not fit in a bundle"), closing(Writer()) as writer:
        await files.write(writer)
        for digest in sorted(referred_to(events)):
            if (content := await archive.blobs.get(digest)) is not None:
                content = scrub.raw(content) if digest in outputs else content
                scrub.rename(digest, name := hashlib.sha256(content).hexdigest())
                writer.add(f"blobs/{name}", content)
        logs = [
            encoded_with_drift(files.relogged(run.events), scrub, run.native and recording.native, _portable)
            for run in runs
        ]
        for number, (content, _) in enumerate(logs):
            writer.add(f"runs/{number}.jsonl", content)
        left_out = _never_held(events) | {logged(path): why for path, why in files.left_out.items()}
        manifest = scrub(Manifest(FORMAT, dict(sorted(left_out.items())), list(map(logged, files.masked))))
        return Bundle(writer.finish(manifest), manifest, logs[0][1])


async def _family(recording: Recording, archive: Archive) -> list[Recording]:
    runs, seen = [recording], {recording.name}
    for run in runs:  # it grows, by their children and theirs
        for child in children_of(run.events):
            if child not in seen and (found := await child_recording(child, archive)):
                seen.add(child)
                runs.append(found)
    return runs


def _portable(event: ev.Event) -> ev.Event:
    """Returns an event without the modes of paths that no bundle may name."""
    if isinstance(event, ev.SnapshotTaken | ev.RewindStarted):
        modes = {path: mode for path, mode in event.modes.items() if is_safe(path.removesuffix("/"))}
        return replace(event, modes=modes)
    return event


def _never_held(events: Sequence[ev.Event]) -> dict[str, str]:
    """Returns the paths that the snapshots themselves skipped."""
    tables = (event.skipped for event in events if type(event) is ev.SnapshotTaken)
    ever = Snapshot("", {path: why for table in tables for path, why in table.items() if why}, {})
    return {path: ever.skipped[path] for path in ever.lacks()}
