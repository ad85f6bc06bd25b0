"""The short lines that every view of a transcript has in common."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime

import msgspec

from runtime.schemas.actions import Action
from runtime.schemas.updates import ActionItem, ModelCall
from runtime.view.transcript import Transcript
from runtime.view.wording import count, describe, dollars, duration, visible

LONGEST_INLINE_ARGUMENT = 120
BARS = "▁▂▃▄▅▆▇█"


def readable(text: str) -> str:
    """Outside text for a page or a pane."""
    return visible(text.replace("\r\n", "\n"))


def when(time: float) -> datetime:
    """A log from elsewhere may hold any number as a time."""
    return datetime.fromtimestamp(min(max(time, 0), 2**33), UTC)


def status(transcript: Transcript) -> str:
    """The state counts a run that was rewound or forked as interrupted, which says less."""
    return transcript.state.reason if transcript.state.reason in ("rewound", "forked", "crashed") else transcript.status


def facts(transcript: Transcript) -> dict[str, str]:
    state, usage = transcript.state, transcript.state.spend.usage
    cached = f" ({usage.cache_read:,} cached)" if usage.cache_read else ""
    known = {
        "Status": status(transcript),
        "Steps": f"{state.step:,}",
        "Cost": dollars(state.spend.total, state.spend.estimated).removeprefix("cost "),
        "Tokens": f"{usage.prompt:,} in{cached}, {usage.output:,} out" if usage.prompt or usage.output else "",
        "Active time": duration(state.elapsed),
        "Model": state.config.model.model_name,
        "Mode": state.config.agent.mode,
        "Started": f"{when(transcript.time):%Y-%m-%d %H:%M} UTC",
        "Workspace": state.setup.workspace,
        "Forked from": "run {} at event {}".format(*state.forked_from) if state.forked_from else "",
    }
    return {label: value for label, value in known.items() if value}


def heading(exchange: ModelCall) -> str:
    if exchange.is_step:
        return f"Step {exchange.step}"
    what = "Summary" if exchange.summarizes else f"Attempt at step {exchange.step}"
    return what if exchange.summary is not None else f"{what}, {'failed' if exchange.failure else 'with no reply'}"


def gist(exchange: ModelCall) -> str:
    """What a step does, or else what it says."""
    if exchange.actions:
        return call(exchange.actions[0].action)[0]
    return exchange.rejection or (exchange.reply.text if exchange.reply else "")


def context(exchange: ModelCall) -> str:
    return f"{'' if exchange.counted else '~'}{count(exchange.context, 'token')}"


def measures(exchange: ModelCall) -> str:
    parts = [exchange.model, f"{context(exchange)} in" if exchange.context else ""]
    parts.append(f"{exchange.usage.output:,} out" if exchange.usage else "")
    if exchange.ended is not None:
        parts += dollars(exchange.cost, exchange.estimated), duration(max(exchange.ended - exchange.time, 0))
    return " · ".join(filter(None, parts))


def call(action: Action) -> tuple[str, dict[str, str]]:
    """An action as a headline, and the arguments that are too long for one."""
    texts = {name: value for name, value in action.arguments.items() if isinstance(value, str)}
    long = {name: text for name, text in texts.items() if "\n" in text or len(text) > LONGEST_INLINE_ARGUMENT}
    if action.tool == "bash":
        long.pop("command", None)
    short = {name: value for name, value in action.arguments.items() if name not in long}
    return describe(Action(action.tool, short)).rstrip(), long


def judgement(act: ActionItem) -> str:
    """The verdict with its rule, and the person's answer."""
    if act.by != "model":
        return "the check" if act.by == "check" else "typed by the user"
    words = f"{act.verdict.decision} ({act.verdict.rule})" if act.verdict else "not judged"
    if act.answer:
        words += f", {'approved' if act.answer.allow else 'rejected'} by the user"
        words += f": {act.answer.text}" if act.answer.text else ""
        words += f", always for {', '.join(act.answer.grants)}" if act.answer.grants else ""
    return words


def ending(act: ActionItem) -> str:
    if act.started is None or act.ended is None or (act.outcome and act.outcome.ended == "unknown"):
        return act.result
    return f"{act.result} in {duration(max(act.ended - act.started, 0))}"


def left_out(act: ActionItem, transcript: Transcript) -> str:
    """What belongs to an action, and is not in the log itself."""
    images = len(act.outcome.images) if act.outcome else 0
    notes = [f"Left out: {count(images, 'image')}." if images else ""]
    notes.append(
        f"The log of subagent {act.child} is missing." if act.child and act.child not in transcript.children else ""
    )
    return " ".join(filter(None, notes))


def diff_kind(line: str) -> str:
    if line.startswith(("diff ", "index ", "--- ", "+++ ", "@@")):
        return "header"
    return {"+": "added", "-": "removed"}.get(line[:1], "same")


def pretty(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=2).decode()


def peaks(steps: Sequence[ModelCall], width: int, value: Callable[[ModelCall], float]) -> list[ModelCall]:
    """The step that each column of a chart shows. Where several share a column, it is the highest."""
    length, width = len(steps), min(width, len(steps))
    return [max(steps[at * length // width : (at + 1) * length // width], key=value) for at in range(width)]
