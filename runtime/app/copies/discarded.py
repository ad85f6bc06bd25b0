"""Finds the user's uncommitted work that an attempt has had git stash or discard.

A stash goes with the copy, so landing that attempt would take the work away. The check has not seen it either.
"""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from runtime.adapters.copies import Copy
from runtime.adapters.snapshots.snapshot import logged
from runtime.adapters.snapshots.store import Change, GitStore, Version
from runtime.app.copies.repository import checked_out
from runtime.app.travel.changes import Edit, applied
from runtime.core.fold import state_of, walk
from runtime.schemas import events as ev

DISCARDING = re.compile(r"\bgit\b[^;&|\n]*\s(stash|reset|checkout|restore|switch|clean)\b")


async def discarded_work(
    store: GitStore,
    copy: Copy,
    events: Sequence[ev.Event],
    edits: Mapping[str, list[Edit]],
    changes: Mapping[str, Change],
) -> list[str]:
    """Returns the changed files from which git took the user's uncommitted work, and that still lack it."""
    starts, stashed = _discarding_commands(events), _has_stashed(copy)

    def may_be_gits(edit: Edit) -> bool:
        return edit.author != "tool" and (stashed or any(write.seq in starts for write in edit.span.writes))

    paths = [path for path in changes if any(map(may_be_gits, edits.get(path, ())))]
    if not paths:
        return []
    found, most_bytes = [], state_of(events).config.snapshots.max_file_bytes
    async with store.writing():
        committed = await checked_out(store, copy.origin, copy.commit, paths, most_bytes) if copy.commit else {}
        for path in paths:
            start, end = changes[path]
            work, lacks, seen = Change(committed.get(path), start), False, {start: False}
            for edit in edits[path]:
                if edit.new in seen:  # as after `git stash pop`
                    lacks = seen[edit.new]
                elif may_be_gits(edit):
                    lacks = not await _includes(store, edit.new, work)
                seen[edit.new] = lacks
            if lacks and not await _includes(store, end, work):
                found.append(logged(path))
    return found


def _discarding_commands(events: Sequence[ev.Event]) -> set[int]:
    """Returns the events at which such a command started."""
    return {
        event.seq
        for event, run in zip(events, walk(events), strict=True)
        if type(event) is ev.ActionStarted
        for each in run.state.actions
        if each.id == event.action and DISCARDING.search(str(each.action.arguments.get("command")))
    }


def _has_stashed(copy: Copy) -> bool:
    """Returns whether the copy's list of stashes has changed, which a script or a subagent can do too."""
    with suppress(OSError):
        return os.lstat(f"{copy.folder}/.git/logs/refs/stash").st_ctime > copy.made
    return False


async def _includes(store: GitStore, version: Version | None, work: Change) -> bool:
    """Returns whether a version of a file has the user's uncommitted change to it, if there is one."""
    if work.new in (work.old, version):
        return True
    if work.old is None:  # it is untracked
        return version is not None
    return version is not None and await applied(store, work, version) == version
