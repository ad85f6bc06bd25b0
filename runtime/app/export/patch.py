"""What a run changed in the files, as a patch that `git apply` takes."""

from pathlib import Path
from typing import NamedTuple

from runtime.adapters.secrets.scrubber import Scrubber
from runtime.adapters.snapshots.filters import cleaned
from runtime.adapters.snapshots.project import Project, project_of
from runtime.adapters.snapshots.scanner import ignored_now
from runtime.adapters.snapshots.snapshot import IGNORED
from runtime.app.archive import Archive, Recording
from runtime.app.travel.changes import Omission, no_snapshot, work_in
from runtime.app.travel.fork import read_whole
from runtime.app.travel.timeline import Span, spans
from runtime.core.fold import state_of
from runtime.errors import InputError

UNFILTERED = "the repository's own filter is not run for a confined run, so this part may not apply"


class Patch(NamedTuple):
    """A patch, and the paths where the run may have changed more than it holds."""

    content: bytes
    omitted: dict[str, Omission]


async def export(recording: Recording, archive: Archive) -> bytes:
    """Returns the run's changes as a patch. `patch_of` also says what it lacks."""
    return (await patch_of(recording, archive)).content


async def patch_of(recording: Recording, archive: Archive, alone: bool = False) -> Patch:
    """Returns the run's changes, or raises `InputError` if they are unknown or hold a key. `work_in` has `alone`."""
    store, setup = archive.snapshots(), state_of(recording.events).setup
    every = spans((await read_whole(archive, recording.name, len(recording.events))).events)
    changes, omitted = await work_in(store, _through(every, len(recording.events)), alone)
    first, config = every[0].after, setup.config
    workspace, project = Path(config.environment.cwd), Project([], [])
    older = {path for path, change in changes.items() if change.old}
    private = {path for path in older if first and first.why_skipped(path) == IGNORED}
    if recording.native and not (first and first.remote) and workspace.is_dir():
        project = await project_of(workspace)
        began_with = await store.files(first.tree) if first and older else {}
        private.update(await ignored_now(store, workspace, project, older - began_with.keys()))
    for path in sorted(private):  # it is held only for a file tool's sake, and no other checkout has it
        del changes[path]
        omitted[path] = Omission("git ignores it")

    if project.top and changes:
        confined = config.environment.environment_class != "local" or config.agent.mode == "auto"
        changes, raw = await cleaned(store, workspace, changes, confined)
        omitted |= dict.fromkeys(raw, Omission(UNFILTERED))
    # Anywhere in a repository, `git apply` reads paths from its top, and skips in silence those outside its folder.
    patch = await store.patch({project.prefix + path: change for path, change in changes.items()}, binary=True)
    blobs = [version.blob for change in changes.values() for version in change if version]
    scrub = Scrubber(setup)
    encoded = [scrub.has_key(content) async for content in store.contents(blobs) if b"\0" in content]
    if scrub.has_key(patch) or any(encoded):
        raise InputError("The changes hold an API key, which no export may. `runtime diff` shows them with it masked.")
    return Patch(patch, omitted)


def _through(every: list[Span], end: int) -> list[Span]:
    """Returns the spans that had begun by event `end`, or raises `InputError` if no snapshot ends their work there."""
    through = [span for span in every if (span.work[0].seq if span.work else span.start) <= end]
    last = next((span for span in reversed(through) if span.work), None)
    if last and last.work[-1].seq > end:
        raise InputError(f"No snapshot holds the files as they were at event {end}. Name a step with --step.")
    if last and last.before and not last.after:
        raise no_snapshot(last, f"--step {last.work[0].step - 1} gives the changes before it.")
    return through
