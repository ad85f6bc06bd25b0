"""Finds the files that a rewind must leave unless it is forced: each may hold something of the user's."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from runtime.adapters.disk import TICK_SECONDS
from runtime.adapters.snapshots.snapshot import logged
from runtime.adapters.snapshots.store import Version
from runtime.app.travel.attribution import why_uncertain
from runtime.app.travel.changes import Edit
from runtime.app.travel.timeline import Span

EDITED = "you have edited it since"
MOVED_IN = "it was moved in from where no snapshot looks, and may be the only copy"
EMPTY_BLOB = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"


@dataclass
class PathHistory:
    """A path's changes that may be the run's, and what it is now."""

    edits: list[Edit]
    now: Version | None
    keep_reason: str = ""
    """Why it may hold something of the user's now."""
    protected_versions: set[Version | None] = field(default_factory=set)
    """The earlier versions that may have."""
    stuck: bool = False
    """No snapshot holds it, at one end or the other."""


def history_of(path: str, edits: list[Edit], now: Version | None, half_written: bool) -> PathHistory:
    """Follows a path through its edits. Wherever one begins with other content than the last left, the user edited."""
    first = edits[0].old
    reasons, keep_reason = {first: ""}, ""
    expected: tuple[Version | None, ...] = (first,)
    for edit in edits:
        if edit.old not in expected:
            keep_reason = "" if edit.old == first else EDITED
        reasons.setdefault(edit.old, keep_reason)
        if edit.author == "rewind":
            keep_reason = reasons.get(edit.new, "")
        elif edit.new == first:  # a command may have only put the user's edit aside, as `git stash` does
            keep_reason = keep_reason if edit.author != "tool" else ""
        elif edit.author == "uncertain":
            keep_reason = keep_reason or why_uncertain(edit.span, path)
        elif logged(path) in edit.span.arrived:
            keep_reason = keep_reason or MOVED_IN
        expected = (edit.new,) if edit.span.end else (edit.old, edit.new)
    if now in expected and now != edits[-1].new:  # a rewind was cut short before it
        keep_reason = reasons[now]
    elif now not in expected and not half_written:
        keep_reason = EDITED
    return PathHistory(edits, now, keep_reason, {version for version, why in reasons.items() if why})


def protect_copies(
    histories: Mapping[str, PathHistory], undone: Sequence[Span], original: Mapping[str, Version], left: Collection[str]
) -> bool:
    """Protects each file that may hold content which a step took away and the rewind will not bring back.

    A move, a copy and an archive all look alike, so that is whatever the same action wrote, and whatever an earlier
    command made. Where no snapshot holds the content, it is also what a file tool made earlier, since a model can copy
    too. It returns whether it protected any more.
    """
    lost = {span.start: min(span.vanished) for span in undone if span.vanished}
    unheld, displaced = max(lost, default=0), {}
    for path, history in histories.items():
        for edit in history.edits:
            returns = edit.old == history.edits[0].old and path not in left
            precious = edit.old == history.edits[0].old or edit.old in history.protected_versions
            if edit.old and precious and not returns and edit.author != "rewind":
                displaced[edit.old.blob] = path
                if edit.new is None and not edit.after.why_skipped(path):
                    lost.setdefault(edit.span.start, path)
    if not (lost or displaced):
        return False
    safe = defaultdict(bool, {version.blob: True for path, version in original.items() if path not in left})
    safe[EMPTY_BLOB], latest, more = True, max(lost, default=0), False
    for path, history in histories.items():
        source = ""
        for edit in history.edits:
            if source and edit.old not in history.protected_versions:
                history.protected_versions.add(edit.old)
                more = True
            if edit.new and not safe[edit.new.blob] and edit.author != "rewind":
                made_before = not edit.old and edit.span.start < (unheld if edit.author == "tool" else latest)
                found = (
                    displaced.get(edit.new.blob) or lost.get(edit.span.start) or (lost[latest] if made_before else "")
                )
                source = source or (found if found != path else "")
        if source and history.now and not history.keep_reason and not safe[history.now.blob]:
            history.keep_reason, more = f"it may hold the only copy of {logged(source)}", True
    return more


def protect_older_files(workspace: Path, histories: Mapping[str, PathHistory], original: Mapping[str, Version]) -> None:
    """Protects each file that is older than the command which a log of the first release gives it to.

    Such a log has no snapshot just before a command, so a file's time is all that can show a save or a move.
    """
    known = {version.blob for version in original.values()}
    for path, history in histories.items():
        began = history.edits[-1].span.unbracketed
        if began and history.now and history.now.blob not in known and not history.keep_reason:
            with suppress(OSError):
                if os.lstat(workspace / path).st_mtime < began - TICK_SECONDS:
                    history.keep_reason = "it is older than the step's commands, so it may be yours"
