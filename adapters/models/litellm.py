"""Every provider that litellm knows, with litellm's retries and guesses kept out."""

import logging
import os
from collections.abc import Callable
from typing import Any

import msgspec

from runtime.adapters.models import body, failures, library, outgoing
from runtime.adapters.models.route import Route
from runtime.adapters.models.translation_cache import TranslationCache
from runtime.adapters.models.transport import CONNECT_SECONDS, Disconnected, Feed, Transport
from runtime.adapters.secrets.settings import masked_settings
from runtime.engine.ports import Emit, ModelError
from runtime.schemas.messages import Completion, Request

PROTOCOLS = "openai", "anthropic", "gemini"
"""The routes that a base URL may be given to. Others find credentials of their own, and would send those along."""
ABRIDGED = "openai", "anthropic"
"""The routes that translate each exchange by itself, and sign no body."""
NEED_A_KEY = "anthropic", "deepseek", "gemini", "groq", "mistral", "openai", "openrouter", "xai"
OTHER_CREDENTIALS = "_AUTH_TOKEN", "_IDENTITY_TOKEN", "_IDENTITY_TOKEN_FILE"
NO_KEY = "none"
"""Given no key at all, litellm would take the provider's from the environment."""
NETWORK_MODULES = "httpx", "httpcore", "aiohttp"
NEVER_SECONDS = 1e7

log = logging.getLogger(__name__)
log.addHandler(logging.NullHandler())  # a program that has set up no logging is printed nothing


def lacks_key(route: Route) -> bool:
    """Returns whether a route needs a key and has none. It needs no litellm, so nobody waits for the import."""
    return not (route.base_url or "api_base" in route.config.model_kwargs) and _keyless(route)


def _keyless(route: Route) -> bool:
    others = (route.provider.upper() + suffix in os.environ for suffix in OTHER_CREDENTIALS)
    return route.provider in NEED_A_KEY and not route.keys and not any(others)


class LiteLLM(Transport):
    """The transport that sends requests through litellm."""

    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self.place = masked_settings(route.base_url).partition("?")[0] or route.provider or "litellm"
        self._litellm: Any = None
        self._cache = TranslationCache()
        self._may_drop = bool(route.config.model_kwargs.get("drop_params"))

    async def complete(self, request: Request, emit: Emit) -> Completion:
        """Waits for litellm's import, and makes one attempt."""
        if lacks_key(self.route):
            raise ModelError("fatal", f"There is no key for {self.route.name}.\n{failures.key_advice(self.route, '')}")
        self._litellm = self._litellm or await library.loaded()
        return await super().complete(request, emit)

    async def send(self, request: Request, parameters: dict[str, Any], key: str | None, feed: Feed) -> None:
        """Calls litellm, and feeds each chunk of the answer."""
        arguments, messages, stream = self._arguments(parameters, key), body.marked(self.route, request), None
        restore: Callable[[bytes], bytes] = bytes
        if (self.route.provider or arguments["model"].partition("/")[0]) in ABRIDGED:
            messages, restore = self._cache.abridge(messages, request.tools)
        arguments |= msgspec.json.decode(msgspec.json.encode(body.conversation(messages, request.tools)))
        try:
            with outgoing.intercepted(restore):
                stream = await self._litellm.acompletion(**arguments)
                if self._may_drop:
                    self._may_drop = False
                    self._name_dropped(stream.model, stream.custom_llm_provider)
                await _read(stream, feed)
        except (ModelError, failures.Refused):
            raise
        except Exception as error:  # litellm's errors share no class of their own, and some escape unwrapped
            raise self._translated(error, streaming=stream is not None) from error
        finally:
            if stream is not None:
                await stream.aclose()

    def _arguments(self, parameters: dict[str, Any], key: str | None) -> dict[str, Any]:
        route = self.route
        timeout = self._litellm.httpx.Timeout(NEVER_SECONDS, connect=CONNECT_SECONDS)
        arguments = {"timeout": timeout} | parameters | {"max_retries": 0, "num_retries": 0}
        if route.base_url:
            protocol, slash, _ = route.name.partition("/")
            if not slash or protocol not in PROTOCOLS:
                protocol, arguments["model"] = "openai", f"openai/{route.name}"
            url = route.base_url.rstrip("/")
            arguments["api_base"] = url.removesuffix("/v1") if protocol == "anthropic" else url
        if key or route.base_url or _keyless(route):
            arguments["api_key"] = key or NO_KEY
        only_responds = route.provider == "openai" and route.row.get("mode") == "responses"
        if only_responds or route.name.startswith("openai/responses/"):
            return {"store": False, "include": ["reasoning.encrypted_content"]} | arguments
        return arguments

    def _name_dropped(self, model: str, provider: str) -> None:
        """Warns of each parameter that `drop_params` would silently drop."""
        for name, value in self.route.config.model_kwargs.items():
            try:
                if name in self._litellm.OPENAI_CHAT_COMPLETION_PARAMS:
                    self._litellm.get_optional_params(model=model, custom_llm_provider=provider, **{name: value})
            except self._litellm.UnsupportedParamsError:
                message = "%s does not take model.model_kwargs.%s as it is set, so drop_params leaves it out."
                log.warning(message, self.route.name, name)

    def _translated(self, error: Exception, streaming: bool) -> Exception:
        """Returns an error of litellm's as `Refused`, `Disconnected` or `ModelError`.

        litellm's class and status are guesses from the text, so the server's own answer is dug out.
        """
        chain = list(failures.causes(error))
        for cause in chain:
            if type(cause).__name__ == "HTTPStatusError":
                response = cause.response  # type: ignore[attr-defined]
                if response.is_stream_consumed:
                    return failures.Refused(response.status_code, response.text, response.headers)
        if any(type(cause).__module__.startswith(NETWORK_MODULES) for cause in chain):
            return Disconnected()
        said = str(getattr(chain[-1], "message", None) or chain[-1]).partition("\nTraceback")[0]
        if streaming:
            return failures.Refused(200, said)
        if "LLM Provider NOT provided" in str(error):
            return ModelError(
                "fatal", f"No provider is known for {self.route.name}.\n{failures.name_advice(self.route)}"
            )
        if headers := getattr(error, "litellm_response_headers", None):  # a route with a client of its own
            return failures.Refused(getattr(error, "status_code", 500), said, headers)
        return ModelError("fatal", f"litellm cannot make the request for {self.route.name}: {said}")


async def _read(stream: Any, feed: Feed) -> None:
    """Feeds the chunks of litellm's stream.

    Where the provider sent no finish reason or no usage, litellm makes them up. Only the provider's are fed.
    """
    # At the end it would assemble the reply a second time, price it, and copy the whole conversation for its logs.
    stream._async_build_complete_streaming_response = _end
    reason = None
    async for chunk in stream:
        for choice in chunk.choices:
            reason = choice.finish_reason or reason
            feed({"choices": [{"index": choice.index, "delta": choice.delta.model_dump(exclude_none=True)}]})
    for chunk in stream.chunks:
        if usage := getattr(chunk, "usage", None):
            feed({"usage": usage.model_dump()})
    if stream.received_finish_reason or stream.intermittent_finish_reason:
        feed({"choices": [{"finish_reason": reason}]})


async def _end() -> None:
    raise StopAsyncIteration
