"""Moves reasoning that a server left in a reply's text, between `<think>` tags, to where reasoning belongs."""

import re

from msgspec.structs import replace

from runtime.engine.ports import Emit
from runtime.schemas.messages import Delta, Reply

OPEN, CLOSE = "<think>", "</think>"
MARK = re.compile(r"^ {0,3}(```)|^[ \t]*(<think>)|(?:(?<![ `'\"\\])|(?<=[.!?] ))(</think>)(?![`'\"])", re.MULTILINE)
"""A fence; a tag that opens a line; or a closing tag that is not being quoted or spoken of."""
END = re.compile(r"(?<![`'\"])</think>|</think>(?![`'\"])|\Z")
"""The end of a thought, which may itself quote the closing tag."""


def separated(reply: Reply) -> Reply:
    """Returns the reply with its tagged text as reasoning."""
    if "think>" not in reply.text:
        return reply
    thought, text = _split(reply.text, may_be_open=not reply.thinking)
    if text == reply.text:
        return reply
    reasoning = {"reasoning_content": reply.thinking + thought} if thought.strip() else {}
    return replace(reply, text=text, opaque=reply.opaque | reasoning)


def _split(text: str, may_be_open: bool) -> tuple[str, str]:
    """Returns the reasoning, and the rest. Tags inside a code block are text.

    Some chat templates end the prompt with the opening tag, so that the reply has only the closing one.
    """
    thoughts, said, at, fenced = [], [], 0, False
    while found := MARK.search(text, at):
        fence, opening, closing = found.groups()
        at = found.end()
        if fence:
            fenced = not fenced
        elif opening and not fenced:
            thought, *rest = END.split(text[at:], maxsplit=1)
            thoughts.append(thought)
            said.append(text[: found.start()])
            text, at = "".join(rest).lstrip(), 0  # another thought may open right here
        elif closing and not fenced and may_be_open and not thoughts:
            thoughts.append(text[: found.start()])
            text, at = text[at:].lstrip(), 0
    return "".join(thoughts), "".join([*said, text]).lstrip() if thoughts else text


class Streamed:
    """Passes a reply's deltas on, with the text of a leading `<think>` block as thinking."""

    def __init__(self, emit: Emit) -> None:
        self._emit, self._held, self._place = emit, "", "start"

    def __call__(self, delta: Delta) -> None:
        """Emits a delta, but for an end of it that may begin a tag."""
        if delta.kind != "text" or self._place == "text":
            return self._emit(delta)
        text, self._held = self._held + delta.text, ""
        if self._place == "start" and text.lstrip().startswith(OPEN):
            text, self._place = text.lstrip().removeprefix(OPEN), "thought"
        if self._place == "thought":
            thought, closed, text = text.partition(CLOSE)
            if closed:
                self._place = "after"
            elif (cut := thought.rfind("<")) >= 0 and CLOSE.startswith(thought[cut:]):
                thought, self._held = thought[:cut], thought[cut:]
            self._emit(Delta("thinking", thought))
        if self._place == "start" and len(text) < 100 and OPEN.startswith(text.lstrip()):
            self._held = text
        elif text := text.lstrip() if self._place == "after" else text:
            self._place = "text"
            self._emit(Delta("text", text))
        return None
