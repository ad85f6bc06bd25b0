"""What every transport does with an attempt: pick a key, watch for silence, assemble the reply, classify a failure."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import anyio
from msgspec.structs import replace

from runtime.adapters.models import body, effort, failures, prices, quirks, servers, truncation
from runtime.adapters.models.connections import connections
from runtime.adapters.models.providers import DIRECT
from runtime.adapters.models.route import Route, lacks_key
from runtime.adapters.models.stream import Assembler
from runtime.adapters.network.clients import Disconnected
from runtime.core.tokens import BYTES_PER_TOKEN
from runtime.engine.ports import Emit, ModelError
from runtime.schemas.messages import Completion, Request, Usage

Feed = Callable[[Any], None]
EPILOGUE_SECONDS = 10.0
"""How long a stream may take to send its usage and close, once the reply is whole."""
MAX_COST = 1e6
DROPPED = "%s does not take model.model_kwargs.%s as it is set, so drop_params leaves it out."

logging.getLogger(__package__).addHandler(logging.NullHandler())  # a program with no logging is printed nothing


class Transport(ABC):
    """A model that is reached over HTTP. A subclass gives it `send`."""

    place: str
    """What messages call the other end."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self._seen = False
        self._window: servers.Window | None = None
        self._turn = 0
        self._limited: list[ModelError] = []
        """The refusals of the keys that have been tried in this round."""

    @abstractmethod
    async def send(self, request: Request, parameters: dict[str, Any], key: str | None, feed: Feed) -> None:
        """Sends the request, and feeds each chunk of the answer. A parameter that is None is to be left out.

        It raises `Refused`, `Disconnected` or `ModelError`.
        """

    async def complete(self, request: Request, emit: Emit) -> Completion:
        """Makes one attempt, and estimates its cost if the provider reports no usage."""
        route, assembler = self.route, Assembler(emit)
        if lacks_key(route):
            raise ModelError("fatal", f"There is no key for {route.provider}.\n{failures.key_advice(route, '')}")
        if route.hosted_url:
            request = replace(request, quirks=request.quirks + DIRECT[route.provider].quirks)
        try:
            done = await self._classified(quirks.repaired(request), assembler)
            if route.server:
                done = await self._whole(request, done)
        except ModelError as error:
            error.uncounted = self._guess(assembler)
            if error.kind == "overflow" and route.server and not (error.window or route.config.context_window):
                error.window = (await self._ask_window(fresh=True)).tokens
            raise
        return done if done.usage else replace(done, uncounted=self._guess(assembler))

    def _guess(self, assembler: Assembler) -> float:
        return prices.cost(self.route, Usage(output=assembler.chars // BYTES_PER_TOKEN)) or 0.0

    @property
    def _key(self) -> str | None:
        return self.route.keys[self._turn] if self.route.keys else None

    async def _ask_window(self, fresh: bool = False) -> servers.Window:
        """Asks the server for the model's window. It may load a model only for a request, so this follows one."""
        self._window = await connections().window(self.route.server, self._key, self.route.served_name, fresh)
        return self._window

    async def _whole(self, request: Request, done: Completion) -> Completion:
        """Returns the completion with the server's window. It raises if the server cut the prompt."""
        told, server = self._window or await self._ask_window()
        counted, own = done.usage.prompt if done.usage else 0, self.route.config.context_window
        if not truncation.was_truncated(request, counted, cuts=server == "Ollama"):
            return done if own else replace(done, window=told)
        message = (
            f"{self.place} cut the prompt to {counted:,} tokens to fit its context window, so its reply is discarded."
            f" To raise the window, {servers.HOW_TO_RAISE[server]}."
        )
        error = ModelError("overflow", message, billed=True)
        window = told or 1 << (counted - 1).bit_length()  # the next power of two
        error.window = min(window, own or window)
        raise error

    async def _classified(self, request: Request, assembler: Assembler) -> Completion:
        key, name = self._key, self.route.key_names[self._turn] if self.route.keys else ""
        if key and not (key.isascii() and key.isprintable()):
            raise ModelError("fatal", f"The key in {name} holds a character that no key has. Paste it again.")
        try:
            done = await self._attempt(request, key, assembler)
        except failures.Refused as refused:
            self._seen = True
            error = failures.refusal(refused, failures.RequestInfo(self.route, self.place, name, request))
            if isinstance(error, failures.UnknownModel) and self.route.server:
                error = error.among(await servers.model_names(self.route.server, key), self.route.served_name)
            raise self._rotate(error) from None
        except Disconnected as broken:
            raise failures.disconnection(broken, self.place, self._seen) from None
        self._limited.clear()
        return done

    def _parameters(self, request: Request) -> dict[str, Any]:
        level = effort.effort(self.route)
        parameters = ({"reasoning_effort": level} if level else {}) | body.parameters(self.route, request)
        if quirks.bars_thinking(request):
            parameters |= {"thinking": None, "reasoning_effort": None}
        return parameters

    async def _attempt(self, request: Request, key: str | None, assembler: Assembler) -> Completion:
        config = self.route.config

        def feed(chunk: Any) -> None:
            self._seen = True
            if assembler.add(chunk):
                most = EPILOGUE_SECONDS if assembler.finish_reason else config.silence_timeout
                silence.deadline = anyio.current_time() + min(most, config.silence_timeout)

        with anyio.move_on_after(config.silence_timeout) as silence:
            await self.send(request, self._parameters(request), key, feed)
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
