"""Converts a call's arguments to what its tool's schema asks for, where there is no doubt what the model meant."""

from contextlib import suppress
from typing import Any

import msgspec

from runtime.core.patch import too_deep
from runtime.core.text import clip

Schema = dict[str, Any]

MAX_DEPTH = 64
JSON_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,), "integer": (int,), "number": (int, float), "boolean": (bool,), "array": (list,),
    "object": (dict,), "null": (type(None),),
}  # fmt: skip
ALIASES = {
    "file_path": "path", "filePath": "path", "dir_path": "path", "file_text": "content",
    "old_string": "old", "oldString": "old", "old_str": "old",
    "new_string": "new", "newString": "new", "new_str": "new",
    "replace_all": "all", "replaceAll": "all",
    "cmd": "command", "workdir": "cwd", "run_in_background": "background",
    "glob": "include", "-i": "ignore_case", "-C": "context", "head_limit": "limit",
    "patchText": "patch", "input": "patch", "plan": "steps", "todos": "steps",
    "subagent_type": "agent", "prompt": "task",
}  # fmt: skip
"""Other agents' names for arguments. One applies only to a tool that has the second name, and not the first."""
HARMLESS = frozenset({
    "description", "explanation", "justification", "thought", "security_risk", "activeForm",
    "yield_time_ms", "max_output_tokens", "login", "-n",
})  # fmt: skip
"""Arguments that change nothing about what is done. They are dropped, unless the tool has one of that name."""


class BadArgument(Exception):
    """What is wrong with an argument, in words for the model."""


def converted(arguments: dict[str, Any], schema: Schema, fill: bool = True) -> dict[str, Any]:
    """Returns the arguments under the schema's names and types, or raises `BadArgument`. The tool checks the rest.

    Without `fill`, a nested object gets no default but its tag. That is for Python types, which apply their own:
    a schema's copy would pass through validators, and that of a secret is a row of stars.
    """
    properties, required = schema.get("properties", {}), schema.get("required", ())
    closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
    values: dict[str, Any] = {}
    for given, value in arguments.items():
        name = given
        if given not in properties and ALIASES.get(given) in (properties if closed else required):
            name = ALIASES[given]
        if name not in properties and closed:
            if name in HARMLESS or value is None:
                continue
            hint = f" Did you mean `{near}`?" if (near := nearest(name, list(properties))) else ""
            raise BadArgument(f"there is no argument {clip(name, 80)!r}.{hint}")
        if value is None and name not in required and name in properties and not takes_null(properties[name]):
            continue
        value = _value(value, properties.get(name), name, fill)
        if values.setdefault(name, value) != value:
            raise BadArgument(f"`{name}` is given twice, under two names.")
    if missing := [name for name in required if name not in values]:
        raise BadArgument(f"`{missing[0]}` is missing.")
    return values


def mismatch(arguments: dict[str, Any], schema: Schema) -> str:
    """Returns why the arguments do not fit the schema just as they are, or nothing if they do."""
    properties, required = schema.get("properties", {}), schema.get("required", ())
    if missing := [name for name in required if name not in arguments]:
        return f"`{missing[0]}` is missing"
    for name, value in arguments.items():
        if name not in properties and schema.get("additionalProperties") is False:
            return f"there is no argument {clip(name, 80)!r}; it takes {', '.join(properties) or 'none'}"
        wanted = properties[name].get("type") if isinstance(properties.get(name), dict) else None
        if isinstance(wanted, str) and not (value is None and name not in required) and not _is(value, wanted):
            return f"`{name}` must be of type {wanted}"
    return ""


def nearest(name: str, names: list[str]) -> str:
    """Returns the name that a wrong one most resembles, or nothing if none does."""
    from difflib import get_close_matches

    by_lower = {each.lower(): each for each in names}
    return next((by_lower[near] for near in get_close_matches(name[:80].lower(), by_lower, 1)), "")


def branch_for(value: Any, schema: Schema) -> Schema:
    """Returns the choice of a union that the value's type or tag singles out. With no such choice, it is the union."""
    choices = schema.get("anyOf", ())
    if not (choices and all(isinstance(choice, dict) and _types(choice) for choice in choices)):
        return schema
    fitting = [
        choice for choice in choices if any(_is(value, kind) for kind in _types(choice)) and _has_tags(value, choice)
    ]
    return fitting[0] if len(fitting) == 1 else schema


def _has_tags(value: Any, schema: Schema) -> bool:
    """Whether an object has the one value that the schema allows, in each field that allows only one."""
    fields = schema.get("properties", {}).items() if isinstance(value, dict) else ()
    tags = ((key, own["enum"]) for key, own in fields if isinstance(own, dict) and len(own.get("enum", ())) == 1)
    return all(value.get(key, only) == only for key, (only,) in tags)


def _value(value: Any, schema: object, name: str, fill: bool) -> Any:
    """Converts one value, and all that it holds."""
    if not isinstance(schema, dict):
        return value
    if (kinds := _types(schema)) and not any(_is(value, kind) for kind in kinds):
        value = _coerced(value, kinds, name)
    schema = branch_for(value, schema)
    if (choices := schema.get("enum")) and value not in choices:
        raise BadArgument(f"`{name}` must be one of {clip(msgspec.json.encode(choices).decode(), 400)}.")
    if type(value) in (int, float) and not schema.get("minimum", value) <= value <= schema.get("maximum", value):
        bound = "minimum" if value < schema.get("minimum", value) else "maximum"
        raise BadArgument(f"the {bound} of `{name}` is {schema[bound]}.")
    if isinstance(value, list) and "prefixItems" in schema:
        pairs = zip(value, schema["prefixItems"], strict=False)
        return [_inner(item, own, name, fill) for item, own in pairs] + value[len(schema["prefixItems"]) :]
    if isinstance(value, list):
        return [_inner(item, schema.get("items"), name, fill) for item in value]
    if isinstance(value, dict):
        fields = {key: own for key, own in schema.get("properties", {}).items() if isinstance(own, dict)}
        others = schema.get("additionalProperties")
        filled = {key: own for key, own in fields.items() if fill or len(own.get("enum", ())) == 1}
        defaults = {key: own["default"] for key, own in filled.items() if own.get("default") is not None}
        value = value | {key: default for key, default in defaults.items() if key not in value}
        return {
            key: _inner(item, fields.get(key, others), f"{name}.{clip(key, 80)}", fill) for key, item in value.items()
        }
    return value


def _inner(value: Any, schema: object, name: str, fill: bool) -> Any:
    """Converts a nested value. A null is left to the tool, since portable schemas do not say where one may stand."""
    return None if value is None else _value(value, schema, name, fill)


def _coerced(value: Any, kinds: list[str], name: str) -> Any:
    """Reads JSON that came in quotes, a whole number with a decimal point, and digits that lack their quotes."""
    if type(value) is int and "string" in kinds:
        return str(value)
    if isinstance(value, str):
        text = value.strip()
        with suppress(msgspec.DecodeError, RecursionError):
            value = msgspec.json.decode(text.lower() if text.lower() in ("true", "false") else text)
    if type(value) is float and "number" not in kinds and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    if value is None or too_deep(value, MAX_DEPTH) or not any(_is(value, kind) for kind in kinds):
        raise BadArgument(f"`{name}` must be of type {' or '.join(kinds)}.")
    return value


def _types(schema: Schema) -> list[str]:
    if "type" not in schema and "anyOf" in schema:
        each = [_types(choice) if isinstance(choice, dict) else [] for choice in schema["anyOf"]]
        return list(dict.fromkeys(kind for kinds in each for kind in kinds)) if all(each) else []
    kinds = schema.get("type") or []
    return [kinds] if isinstance(kinds, str) else list(kinds)


def _is(value: Any, kind: str) -> bool:
    return type(value) in JSON_TYPES.get(kind, (type(value),))


def takes_null(schema: object) -> bool:
    """Whether a schema allows null."""
    if not isinstance(schema, dict):
        return True
    if "anyOf" in schema:
        return any(map(takes_null, schema["anyOf"]))
    return "null" in (_types(schema) or ["null"])
