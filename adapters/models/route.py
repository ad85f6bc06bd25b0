"""From a model's name to where its requests go."""

from dataclasses import dataclass, field
from typing import Protocol
from urllib.parse import urlsplit

from runtime.adapters.secrets import Secrets
from runtime.engine.ports import Emit
from runtime.errors import InputError
from runtime.schemas.config import Config, ModelConfig
from runtime.schemas.messages import Completion, Request


@dataclass(frozen=True)
class Route:
    model_class: str
    name: str
    """The name that is sent."""
    config: ModelConfig
    base_url: str = ""
    key_names: tuple[str, ...] = ()
    keys: tuple[str, ...] = field(default=(), repr=False)


class Model(Protocol):
    """A model class is called with its `Route`. A nested `Options` struct declares config keys of its own."""

    async def complete(self, request: Request, emit: Emit) -> Completion:
        """One attempt, with no retries. It raises `ModelError`."""


def route(config: Config, name: str, secrets: Secrets) -> Route:
    """A URL of the user's gets only the keys that were named for it."""
    model = config.model
    prefix, _, rest = name.partition("/")
    names: tuple[str, ...] = ()
    if model.base_url:
        base_url, names = model.base_url, ("RUNTIME_API_KEY",)
    elif provider := config.providers.get(prefix):
        if not rest and "default" not in provider.models:
            raise InputError(f"providers.{prefix} has no default model. Name one: -m {prefix}/MODEL")
        name, base_url = provider.models.get(rest or "default", rest), provider.base_url
        names = (provider.api_key_env,) if isinstance(provider.api_key_env, str) else provider.api_key_env
    else:
        base_url = ""
    if base_url and not _is_url(base_url):
        raise InputError(f"The base URL {base_url!r} should look like http://127.0.0.1:8080/v1.")
    keys = tuple(key for key in map(secrets.key, names) if key)
    return Route(model.model_class or ("direct" if base_url else "litellm"), name, model, base_url, names, keys)


def _is_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
