"""The models port: sends each request to the model that it names, and prices the reply."""

from contextlib import AbstractAsyncContextManager, AsyncExitStack

from msgspec.structs import replace

from runtime.adapters import registry
from runtime.adapters.models import MODELS, prices
from runtime.adapters.models.route import Model, Route, route
from runtime.adapters.secrets import Secrets
from runtime.core.state import State
from runtime.engine.ports import Blobs, Emit
from runtime.schemas.config import Config, ModelInfo
from runtime.schemas.messages import Completion, Request


def describe(config: Config, secrets: Secrets) -> dict[str, ModelInfo]:
    """What is known of each model that the run may use. It raises `InputError` for one that cannot be routed."""
    names = (config.model.model_name, *config.model.alternatives, *config.model.fallbacks)
    return {name: prices.info(route(config, name, secrets)) for name in names}


class Router:
    def __init__(self, secrets: Secrets, blobs: Blobs) -> None:
        self.config = Config()
        """The run's settings with their secrets, which the logged ones lack."""
        self._secrets, self._blobs = secrets, blobs
        self._models: dict[str, tuple[Route, Model]] = {}
        self._stack = AsyncExitStack()

    async def complete(self, request: Request, state: State, emit: Emit) -> Completion:
        way = route(self.config, request.model, self._secrets)
        if request.model not in self._models or self._models[request.model][0] != way:
            model = registry.load(way.model_class, "model", MODELS, Model)(way)
            if isinstance(model, AbstractAsyncContextManager):
                await self._stack.enter_async_context(model)
            self._models[request.model] = way, model
        done = await self._models[request.model][1].complete(request, emit)
        return replace(done, cost=prices.cost(way, done.usage)) if done.cost is None and done.usage else done

    async def close(self) -> None:
        await self._stack.aclose()
