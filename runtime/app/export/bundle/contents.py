"""Reads a bundle, and checks all of it before anything is stored."""

import hashlib
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from runtime.adapters.logs.blobs import referred_to
from runtime.adapters.logs.codec import Codec
from runtime.app.export.bundle.container import Manifest, Reader, Refused, opened
from runtime.app.export.bundle.objects import Objects, is_safe
from runtime.core.fold import state_of
from runtime.core.reducer import begin
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.view.transcript import transcript_of

Log = list[ev.Event]


class Contents(NamedTuple):
    """What a bundle holds."""

    manifest: Manifest
    logs: list[Log]
    """The run's, and then its subagents', each after its parent's."""
    blobs: list[bytes]
    pack: bytes


def read(path: Path) -> Contents:
    """Returns a bundle's contents, or raises `InputError`."""
    with explained(f"Cannot import {path}"), opened(path) as reader:
        logs = [_log(reader, f"runs/{number}.jsonl") for number in range(len(reader.names("runs")) or 1)]
        _require_family(logs)
        objects = Objects(reader, trees_of(logs))
        digests = referred_to(event for log in logs for event in log).intersection(reader.names("blobs"))
        return Contents(reader.manifest, logs, [_blob(reader, digest) for digest in sorted(digests)], objects.pack())


@contextmanager
def explained(what: str) -> Iterator[None]:
    """Makes a whole sentence of a refusal."""
    try:
        yield
    except Refused as error:
        raise InputError(f"{what}: {error}.") from None


def trees_of(logs: Iterable[Sequence[ev.Event]]) -> list[str]:
    """Returns the trees that these logs name, in order."""
    found = []
    for event in (event for log in logs for event in log):
        if type(event) is ev.SnapshotTaken:
            found.append(event.tree)
        elif type(event) is ev.RewindStarted:
            found += event.before, event.after
    return list(dict.fromkeys(filter(None, found)))


def children_of(log: Sequence[ev.Event]) -> list[str]:
    """Returns the ids of a run's subagents, also of those that were cut off."""
    return [item.child for item in transcript_of(log).actions() if item.child]


def _log(reader: Reader, name: str) -> Log:
    content, codec = reader.read(name), Codec()
    try:
        events = codec.read(io.BytesIO(content))
        if not events or codec.offset != len(content):
            raise InputError("it is cut short")
        state_of(events)
    except InputError as error:
        raise Refused(f"{name} cannot be loaded: {str(error).rstrip('.')}") from None
    for event in events:
        for path, mode in event.modes.items() if isinstance(event, ev.SnapshotTaken | ev.RewindStarted) else ():
            if not (is_safe(path.removesuffix("/")) and 0 <= (mode or 0) <= 0o7777):
                raise Refused(f"event {event.seq} of {name} has a bad path or mode, for {path!r:.200}")
    return events


def _require_family(logs: list[Log]) -> None:
    """Raises `Refused` unless each later log is that of a subagent of an earlier one, so that `rm` will find it."""
    named, seen = set(children_of(logs[0])), {state_of(logs[0]).run}
    for number, log in enumerate(logs[1:], 1):
        run = state_of(log).run
        if run in seen or run not in named or begin(log[0]).role != "subagent":
            raise Refused(f"runs/{number}.jsonl is not the log of one of its subagents")
        seen.add(run)
        named.update(children_of(log))


def _blob(reader: Reader, digest: str) -> bytes:
    content = reader.read(f"blobs/{digest}")
    if hashlib.sha256(content).hexdigest() != digest:
        raise Refused(f"blobs/{digest} does not match its hash")
    return content
