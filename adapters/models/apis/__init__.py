"""The HTTP APIs of the direct transport. Each translates from Chat Completions, and its stream back into that."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from runtime.adapters.models.route import Route
from runtime.schemas.messages import Request

Json = dict[str, Any]
Reader = Callable[[Any], Iterable[Json]]
T = TypeVar("T")


class Api(ABC):
    """One API, for one model of one run."""

    path: str

    def __init__(self, route: Route) -> None:
        self.route = route

    def headers(self, key: str | None) -> dict[str, str]:
        """Returns the headers that carry the key."""
        return {"authorization": f"Bearer {key}"} if key else {}

    @abstractmethod
    def body(self, request: Request, parameters: Json) -> Json:
        """Returns a request's body, given its Chat Completions parameters. What is None in it is left out."""

    @abstractmethod
    def reader(self) -> Reader:
        """Returns a function that turns each event of one answer into Chat Completions chunks."""


class Translations(Generic[T]):
    """Translates a conversation's encoded items, each only once. It keeps those of the last request."""

    def __init__(self, translate: Callable[[bytes], T]) -> None:
        self._translate = translate
        self._known: dict[bytes, T] = {}

    def __call__(self, items: Sequence[bytes]) -> list[T]:
        """Returns the translation of each item."""
        known = self._known
        translated = [known.get(item) or self._translate(item) for item in items]
        self._known = dict(zip(items, translated, strict=True))
        return translated


def chunk(finish_reason: str | None = None, **delta: Any) -> Json:
    """Returns a Chat Completions chunk."""
    return {"choices": [{"delta": delta, "finish_reason": finish_reason}]}


def call_chunk(index: object, arguments: str, call_id: str = "", name: str = "") -> Json:
    """Returns a chunk with a piece of a tool call."""
    return chunk(tool_calls=[{"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}])
