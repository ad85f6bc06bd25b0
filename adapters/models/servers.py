"""Asks a server of the user's which models it has, and how large a window it really gives one."""

from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import anyio
import httpx2

from runtime.adapters.network.clients import http_client

ASK_SECONDS = 2.0
MODELS_SHOWN = 20
LARGEST_WINDOW = 10**9
HOW_TO_RAISE = {
    "Ollama": "start it with OLLAMA_CONTEXT_LENGTH=32768",
    "llama.cpp": "start it with -c 32768",
    "vLLM": "start it with --max-model-len 32768",
    "LM Studio": "load the model with a larger context length",
    "": "give the server a larger context length (Ollama: OLLAMA_CONTEXT_LENGTH; llama.cpp: -c)",
}


class Window(NamedTuple):
    """A model's context window, and the kind of server that told it. It is 0 if none did."""

    tokens: int = 0
    server: str = ""


async def model_names(url: str, key: str | None) -> list[str]:
    """Returns the models that a server lists, which is none if it cannot say."""
    (listed,) = await _ask(url, key, f"{_api(url)}/models")
    return [str(model["id"]) for model in _entries(listed, "data") if str(model.get("id", "\n")).isprintable()]


def is_missing(name: str, names: list[str]) -> bool:
    """Returns whether a server that lists these models lacks that one."""
    return bool(names) and not {name, f"{name}:latest"} & {*names}


def listing(names: list[str], typed: str = "") -> str:
    """Names the model that may have been meant, or else those that a server has."""
    from difflib import get_close_matches

    if close := get_close_matches(typed, names, 1):
        return f"Did you mean {close[0]}?"
    return f"The server has: {', '.join(names[:MODELS_SHOWN])}{', ...' if names[MODELS_SHOWN:] else '.'}"


async def window(url: str, key: str | None, name: str) -> Window:
    """Returns the window that a model is loaded with, which is often far less than it was trained for."""
    root = _api(url).removesuffix("/v1")
    paths = f"{root}/api/ps", f"{root}/props", f"{root}/api/v0/models", f"{_api(url)}/models"
    running, properties, studio, listed = await _ask(url, key, *paths)
    settings = properties.get("default_generation_settings")
    told = {
        "Ollama": _model(running, "models", name).get("context_length"),
        "llama.cpp": settings.get("n_ctx") if isinstance(settings, dict) else None,
        "LM Studio": _model(studio, "data", name).get("loaded_context_length"),
        "vLLM": _model(listed, "data", name).get("max_model_len"),
    }
    found = (Window(size, server) for server, size in told.items() if type(size) is int and 0 < size < LARGEST_WINDOW)
    return next(found, Window())


def _api(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/').removesuffix('/chat/completions')}"


async def _ask(url: str, key: str | None, *addresses: str) -> list[dict[str, Any]]:
    """Returns the JSON object at each address, or an empty one. Each kind of server has only some of them."""
    answers: list[dict[str, Any]] = [{} for _ in addresses]

    async def get(at: int) -> None:
        with suppress(Exception):  # whatever goes wrong here, the request for a reply reports better
            response = await client.get(addresses[at], headers={"authorization": f"Bearer {key}"} if key else {})
            answers[at] = dict(response.raise_for_status().json())

    with anyio.move_on_after(ASK_SECONDS), suppress(ValueError, httpx2.InvalidURL):
        async with http_client(url) as client, anyio.create_task_group() as group:
            for at in range(len(addresses)):
                group.start_soon(get, at)
    return answers


def _entries(answer: dict[str, Any], key: str) -> list[dict[str, Any]]:
    entries = answer.get(key)
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


def _model(answer: dict[str, Any], key: str, name: str) -> dict[str, Any]:
    names = name, f"{name}:latest"
    entries = _entries(answer, key)
    return next((entry for entry in entries if any(entry.get(field) in names for field in ("id", "name", "model"))), {})
