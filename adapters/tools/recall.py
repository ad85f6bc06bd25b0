"""The tools that reach what is no longer, or never was, in the model's context: `recall` and `read_output`."""

import heapq
import re
from typing import NamedTuple

import anyio

from runtime.adapters.tools.context import Context
from runtime.adapters.tools.entries import HistoryEntry
from runtime.adapters.tools.output import boundary
from runtime.adapters.tools.tool import tool
from runtime.errors import ToolError
from runtime.schemas.actions import Outcome
from runtime.schemas.config import Count

MAX_HITS = 10
PAGE_BYTES = 10_000
MAX_WORDS = 16
EXCERPT_CHARS = 400


class RecallHit(NamedTuple):
    """An excerpt that matches a query. Hits sort by score, and then by position in the log."""

    score: int
    seq: int
    text: str


@tool("read")
async def recall(context: Context, query: str) -> str:
    """Search everything said and done in this run, also what was cut or has left your context. Up to 10 hits.

    Args:
        query: A phrase or a few words, as they were written. Case is ignored.
    """
    words = list(dict.fromkeys(query.lower().split()))[:MAX_WORDS]
    if not words:
        raise ToolError("The query is blank.")
    hits = []
    for entry in await context.entries.of(context.state.run):
        content = await _content(context, entry) or entry.text.encode()
        if hit := _match(entry, content, query.strip().lower(), words):
            hits.append(hit)
        await anyio.lowlevel.checkpoint()
    if not hits:
        return "Nothing in this run has any of those words."
    best = heapq.nlargest(MAX_HITS, hits)
    best = [hit for hit in best if hit.score >= min(best[0].score, len(words))]
    head = "The best matches, latest first" if best[0].score >= len(words) else "Nothing has every word. The nearest"
    return "\n\n".join([f"{head}; read_output(id, offset) reads on.", *(hit.text for hit in best)])


@tool("read")
async def read_output(context: Context, id: str, offset: Count = 0, limit: Count = 0) -> Outcome:
    """Page through an output that was cut, or something that recall found: up to {output_limit} bytes at a time.

    Args:
        offset: The first byte.
        limit: The most bytes; 10000 by default.
    """
    entry = next((entry for entry in await context.entries.of(context.state.run) if entry.id == id), None)
    if entry is None:
        raise ToolError(f"There is no {id!r} in this run. Copy an id from a cut marker, or from `recall`.")
    content = await _content(context, entry)
    if content is None:
        raise ToolError(f"{id} is no longer stored.")
    if offset and offset >= len(content):
        raise ToolError(f"{id} has only {len(content)} bytes.")
    most, start = context.state.config.tools.output_limit, boundary(content, offset)
    end = start + max(min(limit or PAGE_BYTES, most), 4)
    if end >= len(content):
        return Outcome(content[start:].decode(errors="replace"))
    end = boundary(content, end)
    more = f"\n[Bytes {start}-{end} of {len(content)}. Go on with offset={end}.]"
    return Outcome(content[start:end].decode(errors="replace") + more)


def _match(entry: HistoryEntry, content: bytes, phrase: str, words: list[str]) -> RecallHit | None:
    """Returns an entry's hit, or None.

    The whole phrase scores highest, and then the most words. The excerpt is around the rarest.
    """
    text = content.decode(errors="surrogateescape")
    lowered = text.lower()
    present = [word for word in words if word in lowered]
    if not present:
        return None
    anchor = phrase if phrase in lowered else min(present, key=lowered.count)
    found = re.search(re.escape(anchor), text, re.IGNORECASE)  # lowering can move positions
    start = max((found.start() if found else 0) - EXCERPT_CHARS // 3, 0)
    before, excerpt = (part.encode(errors="surrogateescape") for part in (text[:start], text[start:][:EXCERPT_CHARS]))
    when = f"step {entry.step}, undone by a rewind" if entry.undone else f"step {entry.step}"
    pointer = f'[{when}, {entry.label}; id="{entry.id}", offset={len(before)} of {len(content)}]'
    return RecallHit(
        len(present) + (anchor == phrase), entry.seq, f"{pointer}\n{excerpt.decode(errors='replace').strip()}"
    )


async def _content(context: Context, entry: HistoryEntry) -> bytes | None:
    return await context.archive.blobs.get(entry.spill) if entry.spill else entry.text.encode()
