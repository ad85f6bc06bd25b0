"""Rules that only some servers have: how a refusal reveals each, and how a request is repaired to follow it.

One server requires what another refuses, so nothing is repaired until a refusal asks for it. The log keeps what was
learned, and each request names the quirks of its model.
"""

import hashlib
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from runtime.adapters.models.body import REPLY
from runtime.schemas.messages import Request

Messages = tuple[bytes, ...]
Json = dict[str, Any]

NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
"""Gemini's stand-in for a call that it did not make."""
BRIDGE = b'{"role":"assistant","content":"I have the results."}'
USER, TOOL, SYSTEM = b'{"role":"user"', b'{"role":"tool"', b'{"role":"system"'
REJECTS = r"(unknown|unrecognized|unsupported|unexpected|not (permitted|allowed|supported)|extra.forbidden)"
FIELD = r"(messages\W|reasoning_(content|details))"


class Quirk(NamedTuple):
    """The words that suggest a rule, and its repair of the messages. With no repair, it changes the parameters."""

    words: str
    repair: Callable[[Messages], Messages] | None = None


def _each(change: Callable[[Json], Json], *marks: bytes) -> Callable[[Messages], Messages]:
    """Returns a repair that changes each message that holds one of the marks."""

    def changed(encoded: bytes) -> bytes:
        return msgspec.json.encode(change(msgspec.json.decode(encoded)))

    return lambda messages: tuple(changed(each) if any(mark in each for mark in marks) else each for each in messages)


def _with_reasoning(reply: Json) -> Json:
    return reply | {"reasoning_content": reply.get("reasoning_content", " ")}


def _with_signature(reply: Json) -> Json:
    for call in reply.get("tool_calls", ())[:1]:
        call.setdefault("extra_content", NO_SIGNATURE)
    return reply


def _standard(reply: Json) -> Json:
    for call in reply.get("tool_calls", ()):
        for key in call.keys() - {"id", "type", "function"}:
            del call[key]
    return {key: value for key, value in reply.items() if key in ("role", "content", "tool_calls")}


def _with_short_ids(message: Json) -> Json:
    for holder, key in (message, "tool_call_id"), *((call, "id") for call in message.get("tool_calls", ())):
        if key in holder and not re.fullmatch(r"[A-Za-z0-9]{9}", holder[key]):
            holder[key] = hashlib.sha256(holder[key].encode()).hexdigest()[:9]
    return message


def _alternating(messages: Messages) -> Messages:
    """Joins the user's messages that stand in a row, and puts a reply between a result and the user."""
    turns: list[bytes] = []
    for message in messages:
        if turns and message.startswith(USER) and turns[-1].startswith(USER):
            message = _joined(turns.pop(), message)
        elif turns and message.startswith(USER) and turns[-1].startswith(TOOL):
            turns.append(BRIDGE)
        turns.append(message)
    return tuple(turns)


def _without_system(messages: Messages) -> Messages:
    if len(messages) > 1 and messages[0].startswith(SYSTEM) and messages[1].startswith(USER):
        return _joined(messages[0], messages[1]), *messages[2:]
    return messages


def _joined(*messages: bytes) -> bytes:
    contents = [msgspec.json.decode(message)["content"] for message in messages]
    if all(isinstance(content, str) for content in contents):
        return msgspec.json.encode({"role": "user", "content": "\n\n".join(contents)})
    lists = [[{"type": "text", "text": content}] if isinstance(content, str) else content for content in contents]
    return msgspec.json.encode({"role": "user", "content": [part for parts in lists for part in parts]})


QUIRKS = {
    "reasoning_required": Quirk(
        r"missing\W+reasoning_content|reasoning_content.{0,40}(is missing|must be passed back)",
        _each(_with_reasoning, REPLY),
    ),
    "signature_required": Quirk(r"missing a\W+thought_?signature", _each(_with_signature, REPLY)),
    "thinking_first": Quirk(r"expected\W+thinking\W+or\W+redacted_thinking|must start with a thinking block"),
    "no_summaries": Quirk(
        r"reasoning\W+summar|thinking\W+(adaptive\W+)?display|(adaptive thinking|encrypted content) is not supported"
        r"|thinking\W.*\badaptive\b.*(does not match|not supported)"
    ),
    "short_ids": Quirk(r"call.?id.*(length of 9|length 9|9 char)", _each(_with_short_ids, REPLY, TOOL)),
    "no_system_role": Quirk(
        r"(system|developer) (role|message|prompt|instruction)s? (is |are )?not (supported|allowed|enabled)"
        r"|(unsupported|invalid) role\W+system|only user and assistant roles",
        _without_system,
    ),
    "alternating_roles": Quirk(
        r"alternat|\broles?\b|\bturns?\b|consecutive|successive|adjacent|in a row|interleav|template|jinja"
        r"|\b(user|assistant)\b.*\b(after|follow|preced|between)|\b(after|follow|preced|between).*\b(user|assistant)\b",
        _alternating,
    ),
    "standard_fields": Quirk(rf"{FIELD}.*{REJECTS}|{REJECTS}.*{FIELD}", _each(_standard, REPLY)),
}
NO_RESPONSES = "no_responses_api"
"""A gateway that serves OpenAI's models by Chat Completions only. Its status reveals that, and not its words."""


def detect(refusal: str, sent: Request) -> str:
    """Returns a quirk that a refusal suggests, and whose repair would change the request that was sent."""
    for name, (words, repair) in QUIRKS.items():
        suggested = name not in sent.quirks and re.search(words, refusal, re.IGNORECASE)
        if suggested and (repair is None or repair(sent.messages) != sent.messages):
            return name
    # Some templates count the system prompt as a turn, and so refuse messages that do take turns.
    if "must alternate" in refusal and _without_system(sent.messages) != sent.messages:
        return "no_system_role"
    return ""


def repaired(request: Request) -> Request:
    """Returns the request with its messages repaired for its quirks."""
    for name, (_, repair) in reversed(QUIRKS.items()):  # fields are taken out before a required one is put in
        if repair and name in request.quirks:
            request = replace(request, messages=repair(request.messages))
    return request


def bars_thinking(request: Request) -> bool:
    """Returns whether the server wants a turn to start with thinking, and the current one did not.

    A turn goes on while replies make calls, and its first reply decides.
    """
    lacks = False
    for message in reversed(request.messages) if "thinking_first" in request.quirks else ():
        if REPLY in message:
            if b'"tool_calls":' not in message:
                break
            lacks = b'"thinking_blocks":' not in message
    return lacks
