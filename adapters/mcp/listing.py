"""Turns the tools that a server lists into specs that every provider accepts, and picks those that a run has room for.

One schema that was refused would fail every request. What does not fit is left out or moved to the description, so the
result accepts at least what the server's does. The server checks the arguments in any case.
"""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple
from urllib.parse import unquote

from msgspec.structs import replace

from runtime.adapters.mcp.names import property_name, tool_name
from runtime.core.replies.arguments import JSON_TYPES
from runtime.core.text import clip
from runtime.core.wire import render_tool
from runtime.schemas.actions import ToolSpec

MAX_TOOL_BYTES = 64_000
Schema = dict[str, Any]

MAX_NODES = 2000
MAX_DEPTH = 24
MAX_DESCRIPTION_CHARS = 4000
BOUNDS = "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"
COUNTS = "minLength", "maxLength", "minItems", "maxItems"
MOVED_TO_DESCRIPTION = "format", "pattern"
"""Each provider knows only some formats, and has its own kind of regular expression."""


class Unusable(Exception):
    """A tool cannot be offered. The message says why."""


class Parameters:
    """A tool's schema as the model sees it, and the mapping back to the server's. It raises `Unusable`."""

    def __init__(self, given: object) -> None:
        if not isinstance(given, dict | None) or (given and given.get("type", "object") != "object"):
            raise Unusable("its arguments are not an object")
        self._root, self._nodes = given or {}, 0
        self._originals: dict[str, str] = {}
        root = _flatten_union(self._plain(self._root, ()))
        kept: Schema = {key: root[key] for key in ("required", "additionalProperties") if key in root}
        self.schema: Schema = {"type": "object", "properties": root.get("properties", {}), **kept}

    def restored(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Returns the model's arguments under the server's names.

        A `null` where none is taken means that the argument is left out.
        """
        types = {name: node.get("type") for name, node in self.schema["properties"].items()}
        plain = {name for name, kind in types.items() if kind and "null" not in kind}
        given = {name: value for name, value in arguments.items() if value is not None or name not in plain}
        return dict(self._renamed(given))

    def _renamed(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._originals.get(key, key): self._renamed(item) for key, item in value.items()}
        return list(map(self._renamed, value)) if isinstance(value, list) else value

    def _plain(self, node: object, within: tuple[object, ...]) -> Schema:
        self._nodes += 1
        if self._nodes > MAX_NODES:
            raise Unusable(f"its schema has over {MAX_NODES:,} parts")
        if not isinstance(node, dict):
            return {}
        plain = _scalar_keywords(node)
        if len(within) < MAX_DEPTH and not any(node is outer for outer in within):
            within = (*within, node)
            plain |= self._parts(node, within)
            for other in filter(None, [self._target(node.get("$ref")), *_list(node.get("allOf"))]):
                plain = _merge(plain, self._plain(other, within))
        if "array" in plain.get("type", ()):
            plain.setdefault("items", {})
        return plain

    def _parts(self, node: Schema, within: tuple[object, ...]) -> Schema:
        parts: Schema = {}
        if isinstance(node.get("properties"), dict):
            named = node["properties"].items()
            parts["properties"] = {self._name(name): self._property(name, child, within) for name, child in named}
        if required := [name for name in _list(node.get("required")) if isinstance(name, str)]:
            parts["required"] = list(dict.fromkeys(map(self._name, required)))
        if "patternProperties" not in node and isinstance(others := node.get("additionalProperties"), dict | bool):
            parts["additionalProperties"] = others if isinstance(others, bool) else self._plain(others, within)
        if isinstance(node.get("items"), dict) and "prefixItems" not in node:
            parts["items"] = self._plain(node["items"], within)
        elif places := _list(node.get("prefixItems") or node.get("items")):
            kinds = [*places, node["items"]] if isinstance(node.get("items"), dict) else places
            parts["items"] = {"anyOf": [self._plain(kind, within) for kind in kinds]}
        if choices := _list(node.get("anyOf") or node.get("oneOf")):
            parts["anyOf"] = [self._plain(choice, within) for choice in choices]
        return parts

    def _property(self, name: str, node: object, within: tuple[object, ...]) -> Schema:
        plain = self._plain(node, within)
        if property_name(name) != name:
            plain["description"] = f"Stands for `{name}`. {plain.get('description', '')}".strip()
        return plain

    def _name(self, name: str) -> str:
        self._originals[property_name(name)] = name
        return property_name(name)

    def _target(self, reference: object) -> object:
        """Returns the node that a `$ref` names. Only a place in the schema itself is followed."""
        if not (isinstance(reference, str) and reference.partition("/")[0] == "#"):
            return None
        node: object = self._root
        for step in unquote(reference).split("/")[1:]:
            steps = {str(at): item for at, item in enumerate(node)} if isinstance(node, list) else node
            node = steps.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(steps, dict) else None
        return node


def _scalar_keywords(node: Schema) -> Schema:
    """Returns the keywords that hold no schema, where their values are valid."""
    own: Schema = {}
    named = [kind for kind in JSON_TYPES if kind in (_list(node.get("type")) or [node.get("type")])]
    choices = [node["const"]] if "const" in node else _list(node.get("enum"))
    if choices and all(map(_is_scalar, choices)):
        own["enum"] = list({(isinstance(choice, bool), choice): choice for choice in choices}.values())
        if not named and all(isinstance(choice, str) for choice in choices):
            named = ["string"]
    if named:
        own["type"] = named if len(named) > 1 else named[0]
    notes = [f"({key}: {node[key]})" for key in MOVED_TO_DESCRIPTION if isinstance(node.get(key), str)]
    if words := " ".join([node["description"], *notes] if isinstance(node.get("description"), str) else notes):
        own["description"] = clip(words, MAX_DESCRIPTION_CHARS)
    own |= {key: node[key] for key in BOUNDS if type(node.get(key)) in (int, float) and _is_scalar(node[key])}
    own |= {key: node[key] for key in COUNTS if type(node.get(key)) is int and 0 <= node[key] < 2**63}
    if node.get("default") is not None and _is_scalar(node["default"]):
        own["default"] = node["default"]
    return own


def _merge(first: Schema, second: Schema) -> Schema:
    """Merges two schemas. Where they differ, the first wins."""
    both = second | first
    if "properties" in first and "properties" in second:
        both["properties"] = first["properties"] | {
            name: _merge(first["properties"].get(name, {}), node) for name, node in second["properties"].items()
        }
    if "required" in both:
        both["required"] = list(dict.fromkeys([*first.get("required", ()), *second.get("required", ())]))
    return both


def _flatten_union(node: Schema) -> Schema:
    """Returns one object that accepts what any of a union's choices does, since no union may stand at the root."""
    choices = [_flatten_union(choice) for choice in node.get("anyOf", ())]
    if not choices:
        return node
    kinds: dict[str, list[Schema]] = {}
    for choice in choices:
        for name, kind in choice.get("properties", {}).items():
            if kind not in kinds.setdefault(name, []):
                kinds[name].append(kind)
    union: Schema = {"properties": {name: {"anyOf": each} if each[1:] else each[0] for name, each in kinds.items()}}
    if always := reduce(set.intersection, (set(choice.get("required", ())) for choice in choices)):
        union["required"] = sorted(always)
    return _merge(node, union)


def _is_scalar(value: object) -> bool:
    """Returns whether a value is a scalar that reads back from the log as it was written."""
    if isinstance(value, float):
        return math.isfinite(value)
    return abs(value) < 2**63 if isinstance(value, int) else isinstance(value, str | None)


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


class ListedTool(NamedTuple):
    """A usable tool of a server."""

    name: str
    """As the server knows it."""
    spec: ToolSpec
    parameters: Parameters


class ToolCatalog:
    """The tools that one server has listed, usable or not."""

    def __init__(self, server: str) -> None:
        self._server = server
        self.tools: dict[str, ListedTool] = {}
        """By the name that the model uses."""
        self.unusable: list[tuple[str, str]] = []
        """The name of each tool that cannot be offered, and why."""

    def add(self, entry: Any) -> bool:
        """Records an entry of the server's list, and returns whether it is usable."""
        name = entry.get("name") if isinstance(entry, dict) else None
        try:
            if not (name and isinstance(name, str)):
                raise Unusable("it has no name")
            listed = self._parse(name, entry)
        except Unusable as why:
            self.unusable.append((str(name or "?"), str(why)))
            return False
        self.tools[listed.spec.name] = listed
        return True

    def _parse(self, name: str, entry: dict[str, Any]) -> ListedTool:
        parameters, alias = Parameters(entry.get("inputSchema")), tool_name(self._server, name)
        texts = (text.strip() for text in (entry.get("description"), entry.get("title")) if isinstance(text, str))
        description = clip(next(filter(None, texts), name), MAX_DESCRIPTION_CHARS)
        # A hint that it only reads is the server's own word, so every tool is of the kind that asks.
        spec = ToolSpec(alias, description, parameters.schema, "execute", external=True)
        if alias != (original := f"{self._server}__{name}"):
            spec = replace(spec, original=original)
        if alias in self.tools:
            raise Unusable("another has its name")
        if isinstance(entry.get("execution"), dict) and entry["execution"].get("taskSupport") == "required":
            raise Unusable("it runs only as an MCP task")
        if len(render_tool(spec)) > MAX_TOOL_BYTES:
            raise Unusable(f"its schema is over {MAX_TOOL_BYTES:,} bytes")
        return ListedTool(name, spec, parameters)


def select_tools(wanted: Mapping[str, Sequence[ToolSpec]], count: int, size: int) -> set[str]:
    """Returns the names of at most `count` tools of `size` bytes in all.

    The server that has had the least always goes next.
    """
    queue = []
    for specs in wanted.values():
        used = 0
        for number, spec in enumerate(specs, 1):
            used += (own := len(render_tool(spec)))
            queue.append((max(number * size, used * count), spec.name, own))
    chosen: set[str] = set()
    for _, name, own in sorted(queue):
        if len(chosen) < count and own <= size:
            chosen.add(name)
            size -= own
    return chosen
