"""What a run changed in the files, as a patch that `git apply` takes."""

from pathlib import Path

from runtime.adapters.secrets.scrubber import Scrubber
from runtime.adapters.snapshots.project import project_of
from runtime.app.archive import Archive, Recording
from runtime.app.travel.changes import net_changes, no_snapshot
from runtime.app.travel.fork import read_whole
from runtime.app.travel.timeline import spans
from runtime.core.fold import state_of
from runtime.errors import InputError


async def export(recording: Recording, archive: Archive) -> bytes:
    """Returns the run's changes as a patch, or raises `InputError` if they are unknown or hold a key."""
    end, store = len(recording.events), archive.snapshots()
    whole = await read_whole(archive, recording.name, end)
    through = [span for span in spans(whole.events) if span.work and span.work[0].seq <= end]
    if through and through[-1].work[-1].seq > end:
        raise InputError(f"No snapshot holds the files as they were at event {end}. Name a step with --step.")
    if through and through[-1].before and not through[-1].after:
        raise no_snapshot(through[-1], f"--step {through[-1].work[0].step - 1} gives the changes before it.")
    setup, changes = state_of(recording.events).setup, await net_changes(store, through)
    # Anywhere in a repository, `git apply` reads paths from its top, and skips in silence those outside its folder.
    prefix = (await project_of(Path(setup.config.environment.cwd))).prefix if recording.native else ""
    patch = await store.patch({prefix + path: change for path, change in changes.items()}, binary=True)
    blobs = [version.blob for change in changes.values() for version in change if version]
    scrub = Scrubber(setup)
    encoded = [scrub.has_key(content) async for content in store.contents(blobs) if b"\0" in content]
    if scrub.has_key(patch) or any(encoded):
        raise InputError("The changes hold an API key, which no export may. `runtime diff` shows them with it masked.")
    return patch
