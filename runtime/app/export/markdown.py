"""A run as Markdown. No text of the run's can become a link, an image, a heading or a tag in it."""

import re
from collections.abc import Callable, Iterator

from runtime.app.archive import Archive, Recording
from runtime.app.export.sharing import SCRUBBED, shared_story
from runtime.view import captions
from runtime.view.notices import Aside
from runtime.view.transcript import Act, Exchange, Said, Transcript
from runtime.view.wording import count, dollars, line

CHART_COLUMNS = 60
MARKUP = re.compile(r"[\\`*\[\]<>&|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=:]|(?<=\d)[.)](?= |$)", re.MULTILINE)
LAID_OUT = re.compile(r"^(?:[ \t]|```)", re.MULTILINE)
"""Indentation or a code block, which only a fence keeps as it is."""


async def export(recording: Recording, archive: Archive) -> bytes:
    return render(await shared_story(recording, archive)).encode()


def render(story: Transcript) -> str:
    title = f"# {inline(line(story.task, 100) or 'Run')}"
    return "\n\n".join(filter(None, [title, *_story(story), "---", f"*{SCRUBBED}*"])) + "\n"


def _story(story: Transcript) -> Iterator[str]:
    facts = {"Run": story.state.run} | captions.facts(story)
    yield "\n".join(f"- **{label}:** {inline(value)}" for label, value in facts.items())
    if len(steps := story.steps()) > 1:
        cost = _sparkline(steps, lambda step: step.spent)
        context = _sparkline(steps, lambda step: step.context)
        total = dollars(story.state.spend.total, story.state.spend.estimated)
        peak = captions.context(max(steps, key=lambda step: step.context))
        yield fenced(f"cost     {cost}  {total}\ncontext  {context}  at most {peak}")
    yield story.system and _folded("System prompt", story.system)
    for number, entries in enumerate(story.turns(), 1):
        yield f"## Turn {number}"
        for entry in entries:
            rewound = " (rewound)" if story.undone(entry.seq) else ""
            match entry:
                case Said():
                    yield f"**User**{rewound}"
                    yield prose(entry.text)
                    yield f"*Left out: {count(entry.images, 'image')}.*" if entry.images else ""
                case Exchange():
                    yield f"### {captions.heading(entry)}{rewound}"
                    yield from _exchange(entry)
                case Act():
                    yield from _act(entry)
                case Aside():
                    yield f"**{inline(entry.title)}**"
                    yield prose(entry.text)


def _exchange(exchange: Exchange) -> Iterator[str]:
    yield inline(captions.measures(exchange))
    if (reply := exchange.reply) and exchange.is_step:
        yield reply.thinking and _folded("Thinking", reply.thinking)
        yield prose(reply.text)
        if exchange.rejection:
            yield from (fenced(f"{call.name} {call.arguments}") for call in reply.calls)
            yield from ("**The reply was rejected**", prose(exchange.rejection))
    if failure := exchange.failure:
        yield from (prose(failure.partial), f"**{failure.kind}**", prose(failure.message))
    for act in exchange.acts:
        yield from _act(act)


def _act(act: Act) -> Iterator[str]:
    headline, arguments = captions.call(act.action)
    yield fenced(headline, "console")
    yield from (_folded(name, text) for name, text in arguments.items())
    yield f"**{captions.ending(act)}** · {inline(captions.judgement(act))}"
    if outcome := act.outcome:
        yield from (fenced(outcome.diff, "diff"), fenced(outcome.output), prose(outcome.error))
    yield inline(captions.left_out(act))
    if act.child_story:
        yield _quoted("\n\n".join(filter(None, ["**Subagent**", *_story(act.child_story)])))


def _sparkline(steps: list[Exchange], value: Callable[[Exchange], float]) -> str:
    heights = [max(value(step), 0) for step in captions.peaks(steps, CHART_COLUMNS, value)]
    return "".join(captions.BARS[round(height / (max(heights) or 1) * 7)] for height in heights)


def inline(text: str) -> str:
    return _escaped(" ".join(captions.readable(text).split()))


def _escaped(text: str) -> str:
    return MARKUP.sub(r"\\\g<0>", text)


def prose(text: str) -> str:
    if LAID_OUT.search(text):
        return fenced(text)
    return _quoted(re.sub(r"(?<=\S)\n(?=\S)", "  \n", _escaped(captions.readable(text).strip())))


def _quoted(text: str) -> str:
    return text and "\n".join(f"> {part}" if part else ">" for part in text.split("\n"))


def fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`{3,}", text))])
    body = captions.readable(text).rstrip("\n")
    return body and f"{fence}{language}\n{body}\n{fence}"


def _folded(label: str, text: str) -> str:
    return f"<details><summary>\n\n{inline(label)}\n\n</summary>\n\n{fenced(text)}\n\n</details>"
