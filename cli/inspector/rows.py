"""The timeline's rows: one for each message, step and action, or one for each event."""

from runtime.app.travel.index import LogIndex, is_error
from runtime.cli.inspector.lines import VERDICT_TONES, Line, Tone
from runtime.schemas import events as ev
from runtime.schemas.updates import ActionItem, ModelCall, Notice, UserInput
from runtime.view import captions
from runtime.view.transcript import Entry
from runtime.view.wording import count, line, subject

LABELS: dict[type, str] = {
    ev.RetryScheduled: "retry", ev.DeadlinePassed: "waited", ev.CompactionRequested: "compact",
    ev.RewindStarted: "rewind", ev.FactsObserved: "facts", ev.PromptRendered: "prompt", ev.ConfigChanged: "config",
    ev.LimitReached: "limit", ev.Noted: "note", ev.Interrupted: "interrupt", ev.JobExited: "job",
    ev.ActionStarted: "run", ev.CheckRequested: "check",
}  # fmt: skip
"""Where the second word of an event's type does not say it."""
NAMES_ACTION = ev.ActionStarted, ev.ActionSkipped, ev.ActionAbandoned, ev.UserCommand, ev.CheckRequested
NOTICE_TONES: dict[str, Tone] = {"trouble": "bad", "question": "warn", "compaction": "accent", "rewind": "accent"}
LABEL_CHARS = 9
SHORT = {
    "unfinished": "running", "not started": "pending", "outcome unknown": "unknown", "interrupted": "stopped",
    "timed out": "timeout",
}  # fmt: skip
"""An action's results that are too long for a label."""


def entry_row(index: LogIndex, seq: int, width: int) -> Line:
    """Returns the row of the message, step, action or notice that an event is about."""
    entry, note = index.subject(seq), ""
    match entry:
        case ModelCall() if entry.is_step:
            said = entry.rejection or (entry.reply.text if entry.reply else "")
            label, text = f"step {entry.step}", said or count(len(entry.actions), "action")
            tone: Tone = "bad" if entry.rejection else "accent"
            note = "cache miss · " if entry.cache_miss else ""
        case ModelCall() if entry.failure:
            label, text, tone = "failed", entry.failure.message, "bad"
        case ModelCall():
            label, text, tone = "summary" if entry.summarizes else "request", entry.summary or "", "faint"
        case ActionItem():
            label, text, tone = _action(entry)
            note = "asked · " if entry.question and entry.outcome else ""
        case _:
            label, text, tone = _summary(index.events[seq - 1], entry, index)
    undone = index.transcript.undone(seq) and not isinstance(index.events[seq - 1], ev.RewindStarted)
    mark, label = "↶ " if undone else "", f"{label:{LABEL_CHARS}} "
    text = line(text, max(width - len(mark + label + note), 1))
    if undone:
        return [(mark + label + note + text, "faint")]
    return [(label, tone), (note, "warn"), (text, "plain")]


def _action(item: ActionItem) -> tuple[str, str, Tone]:
    text = captions.call(item.action)[0] if item.action.tool == "bash" else f"{item.action.tool} {subject(item.action)}"
    result = "denied" if item.verdict and item.verdict.decision == "deny" else SHORT.get(item.result, item.result)
    if item.troubled:
        return f"  {result}", text, "bad"
    return f"  {result}", text, "good" if result in ("ok", "job") else "warn"


def event_row(index: LogIndex, seq: int, width: int) -> Line:
    """Returns an event's row in the timeline: its number, a label and a summary."""
    event, entry = index.events[seq - 1], index.subject(seq)
    label, text, tone = _summary(event, entry, index)
    tone = "bad" if is_error(event, entry) else tone
    undone = index.transcript.undone(seq) and not isinstance(event, ev.RewindStarted)
    tone = "faint" if undone else tone
    quiet = tone == "faint" or isinstance(event, ev.ModelRequested | ev.ActionJudged | ev.ActionFinished)
    number, label = f"{seq:{len(str(len(index.events)))}}{'↶' if undone else ' '} ", f"{label:{LABEL_CHARS}} "
    text = line(text, max(width - len(number + label), 1))
    return [(number, "faint"), (label, tone), (text, "faint" if quiet else "plain")]


def _summary(event: ev.Event, entry: Entry | None, index: LogIndex) -> tuple[str, str, Tone]:
    verb = LABELS.get(type(event)) or ev.tag(event).partition(".")[2]
    match event, entry:
        case _, UserInput() as message:
            return "user", message.text, "strong"
        case _, Notice() as notice:
            text = f"{notice.title}: {notice.text}" if notice.text else notice.title
            return verb, text, NOTICE_TONES.get(notice.kind, "strong")
        case ev.RunStarted() as started, _:
            config = started.setup.config
            return "started", f"{config.model.model_name}, {config.agent.mode} mode", "strong"
        case ev.ModelRequested(), ModelCall() as model_call:
            return "request", "for a summary" if model_call.summarizes else captions.context(model_call), "faint"
        case ev.ModelResponded() as response, ModelCall() as model_call:
            label = "summary" if model_call.summarizes else f"step {model_call.step}"
            return label, response.reply.text or captions.gist(model_call), "accent"
        case ev.ModelFailed() as failure, _:
            return "failed", failure.message, "bad"
        case ev.ReplyRejected() as rejection, _:
            return "rejected", rejection.text, "bad"
        case ev.ActionsProposed() as proposed, _:
            return "proposed", count(len(proposed.actions), "action") if proposed.actions else "to finish", "faint"
        case ev.ActionJudged(verdict=verdict), _:
            return verdict.decision, verdict.rule, VERDICT_TONES[verdict.decision]
        case ev.UserAsked(kind="finish"), _:
            return "finish", "proposed", "faint"
        case ev.UserAnswered(), None:
            finish = (open_ := index.state(event.seq - 1).question) and open_.kind == "finish"
            return ("finish", "accepted", "faint") if finish else ("answer", "too late for its question", "faint")
        case ev.UserAsked() as asked, _:
            return "asked", asked.text, "warn"
        case ev.UserAnswered() as answer, _:
            return "said yes" if answer.allow else "said no", answer.text, "warn"
        case _, ActionItem() as item if type(event) in NAMES_ACTION:
            return verb, captions.call(item.action)[0], "strong"
        case ev.ActionFinished(outcome=outcome), ActionItem() as item:
            return item.result.removeprefix("outcome "), outcome.error or outcome.output, "good"
        case ev.SnapshotTaken() as snapshot, _:
            if index.changed.get(snapshot.step) == snapshot.seq:
                return "snapshot", f"step {snapshot.step} changed files", "warn"
            return "snapshot", f"after step {snapshot.step}", "faint"
        case ev.ObservationShown(), ActionItem() as item:
            return verb, f"{count(len(item.shown or ''), 'character')} to the model", "faint"
        case ev.FactsObserved(facts=facts), _:
            return verb, ", ".join([*facts.paths, *facts.flags]), "faint"
        case ev.Rewound() as rewound, _:
            return verb, f"to event {rewound.to}", "accent"
    return verb, "", "faint"
