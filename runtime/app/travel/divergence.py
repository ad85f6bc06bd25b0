"""Finds where two runs diverge. Times, ids, costs and the order in which results arrived do not count."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from runtime.app.travel.timeline import live
from runtime.core.fold import walk
from runtime.schemas import events as ev
from runtime.schemas.actions import Action


class ComparedItem(NamedTuple):
    """A message, reply, action or result, reduced to what is compared."""

    step: int
    seq: int
    kind: str
    content: str | Action


def divergence(
    one: Sequence[ev.Event], other: Sequence[ev.Event]
) -> tuple[ComparedItem | None, ComparedItem | None] | None:
    """Returns the first pair of items that differ, or None. An item is None if its run has ended by then."""
    for left, right in zip_longest(_items(one), _items(other)):
        if not (left and right) or (left.kind, left.content) != (right.kind, right.content):
            return left, right
    return None


def _items(events: Sequence[ev.Event]) -> Iterator[ComparedItem]:
    live_seqs, before = {event.seq for event in live(events)}, None
    for event, run in zip(events, walk(events), strict=True):
        state, found = run.state, list[tuple[str, str | Action]]()
        match event:
            case ev.UserMessage():
                found = [("user", event.text)]
            case ev.ModelResponded() if state.request and not state.request.summarize:
                found = [("reply", event.reply.text)]
            case ev.ActionsProposed() | ev.UserCommand() if before:
                found = [("action", item.action) for item in state.actions if item.id > before.last_action]
            case ev.ObservationShown() if before and (item := before.action(event.action)) and (end := item.outcome):
                parts = end.output.replace(state.setup.workspace, "."), end.error, end.code and f"exit code {end.code}"
                found = [("result", "\n".join(part for part in parts if part))]
        if event.seq in live_seqs:
            yield from (ComparedItem(state.step, event.seq, *item) for item in found)
        before = state
