"""A tool's description and JSON schema, in the subset that every provider accepts."""

import re
from typing import Any

import msgspec

ARGS_SECTION = re.compile(r"^(?:Args|Arguments|Parameters):\n((?:[ \t]+\S.*\n?)+)", re.MULTILINE)
ARG = re.compile(r"^([ \t]+)(\w+)(?: \(.*?\))?:(.*(?:\n\1[ \t]+.*)*)", re.MULTILINE)
ENUM_TYPES = {str: "string", int: "integer"}


def describe(docstring: str) -> tuple[str, dict[str, str]]:
    """The docstring without its `Args:` section, and what that section says of each argument."""
    section = ARGS_SECTION.search(docstring)
    if section is None:
        return docstring, {}
    notes = {name: " ".join(text.split()) for _, name, text in ARG.findall(section[1])}
    return docstring.replace(section[0], "").strip(), notes


def portable(arguments: type[msgspec.Struct], notes: dict[str, str], defaults: dict[str, Any]) -> dict[str, Any]:
    """It raises `TypeError` for a type that JSON cannot carry."""
    (root,), definitions = msgspec.json.schema_components([arguments], ref_template="{name}", schema_hook=_refuse)
    schema = _plain(root, definitions, ())
    for name, argument in schema["properties"].items():
        if name in notes:
            argument["description"] = notes[name]
        if type(defaults.get(name)) in (str, int, float, bool) and defaults[name]:
            argument["default"] = defaults[name]
    return schema


def _refuse(kind: type) -> dict[str, Any]:
    raise TypeError(f"JSON cannot carry a {kind.__name__}; use str, numbers, lists, dicts or dataclasses")


def _plain(node: dict[str, Any], definitions: dict[str, Any], within: tuple[str, ...]) -> dict[str, Any]:
    """With no references, titles or nulls, and with a `type` for each enum."""
    node = {key: value for key, value in node.items() if key not in ("title", "discriminator") and value is not None}
    if name := node.pop("$ref", None):
        if name in within:
            raise TypeError(f"the type {name} contains itself")
        return _plain(definitions[name] | node, definitions, (*within, name))
    if "anyOf" in node:
        node["anyOf"] = [choice for choice in node["anyOf"] if choice != {"type": "null"}]
        if len(node["anyOf"]) == 1:
            return _plain(node.pop("anyOf")[0] | node, definitions, within)
    for key, value in node.items():
        if key == "properties":
            node[key] = {name: _plain(child, definitions, within) for name, child in value.items()}
        elif key in ("anyOf", "prefixItems"):
            node[key] = [_plain(child, definitions, within) for child in value]
        elif key in ("items", "additionalProperties") and isinstance(value, dict):
            node[key] = _plain(value, definitions, within)
    kinds = {type(choice) for choice in node.get("enum", ())}
    if len(kinds) == 1 and (kind := ENUM_TYPES.get(kinds.pop())):
        node["type"] = kind
    if node.get("type") == "array" and "prefixItems" not in node:
        node.setdefault("items", {})
    return node
