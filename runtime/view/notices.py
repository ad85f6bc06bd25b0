"""The words for whatever happens between the steps of a run."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct

from runtime.core.state import State
from runtime.core.text import join
from runtime.schemas import events as ev
from runtime.view.wording import count, duration

Kind = Literal["session", "note", "question", "trouble", "compaction", "rewind", "stop"]


class Aside(Struct):
    seq: int
    time: float
    kind: Kind
    title: str
    text: str = ""
    status: str = ""
    """If the run stopped here."""


def aside(event: ev.Event, before: State) -> Aside | None:
    """None for an event that is mere bookkeeping."""

    def told(kind: Kind, title: str, text: str = "") -> Aside:
        return Aside(event.seq, event.time, kind, title, text)

    match event:
        case ev.RunResumed():
            title = "Resumed" if before.status else "Resumed after a crash"
            return told("session", title, "\n".join(_settings(event.changes)))
        case ev.RunForked():
            return told("session", f"Forked from run {before.run}")
        case ev.ConfigChanged():
            return told("session", "Settings changed", "\n".join(_settings(event.changes)))
        case ev.Interrupted():
            return told("session", "The user interrupted")
        case ev.UserAsked():
            return told("question", "The user is asked", event.text)
        case ev.UserAnswered():
            return told("question", f"The user said {'yes' if event.allow else 'no'}", event.text)
        case ev.Noted():
            return told("note", "The model is told", event.text)
        case ev.ModelWarned():
            return told("trouble", "The model is warned", event.text)
        case ev.JobExited():
            return told("trouble" if event.code else "note", f"Job {event.job} ended", event.text)
        case ev.RetryScheduled():
            return told("note", f"Trying again in {duration(event.wait)}", event.model)
        case ev.LimitReached():
            return told("trouble", "Limit reached", event.reason)
        case ev.SnapshotTaken() if event.error:
            return told("trouble", f"No snapshot of step {event.step}", event.error)
        case ev.MessageDropped():
            return told("compaction", f"The user took event {event.message} out of the context")
        case ev.ContextCompacted():
            summary = join(event.summary, before.response.reply.text if before.response else "")
            return told("compaction", f"Compacted {count(event.cut - len(event.keep), 'message')}", summary)
        case ev.RewindStarted():
            title = "Rewind undone" if event.undoes else f"Rewound to step {event.step}"
            return told("rewind", title, "\n".join(event.paths))
        case ev.RunStopped():
            kind: Kind = "trouble" if event.status == "failed" else "stop"
            return Aside(event.seq, event.time, kind, f"Stopped: {event.status}", event.reason, event.status)
    return None


def _settings(changes: dict[str, Any], path: str = "") -> Iterator[str]:
    for key, value in changes.items():
        if isinstance(value, dict):
            yield from _settings(value, f"{path}{key}.")
        else:
            yield f"{path}{key} = {msgspec.json.encode(value).decode()}".removeprefix("config.")
