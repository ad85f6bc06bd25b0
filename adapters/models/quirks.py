"""Handles provider quirks: servers that require reasoning that a reply never had, or has lost.

Another model may have made the reply, or a compaction may have voided its signature. Only the server's refusal tells
whether it minds, and other servers refuse what it requires.
"""

import re
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from runtime.adapters.models.body import REPLY
from runtime.schemas.messages import Request

Quirk = Literal["reasoning", "signature", "thinking"]
PATTERNS: dict[Quirk, str] = {
    "reasoning": r"missing\W+reasoning_content|reasoning_content.{0,40}(is missing|must be passed back)",
    "signature": r"missing a\W+thought_?signature",
    "thinking": r"expected\W+thinking\W+or\W+redacted_thinking|must start with a thinking block",
}
NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
"""Gemini's stand-in for a call that it did not make."""
ASK_FOR_THINKING = "thinking", "reasoning_effort"


def detect(refusal: str) -> set[Quirk]:
    """Returns the quirks that a refusal's text reveals."""
    return {quirk for quirk, wording in PATTERNS.items() if re.search(wording, refusal, re.IGNORECASE)}


def apply(request: Request, parameters: dict[str, Any], quirks: set[Quirk]) -> tuple[Request, dict[str, Any]]:
    """Returns the request and its parameters, adjusted for these quirks."""
    if "thinking" in quirks and _turn_lacks_thinking(request.messages):  # it has no stand-in
        parameters = {key: value for key, value in parameters.items() if key not in ASK_FOR_THINKING}
    if quirks - {"thinking"}:
        messages = [_filled(message, quirks) if REPLY in message else message for message in request.messages]
        request = replace(request, messages=tuple(messages))
    return request, parameters


def _turn_lacks_thinking(messages: tuple[bytes, ...]) -> bool:
    """Returns whether the current turn began with no thinking block.

    A turn goes on while replies make calls, and its first reply decides.
    """
    lacks = False
    for message in reversed(messages):
        if REPLY in message:
            if b'"tool_calls":' not in message:
                break
            lacks = b'"thinking_blocks":' not in message
    return lacks


def _filled(encoded: bytes, quirks: set[Quirk]) -> bytes:
    reply = msgspec.json.decode(encoded)
    if "reasoning" in quirks:
        reply.setdefault("reasoning_content", " ")
    if "signature" in quirks and "tool_calls" in reply:
        reply["tool_calls"][0].setdefault("extra_content", NO_SIGNATURE)
    return msgspec.json.encode(reply)
