"""mini-swe-agent's model classes and their keys, as a dialect, a model's name and prices."""

from pathlib import Path
from typing import Any

import msgspec

from runtime.adapters import disk
from runtime.app.config.layers import Tree
from runtime.app.config.mini.stack import Stack
from runtime.errors import InputError

ACTION_REGEX = r"```mswea_bash_command\s*\n(.*?)\n```"
REQUESTY = {"base_url": "https://router.requesty.ai/v1", "api_key_env": "REQUESTY_API_KEY"}
NAMED = {"litellm_textbased", "litellm_response", "openrouter", "openrouter_textbased", "requesty"}
"""The classes that come down to a model's name and a dialect."""


class Listed(msgspec.Struct):
    """A row of a litellm model registry."""

    input_cost_per_token: float | None = None
    output_cost_per_token: float | None = None
    max_input_tokens: int | None = None


def translate_model(stack: Stack) -> None:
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


def _name(stack: Stack, kind: str) -> None:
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


def _mixture(stack: Stack, kind: str) -> str:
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


def _shared_keys(stack: Stack) -> None:
    if stack.get("model", "multimodal_regex"):
        stack.refuse("model", "multimodal_regex", "text is never turned into images here. Give them with --image.")
    for _, table in stack.tables("model"):
        if "set_cache_control" in table:
            table["cache_markers"] = table["set_cache_control"] is not None
    # Either way of tracking costs comes to the same here: an unknown price is said, and stops no run.
    for key, values in ("cost_tracking", ("default", "ignore_errors")), ("set_cache_control", ("default_end",)):
        if stack.get("model", key) not in (None, *values):
            stack.refuse("model", key, f"it takes: {', '.join(values)}.")
        stack.take("model", key)
    stack.take("model", "multimodal_regex")
    if path := stack.get("model", "litellm_model_registry"):
        table = stack.holder("model", "litellm_model_registry")
        table |= _listed(stack, Path(str(path)).expanduser()) | table
    stack.take("model", "litellm_model_registry")


def _listed(stack: Stack, path: Path) -> Tree:
    """Returns the prices and the context window that a registry file gives for the run's model."""
    name = str(stack.get("model", "model_name"))
    try:
        rows = msgspec.json.decode(disk.read_text(path), type=dict[str, Any])
        row = msgspec.convert(rows.get(name) or rows.get(name.partition("/")[2]) or {}, Listed)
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


def _script(stack: Stack) -> None:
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
