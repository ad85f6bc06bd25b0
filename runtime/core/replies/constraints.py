"""Checks the arguments of a program's tool against the rest of its schema, so that no policy sees what it refuses."""

import operator
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from runtime.core.replies.arguments import BadArgument, Schema, branch_for, takes_null
from runtime.core.text import clip

BOUNDS: dict[str, tuple[tuple[type, ...], Callable[[Any, Any], bool], str]] = {
    "exclusiveMinimum": ((int, float), operator.gt, "be more than {}"),
    "exclusiveMaximum": ((int, float), operator.lt, "be less than {}"),
    "minLength": ((str,), lambda value, least: len(value) >= least, "have at least {} characters"),
    "maxLength": ((str,), lambda value, most: len(value) <= most, "have at most {} characters"),
    "minItems": ((list,), lambda value, least: len(value) >= least, "have at least {} items"),
    "maxItems": ((list,), lambda value, most: len(value) <= most, "have at most {} items"),
    "pattern": ((str,), lambda value, pattern: bool(re.search(pattern, value)), "match {}"),
}
"""For each keyword: the types that it is about, its test, and what it asks for."""


def constrained(value: Any, schema: Any, name: str = "") -> Any:
    """Returns a converted value, with its default for each null that stands for one; or raises `BadArgument`."""
    if not isinstance(schema, dict):
        return value
    if value is None and not takes_null(schema):
        raise BadArgument(f"`{name}` cannot be null.")
    schema = branch_for(value, schema)
    for keyword, (kinds, holds, demand) in BOUNDS.items():
        with suppress(re.error):  # pydantic's patterns are not all Python's, and are then left to it
            if keyword in schema and type(value) in kinds and not holds(value, schema[keyword]):
                raise BadArgument(f"`{name}` must {demand.format(schema[keyword])}.")
    if isinstance(value, list):
        own = schema.get("prefixItems", ())
        return [
            constrained(item, own[at] if at < len(own) else schema.get("items"), name) for at, item in enumerate(value)
        ]
    return _fields(value, schema, f"{name}." if name else "") if isinstance(value, dict) else value


def _fields(value: dict[str, Any], schema: Schema, prefix: str) -> dict[str, Any]:
    properties, required = schema.get("properties", {}), schema.get("required", ())
    if missing := [key for key in required if key not in value]:
        raise BadArgument(f"`{prefix}{missing[0]}` is missing.")
    fields: dict[str, Any] = {}
    for key, item in value.items():
        if item is None and key in properties and key not in required:
            fields |= {key: properties[key]["default"]} if "default" in properties[key] else {}
        else:
            fields[key] = constrained(
                item, properties.get(key, schema.get("additionalProperties")), prefix + clip(key, 80)
            )
    return fields
