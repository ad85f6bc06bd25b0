"""The short lines that every view of a transcript has in common."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime

import msgspec

from runtime.core.checklist import as_text
from runtime.schemas.actions import Action
from runtime.schemas.updates import ActionItem, ModelCall
from runtime.view.caching import hit_rate
from runtime.view.transcript import Transcript
from runtime.view.wording import count, describe, dollars, duration, visible

LONGEST_INLINE_ARGUMENT = 120
BARS = "▁▂▃▄▅▆▇█"


def readable(text: str) -> str:
    """Returns untrusted text as a page or a pane may show it."""
    return visible(text.replace("\r\n", "\n"))


def when(time: float) -> datetime:
    """Returns a logged time as a date. An untrusted log may hold any number there."""
    return datetime.fromtimestamp(min(max(time, 0), 2**33), UTC)


def status(transcript: Transcript) -> str:
    """Returns the run's status, with `rewound`, `forked` or `crashed` in place of a bare `interrupted`."""
    return transcript.state.reason if transcript.state.reason in ("rewound", "forked", "crashed") else transcript.status


def facts(transcript: Transcript) -> dict[str, str]:
    """Returns the run's key figures, by label."""
    state, usage = transcript.state, transcript.state.spend.usage
    cached = f" ({usage.cache_read:,} cached)" if usage.cache_read else ""
    known = {
        "Status": status(transcript),
        "Steps": f"{state.step:,}",
        "Cost": dollars(state.spend.total, state.spend.estimated).removeprefix("cost "),
        "Tokens": f"{usage.prompt:,} in{cached}, {usage.output:,} out" if usage.prompt or usage.output else "",
        "Cache hits": hit_rate(usage),
        "Active time": duration(state.elapsed),
        "Model": state.config.model.model_name,
        "Mode": state.config.agent.mode,
        "Started": f"{when(transcript.time):%Y-%m-%d %H:%M} UTC",
        "Workspace": state.setup.workspace,
        "Forked from": "run {} at event {}".format(*state.forked_from) if state.forked_from else "",
    }
    return {label: value for label, value in known.items() if value}


def cache_misses(transcript: Transcript) -> list[str]:
    """Returns a line for each step that missed the prompt cache."""
    return [f"step {step.step}, {step.cache_miss}" for step in transcript.steps() if step.cache_miss]


def heading(model_call: ModelCall) -> str:
    """Returns a model call's title."""
    if model_call.is_step:
        return f"Step {model_call.step}"
    what = "Summary" if model_call.summarizes else f"Attempt at step {model_call.step}"
    return what if model_call.summary is not None else f"{what}, {'failed' if model_call.failure else 'with no reply'}"


def gist(model_call: ModelCall) -> str:
    """Returns what a step does, or else what it says."""
    if model_call.actions:
        return call(model_call.actions[0].action)[0]
    return model_call.rejection or (model_call.reply.text if model_call.reply else "")


def context(model_call: ModelCall) -> str:
    """Returns a request's size, marked if it is an estimate."""
    return f"{'' if model_call.counted else '~'}{count(model_call.context, 'token')}"


def measures(model_call: ModelCall) -> str:
    """Returns a model call's model, tokens, cost and time."""
    parts = [model_call.model, f"{context(model_call)} in" if model_call.context else ""]
    parts.append(f"{rate} cached" if model_call.usage and (rate := hit_rate(model_call.usage)) else "")
    parts.append(f"{model_call.usage.output:,} out" if model_call.usage else "")
    if model_call.ended is not None:
        parts += dollars(model_call.cost, model_call.estimated), duration(max(model_call.ended - model_call.time, 0))
    return " · ".join(filter(None, parts))


def call(action: Action) -> tuple[str, dict[str, str]]:
    """Returns an action as a headline, and the arguments that are too long for one."""
    texts = {name: value for name, value in action.arguments.items() if isinstance(value, str)}
    long = {name: text for name, text in texts.items() if "\n" in text or len(text) > LONGEST_INLINE_ARGUMENT}
    if action.tool == "bash":
        long.pop("command", None)
    short = {name: value for name, value in action.arguments.items() if name not in long}
    return describe(Action(action.tool, short)).rstrip(), long


def checklist(item: ActionItem) -> str:
    """Returns the checklist that an action has set, if any. It says what the arguments do, and more readably."""
    return as_text(item.outcome.checklist or ()) if item.outcome else ""


def judgement(item: ActionItem) -> str:
    """Returns the verdict with its rule, and the user's answer."""
    if item.by != "model":
        return "the check" if item.by == "check" else "typed by the user"
    words = f"{item.verdict.decision} ({item.verdict.rule})" if item.verdict else "not judged"
    if item.answer:
        words += f", {answer(item)}"
        words += f", always for {', '.join(item.answer.grants)}" if item.answer.grants else ""
    return words


def answer(item: ActionItem) -> str:
    """Returns what the user did about an action, and claims no answer to what they were not asked."""
    if (given := item.answer) is None:
        return ""
    if not given.seq:  # no event holds it: a message at a question counts as a no
        return "the user sent a message instead of an answer"
    if not item.question:
        return "not asked: the answer to an earlier call covered the batch"
    verb = "answered" if item.action.tool == "ask_user" else "approved"
    return f"{verb if given.allow else 'rejected'} by the user{': ' if given.text else ''}{given.text}"


def ending(item: ActionItem) -> str:
    """Returns how an action ended, and how long it took."""
    if item.started is None or item.ended is None or (item.outcome and item.outcome.ended == "unknown"):
        return item.result
    return f"{item.result} in {duration(max(item.ended - item.started, 0))}"


def left_out(item: ActionItem, transcript: Transcript) -> str:
    """Returns a note on what belongs to an action, and is not in the log itself."""
    images = len(item.outcome.images) if item.outcome else 0
    notes = [f"Left out: {count(images, 'image')}." if images else ""]
    notes.append(
        f"The log of subagent {item.child} is missing." if item.child and item.child not in transcript.children else ""
    )
    return " ".join(filter(None, notes))


def diff_kind(line: str) -> str:
    """Classifies a line of a unified diff."""
    if line.startswith(("diff ", "index ", "--- ", "+++ ", "@@")):
        return "header"
    return {"+": "added", "-": "removed"}.get(line[:1], "same")


def pretty(value: object) -> str:
    """Returns a value as indented JSON."""
    return msgspec.json.format(msgspec.json.encode(value), indent=2).decode()


def peaks(steps: Sequence[ModelCall], width: int, value: Callable[[ModelCall], float]) -> list[ModelCall]:
    """Returns the step that each column of a chart shows. Where several share a column, it is the highest."""
    length, width = len(steps), min(width, len(steps))
    return [max(steps[at * length // width : (at + 1) * length // width], key=value) for at in range(width)]
