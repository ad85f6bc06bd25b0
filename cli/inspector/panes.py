"""Renders one moment of a run: each pane's lines."""

import re
from typing import Any

import msgspec
from msgspec.structs import asdict

from runtime.app.travel.index import LogIndex
from runtime.cli.inspector.lines import BLANK, VERDICT_TONES, Lines, Tone, block, labelled, split
from runtime.core.replay import DECISIONS
from runtime.schemas import events as ev
from runtime.schemas.updates import ActionItem, ModelCall, Notice, Stop, UserInput
from runtime.view import captions
from runtime.view.wording import count, describe, dollars, duration, line

GUTTER = "│ "
JSON_KEY = re.compile(r'( *)("(?:[^"\\]|\\.)*": )?(.*)')
DIFF_TONES: dict[str, Tone] = {"added": "good", "removed": "bad", "header": "faint", "same": "plain"}


def transcript(index: LogIndex, seq: int) -> Lines:
    """Yields the transcript entry that an event belongs to.

    An action's events show that action first, so that what the cursor is on needs no scrolling.
    """
    match subject := index.subject(seq):
        case UserInput():
            images = f"  with {count(len(subject.images), 'image')}" if subject.images else ""
            yield [("User", "strong"), (images, "faint")]
            yield from block(subject.text)
        case Notice():
            yield from block(subject.title, "bad" if subject.kind == "trouble" else "strong")
            yield from block(subject.text)
            if isinstance(subject, Stop) and seq == len(index.events):
                yield BLANK
                yield from _overview(index)
        case ActionItem() if subject.by != "model":
            yield from _action(subject)
        case ActionItem() | ModelCall() if model_call := index.model_call(subject.seq):
            yield from _model_call(index, model_call, subject.id if isinstance(subject, ActionItem) else 0)
        case _ if (step := index.step(seq)) and not isinstance(index.events[seq - 1], ev.Rewound):
            yield from _model_call(index, index.steps[step - 1], 0)
        case _:
            yield from _overview(index)


def event(index: LogIndex, seq: int) -> Lines:
    """Yields the event as JSON."""
    found = index.events[seq - 1]
    kind = "decision" if type(found) in DECISIONS else "input"
    yield [(ev.tag(found), "strong"), (f"  {kind} · {captions.when(found.time):%Y-%m-%d %H:%M:%S} UTC", "faint")]
    yield from _json(found)


def request(index: LogIndex, seq: int) -> Lines:
    """Yields the latest model request at an event, newest message first, and checks its digest."""
    if (sent := index.sent(seq)) is None:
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


def state(index: LogIndex, seq: int) -> Lines:
    """Yields the run's state after an event: a summary, and then all of it."""
    now = index.state(seq)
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


def verdict(index: LogIndex, seq: int) -> Lines:
    """Yields the verdict, answer and facts of each action at an event."""
    actions = index.actions(seq)
    if not actions:
        yield [("There is no action here.", "faint")]
    for item in actions:
        yield from block(captions.call(item.action)[0], "strong")
        yield BLANK
        # An action is judged again when the settings change, so the one under the cursor comes first.
        here = index.events[seq - 1]
        if given := here.verdict if isinstance(here, ev.ActionJudged) else item.verdict:
            yield from labelled("verdict", given.decision, VERDICT_TONES[given.decision])
            yield from labelled("rule", given.rule)
            yield from labelled("reason", given.reason)
            yield from labelled("offered", "\n".join(given.grants))
        else:
            yield from labelled("verdict", "none was given")
        yield from labelled("asked", item.question if not given or item.question != given.reason else "")
        if answer := item.answer:
            yield from labelled("answer", captions.answer(item), "warn")
            yield from labelled("granted", "\n".join(answer.grants))
        yield from labelled("outcome", captions.ending(item), "bad" if item.failed else "plain")
        if item.facts:
            leads = (f"{path} → {', '.join(real)}" for path, real in item.facts.paths.items())
            yield from labelled("facts", "\n".join([*leads, *item.facts.flags]))
        yield BLANK


def diff(index: LogIndex, step: int, patch: str, problem: str = "") -> Lines:
    """Yields what a step changed. Where the snapshots show nothing, the file tools' own diffs are used."""
    actions = index.steps[step - 1].actions if step else []
    patch = patch or "".join(item.outcome.diff for item in actions if item.outcome)
    yield from block(problem, "warn")
    if patch:
        yield [(f"What step {step} changed", "strong")]
        yield from _diff(patch)
    elif not problem:
        yield [(f"Step {step} changed no files." if step else "No step has been taken by then.", "faint")]


def _overview(index: LogIndex) -> Lines:
    for label, value in captions.facts(index.transcript).items():
        yield from labelled(label.lower(), value)
    yield from labelled("cache miss", "\n".join(captions.cache_misses(index.transcript)))
    for label, text in ("Task", index.transcript.task), ("System prompt", index.transcript.system):
        if text:
            yield BLANK
            yield [(label, "strong")]
            yield from block(text, margin=GUTTER)


def _model_call(index: LogIndex, model_call: ModelCall, focus: int) -> Lines:
    rewound = "  rewound" if index.transcript.undone(model_call.seq) else ""
    measures = line(captions.measures(model_call), 200)
    yield [(captions.heading(model_call), "accent"), (rewound, "warn"), (f"  {measures}", "faint")]
    yield from block(model_call.cache_miss and f"Cache miss of {model_call.cache_miss}", "warn")
    yield from block(model_call.summary or "")
    if reply := model_call.reply:
        yield from block(reply.thinking, "faint", "┊ ")
        yield from block(reply.text)
        if model_call.rejection:
            for call in reply.calls:
                yield from block(f"{call.name} {call.arguments}", "strong")
            yield from block(f"\nThe reply was rejected. {model_call.rejection}", "bad")
    if failure := model_call.failure:
        yield from block(failure.partial)
        yield from block(f"{failure.kind}: {failure.message}", "bad")
    for item in sorted(model_call.actions, key=lambda item: item.id != focus):
        yield BLANK
        if len(model_call.actions) > 1:
            yield [(f"action {model_call.actions.index(item) + 1} of {len(model_call.actions)}", "faint")]
        yield from _action(item)


def _action(item: ActionItem) -> Lines:
    headline, arguments = captions.call(item.action)
    yield from block(headline, "strong")
    tone: Tone = "good" if item.result == "ok" else "warn"
    if item.troubled:
        tone = "bad"
    yield [(captions.ending(item), tone), (f" · {line(captions.judgement(item), 400)}", "faint")]
    if item.child:
        yield [(f"Subagent {line(item.child, 40)}: Enter opens its run.", "accent")]
    if not (item.outcome and item.outcome.diff):
        for name, text in arguments.items():
            yield from block(name, "faint")
            yield from block(text, margin=GUTTER)
    if outcome := item.outcome:
        yield from block(outcome.error, "bad")
        yield from _diff(outcome.diff)
        yield from block(outcome.output, margin=GUTTER)


def _message(number: int, message: dict[str, Any], new: bool) -> Lines:
    role, content, calls = message.pop("role"), message.pop("content"), message.pop("tool_calls", ())
    answers = line(str(message.pop("tool_call_id", "")), 60)
    yield [(f"{number} {role}", "accent"), (f" {answers}", "faint"), (" new" if new else "", "good")]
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
