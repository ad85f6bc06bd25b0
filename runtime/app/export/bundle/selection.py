"""Chooses the paths that a bundle leaves out, whatever they hold."""

import os
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from runtime.adapters.snapshots.project import ALWAYS, Project, project_of
from runtime.adapters.snapshots.scanner import ignored_now
from runtime.adapters.snapshots.snapshot import IGNORED, Snapshot, last_logged
from runtime.adapters.snapshots.store import LINK, GitStore
from runtime.app.archive import Recording
from runtime.app.config.load import reload
from runtime.app.export.bundle.contents import trees_of
from runtime.app.export.bundle.objects import is_safe
from runtime.core.patch import patched
from runtime.core.policies.paths import is_secret
from runtime.core.policies.reading import is_read_rule
from runtime.core.policies.rules import matches_path, names_only
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.config import Setup

SECRET, RULED, RESERVED = "a likely secret", "under a deny or ask rule", "named like .git"


async def left_out(store: GitStore, runs: Sequence[Recording], paths: Collection[str]) -> dict[str, str]:
    """Returns those of the paths that must not travel, each with the reason. The first run is the others' parent."""
    found, rules = dict.fromkeys(await _ignored(store, runs, paths), IGNORED), _rules(runs)
    for path in paths:
        if not is_safe(path):
            found[path] = RESERVED
        elif is_secret(path):
            found[path] = SECRET
        elif any(matches_path(rule, ["read_file"], f"{workspace}/{path}", workspace) for rule, workspace in rules):
            found[path] = RULED
    return found


def setups_of(events: Sequence[ev.Event]) -> Iterator[Setup]:
    """Yields each setup that a run has had."""
    for event in events:
        if isinstance(event, ev.RunStarted):
            yield (setup := event.setup)
        elif isinstance(event, ev.ConfigChanged | ev.RunResumed) and event.changes:
            yield (setup := patched(setup, event.changes))


def _rules(runs: Sequence[Recording]) -> set[tuple[str, str]]:
    """Returns the rules on reading that held at any time or hold today, each with the workspace that it is for."""
    setups = [setup for run in runs for setup in setups_of(run.events)]
    policies = [(setup.config.policy, setup.workspace) for setup in setups]
    if runs[0].native:
        *_, last = setups_of(runs[0].events)
        with suppress(InputError):  # as when the workspace has gone
            policies.append((reload(last.config, [], last.sources).config.policy, last.workspace))
    return {
        (rule, workspace)
        for policy, workspace in policies
        for rule in (*policy.deny, *policy.ask)
        if is_read_rule(rule) and not names_only(rule, "read_file")
    }


async def _ignored(store: GitStore, runs: Sequence[Recording], paths: Collection[str]) -> set[str]:
    """Returns the ignored files that snapshots hold, because a file tool touched them or the patterns changed.

    One that the run began with and no tool touched was tracked. If the workspace is still there, it knows better.
    """
    main = runs[0]
    if not (last := last_logged(main.events)):
        return set()
    first = trees_of([main.events])[0]
    events = [event for run in runs for event in run.events]
    roots = {setup.workspace for run in runs for setup in setups_of(run.events)}
    files = {file for event in events if type(event) is ev.ActionFinished for file in event.outcome.files}
    touched = {file.removeprefix(f"{root.rstrip('/')}/") for file in files for root in roots}
    candidates = set(paths) - ((await store.files(first)).keys() - touched)
    taken = [event for event in events if type(event) is ev.SnapshotTaken]
    ever = Snapshot("", {path: why for event in taken for path, why in event.skipped.items() if why == IGNORED}, {})
    found = set(filter(ever.why_skipped, candidates))
    for tree in {first, last.tree}:
        found.update(await _ignored_in(store, tree, candidates))
    *_, setup = setups_of(main.events)
    if main.native and not last.remote and os.path.isdir(cwd := setup.config.environment.cwd):
        project = await project_of(Path(cwd))
        found = found.union(await ignored_now(store, Path(cwd), project, paths)).difference(project.tracked)
    return found


async def _ignored_in(store: GitStore, tree: str, paths: Collection[str]) -> list[str]:
    """Returns those of the paths that a tree's own `.gitignore` files match."""
    files = {
        path: version.blob
        for path, version in (await store.files(tree)).items()
        if os.path.basename(path) == ".gitignore" and version.kind != LINK and is_safe(path)
    }
    with tempfile.TemporaryDirectory() as folder:
        for path, content in zip(files, [one async for one in store.contents(list(files.values()))], strict=True):
            Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, path).write_bytes(content)
        return await ignored_now(store, Path(folder), Project(ALWAYS, []), list(filter(is_safe, paths)))
