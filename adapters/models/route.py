"""Resolves a model's name to where its requests go, and with which keys."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from dataclasses import replace as replaced
from itertools import count, takewhile
from typing import Any, Protocol
from urllib.parse import urlsplit

from msgspec.structs import replace

from runtime.adapters.models import table
from runtime.adapters.models.providers import DIRECT
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.secrets.settings import MASK, masked_settings
from runtime.engine.ports import Emit
from runtime.errors import InputError
from runtime.schemas.config import Config, ModelConfig
from runtime.schemas.messages import Completion, Request

KEY_NAMES = {
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    "bedrock": ("AWS_BEARER_TOKEN_BEDROCK",),
    "cohere_chat": ("COHERE_API_KEY",),
    "fireworks_ai": ("FIREWORKS_AI_API_KEY", "FIREWORKS_API_KEY"),
    "gemini": ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    "ollama_chat": ("OLLAMA_API_KEY",),
    "openrouter": ("OPENROUTER_API_KEY", "OR_API_KEY"),
    "perplexity": ("PERPLEXITYAI_API_KEY", "PERPLEXITY_API_KEY"),
    "together_ai": ("TOGETHERAI_API_KEY", "TOGETHER_API_KEY", "TOGETHER_AI_API_KEY"),
}
"""For the providers whose key is not simply PROVIDER_API_KEY. The first name that is set counts."""
ADDRESS = "api_key", "api_base", "base_url", "custom_llm_provider"
"""What in `model_kwargs` gives way to a base URL."""
HEADERS = "extra_headers", "default_headers", "headers"
DIRECT_CLASSES = "direct", "messages", "responses"
NEED_A_KEY = *DIRECT, "gemini"
IDENTITY_TOKENS = "_IDENTITY_TOKEN", "_IDENTITY_TOKEN_FILE"
"""Credentials that litellm exchanges for a key."""
FIRST_WORDS = {"claude": "anthropic", "gpt": "openai"}
LOCAL_URLS = {"ollama": "http://localhost:11434", "ollama_chat": "http://localhost:11434"}
LOCAL_PROVIDERS = *LOCAL_URLS, "hosted_vllm", "lm_studio", "llamafile"


@dataclass(frozen=True)
class Route:
    """Where one model's requests go, and with which settings and keys."""

    model_class: str
    name: str
    """The name that is sent."""
    config: ModelConfig
    base_url: str = ""
    key_names: tuple[str, ...] = ()
    """Where each key was found; with no key, where one would be."""
    keys: tuple[str, ...] = field(default=(), repr=False)
    provider: str = ""
    """litellm's name for it, or that of its `[providers]` table."""
    row: dict[str, Any] = field(default_factory=dict, repr=False)
    """What litellm's table says of the model."""
    hosted_url: str = ""
    """Where a provider of the `DIRECT` table is reached, if there is no base URL."""
    server: str = ""
    """The address, if the user chose it. Such a server may list its models, tell its window, and cut a prompt."""

    @property
    def served_name(self) -> str:
        """The name that the server knows the model by."""
        return self.name.removeprefix(f"{self.provider}/") if self.model_class == "litellm" else self.name


class Model(Protocol):
    """The protocol of a model class, which is called with its `Route`.

    A nested `Options` struct declares config keys of its own.
    """

    async def complete(self, request: Request, emit: Emit) -> Completion:
        """Makes one attempt, with no retries. It raises `ModelError`."""


def route(config: Config, name: str, secrets: Secrets) -> Route:
    """Returns the route for a model's name, or raises `InputError`.

    A URL of the user's gets only the keys that were named for it.
    """
    model = config.model
    provider, _, rest = name.partition("/")
    if model.base_url:
        base_url, provider, row = model.base_url, "", table.row(name)
        names = _with_spares(["RUNTIME_API_KEY"], secrets)
    elif own := config.providers.get(provider):
        if not rest and "default" not in own.models:
            raise InputError(f"providers.{provider} has no default model. Name one: -m {provider}/MODEL")
        name, base_url = own.models.get(rest or "default", rest), own.base_url
        row = table.row(f"{provider}/{name}") or table.row(name)
        names = (own.api_key_env,) if isinstance(own.api_key_env, str) else own.api_key_env
    else:
        base_url, provider = "", _provider(name, model)
        row = {} if name == model.model_class else table.row(name)
        names = _with_spares(_key_names(provider), secrets) if provider else ()
    if (base_url or provider in config.providers) and not _is_url(base_url):
        raise InputError(f"The base URL {masked_settings(base_url)!r} should look like http://127.0.0.1:8080/v1.")

    kwargs = model.model_kwargs
    keys = {name: key for name in names if (key := secrets.key(name))}
    if not model.base_url and provider != _main_provider(config):
        kwargs = {key: value for key, value in kwargs.items() if not _is_private(key, value)}
    if base_url:
        kwargs = {key: value for key, value in kwargs.items() if key not in ADDRESS}
    if kwargs.get("api_key"):
        keys = {"model.model_kwargs.api_key": str(kwargs["api_key"])}
    model = replace(model, model_kwargs=kwargs)
    model_class = model.model_class or ("direct" if base_url else "litellm")
    names, values = tuple(keys) or names, tuple(keys.values())
    found = Route(model_class, name, model, base_url, names, values, provider, row, server=base_url)
    return found if base_url or model_class == "deterministic" else _hosted(found)


def _hosted(found: Route) -> Route:
    """Completes the route of a provider's model: its address, its price if it is not listed, and its transport."""
    provider, kwargs, asked = found.provider, found.config.model_kwargs, found.config.model_class
    variables = (os.environ.get(f"{provider.upper()}_{suffix}") for suffix in _url_variables(provider))
    url = str(next(filter(None, (kwargs.get("api_base"), kwargs.get("base_url"), *variables)), ""))
    name = found.name.removeprefix(f"{provider}/")
    row = found.row or table.row(f"{provider}/{name}")
    if provider and not row and provider not in LOCAL_PROVIDERS and not name.endswith(":free"):
        row = _unlisted(provider, name, any_family=provider in NEED_A_KEY and not url)
    # `openai/NAME` with an address is also how litellm names any other model on a Chat Completions server.
    foreign = provider == "openai" and bool(url) and not name.startswith("responses/") and not _is_openais(name, row)
    local = foreign or provider in LOCAL_PROVIDERS or (url and not row)
    server = url or LOCAL_URLS.get(provider, "") if local else ""
    found = replaced(found, row={} if foreign else row, server=server if _is_url(server) else "")

    federated = not found.keys and any(provider.upper() + suffix in os.environ for suffix in IDENTITY_TOKENS)
    if asked not in ("", *DIRECT_CLASSES) or (not asked and (provider not in DIRECT or federated)):
        return found
    if provider not in DIRECT:
        raise InputError(f"The direct transport needs an address for {found.name}: --base-url http://127.0.0.1:8080/v1")
    if url and not _is_url(url):
        raise InputError(
            f"The address {masked_settings(url)!r} for {provider} should look like {DIRECT[provider].url}."
        )
    model_class = "direct" if foreign else DIRECT[provider].model_class
    if name.startswith("responses/"):
        model_class, name = "responses", name.removeprefix("responses/")
    return replaced(found, model_class=asked or model_class, name=name, hosted_url=url or DIRECT[provider].url)


def _unlisted(provider: str, name: str, any_family: bool) -> table.Row:
    """Returns the best row for a hosted model that has none. OpenRouter charges what a model's maker does.

    Without `any_family`, a name like no other gets none: a cloud's deployment or a gateway's model may be anything.
    """
    if provider == "openrouter":
        maker = name.partition("/")[0]
        if row := table.row(name) or table.row(name.replace(".", "-")) or table.relative(maker, name, any_family):
            return row
    return table.relative(provider, name, any_family)


def _url_variables(provider: str) -> tuple[str, str]:
    return ("BASE_URL", "API_BASE") if provider == "openai" else ("API_BASE", "BASE_URL")


def _is_openais(name: str, row: table.Row) -> bool:
    return bool(row) and "/" not in name and "oss" not in name


def is_keyless(found: Route) -> bool:
    """Returns whether a provider that takes a key has no credentials at all."""
    others = (found.provider.upper() + suffix in os.environ for suffix in IDENTITY_TOKENS)
    return found.provider in NEED_A_KEY and not found.keys and not any(others)


def lacks_key(found: Route) -> bool:
    """Returns whether a route needs a key and has none. An address in the settings may need none."""
    return not (found.base_url or "api_base" in found.config.model_kwargs) and is_keyless(found)


def kwargs_after_switch(model: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    """Returns the `model_kwargs` of a `[model]` table that still hold when the table `above` names another model.

    It raises `InputError` if another provider's key would go to an address that was set for this one.
    """
    kwargs: dict[str, Any] = model["model_kwargs"]
    shared = {key: value for key, value in kwargs.items() if not _is_private(key, value)}
    if shared == kwargs or not model["model_name"] or model.get("base_url") or "custom_llm_provider" in kwargs:
        return kwargs
    old, new = (_provider(table["model_name"], ModelConfig()) or table["model_name"] for table in (model, above))
    if old == new or not (address := next((key for key in ("api_base", "base_url") if kwargs.get(key)), "")):
        return kwargs if old == new else shared
    given = above.get("model_kwargs")
    settled = kwargs.get("api_key") or above.get("base_url") or (isinstance(given, dict) and given.keys() & {*ADDRESS})
    if not settled and any(map(Secrets().key, _key_names(new))):
        raise InputError(
            f"model.model_kwargs.{address} was set for {model['model_name']}, and would now be sent your key for {new}."
            f" If that is right, give it again with -c. If not: -c model.model_kwargs.{address}=null"
        )
    return kwargs


def _key_names(provider: str) -> Iterable[str]:
    return KEY_NAMES.get(provider, [f"{provider.upper()}_API_KEY"])


def _is_private(key: str, value: Any) -> bool:
    """Returns whether an entry of `model_kwargs` is meant for one provider alone.

    A header of any name may hold a key.
    """
    return key in (*ADDRESS, *HEADERS) or masked_settings(value, key) != value


def _main_provider(config: Config) -> str:
    name = config.model.model_name
    prefix = name.partition("/")[0]
    return prefix if prefix in config.providers else _provider(name, config.model)


def _provider(name: str, model: ModelConfig) -> str:
    if name == model.model_name and (named := model.model_kwargs.get("custom_llm_provider")):
        return str(named)
    if "/" in name:
        return name.partition("/")[0]
    if name == model.model_class:
        return ""
    return table.provider_of(table.row(name)) or FIRST_WORDS.get(name.partition("-")[0], "")


def _with_spares(names: Iterable[str], secrets: Secrets) -> tuple[str, ...]:
    """Returns NAME, and then NAME_2, NAME_3 and so on while they are set."""
    name = max(names, key=lambda name: bool(secrets.key(name)))
    spares: Iterator[str] = (f"{name}_{number}" for number in count(2))
    return name, *takewhile(secrets.key, spares)


def _is_url(text: str) -> bool:
    try:
        parts = urlsplit(MASK.sub("masked", text))  # logged settings are routed too, for their prices
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and text.isprintable()
    except ValueError:
        return False
