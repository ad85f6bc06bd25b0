"""Caches beside each log what listing and deleting runs need, so that a log is read once for each change to it.

The file is derived, and safe to delete. Its checksum covers its own bytes and the log's size, times and inode, so one
that is stale, torn or copied from another run is made again.
"""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import msgspec
from msgspec import Struct

from runtime import __version__
from runtime.adapters.logs.blobs import referred_to
from runtime.core.fold import state_of
from runtime.core.state import child_id
from runtime.schemas import events as ev
from runtime.schemas.updates import Question
from runtime.view.questions import question_of

SUFFIX = ".outline"


class RunSummary(Struct, frozen=True):
    """One run, as `runtime list` shows it."""

    id: str
    status: str
    steps: int = 0
    cost: float | None = None
    task: str = ""
    cwd: str = ""
    time: float = 0.0
    branch: str = ""
    """The project's git branch at the last snapshot."""
    role: str = "main"
    forked_from: tuple[str, int] | None = None
    reason: str = ""
    live: bool = False
    """A process on this machine has it open."""
    agent: str = ""
    """The name of the program's agent that it belongs to."""
    question: Question | None = None
    imported: bool = False
    continued_as: str = ""
    """The run that carries on from it, once its best of N has landed."""


class Outline(Struct, frozen=True):
    """A run's summary, and the blobs, snapshots and subagents that it refers to."""

    summary: RunSummary
    """As if the run had a writer, which its log cannot tell."""
    stopped: bool
    blobs: set[str]
    trees: set[str]
    children: set[str]
    risked: bool
    """A rewind removed content that may be the user's."""
    delegated: set[str]
    """The subagents that it started itself, even those still at work. A fork's `children` hold its origin's too."""


def outline(run: str, events: Sequence[ev.Event]) -> Outline:
    """Computes a run's outline from its events."""
    state, trees, children = state_of(events), set(), dict[str, int]()
    for event in events:
        match event:
            case ev.SnapshotTaken(tree=tree) | ev.RewindStarted(after=tree):
                trees.add(tree)
            case ev.ActionPaused():
                children[event.child] = event.action
            case ev.ActionFinished():
                children[event.outcome.child] = event.action
    parent = state.forked_from if state.forked_from and state.forked_from[0] != run else None  # an import has none
    summary = RunSummary(
        run, state.status or ("waiting" if state.question else "running"), state.step, state.spend.total, state.title,
        state.config.environment.cwd, state.time, _branch(events), state.role, parent, state.reason,
        agent=state.setup.program, question=question_of(state),
        imported=state.foreign or bool(state.forked_from and not parent),
    )  # fmt: skip
    risked = any(type(event) is ev.RewindStarted and event.forced for event in events)
    delegated = {child for child, action in children.items() if child == child_id(run, action)}
    delegated |= {child_id(run, item.id) for item in state.actions if item.action.tool == "delegate"}
    stopped, blobs = state.status is not None, referred_to(events)
    return Outline(summary, stopped, blobs, trees - {""}, set(children) - {""}, risked, delegated)


def unheld(summary: RunSummary) -> RunSummary:
    """Returns the summary of a run that has neither stopped nor a writer. A host will carry on one of its own."""
    return msgspec.structs.replace(summary, status="queued" if summary.role == "hosted" else "crashed", question=None)


def _branch(events: Sequence[ev.Event]) -> str:
    """A snapshot names `HEAD` only where that has changed. A detached one is a commit, and has no branch."""
    for event in reversed(events):
        if type(event) is ev.SnapshotTaken and (event.whole or "HEAD" in event.refs):
            return (event.refs.get("HEAD") or "").partition("refs/heads/")[2]
    return ""


class OutlineCache:
    """The cached outline of a log as it is now. Make it before reading the log, which may grow meanwhile."""

    def __init__(self, log: str) -> None:
        self._path, self._stamp = log + SUFFIX, b""
        with suppress(OSError):  # reading the log says why
            now = os.stat(log)
            self._stamp = ascii((__version__, log, now.st_ino, now.st_size, now.st_mtime_ns, now.st_ctime_ns)).encode()

    def get(self) -> Outline | None:
        """Returns the outline, or None if it is missing or stale."""
        with suppress(OSError, msgspec.DecodeError), open(self._path, "rb", buffering=0) as file:
            checksum, _, body = file.read().partition(b"\n")
            if checksum == self._checksum(body):
                return msgspec.json.decode(body, type=Outline)
        return None

    def put(self, made: Outline) -> None:
        """Stores the outline, if the disk allows."""
        body = msgspec.json.encode(made)
        with suppress(OSError), open(self._path, "wb", opener=partial(os.open, mode=0o600)) as file:
            file.write(self._checksum(body) + b"\n" + body)

    def _checksum(self, body: bytes) -> bytes:
        return hashlib.sha256(self._stamp + body).hexdigest().encode()
