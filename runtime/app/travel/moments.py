"""The moments that a run can be taken back to. An undo is a rewind to just before a rewind."""

from collections.abc import Sequence
from typing import NamedTuple

from runtime.app.archive import Recording
from runtime.app.travel.timeline import live, live_steps
from runtime.errors import InputError
from runtime.schemas import events as ev


class Moment(NamedTuple):
    """A target for a rewind. `undoes` is the `seq` of the rewind that it reverses, if any."""

    step: int
    seq: int
    undoes: int = 0


def after_step(events: Sequence[ev.Event], step: int) -> Moment:
    """Returns the moment at the end of a step."""
    return Moment(step, len(Recording("", list(events)).until(step)))


def before_last_turn(events: Sequence[ev.Event]) -> Moment:
    """Returns the moment before the message that began the last turn."""
    idle, start = True, None
    for event in live(events):
        if isinstance(event, ev.UserMessage) and idle:
            idle, start = False, event.seq - 1
        idle = idle or isinstance(event, ev.RunStopped | ev.Rewound | ev.RunForked)
    if start is None:
        raise InputError("There is nothing to undo.")
    return Moment(live_steps(events[:start])[-1], start)


def before_last_rewind(events: Sequence[ev.Event]) -> Moment:
    """Returns the moment before the last rewind that has not been undone."""
    if not (active := active_rewinds(events)):
        raise InputError("There is no rewind to undo.")
    seq = active[-1].seq
    return Moment(live_steps(events[: seq - 1])[-1], seq - 1, undoes=seq)


def active_rewinds(events: Sequence[ev.Event]) -> list[ev.RewindStarted]:
    """Returns the rewinds that have not been undone. An undo is not among them."""
    active: list[ev.RewindStarted] = []
    begun: ev.RewindStarted | None = None
    for event in events:
        if type(event) is ev.RewindStarted:
            finishes_another = begun is not None and not begun.undoes  # which was cut short, and is the same rewind
            if not (event.undoes or finishes_another):
                active.append(event)
            begun = event
        elif type(event) is ev.Rewound and begun:
            active, begun = [rewind for rewind in active if rewind.seq != begun.undoes], None
    return active
