"""Words the events that happen beside the conversation, for transcripts and for live displays."""

from collections.abc import Iterator
from typing import Any

import msgspec

from runtime.core.state import State
from runtime.core.text import join
from runtime.schemas import events as ev
from runtime.schemas.updates import Notice
from runtime.view.wording import count, duration, line


def notice_of(event: ev.Event, before: State) -> Notice | None:
    """Returns the notice for an event, or None if the event is only bookkeeping."""

    def notice(kind: Any, title: str, text: str = "", line: str = "") -> Notice:
        return Notice(kind, title, text, line, seq=event.seq, time=event.time)

    match event:
        case ev.SnapshotTaken() if event.error:
            return notice("trouble", f"No snapshot of step {event.step}", event.error, f"No snapshot: {event.error}")
        case ev.RunResumed():
            title = "Resumed" if before.status else "Resumed after a crash"
            return notice("session", title, "\n".join(_settings(event.changes)))
        case ev.RunForked():
            return notice("session", "Imported" if event.run == before.run else f"Forked from run {before.run}")
        case ev.ConfigChanged():
            return notice("session", "Settings changed", "\n".join(_settings(event.changes)))
        case ev.MessageQueued():
            return notice("note", "Queued for after the turn", event.text)
        case ev.Interrupted():
            return notice("session", "The user interrupted")
        # A conversation accepts a finish without asking, and the log cannot tell that from the user's own yes.
        case ev.UserAsked(kind="limit"):
            return notice("question", "The user is asked", event.text)
        case ev.UserAnswered(actions=()) if before.question and before.question.kind == "limit":
            return notice("question", f"The user said {'yes' if event.allow else 'no'}", event.text)
        case ev.Noted():
            return notice("note", "The model is told", event.text, event.gist or f"The model is told: {event.text}")
        case ev.ModeAnnounced():
            return notice("note", "The model is told", event.text)
        case ev.ModelWarned():
            return notice("trouble", "The model is warned", event.text, f"The model is told: {event.text}")
        case ev.ReplyRejected():
            return notice("note", "", line=f"The reply could not be used. The model is told: {event.text}")
        case ev.JobExited():
            return notice("trouble" if event.code else "note", f"Job {event.job} ended", event.text, event.text)
        case ev.HooksAnswered(answer=answer) if (call := before.hooks.call(event.call)) and (
            answer.notices or answer.context
        ):
            said = "\n".join(answer.notices)
            return notice("note", f"{call.event} hooks", "\n".join(filter(None, [said, answer.context])), said)
        case ev.RetryScheduled():
            why = line(before.failures[-1].event.message, 300).rstrip(".") if before.failures else "It failed"
            title = f"Trying again in {duration(event.wait)}"
            return notice("retry", title, event.model, f"{why}. Trying again in {event.wait:g} s.")
        case ev.LimitReached():
            return notice("trouble", "Limit reached", event.reason)
        case ev.MessageDropped():
            return notice("compaction", f"The user took event {event.message} out of the context")
        case ev.ContextCompacted():
            summary = join(event.summary, before.response.reply.text if before.response else "")
            cut = count(event.cut - len(event.keep), "message")
            causes = [failed.event.message for failed in before.failures if failed.event.window][-1:]
            said = " ".join([*causes, f"The context was compacted: {cut} summarised."])
            return notice("compaction", f"Compacted {cut}", summary, said)
        case ev.RewindStarted() if event.undoes:
            return notice("rewind", "Rewind undone", "\n".join(event.paths), "The rewind is undone.")
        case ev.RewindStarted():
            title = f"Rewound to step {event.step}"
            return notice("rewind", title, "\n".join(event.paths), f"{title}.")
    return None


def _settings(changes: dict[str, Any], path: str = "") -> Iterator[str]:
    for key, value in changes.items():
        if isinstance(value, dict):
            yield from _settings(value, f"{path}{key}.")
        elif f"{path}{key}" != "inventory":
            yield f"{path}{key} = {msgspec.json.encode(value).decode()}".removeprefix("config.")
