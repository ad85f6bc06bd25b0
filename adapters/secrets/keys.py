"""Finds API keys, and keeps them out of logs, child processes and messages."""

import os
import re
import time
import tomllib
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import msgspec

from runtime.adapters import disk, folders
from runtime.adapters.secrets import servers as mcp
from runtime.adapters.secrets.settings import MASK, URL_PASSWORD, mask_for, secrets_in
from runtime.adapters.secrets.tokens import saved_tokens
from runtime.adapters.secrets.workspace import WorkspaceSecrets
from runtime.adapters.tasks import Offloader
from runtime.errors import InputError
from runtime.schemas.config import Config

SHORTEST_MASKED = 16
"""Anything shorter is taken for a placeholder, such as `ollama`, which may well be a word in honest text."""
PROVIDER_KEY = re.compile(
    r"\w*_API_?KEY(_?\d+)?|ANTHROPIC_AUTH_TOKEN|AWS_BEARER_TOKEN_BEDROCK|AZURE_AD_TOKEN|AZURE_OPENAI_AD_TOKEN|"
    r"AWS_SECRET_ACCESS_KEY|AWS_SESSION_TOKEN|HF_TOKEN|REPLICATE_API_TOKEN|DATABRICKS_TOKEN|WATSONX_TOKEN|"
    r"RUNTIME_CLUSTER|PGPASSWORD"
)
CREDENTIAL = re.compile(r"(?i)(?:\w*_)?(?:TOKEN|SECRET|PASSWORD|PASSWD|PAT|(?:API|SECRET|ACCESS|PRIVATE)_?KEY)")
RANDOM = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z])\w[^\s\"'\\,:]*")
"""A value that is no path, word or number, and so is in no honest text."""
QUICK_SCAN_SECONDS = 0.001
FRESH_SECONDS = 0.25
"""Less than a model takes to answer, so it is the reads of one reply that share a look at the workspace."""


def key_file() -> Path:
    """Returns the path of `keys.toml`, beside the user's config."""
    return folders.user_config().with_name("keys.toml")


def saved_keys() -> dict[str, str]:
    """Returns the keys in `keys.toml`, by name."""
    if not key_file().exists():
        return {}
    try:
        return msgspec.convert(tomllib.loads(disk.read_text(key_file())), dict[str, str])
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(f'{key_file()} must hold lines like NAME = "key": {error}') from None


class Secrets:
    """The secrets of one process and config."""

    def __init__(self, config: Config | None = None, empty: bool = False) -> None:
        """If it starts `empty`, it knows no secret until `learn` is called."""
        self._environ = dict(os.environ)
        self._keys: dict[str, str] = {}
        self._offload = Offloader(QUICK_SCAN_SECONDS)
        self._masks: dict[bytes, bytes] = {}
        self._workspace: WorkspaceSecrets | None = None
        self._typed: set[str] = set()
        self._fresh_until = 0.0
        if not empty:
            self.learn(config or Config())

    def learn(self, config: Config, deep: bool = False, workspace: bool = True) -> None:
        """Takes in the keys that this config names or holds, and the secrets in its workspace's top folder.

        If `deep`, it takes those of every folder. A run with no `workspace` has no such secrets.
        """
        named = [provider.api_key_env for provider in config.providers.values()]
        names = {name for entry in named for name in ([entry] if isinstance(entry, str) else entry)}
        self._keys |= saved_keys() | {
            name: value.strip()
            for name, value in self._environ.items()
            if value.strip() and (name in names or PROVIDER_KEY.fullmatch(name))
        }
        values = [
            *_credentials(list(self._environ.items())),
            *mcp.secrets(config.mcp, self._environ | self._keys),
            *self._keys.items(),
            *saved_tokens(),
            *secrets_in(self._environ.get("RUNTIME_CLUSTER")),
            *secrets_in(msgspec.to_builtins(config) | {"mcp": {}}),
        ]
        self.add((name, value) for name, value in values if len(value) >= SHORTEST_MASKED)
        folder = config.environment.cwd if workspace else ""
        if folder and not (self._workspace and self._workspace.folder == folder):
            self._workspace, self._fresh_until = WorkspaceSecrets(folder), 0.0
        self._add_new(self._workspace.values(deep) if self._workspace else [])

    async def refresh(self, typed: object = "") -> None:
        """Takes in the secrets that lie anywhere in the workspace now. Those that it held before stay masked.

        A new one that is in what the model has just `typed` is no secret from it, and it must be able to type it again.
        """
        if self._workspace:
            found = await self._offload(partial(self._workspace.values, True))
            text = str(typed) if found else ""
            self._typed |= {value for _, value in found if value in text}
            self._add_new(found)
            self._fresh_until = time.monotonic() + FRESH_SECONDS

    @property
    def fresh(self) -> bool:
        """Whether the workspace was looked at a moment ago."""
        return time.monotonic() < self._fresh_until

    def _add_new(self, named: list[tuple[str, str]]) -> None:
        unknown = (pair for pair in reversed(named) if os.fsencode(pair[1]) not in self._masks)
        if new := [(name, value) for name, value in unknown if value not in self._typed]:
            self.add(new)

    def add(self, named: Iterable[tuple[str, str]]) -> None:
        """Masks these values too, each under its name."""
        self._masks |= {
            form: mask_for(name).encode()
            for name, value in named
            if not MASK.search(value)
            for form in (os.fsencode(value), msgspec.json.encode(os.fsencode(value).decode(errors="replace"))[1:-1])
        }
        self._any = re.compile(b"|".join(map(re.escape, sorted(self._masks, key=len, reverse=True))))

    def key(self, name: str) -> str | None:
        """Returns the key of this name, or None."""
        return self._keys.get(name)

    def mask(self, data: bytes) -> bytes:
        """Replaces each known secret with `[masked:NAME]`, in raw bytes and encoded JSON alike.

        Longer values go first, since one secret may contain another.
        """
        return self._any.sub(lambda found: self._masks[found[0]], data) if self.found_in(data) else data

    def mask_start(self, data: bytes) -> tuple[bytes, bytes]:
        """Masks as much of a stream as can be decided, and returns it with the rest, which may begin a secret."""
        cut = min((_partial_start(data, secret) for secret in self._masks), default=len(data))
        if cut < len(data) and self.found_in(data):
            cut = max([cut, *(found.end() for found in self._any.finditer(data) if found.start() < cut)])
        return self.mask(data[:cut]), data[cut:]

    def mask_text(self, text: str) -> str:
        """Replaces each known secret in a text with `[masked:NAME]`."""
        return self.mask(text.encode(errors="replace")).decode()

    def child_environ(self, forward: tuple[str, ...] = ()) -> dict[str, str]:
        """Returns the user's environment without keys, under any name, but for those that `forward` names."""
        keys = [key for key in self._keys.values() if len(key) >= SHORTEST_MASKED]
        return {name: key for name, key in self._keys.items() if name in forward} | {
            name: value
            for name, value in self._environ.items()
            if name in forward or not (name in self._keys or any(key in value for key in keys))
        }

    def found_in(self, data: bytes) -> bool:
        """Returns whether the data holds a known secret.

        It is many times quicker than the regular expression, and the answer is nearly always no.
        """
        return any(secret in data for secret in self._masks)


def _credentials(variables: list[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Yields the secrets of other programs among these variables.

    Commands keep them, since they need them, but their output does not.
    """
    for name, value in variables:
        found = [value] if CREDENTIAL.fullmatch(name) else URL_PASSWORD.findall(value)
        yield from ((name, secret) for secret in found if RANDOM.fullmatch(secret))


def _partial_start(data: bytes, secret: bytes) -> int:
    """Returns where the data ends in a beginning of the secret; if it does not, its length."""
    at = max(len(data) - len(secret), -1)
    while (at := data.find(secret[0], at + 1)) >= 0:
        if secret.startswith(data[at:]):
            return at
    return len(data)
