"""Token estimates, for where the provider has not counted yet."""

from runtime.schemas.messages import Message

BYTES_PER_TOKEN = 3
"""Prose takes about four, code and JSON about three. A low value only compacts early; a high one overflows."""
TOKENS_PER_MESSAGE = 12
TOKENS_PER_CALL = 24
TOKENS_PER_IMAGE = 1600


def text_tokens(text: str) -> int:
    """Estimates a text's tokens."""
    return len(text.encode()) // BYTES_PER_TOKEN


def message_tokens(message: Message) -> int:
    """Estimates a message's tokens."""
    calls = sum(text_tokens(call.arguments) + TOKENS_PER_CALL for call in message.calls)
    return TOKENS_PER_MESSAGE + text_tokens(message.text) + calls + TOKENS_PER_IMAGE * len(message.images)


def chars_for(text: str, tokens: int) -> int:
    """Returns how many characters of this text make so many tokens."""
    return max(tokens, 0) * len(text) // max(text_tokens(text), 1)
