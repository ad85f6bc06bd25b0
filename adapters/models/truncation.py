"""Recognises a prompt that a server has silently cut to fit its window."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from runtime.schemas.messages import Request

SMALLEST_WINDOW = 2040
"""No server's window is smaller. A count below it is more likely made up, or leaves out what was cached."""
MOST_BYTES_PER_TOKEN = 6
WORD = re.compile(r"[^\W_]{1,12}")
"""A longer run of letters and digits is more than one token."""


def was_truncated(request: Request, counted: int, cuts: bool) -> bool:
    """Returns whether a server's count of the prompt is too low for it to have read the whole.

    Every tokenizer needs a token for each word. Of a server that is known to cut prompts, that is proof enough.
    """
    parts = request.messages + request.tools
    if not cuts and (counted < SMALLEST_WINDOW or sum(map(len, parts)) < counted * MOST_BYTES_PER_TOKEN):
        return False
    return 0 < counted < sum(len(WORD.findall(text)) for part in parts for text in _texts(msgspec.json.decode(part)))


def _texts(part: dict[str, Any]) -> Iterator[str]:
    """Yields what every chat template shows of a message or a tool. Many leave out old reasoning."""
    content = part.get("content") or part.get("function", {}).get("description") or ""
    yield content if isinstance(content, str) else " ".join(piece.get("text", "") for piece in content)
    yield from (call["function"]["arguments"] for call in part.get("tool_calls", ()))
