"""An event as one line of the timeline."""

from runtime.adapters.formats import captions
from runtime.adapters.formats.asides import Aside
from runtime.adapters.formats.story import Act, Entry, Exchange, Said, result
from runtime.adapters.wording import count, line
from runtime.cli.inspector.lines import VERDICT_TONES, Line, Tone
from runtime.cli.inspector.tape import Tape, is_error
from runtime.schemas import events as ev

WIDEST = 200
ASIDE_TONES: dict[str, Tone] = {"trouble": "bad", "question": "warn", "compaction": "accent", "rewind": "accent"}


def row(tape: Tape, seq: int) -> Line:
    event, subject = tape.events[seq - 1], tape.subject(seq)
    label, text, tone = _words(event, subject, tape)
    tone = "bad" if is_error(event, subject) else tone
    undone = tape.story.undone(seq) and not isinstance(event, ev.RewindStarted)
    tone = "faint" if undone else tone
    quiet = tone == "faint" or isinstance(event, ev.ModelRequested | ev.ActionJudged | ev.ActionFinished)
    return [
        (f"{seq:{len(str(len(tape.events))) + 1}}{'↶' if undone else ' '} ", "faint"),
        (f"{label:9} ", tone),
        (line(text, WIDEST), "faint" if quiet else "plain"),
    ]


def _words(event: ev.Event, subject: Entry | None, tape: Tape) -> tuple[str, str, Tone]:
    noun, _, verb = ev.tag(event).partition(".")
    match event, subject:
        case _, Said() as said:
            return "user", said.text, "strong"
        case _, Aside() as aside:
            return verb, f"{aside.title}. {aside.text}", ASIDE_TONES.get(aside.kind, "strong")
        case ev.RunStarted() as started, _:
            config = started.setup.config
            return "started", f"{config.model.model_name}, {config.agent.mode} mode", "strong"
        case ev.ModelRequested(), Exchange() as exchange:
            return "request", "for a summary" if exchange.summary else captions.context(exchange), "faint"
        case ev.ModelResponded() as response, Exchange() as exchange:
            label = "summary" if exchange.summary else f"step {exchange.step}"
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
        case ev.ActionStarted() | ev.ActionSkipped() | ev.ActionAbandoned(), Act() as act:
            return "run" if verb == "started" else verb, captions.call(act.action)[0], "strong"
        case ev.UserCommand() | ev.CheckRequested(), Act() as act:
            return noun, captions.call(act.action)[0], "strong"
        case ev.ActionFinished(outcome=outcome), _:
            return result(outcome).removeprefix("outcome "), outcome.error or outcome.output, "good"
        case ev.SnapshotTaken() as snapshot, _:
            if tape.changed.get(snapshot.step) == snapshot.seq:
                return "snapshot", f"step {snapshot.step} changed files", "warn"
            return "snapshot", f"after step {snapshot.step}", "faint"
    return {"observation": "shown", "facts": "facts", "prompt": "prompt"}.get(noun, verb), "", "faint"
