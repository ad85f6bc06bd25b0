"""The models port: sends each request to the model that it names, and prices the reply."""

import json
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any

from msgspec.structs import replace

from runtime.adapters import registry
from runtime.adapters.models import MODELS, body, prices, think_tags
from runtime.adapters.models.route import Model, Route, lacks_key, route
from runtime.adapters.secrets.keys import Secrets
from runtime.core.replies.endings import ending
from runtime.core.state import State
from runtime.core.text import clip
from runtime.core.wire import UNBOUND
from runtime.engine.ports import Blobs, Emit, ModelError
from runtime.schemas.config import Config, ModelInfo
from runtime.schemas.messages import Completion, Request, Usage

MESSAGE_CHARS = 1000


def describe(config: Config, secrets: Secrets) -> dict[str, ModelInfo]:
    """Returns what is known of each model that the run may use.

    It raises `InputError` for one that cannot be routed.
    """
    model = config.model
    routes = {name: route(config, name, secrets) for name in (model.model_name, *model.alternatives, *model.fallbacks)}
    first = routes[model.model_name]
    if first.model_class == "litellm" and first.name and config.agent.mode != "human" and not lacks_key(first):
        from runtime.adapters.models.litellm import sidecar

        sidecar.start()
    return {name: prices.info(resolved) for name, resolved in routes.items()}


class Router:
    """The models port of one session."""

    def __init__(self, secrets: Secrets, blobs: Blobs) -> None:
        self._config, self._secrets, self._blobs = Config(), secrets, blobs
        self._routes: dict[str, Route] = {}
        self._models: dict[str, tuple[Route, Model]] = {}
        self._stack = AsyncExitStack()

    def configure(self, config: Config) -> None:
        """Takes the run's settings with their secrets, which the logged ones lack."""
        self._config, self._routes = config, {}

    async def complete(self, request: Request, state: State, emit: Emit) -> Completion:
        """Makes one attempt with the request's model, masks any error, and prices the reply."""
        resolved, model = await self._model(request.model)
        try:
            done = await model.complete(await body.with_images(request, self._blobs), think_tags.Streamed(emit))
            _check_ending(resolved, done)
        except ModelError as error:
            message = clip(self._secrets.mask_text(str(error)), MESSAGE_CHARS)  # masked first: half a key is not found
            masked = ModelError(error.kind, message, error.retry_after, error.billed)
            masked.uncounted, masked.window, masked.quirk = error.uncounted, error.window, error.quirk
            raise masked from None
        done = replace(done, reply=think_tags.separated(done.reply))
        if done.window and done.window == state.setup.model(request.model).context_window:  # the log has it
            done = replace(done, window=0)
        if done.reply.opaque:
            done = replace(done, reply=replace(done.reply, opaque=self._sendable(done.reply.opaque)))
        return replace(done, cost=prices.cost(resolved, done.usage)) if done.cost is None and done.usage else done

    async def close(self) -> None:
        """Closes the models' connections."""
        await self._stack.aclose()

    def _sendable(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Returns the provider's fields without the signed ones that hold a secret.

        The log will mask a key in the model's reasoning, and a signature over that would no longer hold.
        """
        return {
            name: value
            for name, value in fields.items()
            if name in UNBOUND or not self._secrets.found_in(json.dumps(value, default=str).encode())
        }

    async def _model(self, name: str) -> tuple[Route, Model]:
        """Returns the route and the model for a name.

        A model lasts as long as its route does, with its connection and its turn among the keys.
        """
        resolved = self._routes[name] = self._routes.get(name) or route(self._config, name, self._secrets)
        if name not in self._models or self._models[name][0] != resolved:
            model = registry.load(resolved.model_class, "model", MODELS, Model)(resolved)
            if isinstance(model, AbstractAsyncContextManager):
                await self._stack.enter_async_context(model)
            self._models[name] = resolved, model
        return self._models[name]


def _check_ending(resolved: Route, done: Completion) -> None:
    """Raises `ModelError` for a reply whose ending the model cannot mend. The core tells it of the others."""
    reason = done.reply.finish_reason
    match ending(reason):
        case "refused":
            said = clip(" ".join(str(done.reply.opaque.get("refusal", "")).split()), 400)
            advice = "Reword the task, or pick another model with -m."
            error = ModelError("refused", f"The provider refused to answer ({reason}). {said}".strip() + f"\n{advice}")
        case "overflow":
            error = ModelError("overflow", f"The context window filled up in mid-reply ({reason}).")
        case "broken":
            error = ModelError("transient", f"The provider broke off the reply ({reason}).")
        case _:
            return
    output = prices.cost(resolved, Usage(output=done.usage.output)) if done.usage else done.uncounted
    error.billed, error.uncounted = True, output or 0.0
    raise error
