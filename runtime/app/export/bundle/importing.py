"""Stores a bundle as an untrusted run, under new ids and with no workspace."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio
from msgspec.structs import replace

from runtime.app.archive import Archive, new_id, stamped
from runtime.app.export.bundle import contents, objects
from runtime.app.export.bundle.container import Manifest
from runtime.app.export.bundle.contents import Contents, Log
from runtime.core.fold import state_of
from runtime.core.patch import patched
from runtime.core.state import child_id
from runtime.errors import Failure
from runtime.schemas import events as ev


async def import_bundle(path: Path, archive: Archive) -> tuple[str, Manifest]:
    """Stores a bundle, and returns the new run's id and the manifest. If it fails, nothing is left."""
    bundle = contents.read(path)
    logs = _adopted(bundle.logs)
    run, made, new_blobs = next(iter(logs)), [], []
    try:
        for content in bundle.blobs:
            if await archive.blobs.get(digest := hashlib.sha256(content).hexdigest()) is None:
                new_blobs.append(digest)
        await store_files(bundle, archive, run)
        for name, events in reversed(logs.items()):  # the run itself last, so that it is whole once it is listed
            await archive.store.create(name, events)
            made.append(name)
    except BaseException:
        with anyio.CancelScope(shield=True), suppress(Failure, OSError):
            for name in made:
                await archive.store.remove(name)
            for digest in new_blobs:
                await archive.blobs.remove(digest)
            archive.snapshots().release(run)
            await archive.snapshots().free()
        raise
    return run, bundle.manifest


async def store_files(bundle: Contents, archive: Archive, run: str) -> None:
    """Stores a bundle's blobs, and its snapshots for a run to keep."""
    try:
        for content in bundle.blobs:
            await archive.blobs.put(content)
        if roots := contents.trees_of(bundle.logs):
            await objects.keep(archive.snapshots(), run, bundle.pack, roots)
    except OSError as error:
        raise Failure(f"Cannot write in {archive.home}: {error.strerror}.") from None


def moved(log: Log, cwd: str) -> Log:
    """Returns a bundle's log, marked as such, with this folder as its only one on this machine."""
    first, *rest = log
    assert isinstance(first, ev.RunStarted), "the log has been loaded"
    setup = patched(first.setup, {"config": {"environment": {"cwd": cwd}}})
    return [replace(first, setup=setup, imported=len(log)), *map(_detached, rest)]


def _adopted(logs: list[Log]) -> dict[str, Log]:
    """Returns the logs as they are stored, by id. Every id in them is new, so none can name a run of the user's."""
    names: defaultdict[str, str] = defaultdict(new_id)
    result: dict[str, Log] = {}
    for log in logs:
        mark = ev.RunForked(names[state_of(log).run], foreign=True, role="subagent" if result else "main")
        result[mark.run] = [*moved(list(_renamed(log, names)), ""), *stamped([mark], len(log))]
    return result


def _renamed(log: Log, names: defaultdict[str, str]) -> Iterator[ev.Event]:
    run = ""
    for event in log:
        match event:
            case ev.RunStarted() | ev.RunForked():
                run, event = event.run, replace(event, run=names[event.run])
            case ev.ActionStarted() | ev.ActionResumed():  # only this finds a subagent that was cut off
                names.setdefault(child_id(run, event.action), child_id(names[run], event.action))
            case ev.ActionPaused() if event.child:
                event = replace(event, child=names[event.child])
            case ev.ActionFinished() if event.outcome.child:
                event = replace(event, outcome=replace(event.outcome, child=names[event.outcome.child]))
        yield event


def _detached(event: ev.Event) -> ev.Event:
    """Returns an event without what names the other machine's folders, users and inodes."""
    if isinstance(event, ev.SnapshotTaken):
        return replace(event, owners={}, links={})
    if isinstance(event, ev.ConfigChanged | ev.RunResumed):
        return replace(event, changes=_without(event.changes, "config", "environment", "cwd"))
    return event


def _without(tree: Any, key: str, *below: str) -> Any:
    if not (isinstance(tree, dict) and key in tree):
        return tree
    if below:
        return tree | {key: _without(tree[key], *below)}
    return {name: value for name, value in tree.items() if name != key}
