"""A run as Markdown. No text of the run's can become a link, an image, a heading or a tag in it."""

import re
from collections.abc import Callable, Iterator

from runtime.app.archive import Archive, Recording
from runtime.app.export.sharing import SCRUBBED, shared_transcript
from runtime.schemas.updates import ActionItem, ModelCall, Notice, UserInput
from runtime.view import captions
from runtime.view.transcript import Transcript
from runtime.view.wording import count, dollars, line

CHART_COLUMNS = 60
MARKUP = re.compile(r"[\\`*\[\]<>&|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=:]|(?<=\d)[.)](?= |$)", re.MULTILINE)
LAID_OUT = re.compile(r"^(?:[ \t]|```)", re.MULTILINE)
"""Indentation or a code block, which only a fence keeps as it is."""


async def export(recording: Recording, archive: Archive) -> bytes:
    """Returns the run as scrubbed Markdown."""
    return render(await shared_transcript(recording, archive)).encode()


def render(transcript: Transcript) -> str:
    """Renders a transcript as Markdown."""
    title = f"# {inline(line(transcript.task, 100) or 'Run')}"
    return "\n\n".join(filter(None, [title, *_transcript(transcript), "---", f"*{SCRUBBED}*"])) + "\n"


def _transcript(transcript: Transcript) -> Iterator[str]:
    facts = {"Run": transcript.state.run} | captions.facts(transcript)
    yield "\n".join(f"- **{label}:** {inline(value)}" for label, value in facts.items())
    if len(steps := transcript.steps()) > 1:
        cost = _sparkline(steps, lambda step: step.spent)
        context = _sparkline(steps, lambda step: step.context)
        total = dollars(transcript.state.spend.total, transcript.state.spend.estimated)
        peak = captions.context(max(steps, key=lambda step: step.context))
        yield fenced(f"cost     {cost}  {total}\ncontext  {context}  at most {peak}")
    yield transcript.system and _folded("System prompt", transcript.system)
    for number, entries in enumerate(transcript.turns(), 1):
        yield f"## Turn {number}"
        for entry in entries:
            rewound = " (rewound)" if transcript.undone(entry.seq) else ""
            match entry:
                case UserInput():
                    yield f"**User**{rewound}"
                    yield prose(entry.text)
                    yield f"*Left out: {count(len(entry.images), 'image')}.*" if entry.images else ""
                case ModelCall():
                    yield f"### {captions.heading(entry)}{rewound}"
                    yield from _model_call(entry, transcript)
                case ActionItem():
                    yield from _action(entry, transcript)
                case Notice():
                    yield f"**{inline(entry.title)}**"
                    yield prose(entry.text)


def _model_call(model_call: ModelCall, transcript: Transcript) -> Iterator[str]:
    yield inline(captions.measures(model_call))
    if reply := model_call.reply:
        yield reply.thinking and _folded("Thinking", reply.thinking)
        yield prose(reply.text)
        if model_call.rejection:
            yield from (fenced(f"{call.name} {call.arguments}") for call in reply.calls)
            yield from ("**The reply was rejected**", prose(model_call.rejection))
    if failure := model_call.failure:
        yield from (prose(failure.partial), f"**{failure.kind}**", prose(failure.message))
    for item in model_call.actions:
        yield from _action(item, transcript)


def _action(item: ActionItem, transcript: Transcript) -> Iterator[str]:
    headline, arguments = captions.call(item.action)
    yield fenced(headline, "console")
    yield from (_folded(name, text) for name, text in arguments.items())
    yield f"**{captions.ending(item)}** · {inline(captions.judgement(item))}"
    if outcome := item.outcome:
        yield from (fenced(outcome.diff, "diff"), fenced(outcome.output), prose(outcome.error))
    yield inline(captions.left_out(item, transcript))
    if child := transcript.children.get(item.child):
        yield _quoted("\n\n".join(filter(None, ["**Subagent**", *_transcript(child)])))


def _sparkline(steps: list[ModelCall], value: Callable[[ModelCall], float]) -> str:
    heights = [max(value(step), 0) for step in captions.peaks(steps, CHART_COLUMNS, value)]
    return "".join(captions.BARS[round(height / (max(heights) or 1) * 7)] for height in heights)


def inline(text: str) -> str:
    """Returns text as one line, with its markup escaped."""
    return _escaped(" ".join(captions.readable(text).split()))


def _escaped(text: str) -> str:
    return MARKUP.sub(r"\\\g<0>", text)


def prose(text: str) -> str:
    """Returns text as a block quote, or as a code block if its layout matters."""
    if LAID_OUT.search(text):
        return fenced(text)
    return _quoted(re.sub(r"(?<=\S)\n(?=\S)", "  \n", _escaped(captions.readable(text).strip())))


def _quoted(text: str) -> str:
    return text and "\n".join(f"> {part}" if part else ">" for part in text.split("\n"))


def fenced(text: str, language: str = "text") -> str:
    """Returns text in a code fence that it cannot close, or an empty string for no text."""
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`{3,}", text))])
    body = captions.readable(text).rstrip("\n")
    return body and f"{fence}{language}\n{body}\n{fence}"


def _folded(label: str, text: str) -> str:
    return f"<details><summary>\n\n{inline(label)}\n\n</summary>\n\n{fenced(text)}\n\n</details>"
