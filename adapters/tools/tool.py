"""Makes a tool of a typed function: its schema and its argument checks come from the signature and the docstring."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, get_type_hints

import msgspec

from runtime.adapters.environments.protocol import Environment
from runtime.adapters.logs.archive import Archive
from runtime.adapters.secrets import Secrets
from runtime.core.state import OpenAction, State
from runtime.engine.ports import Emit, Question
from runtime.schemas.actions import Kind, Outcome, ToolSpec


@dataclass(frozen=True)
class Context:
    """What a tool gets if it has a parameter of this type. The model does not see that parameter."""

    environment: Environment
    state: State
    item: OpenAction
    files: dict[str, str]
    emit: Emit
    archive: Archive
    secrets: Secrets


@dataclass(frozen=True)
class Tool:
    spec: ToolSpec
    call: Callable[[Context, dict[str, Any]], Awaitable[Outcome | Question]]


def tool(kind: Kind, paths: Sequence[str] = (), resumable: bool = False) -> Callable[[Callable[..., Any]], Tool]:
    def make(function: Callable[..., Any]) -> Tool:
        hints = get_type_hints(function, include_extras=True)
        parameters = list(inspect.signature(function).parameters.values())[1:]
        fields = [(p.name, hints[p.name], *([] if p.default is p.empty else [p.default])) for p in parameters]
        arguments = msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)  # type: ignore[arg-type]
        schema = msgspec.json.schema(arguments)["$defs"]["Arguments"]

        async def call(context: Context, given: dict[str, Any]) -> Outcome | Question:
            result: Outcome = await function(context, **msgspec.structs.asdict(msgspec.convert(given, arguments)))
            return result

        description = inspect.getdoc(function) or ""
        return Tool(ToolSpec(function.__name__, description, schema, kind, tuple(paths), resumable=resumable), call)

    return make
