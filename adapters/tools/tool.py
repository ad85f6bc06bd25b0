"""Makes a tool of a typed function: its schema and its argument checks come from the signature and the docstring."""

import inspect
import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Any, TypeVar, get_args, get_origin, get_type_hints, overload

import anyio
import msgspec

from runtime.adapters.tools.context import Context
from runtime.adapters.tools.pinning import pinned
from runtime.adapters.tools.shapes import Schema, Shape, as_given, shape_of, to_json, without_null
from runtime.core.replies.dialect import PORTABLE_NAME
from runtime.core.state import State
from runtime.engine.ports import Pause
from runtime.errors import InputError, ToolError
from runtime.schemas.actions import Kind, Outcome, ToolSpec

Function = TypeVar("Function", bound=Callable[..., Any])


ARGS_SECTION = re.compile(r"^(?:Args|Arguments|Parameters):\n((?:[ \t]+\S.*\n?)+)", re.MULTILINE)
ARG = re.compile(r"^([ \t]+)(\w+)(?: \(.*?\))?:(.*(?:\n\1[ \t]+.*)*)", re.MULTILINE)

log = logging.getLogger("runtime.tools")
log.addHandler(logging.NullHandler())  # a program with no logging is printed nothing


@dataclass(frozen=True)
class Tool:
    """A tool's spec, with the function that carries out a call."""

    spec: ToolSpec
    call: Callable[[Context, dict[str, Any]], Awaitable[Outcome | Pause]]
    needs_deps: bool = False
    """It takes a `Context` of some type of dependencies, which None is not."""
    check: Callable[[dict[str, Any]], dict[str, Any]] = dict
    """Returns a call's arguments as the function would get them, in JSON; or raises `ToolError`."""

    def __call__(self, context: Context, arguments: dict[str, Any]) -> Awaitable[Outcome | Pause]:
        """Carries out a call with the model's arguments."""
        return self.call(context, arguments)


@overload
def tool(
    kind: Kind = ...,
    paths: Sequence[str] = ...,
    resumable: bool = ...,
    *,
    timeout: float | None = ...,
    idempotent: bool = ...,
) -> Callable[[Function], Function]: ...
@overload
def tool(kind: Function) -> Function: ...
def tool(
    kind: Any = "execute",
    paths: Sequence[str] = (),
    resumable: bool = False,
    *,
    timeout: float | None = None,
    idempotent: bool = False,
) -> Any:
    """Declares whether a function reads, writes or executes, and which of its arguments are paths. See `ToolSpec`.

    A call is cancelled after `timeout` seconds. In a bare or a hosted run, that is `environment.timeout` by default.
    If it is `idempotent`, a call that a crash cut short is made again, with the same `context.idempotency_key`.
    """
    if callable(kind):
        return kind

    def declare(function: Any) -> Any:
        if inspect.ismethod(function) or hasattr(function, "declared"):  # an earlier declaration stays as it is
            function = _wrapped(function)
        function.declared = {
            "kind": kind, "paths": tuple(paths), "resumable": resumable or idempotent, "timeout": timeout,
        }  # fmt: skip
        return function

    return declare


def as_tool(function: Callable[..., Any], external: bool = False, program: bool = False) -> Tool:
    """Makes a `Tool` of a typed function, or raises `InputError` if no model could call it."""
    name = getattr(function, "__name__", repr(function))
    declared: dict[str, Any] = {"kind": "execute", "paths": ()} | getattr(function, "declared", {})
    timeout = declared.pop("timeout", None)
    try:
        if not (inspect.isroutine(function) and PORTABLE_NAME.fullmatch(name)):
            raise TypeError("it must be a function with a name of at most 64 ASCII letters, digits and underscores")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("it must return its result, not yield it; `context.emit` gives live output")
        if declared["kind"] not in get_args(Kind):
            raise TypeError(f"its kind must be read, write or execute, not {declared['kind']!r}")
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise TypeError(f"its timeout must be a number of seconds above 0, not {timeout!r}")
        shapes, defaults, contexts = _parameters(function)
        if unknown := set(declared["paths"]) - set(shapes):
            raise TypeError(f"`paths` names {min(unknown)!r}, which is none of its parameters")
        description, notes = describe(inspect.getdoc(function) or name)
        schema = _schema(shapes, notes, defaults)
        # A built-in tool's options are off unless they are given, and would only clutter each approval.
        filled = _loggable(shapes, {key: value for key, value in defaults.items() if external or value})
    except (TypeError, NameError, ValueError) as error:
        raise InputError(f"Cannot use {name} as a tool: {error}.") from None

    async def invoke(context: Context, values: dict[str, Any]) -> object:
        if inspect.iscoroutinefunction(function):
            return await function(**values, **dict.fromkeys(contexts, context))
        threaded = replace(context, emit=lambda delta: anyio.from_thread.run_sync(context.emit, delta))
        work = partial(function, **values, **dict.fromkeys(contexts, threaded))
        # Not under the default limiter: 40 slow calls would hold up every log's writes, and the program's own threads.
        result = await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))
        return await result if inspect.isawaitable(result) else result

    async def call(context: Context, given: dict[str, Any]) -> Outcome | Pause:
        values = _checked(given, shapes, defaults)
        if program and given is context.item.action.arguments and (judged := context.item.checked):
            values |= {key: pinned(values[key], judged[key], key) for key in converted & set(values) & set(judged)}
        seconds = timeout or (_default_timeout(context.state) if program else None)
        with anyio.move_on_after(seconds):
            return _as_result(await invoke(context, values))
        return Outcome(error=f"It timed out after {seconds:g} s. It may have had its effects.", ended="timeout")

    def check(given: dict[str, Any]) -> dict[str, Any]:
        values = _checked(given, shapes, defaults)
        return given | {key: as_given(value) for key, value in values.items() if key in converted}

    converted = {key for key, shape in shapes.items() if shape.converts and key not in declared["paths"]}
    declared["converts"] = program and bool(converted)
    spec = ToolSpec(name, description, schema, external=external, defaults=filled, program=program, **declared)
    return Tool(spec, call, any(map(_needs_deps, contexts.values())), check)


def describe(docstring: str) -> tuple[str, dict[str, str]]:
    """Returns the docstring without its `Args:` section, and what that section says of each argument."""
    section = ARGS_SECTION.search(docstring)
    if section is None:
        return docstring, {}
    notes = {name: " ".join(text.split()) for _, name, text in ARG.findall(section[1])}
    return docstring.replace(section[0], "").strip(), notes


def _wrapped(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a new function that does the same."""

    async def awaiting(*values: Any, **named: Any) -> Any:
        return await function(*values, **named)

    def calling(*values: Any, **named: Any) -> Any:
        return function(*values, **named)

    return wraps(function)(awaiting if inspect.iscoroutinefunction(function) else calling)


def _parameters(function: Callable[..., Any]) -> tuple[dict[str, Shape], dict[str, Any], dict[str, Any]]:
    """Returns the shapes of what the model gives, the defaults, and the types of the parameters that take a context."""
    hints = get_type_hints(function, include_extras=True)
    shapes, defaults, contexts = {}, {}, {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"`{parameter}` cannot be given by name")
        if name not in hints:
            raise TypeError(f"`{name}` needs a type, as in `{name}: str`")
        if not PORTABLE_NAME.fullmatch(name):
            raise TypeError(f"`{name}` needs a name of at most 64 ASCII characters")
        if type(parameter.default).__module__ == "pydantic.fields":
            raise TypeError(f"`{name}` has a Field as its default; write `{name}: Annotated[TYPE, Field(...)]`")
        if Context in (hints[name], get_origin(hints[name])):
            contexts[name] = hints[name]
            continue
        shapes[name] = shape_of(hints[name])
        if parameter.default is not parameter.empty:
            defaults[name] = parameter.default
    return shapes, defaults, contexts


def _default_timeout(state: State) -> float | None:
    """Returns a limit for a run that nobody watches, where a call that hangs would hold its place for good."""
    return (state.config.environment.timeout or None) if state.setup.bare or state.role == "hosted" else None


def _needs_deps(context: Any) -> bool:
    return any({Any, object, type(None)}.isdisjoint([deps, *get_args(deps)[-1:]]) for deps in get_args(context))


def _schema(shapes: dict[str, Shape], notes: dict[str, str], defaults: dict[str, Any]) -> Schema:
    properties = {}
    for name, shape in shapes.items():
        argument = properties[name] = dict(without_null(shape.schema) if name in defaults else shape.schema)
        if name in notes:
            argument["description"] = notes[name]
        if type(defaults.get(name)) in (str, int, float, bool) and defaults[name]:
            argument["default"] = defaults[name]
    required = [name for name in shapes if name not in defaults]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _loggable(shapes: dict[str, Shape], defaults: dict[str, Any]) -> dict[str, Any]:
    """Returns the defaults as JSON, but for those that would not come back from it as they are."""
    kept = {}
    for name, default in defaults.items():
        with suppress(TypeError, ValueError):
            if default is None or shapes[name].read(to_json(default)) == default:
                kept[name] = msgspec.json.decode(to_json(default))
    return kept


def _checked(given: dict[str, Any], shapes: dict[str, Shape], defaults: dict[str, Any]) -> dict[str, Any]:
    """Returns the arguments as the function's types, or raises `ToolError`. A null stands for the default."""
    values = {}
    for name, value in given.items():
        if value is None and (name in defaults or name not in shapes):
            continue
        if name not in shapes:
            raise ToolError(f"Bad arguments: Object contains unknown field `{name}`.")
        try:
            values[name] = shapes[name].read(msgspec.json.encode(value))
        except ValueError as error:
            problem = str(error).replace("at `$", f"at `$.{name}")
            raise ToolError(
                f"Bad arguments: {problem if 'at `$' in problem else f'{problem} - at `$.{name}`'}."
            ) from None
    if missing := [name for name in shapes if name not in values and name not in defaults]:
        raise ToolError(f"Bad arguments: Object missing required field `{missing[0]}`.")
    return values


def _as_result(value: object) -> Outcome | Pause:
    if isinstance(value, Outcome | Pause):
        return value
    if value is None or isinstance(value, str):
        return Outcome(value or "")
    return Outcome(to_json(value).decode())
