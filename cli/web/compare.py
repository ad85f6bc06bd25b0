"""Lines two runs up at the point where they diverge."""

from bisect import bisect_right
from difflib import unified_diff
from itertools import zip_longest
from typing import NamedTuple

import anyio

from runtime.adapters.snapshots.store import GitStore
from runtime.app.travel.diffs import INCOMPARABLE, changes_between
from runtime.app.travel.divergence import ComparedItem, divergence
from runtime.app.travel.index import LogIndex
from runtime.cli.web.files import MAX_LINES, Diff, diff_of, setups_of
from runtime.schemas.updates import Notice
from runtime.view.transcript import Entry
from runtime.view.wording import describe

SHARED_ENTRIES = 2


class Comparison(NamedTuple):
    """Two conversations, as rows with an entry of each."""

    step: int | None
    """Where they diverge. None if they say and do the same."""
    first: str
    """The first thing that differs, as a diff."""
    shared: list[tuple[Entry | None, Entry | None]]
    diverged: list[tuple[Entry | None, Entry | None]]
    more: bool
    diff: Diff
    """From the first run's last files to the second's."""


async def compare(store: GitStore, one: LogIndex, other: LogIndex, shown: int) -> Comparison:
    """Returns the last that two runs share, and up to `shown` rows from where they diverge."""
    points = await anyio.to_thread.run_sync(divergence, list(one.events), list(other.events))
    (before, after), (other_before, other_after) = map(_split, (one, other), points or (None, None))
    shared = list(zip_longest(reversed(before[-SHARED_ENTRIES:]), reversed(other_before[-SHARED_ENTRIES:])))[::-1]
    diverged = list(zip_longest(after, other_after))
    step = min(point.step for point in points if point) if points else None
    first = _difference(*points) if points else ""
    return Comparison(step, first, shared, diverged[:shown], len(diverged) > shown, await _files(store, one, other))


def _difference(one: ComparedItem | None, other: ComparedItem | None) -> str:
    if not (one and other):
        return ""
    texts = (each.content if isinstance(each.content, str) else describe(each.content) for each in (one, other))
    old, new = (text.splitlines()[:MAX_LINES] for text in texts)
    return "\n".join(row for row in list(unified_diff(old, new, n=0))[2:] if not row.startswith("@@"))


def _split(index: LogIndex, point: ComparedItem | None) -> tuple[list[Entry], list[Entry]]:
    """Returns the entries that no rewind undid: those before the one that holds the point, and the rest."""
    transcript = index.transcript
    entries: list[Entry] = [
        entry for entry in transcript.entries if not (isinstance(entry, Notice) or transcript.undone(entry.seq))
    ]
    if point is None:
        return entries, []
    subject = index.subject(point.seq)
    at = max(bisect_right(entries, subject.seq if subject else point.seq, key=lambda entry: entry.seq) - 1, 0)
    return entries[:at], entries[at:]


async def _files(store: GitStore, one: LogIndex, other: LogIndex) -> Diff:
    changes = await changes_between(store, one.events, other.events)
    return Diff([], [INCOMPARABLE]) if changes is None else await diff_of(store, changes, setups_of(one, other))
