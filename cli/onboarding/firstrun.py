"""Finds a model for someone who has named none: from a key that they already have, or by asking."""

import getpass
import os
import re
import sys
from typing import NamedTuple

import typer

from runtime.adapters import folders
from runtime.adapters.secrets import keys
from runtime.app.config.layers import Layer, nested
from runtime.cli.text import say, write
from runtime.errors import InputError
from runtime.schemas.config import Config

LOCAL_URL = "http://127.0.0.1:8080/v1"
MODEL_QUESTION = "The model's name on that server"


class KnownProvider(NamedTuple):
    """A hosted provider that setup offers, with its key's variable and its default model."""

    name: str
    key: str
    model: str


PROVIDERS = (
    KnownProvider("Anthropic", "ANTHROPIC_API_KEY", "anthropic/claude-sonnet-5-6"),
    KnownProvider("OpenAI", "OPENAI_API_KEY", "openai/gpt-6.2-sol"),
    KnownProvider("Google", "GEMINI_API_KEY", "gemini/gemini-pro-latest"),
    KnownProvider("DeepSeek", "DEEPSEEK_API_KEY", "deepseek/deepseek-v4-pro"),
    KnownProvider("Mistral", "MISTRAL_API_KEY", "mistral/mistral-large-latest"),
    KnownProvider("xAI", "XAI_API_KEY", "xai/grok-4.7"),
    KnownProvider("OpenRouter", "OPENROUTER_API_KEY", "openrouter/anthropic/claude-sonnet-5.5"),
)


def from_key() -> tuple[Layer, str] | None:
    """Returns a layer with the model of the first provider whose key is available, and a notice of that."""
    known = keys.Secrets()
    for provider in PROVIDERS:
        if known.key(provider.key):
            notice = f"Found {provider.key}, so the model is {provider.model}. To choose: runtime config setup"
            return Layer(provider.key, nested("model.model_name", provider.model)), notice
    return None


def key_sources(config: Config) -> dict[str, str]:
    """Maps the name of each available API key to where it comes from."""
    known = keys.Secrets(config)
    saved = dict.fromkeys(keys.saved_keys(), str(keys.key_file()))
    return saved | {name: "the environment" for name, value in os.environ.items() if value.strip() and known.key(name)}


def set_up() -> None:
    """Asks for a provider, a model and a key, and saves them.

    Nothing is saved before the last answer. Choosing the tour ends the program.
    """
    from runtime.app.config import edit

    options = [*(provider.name for provider in PROVIDERS), "A local server, or any Chat Completions URL"]
    options.append("The tour, which needs no key")
    say("Which model should do the work?\n")
    say("".join(f"  {number}  {option}\n" for number, option in enumerate(options, 1)))
    while (choice := ask("Number")) not in map(str, range(1, len(options) + 1)):
        say(f"Type a number from 1 to {len(options)}.")
    if int(choice) == len(options):
        from runtime.cli.onboarding.tour import tour

        tour()
        raise typer.Exit
    settings: dict[edit.Key, str | None] = {("model", "base_url"): None, ("model", "model_class"): None}
    if int(choice) <= len(PROVIDERS):
        _, key_name, model = PROVIDERS[int(choice) - 1]
        model = ask("Model", model)
        has_key = keys.Secrets().key(key_name)
        key = ask(f"{key_name} (Enter keeps the one you have)", "", True) if has_key else ask(key_name, secret=True)
    else:
        while not (url := ask("URL", LOCAL_URL)).startswith(("http://", "https://")):
            say(f"It should look like {LOCAL_URL}")
        name, key = _local_model(url)
        key_name, model = "LOCAL_API_KEY", f"local/{name}"
        # As a provider, its key goes to no other URL, and `-m` can still name any other model.
        settings["providers", "local", "base_url"] = url
        settings["providers", "local", "api_key_env"] = key_name if key else None
    edit.put(settings | {("model", "model_name"): model})
    say(f"Saved in {folders.user_config()}.")
    if key:
        edit.save_key(key_name, key)
        say(f"The key is in {keys.key_file()}, which only you can read.")


def _local_model(url: str) -> tuple[str, str]:
    """Asks for a model of the server's, and for its key. Some servers list their models only when given that."""
    from runtime.adapters.models.servers import listing

    if names := _listed(url, ""):
        say(listing(names))
    name = _among(names, ask(MODEL_QUESTION, names[0] if names else None))
    key = ask("Its key (Enter for none)", "", secret=True)
    return _among(_listed(url, key), name) if key and not names else name, key


def _among(names: list[str], name: str) -> str:
    """Asks again until the name is one that the server lists, or the user insists."""
    from runtime.adapters.models.servers import is_missing, listing

    while is_missing(name, names):
        say(f"The server does not list {name}. {listing(names, name)}")
        if name == (name := ask(MODEL_QUESTION, name)):
            break
    return name


def _listed(url: str, key: str) -> list[str]:
    """Returns the server's models. The questions block, and may be asked inside an event loop, so a thread asks."""
    from concurrent.futures import ThreadPoolExecutor

    import anyio

    from runtime.adapters.models.servers import model_names

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(anyio.run, model_names, url, key).result()


def ask(question: str, default: str | None = None, secret: bool = False) -> str:
    """Prompts for one line. With no default, it asks until it has an answer."""
    prompt = f"{question} [{default}]: " if default else f"{question}: "
    while True:
        try:
            answer = _read(prompt, secret).strip()
        except EOFError:
            raise InputError("The input ended, so nothing is saved.") from None
        if secret and not re.fullmatch(r"[!-~]*", answer):
            say("That is no key: a key is one word, in ASCII.")
        elif answer or default is not None:
            return answer or default or ""


def _read(prompt: str, secret: bool) -> str:
    if secret and sys.stdin.isatty():
        return getpass.getpass(prompt)
    write(sys.stderr, prompt)
    return input()
