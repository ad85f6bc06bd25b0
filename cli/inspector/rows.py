"""An event as one line of the timeline."""

from runtime.cli.inspector.lines import VERDICT_TONES, Line, Tone
from runtime.cli.inspector.tape import Tape, is_error
from runtime.schemas import events as ev
from runtime.schemas.updates import ActionItem, ModelCall, Notice, UserInput
from runtime.view import captions
from runtime.view.transcript import Entry
from runtime.view.wording import count, line

LABELS: dict[type, str] = {
    ev.RetryScheduled: "retry", ev.DeadlinePassed: "waited", ev.CompactionRequested: "compact",
    ev.RewindStarted: "rewind", ev.FactsObserved: "facts", ev.PromptRendered: "prompt", ev.ConfigChanged: "config",
    ev.LimitReached: "limit", ev.Noted: "note", ev.Interrupted: "interrupt", ev.JobExited: "job",
    ev.ActionStarted: "run", ev.CheckRequested: "check",
}  # fmt: skip
"""Where the second word of an event's type does not say it."""
ASIDE_TONES: dict[str, Tone] = {"trouble": "bad", "question": "warn", "compaction": "accent", "rewind": "accent"}


def row(tape: Tape, seq: int, width: int) -> Line:
    event, subject = tape.events[seq - 1], tape.subject(seq)
    label, text, tone = _words(event, subject, tape)
    tone = "bad" if is_error(event, subject) else tone
    undone = tape.transcript.undone(seq) and not isinstance(event, ev.RewindStarted)
    tone = "faint" if undone else tone
    quiet = tone == "faint" or isinstance(event, ev.ModelRequested | ev.ActionJudged | ev.ActionFinished)
    number, label = f"{seq:{len(str(len(tape.events)))}}{'↶' if undone else ' '} ", f"{label:9} "
    text = line(text, max(width - len(number + label), 1))
    return [(number, "faint"), (label, tone), (text, "faint" if quiet else "plain")]


def _words(event: ev.Event, subject: Entry | None, tape: Tape) -> tuple[str, str, Tone]:
    verb = LABELS.get(type(event)) or ev.tag(event).partition(".")[2]
    match event, subject:
        case _, UserInput() as said:
            return "user", said.text, "strong"
        case _, Notice() as aside:
            return (
                verb,
                f"{aside.title}: {aside.text}" if aside.text else aside.title,
                ASIDE_TONES.get(aside.kind, "strong"),
            )
        case ev.RunStarted() as started, _:
            config = started.setup.config
            return "started", f"{config.model.model_name}, {config.agent.mode} mode", "strong"
        case ev.ModelRequested(), ModelCall() as exchange:
            return "request", "for a summary" if exchange.summarizes else captions.context(exchange), "faint"
        case ev.ModelResponded() as response, ModelCall() as exchange:
            label = "summary" if exchange.summarizes else f"step {exchange.step}"
            return label, response.reply.text or captions.gist(exchange), "accent"
        case ev.ModelFailed() as failure, _:
            return "failed", failure.message, "bad"
        case ev.ReplyRejected() as rejection, _:
            return "rejected", rejection.text, "bad"
        case ev.ActionsProposed() as proposed, _:
            return "proposed", count(len(proposed.actions), "action") if proposed.actions else "to finish", "faint"
        case ev.ActionJudged(verdict=verdict), _:
            return verdict.decision, verdict.rule, VERDICT_TONES[verdict.decision]
        case ev.UserAsked() as asked, _:
            return "asked", asked.text, "warn"
        case ev.UserAnswered() as answer, _:
            return "said yes" if answer.allow else "said no", answer.text, "warn"
        case ev.ActionStarted() | ev.ActionSkipped() | ev.ActionAbandoned(), ActionItem() as act:
            return verb, captions.call(act.action)[0], "strong"
        case ev.UserCommand() | ev.CheckRequested(), ActionItem() as act:
            return verb, captions.call(act.action)[0], "strong"
        case ev.ActionFinished(outcome=outcome), ActionItem() as act:
            return act.result.removeprefix("outcome "), outcome.error or outcome.output, "good"
        case ev.SnapshotTaken() as snapshot, _:
            if tape.changed.get(snapshot.step) == snapshot.seq:
                return "snapshot", f"step {snapshot.step} changed files", "warn"
            return "snapshot", f"after step {snapshot.step}", "faint"
        case ev.ObservationShown(), ActionItem() as act:
            return verb, f"{count(len(act.shown or ''), 'character')} to the model", "faint"
        case ev.FactsObserved(facts=facts), _:
            return verb, ", ".join([*facts.paths, *facts.flags]), "faint"
        case ev.Rewound() as rewound, _:
            return verb, f"to event {rewound.to}", "accent"
    return verb, "", "faint"
