"""Turns merged layers into a `Config`, or says which source is wrong and how."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import product
from pathlib import PurePath
from typing import Any, get_args, get_origin

import msgspec
from msgspec.structs import replace

from runtime.adapters import registry
from runtime.adapters.environments import ENVIRONMENTS
from runtime.adapters.environments.protocol import Environment
from runtime.adapters.models import MODELS
from runtime.adapters.models.route import Model
from runtime.app.config.layers import ADDITIVE, Layer, Tree, merged, source_of
from runtime.core.hosts import parse_entry
from runtime.errors import InputError
from runtime.schemas.config import Config
from runtime.schemas.hooks import HookEvent, HookGroup

PLUGGABLE = {"model": (MODELS, Model), "environment": (ENVIRONMENTS, Environment)}
"""The tables whose class declares keys of its own."""
QUOTED = re.compile(r"""'[^']*'|"[^"]*"|\\.""")
NO_COMMAND = re.compile(r"[|&;<>]|^\w+\(")
"""A rule such as `curl * | sh` or `Bash(rm:*)` would never match."""
PASTED = re.compile(r"^\s*[`\u2018\u201c]|(?<!\S)[\u2013\u2014]+[a-z]|[\xad\u200b\u2060\ufeff]")
"""Nor would one with what copying from a page leaves: its quotes, a long dash in an option, an invisible character."""


def checked(layers: Sequence[Layer]) -> Config:
    """Merges the layers into a `Config`, or raises `InputError` naming the wrong key and its source."""
    check_shapes(layers)
    tree = merged(layers)
    for table in PLUGGABLE:
        if table in tree:
            tree[table] = _gather_options(table, tree[table], layers)
    if "agents" in tree:
        tree["agents"] = {name: _nest_subagent_keys(values) for name, values in tree["agents"].items()}
    config: Config = _convert(tree, Config, "", layers)
    _check_patterns(config, layers)
    _check_rules(config, layers)
    _check_hosts(config, layers)
    return _with_checked_hooks(config, layers) if config.hooks else config


def flattened(tree: Tree) -> Tree:
    """Returns a config as a file would hold it, with each class's options directly in its table."""
    flat = dict(tree)
    for table in PLUGGABLE:
        flat[table] = {key: value for key, value in tree[table].items() if key != "options"} | tree[table]["options"]
    return flat


def takes_text(key: str) -> bool:
    """Returns whether the setting with this dotted key is a string."""
    return _type_at(Config, key) is str


def regex_problem(pattern: str) -> str:
    """Returns why a pattern does not compile, or an empty string."""
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        return f"{pattern!r} is no regex: {error}."
    return ""


def rule_problem(rule: str) -> str:
    """Returns why a rule can match nothing, or an empty string."""
    bare = QUOTED.sub("", rule)
    if pasted := PASTED.search(bare):
        return f"It has {pasted[0].strip()!a}, as pasted text often does. Type it again, or put that word in quotes."
    if NO_COMMAND.search(bare):
        return (
            'A rule holds the words of one command, such as "git push *".'
            " Put a word in quotes if | & ; < or > is part of it."
        )
    return ""


def hook_problem(event: str, group: HookGroup) -> str:
    """Returns why hooks cannot be set for this event and matcher, or an empty string."""
    if event not in get_args(HookEvent):
        return f"there is no such event here. They are {', '.join(get_args(HookEvent))}."
    return "" if group.matcher == "*" else regex_problem(group.matcher)


def check_shapes(layers: Sequence[Layer]) -> None:
    """Raises `InputError` if a layer has a plain value in place of a table or a list of rules.

    A later layer could hide this mistake, which would have wiped out all that the earlier ones set there.
    """
    for layer, (table, schema) in product(layers, _fields(Config).items()):
        if not isinstance(layer.values.get(table, {}), dict):
            example = {"model": "model_name"}.get(table) or next(iter(_fields(schema)), "NAME")
            raise InputError(f"{table} (from {layer.source}) must be a table, with keys such as {table}.{example}.")
    for layer, (table, key) in product(layers, ADDITIVE):
        if not isinstance(layer.values.get(table, {}).get(key, ()), list | tuple):
            raise InputError(f'{table}.{key} (from {layer.source}) must be an array, such as ["git push *"].')


def _nest_subagent_keys(subagent: Any) -> Any:
    """Moves each agent or model setting that stands in a subagent's own table to where it belongs."""
    if not isinstance(subagent, dict):
        return subagent
    values = dict(subagent)
    if isinstance(values.get("model"), str):
        values["model"] = {"model_name": values["model"]}
    for table in "agent", "model":
        moved = {key: values.pop(key) for key in subagent if key in _fields(_fields(Config)[table])}
        if moved and isinstance(values.setdefault(table, {}), dict):
            values[table] = values[table] | moved
    return values


def _gather_options(table: str, values: Tree, layers: Sequence[Layer]) -> Tree:
    shared = _fields(_fields(Config)[table]).keys() - {"options"}
    options = {key: value for key, value in values.items() if key not in shared}
    name = values.get(f"{table}_class")
    plugged = registry.load(name, table, *PLUGGABLE[table]) if name and isinstance(name, str) else None
    declared = getattr(plugged, "Options", None) or msgspec.defstruct("Options", [])
    # The keys of a class that a resumed run has left behind are no error of the user's.
    stale = {key for key in options if key not in _fields(declared) and source_of(f"{table}.{key}", layers) == "log"}
    options = {key: value for key, value in options.items() if key not in stale}
    _convert(options, declared, f"{table}.", layers, also=sorted(shared))
    return {key: value for key, value in values.items() if key in shared} | {"options": options}


def _convert(tree: Any, schema: type, prefix: str, layers: Sequence[Layer], also: Sequence[str] = ()) -> Any:
    _check_keys(tree, schema, prefix, layers, also)
    try:
        return msgspec.convert(msgspec.to_builtins(tree, enc_hook=_as_text), schema)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
        key = (prefix + place.strip("`.")).rstrip(".")
        source = source_of(re.sub(r"\[.*", "", key), layers)
        raise InputError(f"{key} (from {source}): {problem}.{_hint(schema, place.strip('`.'), problem)}") from None


def _as_text(value: object) -> str:
    """Converts a path to a string, since a program may give one for a setting. Other objects are refused."""
    if not isinstance(value, PurePath):
        raise InputError(
            f"A setting cannot be {value!r}: only text, numbers, booleans, lists and tables can be logged."
        )
    return str(value)


def _hint(schema: Any, key: str, problem: str) -> str:
    if "regex" in problem:
        return " A rule cannot be blank."
    if "enum" not in problem:
        return ""
    choices = get_args(_type_at(schema, key))
    return f" It takes: {', '.join(filter(None, choices))}." if choices else ""


def _type_at(schema: Any, key: str) -> Any:
    for name in key.split("."):
        schema = get_args(schema)[1] if get_origin(schema) is dict else _fields(schema).get(name)
    return schema


def _check_keys(tree: Any, schema: Any, prefix: str, layers: Sequence[Layer], also: Sequence[str] = ()) -> None:
    named_freely = get_origin(schema) is dict
    if not (isinstance(tree, dict) and (named_freely or _is_struct(schema))):
        return
    known = dict.fromkeys(tree, get_args(schema)[1]) if named_freely else _fields(schema)
    for key, value in tree.items():
        if key not in known:
            raise InputError(
                f"Unknown setting {prefix}{key} (from {source_of(prefix + key, layers)})."
                f" The nearest is {_nearest(prefix, key, [*known, *also])}."
            )
        if named_freely and known[key] is not Any:  # msgspec would not say which entry is the wrong one
            _convert(value, known[key], f"{prefix}{key}.", layers)
        else:
            _check_keys(value, known[key], f"{prefix}{key}.", layers)


def _nearest(prefix: str, key: str, siblings: list[str]) -> str:
    """Returns the real key nearest to an unknown one. The same key in another table beats any misspelling."""
    from difflib import get_close_matches

    misplaced = [f"{table}.{key}" for table, schema in _fields(Config).items() if key in _fields(schema)]
    return misplaced[0] if misplaced and key != "options" else prefix + get_close_matches(key, siblings, 1, 0)[0]


@cache
def _fields(schema: Any) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(schema)} if _is_struct(schema) else {}


def _is_struct(schema: Any) -> bool:
    return isinstance(schema, type) and issubclass(schema, msgspec.Struct)


def _check_patterns(config: Config, layers: Sequence[Layer]) -> None:
    patterns = {"model.action_regex": [config.model.action_regex], "policy.allow_regex": config.policy.allow_regex}
    for key, listed in patterns.items():
        for problem in filter(None, map(regex_problem, listed)):
            raise InputError(f"{key} (from {source_of(key, layers)}): {problem}")


def _with_checked_hooks(config: Config, layers: Sequence[Layer]) -> Config:
    """Returns the settings with each group of hooks once, and no event that has none."""
    hooks = {}
    for event, groups in config.hooks.items():
        for problem in filter(None, (hook_problem(event, group) for group in groups)):
            raise InputError(f"hooks.{event} (from {source_of(f'hooks.{event}', layers)}): {problem}")
        hooks[event] = tuple(group for at, group in enumerate(groups) if group.hooks and group not in groups[:at])
    return replace(config, hooks={event: groups for event, groups in hooks.items() if groups})


def _check_hosts(config: Config, layers: Sequence[Layer]) -> None:
    for entry in config.sandbox.allow_hosts:
        try:
            parse_entry(entry)
        except ValueError:
            raise InputError(
                f"sandbox.allow_hosts (from {source_of('sandbox.allow_hosts', layers)}): {entry!r} is no host. Write"
                " example.org, *.example.org, HOST:PORT, ADDRESS:PORT, [IPV6]:PORT or @registries."
            ) from None


def _check_rules(config: Config, layers: Sequence[Layer]) -> None:
    for key in "allow", "ask", "deny":
        for rule in getattr(config.policy, key):
            if problem := rule_problem(rule):
                source = next(each.source for each in layers if rule in each.values.get("policy", {}).get(key, ()))
                if source != "log":
                    raise InputError(f"policy.{key} (from {source}): {rule!r} can match nothing. {problem}")
