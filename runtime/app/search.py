"""Finds a text in what was said and done in a run."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from runtime.schemas import events as ev

CONTEXT_CHARS = 40


class Match(NamedTuple):
    """The first place where a run has a text."""

    seq: int
    kind: str
    excerpt: str


def first_match(events: Sequence[ev.Event], text: str) -> Match | None:
    """Returns the first match, whatever its case. Settings and prompts are not searched, since all runs share them."""
    wanted = re.compile(re.escape(text), re.IGNORECASE)
    for event in events:
        for kind, content in _texts(event):
            if found := wanted.search(content):
                excerpt = content[max(found.start() - CONTEXT_CHARS, 0) : found.end() + CONTEXT_CHARS]
                return Match(event.seq, kind, " ".join(excerpt.split()))
    return None


def _texts(event: ev.Event) -> Iterator[tuple[str, str]]:
    match event:
        case ev.UserMessage() | ev.UserAnswered():
            yield "user", event.text
        case ev.UserCommand():
            yield "user", event.command
        case ev.UserDelegated():
            yield "user", event.task
        case ev.ModelResponded():
            yield "reply", event.reply.text
            for call in event.reply.calls:
                yield "call", f"{call.name} {_unescaped(call.arguments)}"
        case ev.ActionFinished():
            yield "result", event.outcome.output
            yield "result", event.outcome.error
        case ev.JobExited():
            yield "result", event.text
        case ev.ModelFailed():
            yield "error", event.message
        case ev.RunStopped():
            yield "stop", event.reason


def _unescaped(arguments: str) -> str:
    """Returns the values in a call's JSON, so that a quote or an accent is found as it is typed."""
    values: list[object] = [arguments]
    with suppress(msgspec.DecodeError, RecursionError):
        values = [msgspec.json.decode(arguments)]
    for value in values:  # it grows
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
    return " ".join(str(value) for value in values if not isinstance(value, dict | list))
