"""Who wrote each line of a file."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from runtime.adapters.snapshots.store import EMPTY, GitStore
from runtime.app.travel import attribution
from runtime.app.travel.timeline import spans
from runtime.errors import InputError
from runtime.schemas import events as ev


class Author(NamedTuple):
    """Who wrote a line, and in which step."""

    by: Literal["start", "agent", "person", "unknown"]
    """`start`: it was there before the run. `unknown`: it is uncertain, or the file was skipped before."""
    step: int | None = None


async def blame(store: GitStore, events: Sequence[ev.Event], path: str) -> tuple[list[Author], bytes]:
    """Returns the author of each line, and the file as the run's last snapshot has it."""
    closed = [(span, span.after) for span in spans(events) if span.after]
    if not closed:
        raise InputError("This run has no snapshots, so its files are not known.")
    differences = await store.changes([(span.before.tree if span.before else EMPTY, end.tree) for span, end in closed])
    versions = [
        (span, changes[path]) for (span, _), changes in zip(closed, differences, strict=True) if path in changes
    ]
    if not versions or (final := versions[-1][1].new) is None:
        why = closed[-1][1].why_skipped(path)
        raise InputError(f"No snapshot holds {path}: it is {why}." if why else f"The run ended with no file {path}.")

    blobs = list(dict.fromkeys(new.blob for _, (_, new) in versions if new))
    lengths = dict(zip(blobs, [_length(content) async for content in store.contents(blobs)], strict=True))
    authors: list[Author] = []
    seen: dict[str, list[Author]] = {}
    for span, (old, new) in versions:
        if span.before is None or (not old and span.before.why_skipped(path)):
            author = Author("unknown" if span.before or span.work else "start")
        elif (by := attribution.author(span, path)) in attribution.THE_RUN:
            author = Author("agent", span.step)
        else:
            author = Author("person" if by == "person" else "unknown")
        if new is None:
            continue
        if span.is_rewind and new.blob in seen:  # the lines come back with their authors
            authors = seen[new.blob]
        elif old is None:
            authors = [author] * lengths[new.blob]
        else:
            authors = list(authors)
            for start, removed, added in reversed(await store.hunks(old.blob, new.blob)):
                authors[start : start + removed] = [author] * added
        seen[new.blob] = authors
    [content] = [content async for content in store.contents([final.blob])]
    if b"\0" in content:
        raise InputError(f"{path} is not text. `runtime diff --step N` shows whether a step changed it.")
    return authors, content


def _length(content: bytes) -> int:
    """Returns the number of lines, as git counts them."""
    return content.removesuffix(b"\n").count(b"\n") + bool(content)
