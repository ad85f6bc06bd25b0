"""Layers that are read together: a class named in one decides what a key means in another."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any, NoReturn

from runtime.app.config.layers import Layer, Tree
from runtime.errors import InputError

SHORT_NAMES = {
    "DefaultAgent": "default",
    "InteractiveAgent": "interactive",
    "LitellmModel": "litellm",
    "LitellmTextbasedModel": "litellm_textbased",
    "LitellmResponseModel": "litellm_response",
    "OpenRouterModel": "openrouter",
    "OpenRouterTextbasedModel": "openrouter_textbased",
    "RequestyModel": "requesty",
    "DeterministicModel": "deterministic",
    "DeterministicToolcallModel": "deterministic",
    "RouletteModel": "roulette",
    "InterleavingModel": "interleaving",
    "LocalEnvironment": "local",
    "DockerEnvironment": "docker",
    "SingularityEnvironment": "singularity",
    "BubblewrapEnvironment": "bubblewrap",
    "SwerexDockerEnvironment": "swerex_docker",
    "SwerexModalEnvironment": "swerex_modal",
}
UNSUPPORTED = {"openrouter_response", "portkey", "portkey_response", "contree"}
CONTAINERS = {"docker", "podman", "singularity", "apptainer", "swerex", "swerex_docker", "swerex_modal"}
"""Here `cwd` is a folder in the image."""
DEPLOYMENTS = {
    "swerex_docker": ("deployment_extra_kwargs",),
    "swerex_modal": (
        "startup_timeout",
        "runtime_timeout",
        "deployment_timeout",
        "install_pipx",
        "modal_sandbox_kwargs",
    ),
}
"""The keys that are handed on to SWE-ReX."""


class Stack:
    """An editable copy of layers that are read together: a class named in one decides what a key means in another.

    Each setting stays in its own layer, so an error still names its source.
    """

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.layers = [layer._replace(values={k: copy(v) for k, v in layer.values.items()}) for layer in layers]
        self.defaults: Tree = {}
        """What the classes that they name bring with them."""

    def finished(self) -> list[Layer]:
        """Returns the translated layers. A YAML key with no value counts as not set."""
        for layer in self.layers:
            for name, table in layer.values.items() if layer.mini else ():
                if isinstance(table, dict):
                    layer.values[name] = {key: value for key, value in table.items() if value is not None}
        return [Layer("default", self.defaults), *(layer._replace(mini=False) for layer in self.layers)]

    def tables(self, name: str) -> Iterator[tuple[Layer, Tree]]:
        """Yields each layer that has this table, with the table."""
        for layer in self.layers:
            if isinstance(table := layer.values.get(name), dict):
                yield layer, table

    def holder(self, name: str, key: str) -> Tree:
        """Returns the table whose value for this key wins, or an empty one."""
        return next((table for _, table in reversed(list(self.tables(name))) if key in table), {})

    def get(self, name: str, key: str) -> Any:
        """Returns the value that wins for this key, or None."""
        return self.holder(name, key).get(key)

    def take(self, name: str, key: str) -> Any:
        """Removes the key from every layer, and returns the value that won."""
        value = self.get(name, key)
        for _, table in self.tables(name):
            table.pop(key, None)
        return value

    def kind(self, name: str, instead: str) -> str:
        """Replaces a table's class with its short name, and returns that. `instead` is the advice if it has none."""
        key = f"{name}_class"
        given = self.get(name, key)
        if not given or not isinstance(given, str):
            return ""
        if (short := short_name(given)) is None:
            self.refuse(name, key, f"{given} is not supported. {instead}")
        self.holder(name, key)[key] = short
        return short

    def refuse(self, name: str, key: str, why: str) -> NoReturn:
        """Raises `InputError` for a key, naming its source."""
        sources = [layer.source for layer, table in self.tables(name) if key in table]
        raise InputError(f"{name}.{key} (from {sources[-1]}): {why}")


def short_name(name: str) -> str | None:
    """Returns a class's short name, or None if it has no counterpart here. Other packages' names stay as they are."""
    if name.startswith("minisweagent."):
        return SHORT_NAMES.get(name.rpartition(".")[2])
    return None if name in UNSUPPORTED else name
