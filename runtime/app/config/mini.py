"""Turns a stack of layers that holds the `mini` preset or a mini-swe-agent YAML file into plain settings."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from runtime.adapters import disk
from runtime.app.config.check import regex_problem
from runtime.app.config.layers import Layer, Tree
from runtime.app.config.sources import preset
from runtime.errors import InputError
from runtime.schemas.config import AgentConfig, EnvironmentConfig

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
VERSION_1 = {
    "action_observation_template": "observation_template",
    "timeout_template": "observation_template",
    "format_error_template": "format_error_template",
    "action_regex": "action_regex",
}
"""The agent's keys that became the model's."""
PLAIN_NEWLINES = r"""{% set output = dict(output, output=output.output.replace("\r\n", "\n").replace("\r", "\n")) %}"""
ACTION_REGEX = r"```mswea_bash_command\s*\n(.*?)\n```"
REQUESTY = {"base_url": "https://router.requesty.ai/v1", "api_key_env": "REQUESTY_API_KEY"}
NAMED = {"litellm_textbased", "litellm_response", "openrouter", "openrouter_textbased", "requesty"}
"""The classes that come down to a model's name and a dialect."""


class LayerStack:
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

    def forbid(self, name: str, key: str, why: str) -> None:
        """Refuses a key that is set, and removes one that is empty."""
        if self.get(name, key):
            self.refuse(name, key, why)
        self.take(name, key)

    def refuse(self, name: str, key: str, why: str) -> NoReturn:
        """Raises `InputError` for a key, naming its source."""
        sources = [layer.source for layer, table in self.tables(name) if key in table]
        raise InputError(f"{name}.{key} (from {sources[-1]}): {why}")


def short_name(name: str) -> str | None:
    """Returns a class's short name, or None if it has no counterpart here. Other packages' names stay as they are."""
    if name.startswith("minisweagent."):
        return SHORT_NAMES.get(name.rpartition(".")[2])
    return None if name in UNSUPPORTED else name


def translated(layers: list[Layer]) -> list[Layer]:
    """Returns the layers as plain settings, with the `mini` preset under all the others, wherever it was named."""
    base = preset("mini")
    stack = LayerStack([layer for layer in layers if layer != base])
    _task_and_output(stack)
    _agent(stack)
    _environment(stack)
    _model(stack)
    _observations(stack)
    return [base._replace(mini=False, implied=base not in layers), *stack.finished()]


def _task_and_output(stack: LayerStack) -> None:
    stack.forbid("run", "task", 'a config holds no task here. Give it as an argument: runtime start "TASK"')
    stack.forbid("agent", "output_path", "a config names no output here. Give it with -o FILE.")
    stack.forbid("run", "env_startup_command", "no command runs before the task here. Put it in the image.")
    for layer in stack.layers:
        if layer.values.get("run") == {}:
            del layer.values["run"]


def _agent(stack: LayerStack) -> None:
    instead = "Use default or interactive; policy.confirm and policy.exit take the place of a subclass."
    kind = stack.kind("agent", instead)
    for key, successor in VERSION_1.items():
        stack.forbid("agent", key, f"it is from version 1 of mini-swe-agent. Version 2 has model.{successor} for it.")
    if kind not in ("", "default", "interactive"):
        stack.refuse("agent", "agent_class", f"{kind} is not supported. {instead}")
    if kind == "default":  # it never asks, whatever the files say; a flag still can make it
        named = stack.holder("agent", "agent_class")
        for layer, table in stack.tables("agent"):
            if layer.mini or table is named:
                table.update(mode="yolo", confirm_exit=False)
    stack.take("agent", "agent_class")
    for layer, table in stack.tables("agent"):
        if "whitelist_actions" in table and isinstance(policy := layer.values.setdefault("policy", {}), dict):
            policy["allow_regex"] = _whitelist(stack, table["whitelist_actions"] or [])
            del table["whitelist_actions"]
    _read_numbers(stack, "agent", AgentConfig)


def _whitelist(stack: LayerStack, patterns: object) -> list[str]:
    """Returns the checked patterns. They are checked here so that an error names the key as it was written."""
    if not isinstance(patterns, list) or not all(isinstance(pattern, str) for pattern in patterns):
        stack.refuse("agent", "whitelist_actions", "it takes a list of regular expressions.")
    for pattern in patterns:
        if not pattern.strip():
            stack.refuse("agent", "whitelist_actions", "an empty pattern would allow everything. For that, use --yolo.")
        if problem := regex_problem(pattern):
            stack.refuse("agent", "whitelist_actions", problem)
    return patterns


def _environment(stack: LayerStack) -> None:
    kind = stack.kind("environment", "Choose another with --env, such as docker.")
    for layer, table in stack.tables("environment"):
        if layer.mini and kind in CONTAINERS and "cwd" in table:
            table["workdir"] = table.pop("cwd")
        if layer.mini and kind not in CONTAINERS and short_name(str(table.get("environment_class"))) in CONTAINERS:
            # A later layer has replaced the container, so its own keys go with it.
            for key in table.keys() - set(EnvironmentConfig.__struct_fields__):
                del table[key]
    if kind == "docker":
        stack.defaults["environment"] = {"interpreter": ["bash", "-lc"]}
    if kind in DEPLOYMENTS:
        given = {key: value for key in DEPLOYMENTS[kind] if (value := stack.take("environment", key)) is not None}
        extra = given.pop("deployment_extra_kwargs") if isinstance(given.get("deployment_extra_kwargs"), dict) else {}
        deployment = {"type": kind.removeprefix("swerex_"), **given, **extra}
        stack.holder("environment", "environment_class").update(environment_class="swerex", deployment=deployment)
    _read_numbers(stack, "environment", EnvironmentConfig)


def _read_numbers(stack: LayerStack, name: str, schema: type[msgspec.Struct]) -> None:
    """Converts numbers and booleans that are text: YAML reads `1e-2` so, and mini-swe-agent takes them in quotes."""
    for layer, table in stack.tables(name):
        for field in msgspec.structs.fields(schema):
            if layer.mini and field.name in table and isinstance(field.default, int | float):
                with suppress(msgspec.ValidationError):  # the config's own check says what is wrong
                    table[field.name] = msgspec.convert(table[field.name], field.type, strict=False)


def _observations(stack: LayerStack) -> None:
    """Makes a file's observation template normalise newlines, since mini-swe-agent reads output in text mode."""
    for layer, table in stack.tables("model"):
        if layer.mini and isinstance(table.get("observation_template"), str):
            table["observation_template"] = PLAIN_NEWLINES + table["observation_template"]


class RegistryEntry(msgspec.Struct):
    """A row of a litellm model registry."""

    input_cost_per_token: float | None = None
    output_cost_per_token: float | None = None
    max_input_tokens: int | None = None


def _model(stack: LayerStack) -> None:
    """Translates mini-swe-agent's model classes and their keys into a dialect, a model's name and prices."""
    kind = stack.kind("model", "Use litellm, or reach the gateway with --base-url or a [providers] table.")
    if kind in ("roulette", "interleaving"):
        kind = _mixture(stack, kind)
    _shared_keys(stack)
    if kind == "deterministic":
        _script(stack)
    if kind in NAMED:
        stack.holder("model", "model_class")["model_class"] = "litellm" if kind == "litellm_response" else ""
        _name(stack, kind)
    if kind.endswith("_textbased"):
        stack.defaults["model"] = {"dialect": "text", "action_regex": ACTION_REGEX}


def _name(stack: LayerStack, kind: str) -> None:
    gateway, _, api = kind.partition("_")
    if gateway == "litellm" and api != "response":
        return
    if not isinstance(stack.get("model", "model_name"), str):
        raise InputError(f"model.model_class {kind} needs model.model_name beside it. Name a model with -m.")

    def routed(name: str) -> str:
        if api != "response":
            return name if stack.get("model", "base_url") else f"{gateway}/{name}"
        provider, slash, rest = name.partition("/")
        return f"{provider}/responses/{rest.removeprefix('responses/')}" if slash else f"openai/responses/{name}"

    table = stack.holder("model", "model_name")
    table["model_name"] = routed(table["model_name"])
    others = stack.get("model", "alternatives")
    if isinstance(others, list | tuple) and all(isinstance(name, str) for name in others):  # or the check refuses it
        stack.holder("model", "alternatives")["alternatives"] = list(map(routed, others))
    if gateway == "requesty":
        stack.defaults["providers"] = {"requesty": REQUESTY}


def _mixture(stack: LayerStack, kind: str) -> str:
    """Translates models that take turns, and returns their class. Here they may differ only in name."""
    table, members = stack.holder("model", "model_class"), stack.get("model", "model_kwargs")
    if members is None:
        stack.refuse("model", "model_class", f"{kind} needs its models, as a list in model.model_kwargs.")
    if not (members and isinstance(members, list) and all(isinstance(m, dict) and "model_name" in m for m in members)):
        stack.refuse("model", "model_kwargs", f"for {kind} it takes a list of models, each with a model_name.")
    shared = [member | {"model_name": ""} for member in members]
    if any(settings != shared[0] for settings in shared):
        stack.refuse("model", "model_kwargs", "the models may differ only in model_name.")
    order = stack.get("model", "sequence") or list(range(len(members)))
    if not isinstance(order, list) or not all(type(at) is int and 0 <= at < len(members) for at in order):
        stack.refuse("model", "sequence", f"it takes a list of positions, from 0 to {len(members) - 1}.")
    for key in "model_class", "model_name", "model_kwargs", "sequence":
        stack.take("model", key)
    first, *others = (str(members[at]["model_name"]) for at in order)
    table |= shared[0]
    table |= {"model_name": first, "alternatives": others, "choose": "random" if kind == "roulette" else "alternate"}
    return stack.kind("model", "Use litellm.")


def _shared_keys(stack: LayerStack) -> None:
    stack.forbid("model", "multimodal_regex", "text is never turned into images here. Give them with --image.")
    for _, table in stack.tables("model"):
        if "set_cache_control" in table:
            table["cache_markers"] = table["set_cache_control"] is not None
    # Either way of tracking costs comes to the same here: an unknown price is said, and stops no run.
    for key, values in ("cost_tracking", ("default", "ignore_errors")), ("set_cache_control", ("default_end",)):
        if stack.get("model", key) not in (None, *values):
            stack.refuse("model", key, f"it takes: {', '.join(values)}.")
        stack.take("model", key)
    if path := stack.get("model", "litellm_model_registry"):
        table = stack.holder("model", "litellm_model_registry")
        table |= _from_registry(stack, Path(str(path)).expanduser()) | table
    stack.take("model", "litellm_model_registry")


def _from_registry(stack: LayerStack, path: Path) -> Tree:
    """Returns the prices and the context window that a registry file gives for the run's model."""
    name = str(stack.get("model", "model_name"))
    try:
        rows = msgspec.json.decode(disk.read_text(path), type=dict[str, Any])
        row = msgspec.convert(rows.get(name) or rows.get(name.partition("/")[2]) or {}, RegistryEntry)
    except (InputError, msgspec.DecodeError, RecursionError, ValueError) as error:
        stack.refuse("model", "litellm_model_registry", str(error))
    prices = {"input_price": row.input_cost_per_token, "output_price": row.output_cost_per_token}
    known: Tree = {key: round(price * 1e6, 9) for key, price in prices.items() if price is not None}
    return known | ({"context_window": row.max_input_tokens} if row.max_input_tokens else {})


class ScriptedAction(msgspec.Struct):
    """A command in a scripted reply."""

    command: str
    tool_call_id: str = ""


class ScriptedExtra(msgspec.Struct):
    """The commands and the cost of a scripted reply."""

    actions: list[ScriptedAction] = []
    cost: float = 0.0


class Scripted(msgspec.Struct):
    """A reply of mini-swe-agent's deterministic model."""

    content: str | None = None
    extra: ScriptedExtra = msgspec.field(default_factory=ScriptedExtra)


def _script(stack: LayerStack) -> None:
    for layer, table in stack.tables("model"):
        if layer.mini and isinstance(table.get("outputs"), list):
            try:
                table["outputs"] = [_output(output) for output in table["outputs"]]
            except msgspec.ValidationError as error:
                stack.refuse("model", "outputs", f"{error}.")


def _output(output: Any) -> Any:
    """Converts a reply as mini-swe-agent scripts it. Anything else is taken to be in our own form."""
    if not (isinstance(output, dict) and output.keys() & {"role", "content", "extra"}):
        return output
    message = msgspec.convert(output, Scripted)
    calls = [
        {"name": "bash", "arguments": {"command": action.command}, "id": action.tool_call_id}
        for action in message.extra.actions
    ]
    return {"text": message.content or "", "calls": calls, "cost": message.extra.cost}
