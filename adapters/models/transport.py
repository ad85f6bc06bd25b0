"""What both transports do with an attempt: pick a key, watch for silence, assemble the reply, classify a failure."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import anyio
from msgspec.structs import replace

from runtime.adapters.models import body, failures, prices, quirks
from runtime.adapters.models.route import Route
from runtime.adapters.models.stream import Assembler
from runtime.core.tokens import BYTES_PER_TOKEN
from runtime.engine.ports import Emit, ModelError
from runtime.schemas.messages import Completion, Request, Usage

Feed = Callable[[Any], None]
LOOPBACK = "127.0.0.1", "localhost", "::1"
CONNECT_SECONDS = 15.0
EPILOGUE_SECONDS = 10.0
"""How long a stream may take to send its usage and close, once the reply is whole."""
MAX_COST = 1e6


class Disconnected(Exception):
    """The connection failed or broke. It is raised from the network's own error."""


class Transport(ABC):
    """A model that is reached over HTTP. A subclass gives it `send`."""

    place: str
    """What messages call the other end."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self._seen = False
        self._quirks: set[quirks.Quirk] = set()
        self._turn = 0
        self._limited: list[ModelError] = []
        """The refusals of the keys that have been tried in this round."""

    @abstractmethod
    async def send(self, request: Request, parameters: dict[str, Any], key: str | None, feed: Feed) -> None:
        """Sends the request, and feeds each chunk of the answer.

        It raises `Refused`, `Disconnected` or `ModelError`.
        """

    async def complete(self, request: Request, emit: Emit) -> Completion:
        """Makes one attempt, and estimates its cost if the provider reports no usage."""
        assembler = Assembler(emit)
        try:
            done = await self._classified(request, assembler)
        except ModelError as error:
            error.uncounted = self._guess(assembler)
            raise
        return done if done.usage else replace(done, uncounted=self._guess(assembler))

    def _guess(self, assembler: Assembler) -> float:
        return prices.cost(self.route, Usage(output=assembler.chars // BYTES_PER_TOKEN)) or 0.0

    async def _classified(self, request: Request, assembler: Assembler) -> Completion:
        keys = self.route.keys
        key, name = (keys[self._turn], self.route.key_names[self._turn]) if keys else (None, "")
        if key and not (key.isascii() and key.isprintable()):
            raise ModelError("fatal", f"The key in {name} holds a character that no key has. Paste it again.")
        try:
            done = await self._attempt(request, key, assembler)
        except failures.Refused as refused:
            self._seen = True
            attempt = failures.RequestInfo(self.route, self.place, name, bool(request.images))
            error = failures.refusal(refused, attempt)
            if error.kind == "stale_reasoning" and (new := quirks.detect(str(error)) - self._quirks):
                self._quirks |= new
                raise ModelError("transient", str(error), 0.0) from None
            raise self._rotate(error) from None
        except Disconnected as broken:
            raise failures.disconnection(broken, self.place, self._seen) from None
        self._limited.clear()
        return done

    async def _attempt(self, request: Request, key: str | None, assembler: Assembler) -> Completion:
        config = self.route.config

        def feed(chunk: Any) -> None:
            self._seen = True
            if assembler.add(chunk):
                most = EPILOGUE_SECONDS if assembler.finish_reason else config.silence_timeout
                silence.deadline = anyio.current_time() + min(most, config.silence_timeout)

        request, parameters = quirks.apply(request, body.parameters(self.route, request), self._quirks)
        with anyio.move_on_after(config.silence_timeout) as silence:
            await self.send(request, parameters, key, feed)
        if silence.cancelled_caught and not assembler.finish_reason:
            message = f"{self.place} sent nothing for {config.silence_timeout:g} s (model.silence_timeout)."
            raise ModelError("transient", message, billed=True)
        # OpenRouter's price depends on the backend that it picks, so only its own figure is right.
        trusted = "openrouter" in self.route.provider + self.route.base_url and config.input_price is None
        if trusted and isinstance(assembler.cost, int | float) and 0 <= assembler.cost < MAX_COST:
            return replace(assembler.finish(), cost=float(assembler.cost))
        return assembler.finish()

    def _rotate(self, error: ModelError) -> ModelError:
        """Moves to the next key after a limit, and returns the error to raise.

        After a limit, the next key is tried at once. When all have met one, the mildest refusal stands.
        """
        keys = len(self.route.keys)
        if keys < 2 or not (error.kind == "rate_limit" or isinstance(error, failures.OutOfCredit)):
            return error
        self._turn = (self._turn + 1) % keys
        self._limited.append(error)
        if len(self._limited) < keys:
            return ModelError("rate_limit", f"{error}\nTrying {self.route.key_names[self._turn]}.", 0.0, error.billed)
        refusals, self._limited = self._limited, []
        return min(refusals, key=lambda refusal: (refusal.kind == "fatal", refusal.retry_after or 0))
