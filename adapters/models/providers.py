"""The hosted providers that are reached without litellm."""

from typing import NamedTuple


class Provider(NamedTuple):
    """How one provider is reached. `PROVIDER_API_BASE` or `PROVIDER_BASE_URL` replaces its URL."""

    url: str
    model_class: str = "direct"
    quirks: tuple[str, ...] = ()
    """The rules that it is known to have, which then need not be learned."""
    renamed: dict[str, str | None] = {}
    """The parameters that it has another name for; or, with None, does not take."""


DIRECT = {
    "anthropic": Provider("https://api.anthropic.com/v1", "messages"),
    "openai": Provider("https://api.openai.com/v1", "responses"),
    "deepseek": Provider("https://api.deepseek.com", renamed={"max_completion_tokens": "max_tokens"}),
    "groq": Provider("https://api.groq.com/openai/v1"),
    "mistral": Provider(
        "https://api.mistral.ai/v1",
        quirks=("standard_fields",),
        renamed={"max_completion_tokens": "max_tokens", "seed": "random_seed", "stream_options": None},
    ),
    "openrouter": Provider("https://openrouter.ai/api/v1"),
    "xai": Provider("https://api.x.ai/v1"),
}
