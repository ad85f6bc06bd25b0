"""What each pane says of one moment."""

import re
from typing import Any

import msgspec
from msgspec.structs import asdict

from runtime.cli.inspector.lines import BLANK, VERDICT_TONES, Lines, Tone, block, labelled, split
from runtime.cli.inspector.tape import Tape
from runtime.core.replay import DECISIONS
from runtime.schemas import events as ev
from runtime.schemas.updates import ActionItem, ModelCall, Notice, Stop, UserInput
from runtime.view import captions
from runtime.view.wording import count, describe, dollars, duration, line

GUTTER = "│ "
JSON_KEY = re.compile(r'( *)("(?:[^"\\]|\\.)*": )?(.*)')
DIFF_TONES: dict[str, Tone] = {"added": "good", "removed": "bad", "header": "faint", "same": "plain"}


def story(tape: Tape, seq: int) -> Lines:
    """An action's events show that action first, so that what the cursor is on needs no scrolling."""
    match subject := tape.subject(seq):
        case UserInput():
            yield [
                ("User", "strong"),
                (f"  with {count(len(subject.images), 'image')}" * bool(subject.images), "faint"),
            ]
            yield from block(subject.text)
        case Notice():
            yield from block(subject.title, "bad" if subject.kind == "trouble" else "strong")
            yield from block(subject.text)
            if isinstance(subject, Stop) and seq == len(tape.events):
                yield BLANK
                yield from _overview(tape)
        case ActionItem() if subject.by != "model":
            yield from _act(subject)
        case ActionItem() | ModelCall() if exchange := tape.exchange(subject.seq):
            yield from _exchange(tape, exchange, subject.id if isinstance(subject, ActionItem) else 0)
        case _ if (step := tape.step(seq)) and not isinstance(tape.events[seq - 1], ev.Rewound):
            yield from _exchange(tape, tape.steps[step - 1], 0)
        case _:
            yield from _overview(tape)


def event(tape: Tape, seq: int) -> Lines:
    found = tape.events[seq - 1]
    kind = "decision" if type(found) in DECISIONS else "input"
    yield [(ev.tag(found), "strong"), (f"  {kind} · {captions.when(found.time):%Y-%m-%d %H:%M:%S} UTC", "faint")]
    yield from _json(found)


def request(tape: Tape, seq: int) -> Lines:
    if (sent := tape.sent(seq)) is None:
        yield [("No request has been made by then.", "faint")]
        return
    size = f"{count(sent.length, 'message')}, the newest first · {count(len(sent.tools), 'tool')}"
    yield [(f"Request {sent.intent.seq} to {line(sent.intent.model, 80)}", "strong")]
    if sent.digest == sent.intent.digest:
        yield [(f"{size} · ", "faint"), ("matches its digest", "good")]
    else:
        yield [("This does not match the recorded digest, so it is not what the model was sent.", "bad")]
    for at in reversed(range(sent.length)):
        yield BLANK
        yield from _message(at + 1, msgspec.json.decode(sent.messages[at]), new=0 < sent.known <= at)
    for tool in sent.tools:
        function = msgspec.json.decode(tool)["function"]
        yield BLANK
        yield from block(f"tool {function.pop('name')}", "accent")
        yield from _json(function)


def state(tape: Tape, seq: int) -> Lines:
    now = tape.state(seq)
    summary = {
        "status": f"{now.status or 'under way'}. {now.reason}".rstrip(". "),
        "mode": now.config.agent.mode,
        "step": str(now.step),
        "cost": dollars(now.spend.total, now.spend.estimated),
        "active time": duration(now.elapsed),
        "grants": "\n".join(now.grants),
        "question": now.question.text if now.question else "",
        "actions": "\n".join(f"{item.id} {item.stage}: {line(describe(item.action), 200)}" for item in now.actions),
    }
    for label, text in summary.items():
        yield from labelled(label, text)
    yield BLANK
    fields = asdict(now)
    fields["setup"] = fields.pop("setup")  # it is long and seldom changes, so it goes last
    yield from _json(fields)


def verdict(tape: Tape, seq: int) -> Lines:
    acts = tape.acts(seq)
    if not acts:
        yield [("There is no action here.", "faint")]
    for act in acts:
        yield from block(captions.call(act.action)[0], "strong")
        yield BLANK
        # An action is judged again when the settings change, so the one under the cursor comes first.
        here = tape.events[seq - 1]
        if given := here.verdict if isinstance(here, ev.ActionJudged) else act.verdict:
            yield from labelled("verdict", given.decision, VERDICT_TONES[given.decision])
            yield from labelled("rule", given.rule)
            yield from labelled("reason", given.reason)
            yield from labelled("offered", "\n".join(given.grants))
        else:
            yield from labelled("verdict", "none was given")
        yield from labelled("asked", act.question if not given or act.question != given.reason else "")
        if answer := act.answer:
            yield from labelled("answer", f"{'yes' if answer.allow else 'no'} {answer.text}", "warn")
            yield from labelled("granted", "\n".join(answer.grants))
        yield from labelled("outcome", captions.ending(act), "bad" if act.failed else "plain")
        if act.facts:
            leads = (f"{path} → {', '.join(real)}" for path, real in act.facts.paths.items())
            yield from labelled("facts", "\n".join([*leads, *act.facts.flags]))
        yield BLANK


def diff(tape: Tape, step: int, patch: str, problem: str = "") -> Lines:
    """Where the snapshots show nothing, the file tools' own diffs stand in."""
    acts = tape.steps[step - 1].actions if step else []
    patch = patch or "".join(act.outcome.diff for act in acts if act.outcome)
    yield from block(problem, "warn")
    if patch:
        yield [(f"What step {step} changed", "strong")]
        yield from _diff(patch)
    elif not problem:
        yield [(f"Step {step} changed no files." if step else "No step has been taken by then.", "faint")]


def _overview(tape: Tape) -> Lines:
    for label, value in captions.facts(tape.transcript).items():
        yield from labelled(label.lower(), value)
    for label, text in ("Task", tape.transcript.task), ("System prompt", tape.transcript.system):
        if text:
            yield BLANK
            yield [(label, "strong")]
            yield from block(text, margin=GUTTER)


def _exchange(tape: Tape, exchange: ModelCall, focus: int) -> Lines:
    rewound = "  rewound" * tape.transcript.undone(exchange.seq)
    measures = line(captions.measures(exchange), 200)
    yield [(captions.heading(exchange), "accent"), (rewound, "warn"), (f"  {measures}", "faint")]
    yield from block(exchange.summary or "")
    if reply := exchange.reply:
        yield from block(reply.thinking, "faint", "┊ ")
        yield from block(reply.text)
        if exchange.rejection:
            for call in reply.calls:
                yield from block(f"{call.name} {call.arguments}", "strong")
            yield from block(f"\nThe reply was rejected. {exchange.rejection}", "bad")
    if failure := exchange.failure:
        yield from block(failure.partial)
        yield from block(f"{failure.kind}: {failure.message}", "bad")
    for act in sorted(exchange.actions, key=lambda act: act.id != focus):
        yield BLANK
        if len(exchange.actions) > 1:
            yield [(f"action {exchange.actions.index(act) + 1} of {len(exchange.actions)}", "faint")]
        yield from _act(act)


def _act(act: ActionItem) -> Lines:
    headline, arguments = captions.call(act.action)
    yield from block(headline, "strong")
    tone: Tone = "bad" if act.troubled else "good" if act.result == "ok" else "warn"
    yield [(captions.ending(act), tone), (f" · {line(captions.judgement(act), 400)}", "faint")]
    if act.child:
        yield [(f"Subagent {line(act.child, 40)}: Enter opens its run.", "accent")]
    if not (act.outcome and act.outcome.diff):
        for name, text in arguments.items():
            yield from block(name, "faint")
            yield from block(text, margin=GUTTER)
    if outcome := act.outcome:
        yield from block(outcome.error, "bad")
        yield from _diff(outcome.diff)
        yield from block(outcome.output, margin=GUTTER)


def _message(number: int, message: dict[str, Any], new: bool) -> Lines:
    role, content, calls = message.pop("role"), message.pop("content"), message.pop("tool_calls", ())
    answers = line(str(message.pop("tool_call_id", "")), 60)
    yield [(f"{number} {role}", "accent"), (f" {answers}", "faint"), (" new" * new, "good")]
    parts: list[Any] = content if isinstance(content, list) else [{"text": content or ""}]
    for part in parts:
        yield from block(part["text"] if "text" in part else part["image_url"]["url"], margin=GUTTER)
    for call in calls:
        yield from block(f"{call['function']['name']} {call['function']['arguments']}", "strong", GUTTER)
    if message:
        yield from _json(message)


def _diff(patch: str) -> Lines:
    return ([(part, DIFF_TONES[captions.diff_kind(part)])] for part in split(patch))


def _json(value: object) -> Lines:
    for part in split(captions.pretty(value)):
        if found := JSON_KEY.match(part):
            yield [(found[1], "faint"), (found[2] or "", "accent"), (found[3], "plain")]
