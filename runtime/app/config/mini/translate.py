"""Turns a stack of layers that holds the `mini` preset or a mini-swe-agent YAML file into plain settings."""

from contextlib import suppress

import msgspec

from runtime.app.config.check import regex_problem
from runtime.app.config.layers import Layer
from runtime.app.config.mini.models import translate_model
from runtime.app.config.mini.stack import CONTAINERS, DEPLOYMENTS, Stack, short_name
from runtime.app.config.sources import preset
from runtime.schemas.config import AgentConfig, EnvironmentConfig

PLAIN_NEWLINES = r"""{% set output = dict(output, output=output.output.replace("\r\n", "\n").replace("\r", "\n")) %}"""


def translated(layers: list[Layer]) -> list[Layer]:
    """Returns the layers as plain settings, with the `mini` preset under all the others, wherever it was named."""
    ground = preset("mini")
    stack = Stack([layer for layer in layers if layer != ground])
    _task_and_output(stack)
    _agent(stack)
    _environment(stack)
    translate_model(stack)
    _observations(stack)
    return [ground._replace(mini=False, implied=ground not in layers), *stack.finished()]


def _task_and_output(stack: Stack) -> None:
    if stack.get("run", "task"):
        stack.refuse("run", "task", 'a config holds no task here. Give it as an argument: runtime start "TASK"')
    if stack.get("agent", "output_path"):
        stack.refuse("agent", "output_path", "a config names no output here. Give it with -o FILE.")
    stack.take("run", "task")
    stack.take("agent", "output_path")
    for layer in stack.layers:
        if layer.values.get("run") == {}:
            del layer.values["run"]


def _agent(stack: Stack) -> None:
    instead = "Use default or interactive; policy.confirm and policy.exit take the place of a subclass."
    kind = stack.kind("agent", instead)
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


def _whitelist(stack: Stack, patterns: object) -> list[str]:
    """Returns the checked patterns. They are checked here so that an error names the key as it was written."""
    if not isinstance(patterns, list) or not all(isinstance(pattern, str) for pattern in patterns):
        stack.refuse("agent", "whitelist_actions", "it takes a list of regular expressions.")
    for pattern in patterns:
        if not pattern.strip():
            stack.refuse("agent", "whitelist_actions", "an empty pattern would allow everything. For that, use --yolo.")
        if problem := regex_problem(pattern):
            stack.refuse("agent", "whitelist_actions", problem)
    return patterns


def _environment(stack: Stack) -> None:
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


def _read_numbers(stack: Stack, name: str, schema: type[msgspec.Struct]) -> None:
    """Converts numbers and booleans that are text: YAML reads `1e-2` so, and mini-swe-agent takes them in quotes."""
    for layer, table in stack.tables(name):
        for field in msgspec.structs.fields(schema):
            if layer.mini and field.name in table and isinstance(field.default, int | float):
                with suppress(msgspec.ValidationError):  # the config's own check says what is wrong
                    table[field.name] = msgspec.convert(table[field.name], field.type, strict=False)


def _observations(stack: Stack) -> None:
    """Makes a file's observation template normalise newlines, since mini-swe-agent reads output in text mode."""
    for layer, table in stack.tables("model"):
        if layer.mini and isinstance(table.get("observation_template"), str):
            table["observation_template"] = PLAIN_NEWLINES + table["observation_template"]
