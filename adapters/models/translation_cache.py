"""Has litellm translate each message of a conversation a few times only, and not again at every step."""

from collections.abc import Callable
from itertools import pairwise

import msgspec
from msgspec import Raw

from runtime.adapters.models.body import REPLY

UNCACHED_EXCHANGES = 2
"""The last so many exchanges hold the cache markers, which move on."""


class TranslationCache:
    """Caches the middle of a conversation, in our form and in litellm's. An exchange is a reply and what answers it.

    litellm is given the rest, and what it once made of the middle is put back into the body that it sends. Nothing is
    left out until such a body has been seen.
    """

    def __init__(self) -> None:
        self._tools: tuple[bytes, ...] = ()
        self._ours: list[bytes] = []
        self._theirs: list[Raw] = []

    def abridge(self, messages: list[bytes], tools: tuple[bytes, ...]) -> tuple[list[bytes], Callable[[bytes], bytes]]:
        """Returns the messages for litellm, and the function that makes its body whole."""
        start = next((at for at, message in enumerate(messages) if REPLY in message), 0)
        end = start + len(self._ours)
        continues = messages[start:end] == self._ours and end < len(messages) and REPLY in messages[end]
        if not continues or tools != self._tools:  # the tools may decide which API litellm picks
            self._tools, self._ours, self._theirs, end = tools, [], [], start
        given, ours, theirs = messages[:start] + messages[end:], self._ours, self._theirs

        def restore(body: bytes) -> bytes:
            try:
                fields = msgspec.json.decode(body, type=dict[str, Raw])
                turns = msgspec.json.decode(fields["messages"], type=list[Raw])
            except (msgspec.DecodeError, KeyError):  # another API, or a request for credentials
                return body
            asked, made = _exchanges(given), _exchanges(turns)
            if len(asked) == len(made) > UNCACHED_EXCHANGES:
                self._ours = ours + given[asked[0] : asked[-UNCACHED_EXCHANGES]]
                self._theirs = theirs + [turn.copy() for turn in turns[made[0] : made[-UNCACHED_EXCHANGES]]]
            if not theirs:
                return body
            return msgspec.json.encode(fields | {"messages": turns[: made[0]] + theirs + turns[made[0] :]})

        return given, restore


class _Turn(msgspec.Struct):
    role: str


def _exchanges(messages: list[bytes] | list[Raw]) -> list[int]:
    """Returns where each exchange begins. Replies in a row are one, since litellm may merge them."""
    replies = [msgspec.json.decode(message, type=_Turn).role == "assistant" for message in messages]
    return [at for at, (before, reply) in enumerate(pairwise([False, *replies])) if reply and not before]
