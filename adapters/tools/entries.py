"""All that was said and shown in a run, for `recall` and `read_output`. Each event of the log is read once."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

import anyio

from runtime.adapters.tools.output import spill_id
from runtime.core.reducer import begin, reduce
from runtime.core.state import State
from runtime.core.text import clip
from runtime.engine.ports import Store
from runtime.schemas import events as ev
from runtime.schemas.actions import Outcome

ECHOES = ("recall", "read_output")
"""What they return is in the log already."""


class HistoryEntry(NamedTuple):
    """One message, reply or result of a run."""

    seq: int
    step: int
    label: str
    text: str
    spill: str = ""
    """The blob that holds more than the text does."""
    undone: bool = False

    @property
    def id(self) -> str:
        """The id that `read_output` takes."""
        return spill_id(self.spill) if self.spill else f"event-{self.seq}"


class HistoryIndex:
    """The entries of one run's log. It reads nothing until it is first asked."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, anyio.Lock()
        self._tail: Callable[[], Awaitable[list[ev.Event]]] | None = None
        self._state: State | None = None
        self._entries: dict[int, HistoryEntry] = {}
        self._rewinds: dict[int, int] = {}
        self._replies: dict[int, int] = {}

    async def of(self, run: str) -> list[HistoryEntry]:
        """Returns the run's entries, oldest first.

        What the user dropped from the context stays out. What they rewound is marked.
        """
        async with self._lock:
            self._tail = self._tail or self._store.tail(run)
            with anyio.CancelScope(shield=True):  # the tail gives each event only once
                await anyio.to_thread.run_sync(self._add, await self._tail())
            return list(self._entries.values())

    def _add(self, events: Sequence[ev.Event]) -> None:
        for event in events:
            before = self._state
            state = self._state = reduce(before, event) if before else begin(event)
            if before and (entry := _entry(event, before, state)):
                self._entries[event.seq] = entry
            match event:
                case ev.ModelResponded():
                    self._replies[event.request] = event.seq
                case ev.MessageDropped():
                    self._entries.pop(event.message, None)
                    self._entries.pop(self._replies.get(event.message, 0), None)
                case ev.HooksAnswered() if before and event.answer.decision == "deny":
                    if call := before.hooks.call(event.call):
                        self._entries.pop(call.message, None)
                case ev.Rewound():
                    self._rewinds[event.seq] = event.to
                    self._mark_undone(event.seq)

    def _mark_undone(self, seq: int) -> None:
        standing = set()
        while seq:
            standing.add(seq)
            seq = self._rewinds.get(seq, seq - 1)
        self._entries = {seq: entry._replace(undone=seq not in standing) for seq, entry in self._entries.items()}


def _entry(event: ev.Event, before: State, state: State) -> HistoryEntry | None:
    at = event.seq, state.step
    match event:
        case ev.UserMessage():
            return HistoryEntry(*at, "the user", event.text)
        case ev.Noted() | ev.JobExited():
            return HistoryEntry(*at, "a note", event.text)
        case ev.ModelResponded() if state.step > before.step:
            calls = (f"{call.name} {call.arguments}" for call in event.reply.calls if call.name not in ECHOES)
            return HistoryEntry(*at, "you", "\n".join([event.reply.text, *calls]).strip())
        case ev.ObservationShown() if (item := before.action(event.action)) and item.action.tool not in ECHOES:
            outcome = item.outcome or Outcome()
            subject = clip(" ".join(map(str, item.action.arguments.values())), 80).replace("\n", " ")
            label = f"the result of {item.action.tool} {subject}".strip()
            return HistoryEntry(*at, label, "\n".join(filter(None, [outcome.output, outcome.error])), outcome.spill)
    return None
