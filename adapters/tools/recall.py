"""The tools that reach what is no longer, or never was, in the model's context: `recall` and `read_output`."""

import heapq
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import anyio

from runtime.adapters.tools.context import Context, ToolError
from runtime.adapters.tools.output import boundary, spill_id
from runtime.adapters.tools.tool import tool
from runtime.core.reducer import begin, reduce
from runtime.core.text import clip
from runtime.schemas import events as ev
from runtime.schemas.actions import Outcome
from runtime.schemas.config import Count

MAX_HITS = 10
PAGE_BYTES = 10_000
MAX_WORDS = 16
EXCERPT_CHARS = 400
ECHOES = ("recall", "read_output")
"""What they return is in the log already."""


class Entry(NamedTuple):
    """Something that was said or shown in the run."""

    seq: int
    label: str
    text: str
    spill: str = ""
    """The blob that holds more than the text does."""

    @property
    def id(self) -> str:
        return spill_id(self.spill) if self.spill else f"event-{self.seq}"


class Hit(NamedTuple):
    score: int
    seq: int
    text: str


@tool("read")
async def recall(context: Context, query: str) -> str:
    """Search everything said and done in this run, also what was cut or has left your context.

    Args:
        query: A phrase or a few words, as they were written. Case is ignored.
    """
    words = list(dict.fromkeys(query.lower().split()))[:MAX_WORDS]
    if not words:
        raise ToolError("The query is blank.")
    hits = []
    for entry in await _entries(context):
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
    """Page through an output that was cut, or something that recall found.

    Args:
        offset: The first byte.
        limit: How many bytes at most.
    """
    entry = next((entry for entry in await _entries(context) if entry.id == id), None)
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


def _match(entry: Entry, content: bytes, phrase: str, words: list[str]) -> Hit | None:
    """The whole phrase scores highest, and then the most words. The excerpt is around the rarest."""
    text = content.decode(errors="surrogateescape")
    lowered = text.lower()
    present = [word for word in words if word in lowered]
    if not present:
        return None
    anchor = phrase if phrase in lowered else min(present, key=lowered.count)
    found = re.search(re.escape(anchor), text, re.IGNORECASE)  # lowering can move positions
    start = max((found.start() if found else 0) - EXCERPT_CHARS // 3, 0)
    before, excerpt = (part.encode(errors="surrogateescape") for part in (text[:start], text[start:][:EXCERPT_CHARS]))
    pointer = f'[{entry.label}; id="{entry.id}", offset={len(before)} of {len(content)}]'
    return Hit(len(present) + (anchor == phrase), entry.seq, f"{pointer}\n{excerpt.decode(errors='replace').strip()}")


async def _content(context: Context, entry: Entry) -> bytes | None:
    return await context.archive.blobs.get(entry.spill) if entry.spill else entry.text.encode()


async def _entries(context: Context) -> list[Entry]:
    events = await context.archive.store.tail(context.state.run)()
    return await anyio.to_thread.run_sync(lambda: list(_read(events)), abandon_on_cancel=True)


def _read(events: Sequence[ev.Event]) -> Iterator[Entry]:
    """What the user dropped from the context stays out. What they rewound is marked."""
    dropped = {event.message for event in events if isinstance(event, ev.MessageDropped)}
    standing, state = _standing(events), begin(events[0])
    for event in events[1:]:
        before, state = state, reduce(state, event)
        if event.seq in dropped:
            continue
        when = f"step {state.step}{'' if event.seq in standing else ', undone by a rewind'}"
        match event:
            case ev.UserMessage():
                yield Entry(event.seq, f"{when}, the user", event.text)
            case ev.Noted() | ev.JobExited():
                yield Entry(event.seq, f"{when}, a note", event.text)
            case ev.ModelResponded() if state.step > before.step and event.request not in dropped:
                calls = (f"{call.name} {call.arguments}" for call in event.reply.calls if call.name not in ECHOES)
                yield Entry(event.seq, f"{when}, you", "\n".join([event.reply.text, *calls]).strip())
            case ev.ObservationShown() if (item := before.action(event.action)) and item.action.tool not in ECHOES:
                outcome = item.outcome or Outcome()
                subject = clip(" ".join(map(str, item.action.arguments.values())), 80).replace("\n", " ")
                label = f"{when}, the result of {item.action.tool} {subject}".strip()
                yield Entry(event.seq, label, "\n".join(filter(None, [outcome.output, outcome.error])), outcome.spill)


def _standing(events: Sequence[ev.Event]) -> set[int]:
    """The events that no rewind has undone."""
    standing, seq = set(), len(events)
    while seq:
        standing.add(seq)
        event = events[seq - 1]
        seq = event.to if isinstance(event, ev.Rewound) else seq - 1
    return standing
