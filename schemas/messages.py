"""What passes between a run and its model."""

from typing import Any, Literal

from msgspec import Struct


class Data(Struct, frozen=True, omit_defaults=True, gc=False):
    """A value in the log. Defaults are left out of the file, so a default is part of the format."""


class Image(Data, frozen=True):
    """An image, stored as a blob."""

    blob: str
    media_type: str


class Call(Data, frozen=True):
    """A tool call exactly as the provider sent it: any of its fields may be blank or broken."""

    id: str = ""
    name: str = ""
    arguments: str = ""
    opaque: dict[str, Any] = {}


class Reply(Data, frozen=True):
    """What the model said, and the tools that it called."""

    text: str = ""
    calls: tuple[Call, ...] = ()
    finish_reason: str = ""
    opaque: dict[str, Any] = {}
    """The provider's own fields, such as reasoning and signatures. They go back only to the model that made them."""

    @property
    def thinking(self) -> str:
        """The reasoning that a person can read."""
        blocks = [block for key in ("thinking_blocks", "reasoning_details") for block in self.opaque.get(key) or ()]
        blocks += [part for item in self.opaque.get("reasoning_items") or () for part in item.get("summary") or ()]
        texts = (block.get("thinking") or block.get("text") or block.get("summary") or "" for block in blocks)
        return str(self.opaque.get("reasoning_content") or self.opaque.get("reasoning") or "".join(map(str, texts)))


class Usage(Data, frozen=True):
    """Tokens, in buckets that do not overlap."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    @property
    def prompt(self) -> int:
        """All the tokens that were sent."""
        return self.input + self.cache_read + self.cache_write

    @property
    def total(self) -> int:
        """The tokens that were sent and received."""
        return self.prompt + self.output


class Spend(Data, frozen=True):
    """What has been spent on models."""

    cost: float = 0.0
    """The dollars that are known or estimated."""
    estimated: bool = False
    unpriced: bool = False
    """Some request had no known price, so the true total is unknown."""
    usage: Usage = Usage()

    @property
    def total(self) -> float | None:
        """The cost, or None if it is unknown."""
        return None if self.unpriced else self.cost

    def plus(self, other: "Spend", times: int = 1) -> "Spend":
        """Returns this with another added so many times."""
        ours, theirs = self.usage, other.usage
        usage = Usage(
            ours.input + theirs.input * times,
            ours.output + theirs.output * times,
            ours.cache_read + theirs.cache_read * times,
            ours.cache_write + theirs.cache_write * times,
        )
        estimated, unpriced = self.estimated or other.estimated, self.unpriced or other.unpriced
        return Spend(self.cost + other.cost * times, estimated, unpriced, usage)


class Completion(Data, frozen=True):
    """What a model adapter returns. None is unknown, which is not zero."""

    reply: Reply
    usage: Usage | None = None
    cost: float | None = None
    uncounted: float = 0.0
    """An estimate in USD for output that arrived with no count of its tokens."""
    window: int = 0
    """The model's context window, if the server has just told it."""


class Message(Data, frozen=True):
    """One item of the transcript."""

    kind: Literal["user", "reply", "result", "note", "summary"]
    seq: int
    """The event that it came from; for a reply, the request that it answers."""
    text: str
    calls: tuple[Call, ...] = ()
    call_id: str = ""
    images: tuple[Image, ...] = ()
    model: str = ""
    opaque: dict[str, Any] = {}


class Request(Data, frozen=True):
    """What a model is sent."""

    model: str
    messages: tuple[bytes, ...]
    """Chat Completions messages, each encoded as JSON. An image's URL is `blob:MEDIA_TYPE;DIGEST`."""
    tools: tuple[bytes, ...]
    digest: str
    number: int = 0
    """How many requests of this run were answered before it, with a reply or an error."""
    images: tuple[int, ...] = ()
    """The positions of the messages that hold an image."""
    quirks: tuple[str, ...] = ()
    """The rules that this model's server has revealed by its refusals."""
    run: str = ""
    max_tokens: int = 0
    """If set, the longest reply that a shared cost limit has room for."""


class Delta(Data, frozen=True):
    """A piece of a reply or of an action's output, for the screen. It is never logged."""

    kind: Literal["text", "thinking", "output"]
    text: str
    action: int = 0
