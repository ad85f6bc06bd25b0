"""Texts that refer to a text already in the log, and texts cut to size."""

from runtime.errors import IllegalEvent
from runtime.schemas.events import Pieces

ANCHOR_CHARS = 48
MAX_PIECES = 16


def join(pieces: Pieces, source: str) -> str:
    """Returns the text that the pieces stand for."""
    if len(pieces) > MAX_PIECES:  # or a short log could stand for gigabytes
        raise IllegalEvent(f"a text is in more than {MAX_PIECES} pieces")
    return "".join([piece if isinstance(piece, str) else source[piece[0] : piece[1]] for piece in pieces])


def split(text: str, source: str) -> Pieces:
    """Returns a text as pieces, by finding the source in it: whole, or its head and its tail."""
    if len(source) < ANCHOR_CHARS:
        return (text,)
    before, head, rest = _find_start(text, source)
    after, tail, between = _find_start(rest[::-1], source[head:][::-1]) if head < len(source) else (rest[::-1], 0, "")
    pieces = before, head and (0, head), between[::-1], tail and (len(source) - tail, len(source)), after[::-1]
    return tuple(piece for piece in pieces if not isinstance(piece, int) and piece)


def _find_start(text: str, source: str) -> tuple[str, int, str]:
    """Returns the text before a start of the source, the length of that start, and the text after it."""
    at = text.find(source[:ANCHOR_CHARS]) if len(source) >= ANCHOR_CHARS else -1
    if at < 0:
        return "", 0, text
    low, high = (len(source),) * 2 if text.startswith(source, at) else (ANCHOR_CHARS, len(source))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if text.startswith(source[:middle], at) else (low, middle - 1)
    return text[:at], low, text[at + low :]


def clip(text: str, chars: int, hint: str = "") -> str:
    """Returns the text, or `chars` characters of its head and tail."""
    if len(text) <= chars:
        return text
    half = chars // 2
    return f"{text[:half]}\n[... {len(text) - 2 * half} characters left out{hint} ...]\n{text[len(text) - half :]}"
