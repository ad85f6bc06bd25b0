"""`final_result`: the tool that takes a run's answer, and checks it against a type or a JSON Schema."""

from functools import lru_cache
from typing import Any

import msgspec

from runtime.adapters.tools.context import Context, refuse_masks
from runtime.adapters.tools.shapes import MAX_PROBLEMS, Schema, Shape, shape_of
from runtime.adapters.tools.tool import Tool
from runtime.core.text import clip
from runtime.errors import InputError, ToolError
from runtime.schemas.actions import ANSWER_TOOL, Outcome, ToolSpec

DESCRIPTION = "Give your final answer, which ends your turn. It is the only way to finish."
WRAPPER = "result"
"""The one argument, where the answer is no object."""
COMBINATORS = frozenset({"anyOf", "oneOf", "allOf"})
"""Providers refuse these at the top of a tool's schema."""


def output_shape(output: Any) -> Shape:
    """Returns the shape of an output type, or of a JSON Schema that is given as a dict. It raises `InputError`."""
    try:
        if isinstance(output, dict):
            return schema_shape(msgspec.json.encode(output).decode())
        return shape_of(output, nulls=True)
    except (TypeError, NameError, ValueError) as error:
        raise InputError(f"Cannot use {getattr(output, '__name__', output)} as the output: {error}.") from None


@lru_cache(maxsize=16)
def schema_shape(text: str) -> Shape:
    """Returns the shape that a JSON Schema describes, or raises `InputError`. No reference is ever fetched."""
    import jsonschema
    import referencing

    try:
        schema = msgspec.json.decode(text, type=Schema)
        if not isinstance(schema.get("$schema", ""), str):
            raise ValueError("`$schema` must be a string")
        draft = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        draft.check_schema(schema)
        _require_local_references(schema, schema)
    except jsonschema.SchemaError as error:
        raise InputError(f"The output schema is not valid: {clip(error.message, 300)}, at {error.json_path}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"The output schema cannot be used: {error}.") from None
    validator = draft(schema, registry=referencing.Registry())

    def read(data: bytes) -> Any:
        value = msgspec.json.decode(data)
        errors = zip(validator.iter_errors(value), range(MAX_PROBLEMS), strict=False)
        if problems := [f"{clip(error.message, 300)} - at `{error.json_path}`" for error, _ in errors]:
            raise ValueError("; ".join(problems))
        return value

    return Shape(schema, read, converts=False)


def answer_tool(shape: Shape) -> Tool:
    """Returns the tool whose arguments are an answer of this shape. Its output is that answer, as JSON."""
    schema = {key: value for key, value in shape.schema.items() if key not in ("$schema", "$id")}
    wrapped = schema.get("type") != "object" or not COMBINATORS.isdisjoint(schema)
    if wrapped:
        schema = {"type": "object", "properties": {WRAPPER: _moved(schema)}, "required": [WRAPPER]}
    schema.setdefault("properties", {})

    async def call(context: Context, arguments: dict[str, Any]) -> Outcome:
        answer = msgspec.json.encode(arguments[WRAPPER] if wrapped else arguments)
        refuse_masks(answer.decode())
        try:
            shape.read(answer)
        except ValueError as error:
            raise ToolError(f"The answer does not fit: {error}. Call {ANSWER_TOOL} again.") from None
        return Outcome(answer.decode())

    return Tool(ToolSpec(ANSWER_TOOL, DESCRIPTION, schema, "read", converts=shape.converts), call)


def _moved(node: Any) -> Any:
    """Returns a schema whose references still hold once it is the wrapper's property."""
    if isinstance(node, list):
        return list(map(_moved, node))
    if not isinstance(node, dict):
        return node
    moved = {key: _moved(value) for key, value in node.items()}
    if isinstance(target := node.get("$ref"), str) and (target == "#" or target.startswith("#/")):
        moved["$ref"] = f"#/properties/{WRAPPER}{target[1:]}"
    return moved


def _require_local_references(node: Any, root: Schema) -> None:
    """Raises `ValueError` for a reference that leads nowhere, now and not when the model answers."""
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    if isinstance(node, dict) and isinstance(target := node.get("$ref"), str):
        try:
            Registry().resolver_with_root(DRAFT202012.create_resource(root)).lookup(target)
        except Unresolvable:
            raise ValueError(f"the reference {clip(target, 200)!r} leads to nothing inside it") from None
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        _require_local_references(child, root)
