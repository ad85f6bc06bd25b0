"""Turns a Python type into the JSON schema that a model is shown, and JSON into a checked value of that type."""

import dataclasses
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, get_args, get_type_hints

import msgspec

Schema = dict[str, Any]

ENUM_TYPES = {str: "string", int: "integer"}
NULL = {"type": "null"}
MAX_PROBLEMS = 5


class Shape(NamedTuple):
    """A type's schema, with the function that reads a value from its JSON or raises `ValueError`."""

    schema: Schema
    read: Callable[[bytes], Any]
    converts: bool = True
    """The value may differ from the JSON that it was read from, by a validator, a default or a type such as a date."""


def shape_of(kind: Any, nulls: bool = False) -> Shape:
    """Returns the shape of a type, or raises `TypeError` if JSON cannot carry it.

    The schema is one that every provider accepts. Unless `nulls` is set, what may be left out is not said to take null.
    """
    if _needs_pydantic(kind, set()):
        import pydantic  # the program has, already

        try:
            adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(kind)
            root = adapter.json_schema(ref_template="{model}")
        except pydantic.PydanticUserError as error:
            raise TypeError(error.message.partition("\n")[0].rstrip(".")) from None
        definitions = root.pop("$defs", {})
        return Shape(_plain(root, definitions, (), nulls), partial(_validated, adapter))
    (root,), definitions = msgspec.json.schema_components([kind], ref_template="{name}", schema_hook=_refuse)
    schema = _plain(root, definitions, (), nulls)
    scalar = schema.get("type") in ("string", "integer", "number", "boolean") and "format" not in schema
    return Shape(schema, msgspec.json.Decoder(kind).decode, converts=not scalar)


def without_null(schema: Schema) -> Schema:
    """Returns the schema of a value that is left out where it would be null."""
    if NULL not in schema.get("anyOf", ()):
        return schema
    rest = {key: value for key, value in schema.items() if key != "anyOf"}
    choices = [choice for choice in schema["anyOf"] if choice != NULL]
    return choices[0] | rest if len(choices) == 1 else rest | {"anyOf": choices}


def to_json(value: object) -> bytes:
    """Encodes a value, which may be or hold pydantic models. What JSON cannot carry becomes its text."""
    return msgspec.json.encode(value, enc_hook=_encodable)


def as_given(value: object) -> Any:
    """Returns a value that was read as plain JSON again, under the names of its schema. No serializer is applied."""
    return msgspec.json.decode(msgspec.json.encode(_spelled_out(value), enc_hook=_fields))


def attributes(value: Any) -> dict[str, str]:
    """Returns the attributes of a model, a struct or a dataclass, by their names in its schema. Others have none."""
    if hasattr(type(value), "model_fields"):
        aliases = {name: field.validation_alias for name, field in type(value).model_fields.items()}
        return {alias if isinstance(alias := aliases.get(name), str) else name: name for name, _ in value}
    if isinstance(value, msgspec.Struct):
        return dict(zip(value.__struct_encode_fields__, value.__struct_fields__, strict=True))
    return {field.name: field.name for field in dataclasses.fields(value)} if dataclasses.is_dataclass(value) else {}


def _fields(value: Any) -> object:
    if not hasattr(type(value), "model_fields"):
        return str(value)
    if value.__pydantic_root_model__:
        return _spelled_out(value.root)
    return dict(zip(attributes(value), map(_spelled_out, dict(value).values()), strict=True))


def _spelled_out(value: Any) -> object:
    """Returns dataclasses and structs as dicts with every field, since msgspec may omit one that has its default."""
    if isinstance(value, dict):
        return {key: _spelled_out(part) for key, part in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return list(map(_spelled_out, value))
    config = value.__struct_config__ if isinstance(value, msgspec.Struct) else None
    if not (dataclasses.is_dataclass(value) or (config and not config.array_like)):
        return value
    tag = {config.tag_field: config.tag} if config and config.tag is not None else {}
    parts = ((key, getattr(value, name, msgspec.UNSET)) for key, name in attributes(value).items())
    return tag | {key: _spelled_out(part) for key, part in parts if part is not msgspec.UNSET}


def _encodable(value: Any) -> object:
    return value.model_dump(mode="json") if hasattr(type(value), "__pydantic_serializer__") else str(value)


def _needs_pydantic(kind: Any, seen: set[int]) -> bool:
    """Whether a type is, holds or is annotated with anything of pydantic's."""
    if id(kind) in seen:
        return False
    seen.add(id(kind))
    cls = kind if isinstance(kind, type) else type(kind)
    if hasattr(cls, "__pydantic_validator__") or cls.__module__.startswith(("pydantic", "annotated_types")):
        return True
    parts = list(get_args(kind))
    if isinstance(kind, type) and (dataclasses.is_dataclass(kind) or issubclass(kind, dict)):
        with suppress(NameError):  # it is reported when the schema is made
            parts += get_type_hints(kind, include_extras=True).values()
    return any(_needs_pydantic(part, seen) for part in parts)


def _validated(adapter: Any, data: bytes) -> Any:
    """Validates strictly, so that the value is the one that the policy saw, and not one coerced from it."""
    import pydantic

    try:
        return adapter.validate_json(data, strict=True)
    except pydantic.ValidationError as error:
        problems = [
            f"{each['msg']} - at `$.{'.'.join(map(str, each['loc']))}`" if each["loc"] else each["msg"]
            for each in error.errors()[:MAX_PROBLEMS]
        ]
        raise ValueError("; ".join(problems)) from None


def _refuse(kind: type) -> Schema:
    raise TypeError(f"JSON cannot carry a {kind.__name__}; use str, numbers, lists, dicts or dataclasses")


def _plain(node: Schema, definitions: Schema, within: tuple[str, ...], nulls: bool) -> Schema:
    """Returns a schema with no references or titles, and with a `type` for each enum."""
    node = {key: value for key, value in node.items() if key not in ("title", "discriminator") and value is not None}
    if name := node.pop("$ref", None):
        if name in within:
            raise TypeError(f"the type {name} contains itself")
        return _plain(definitions[name] | node, definitions, (*within, name), nulls)
    if "oneOf" in node:
        node["anyOf"] = node.pop("oneOf")
    if "const" in node:
        node["enum"] = [node.pop("const")]
    inner = partial(_plain, definitions=definitions, within=within, nulls=nulls)
    for key, value in node.items():
        if key == "properties":
            kept = value if nulls else node.get("required", ())
            node[key] = {
                name: inner(child) if name in kept else without_null(inner(child)) for name, child in value.items()
            }
        elif key in ("anyOf", "prefixItems"):
            node[key] = list(map(inner, value))
        elif key in ("items", "additionalProperties", "propertyNames") and isinstance(value, dict):
            node[key] = inner(value)
    kinds = {type(choice) for choice in node.get("enum", ())}
    if len(kinds) == 1 and (kind := ENUM_TYPES.get(kinds.pop())):
        node["type"] = kind
    if node.get("type") == "array" and "prefixItems" not in node:
        node.setdefault("items", {})
    return node
