"""Makes a tool of a typed function: its schema and its argument checks come from the signature and the docstring."""

import inspect
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar, get_args, get_type_hints, overload

import anyio
import msgspec

from runtime.adapters.tools.context import Context
from runtime.core.dialect import PORTABLE_NAME
from runtime.engine.ports import Pause
from runtime.errors import InputError, ToolError
from runtime.schemas.actions import Kind, Outcome, ToolSpec

Function = TypeVar("Function", bound=Callable[..., Any])


ARGS_SECTION = re.compile(r"^(?:Args|Arguments|Parameters):\n((?:[ \t]+\S.*\n?)+)", re.MULTILINE)
ARG = re.compile(r"^([ \t]+)(\w+)(?: \(.*?\))?:(.*(?:\n\1[ \t]+.*)*)", re.MULTILINE)
ENUM_TYPES = {str: "string", int: "integer"}


@dataclass(frozen=True)
class Tool:
    """A tool's spec, with the function that carries out a call."""

    spec: ToolSpec
    call: Callable[[Context, dict[str, Any]], Awaitable[Outcome | Pause]]

    def __call__(self, context: Context, arguments: dict[str, Any]) -> Awaitable[Outcome | Pause]:
        """Carries out a call with the model's arguments."""
        return self.call(context, arguments)


@overload
def tool(kind: Kind = ..., paths: Sequence[str] = ..., resumable: bool = ...) -> Callable[[Function], Function]: ...
@overload
def tool(kind: Function) -> Function: ...
def tool(kind: Any = "execute", paths: Sequence[str] = (), resumable: bool = False) -> Any:
    """Declares whether a function reads, writes or executes, and which of its arguments are paths. See `ToolSpec`."""
    if callable(kind):
        return kind

    def declare(function: Any) -> Any:
        function.declared = {"kind": kind, "paths": tuple(paths), "resumable": resumable}
        return function

    return declare


def as_tool(function: Callable[..., Any], external: bool = False) -> Tool:
    """Makes a `Tool` of a typed function, or raises `InputError` if no model could call it."""
    name = getattr(function, "__name__", repr(function))
    declared: dict[str, Any] = {"kind": "execute", "paths": ()} | getattr(function, "declared", {})
    try:
        if not (inspect.isroutine(function) and PORTABLE_NAME.fullmatch(name)):
            raise TypeError("it must be a function with a name of at most 64 ASCII letters, digits and underscores")
        if declared["kind"] not in get_args(Kind):
            raise TypeError(f"its kind must be read, write or execute, not {declared['kind']!r}")
        arguments, defaults, contexts = _arguments(function)
        if unknown := set(declared["paths"]) - set(arguments.__struct_fields__):
            raise TypeError(f"`paths` names {min(unknown)!r}, which is none of its parameters")
        description, notes = describe(inspect.getdoc(function) or name)
        schema = portable(arguments, notes, defaults)
        # A built-in tool's options are off unless they are given, and would only clutter each approval.
        filled = _loggable(arguments, {key: value for key, value in defaults.items() if external or value})
    except (TypeError, NameError, ValueError) as error:
        raise InputError(f"Cannot use {name} as a tool: {error}.") from None

    async def call(context: Context, given: dict[str, Any]) -> Outcome | Pause:
        try:
            checked = msgspec.convert({key: value for key, value in given.items() if value is not None}, arguments)
        except msgspec.ValidationError as error:
            raise ToolError(f"Bad arguments: {error}.") from None
        values = {key: value for key, value in msgspec.structs.asdict(checked).items() if value is not msgspec.UNSET}
        if inspect.iscoroutinefunction(function):
            return _as_result(await function(**values, **dict.fromkeys(contexts, context)))
        threaded = replace(context, emit=lambda delta: anyio.from_thread.run_sync(context.emit, delta))
        work = partial(function, **values, **dict.fromkeys(contexts, threaded))
        result = await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
        return _as_result(await result if inspect.isawaitable(result) else result)

    return Tool(ToolSpec(name, description, schema, external=external, defaults=filled, **declared), call)


def _arguments(function: Callable[..., Any]) -> tuple[type[msgspec.Struct], dict[str, Any], list[str]]:
    """Returns a struct of what the model gives, the defaults, and the parameters that take the `Context`."""
    hints = get_type_hints(function, include_extras=True)
    fields: list[Any] = []
    defaults, contexts = {}, []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"`{parameter}` cannot be given by name")
        if name not in hints:
            raise TypeError(f"`{name}` needs a type, as in `{name}: str`")
        if not PORTABLE_NAME.fullmatch(name):
            raise TypeError(f"`{name}` needs a name of at most 64 ASCII characters")
        if hints[name] is Context:
            contexts.append(name)
        elif parameter.default is parameter.empty:
            fields.append((name, hints[name]))
        else:
            fields.append((name, hints[name], msgspec.UNSET))
            defaults[name] = parameter.default
    return msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True), defaults, contexts


def _loggable(arguments: type[msgspec.Struct], defaults: dict[str, Any]) -> dict[str, Any]:
    """Returns the defaults as JSON, but for those that would not come back from it as they are."""
    kept = {}
    for field in msgspec.structs.fields(arguments):
        if field.name in defaults:
            with suppress(TypeError, ValueError):
                value = msgspec.json.decode(msgspec.json.encode(defaults[field.name]))
                if defaults[field.name] is None or msgspec.convert(value, field.type) == defaults[field.name]:
                    kept[field.name] = value
    return kept


def _as_result(value: object) -> Outcome | Pause:
    if isinstance(value, Outcome | Pause):
        return value
    if value is None or isinstance(value, str):
        return Outcome(value or "")
    return Outcome(msgspec.json.encode(value, enc_hook=str).decode())


def describe(docstring: str) -> tuple[str, dict[str, str]]:
    """Returns the docstring without its `Args:` section, and what that section says of each argument."""
    section = ARGS_SECTION.search(docstring)
    if section is None:
        return docstring, {}
    notes = {name: " ".join(text.split()) for _, name, text in ARG.findall(section[1])}
    return docstring.replace(section[0], "").strip(), notes


def portable(arguments: type[msgspec.Struct], notes: dict[str, str], defaults: dict[str, Any]) -> dict[str, Any]:
    """Returns a JSON schema that every provider accepts, or raises `TypeError` for a type that JSON cannot carry."""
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
    """Returns a schema with no references, titles or nulls, and with a `type` for each enum."""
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
