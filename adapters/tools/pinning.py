"""Gives a tool the values that were judged and approved, where converting its arguments again yields others.

A default factory or a validator may read the clock or draw an id. Converting the judged JSON instead would not do:
a validator that turns dollars into cents would then be applied twice.
"""

import copy
from contextlib import suppress
from typing import Any

import msgspec

from runtime.adapters.secrets.settings import MASK
from runtime.adapters.tools.shapes import as_given, attributes
from runtime.errors import ToolError


def pinned(value: Any, judged: Any, path: str) -> Any:
    """Returns `value` with each part that differs from the `judged` JSON set to that, or raises `ToolError`."""
    now = as_given(value)
    if now == judged or (isinstance(judged, str) and MASK.search(judged)):  # the log cannot hold a secret
        return value
    if getattr(value, "__pydantic_root_model__", False):
        return _with(value, {"root": pinned(value.root, judged, path)})
    match now, judged:
        case dict(), dict() if now.keys() == judged.keys() and isinstance(value, dict):
            pairs = zip(value.items(), now, strict=True)
            return {key: pinned(part, judged[name], f"{path}.{name}") for (key, part), name in pairs}
        case dict(), dict() if now.keys() == judged.keys() and (names := attributes(value)):
            changed = (key for key in names if now.get(key) != judged.get(key))
            parts = {names[key]: pinned(getattr(value, names[key]), judged[key], f"{path}.{key}") for key in changed}
            return _with(value, parts)
        case list(), list() if isinstance(value, set | frozenset) and {*map(repr, now)} == {*map(repr, judged)}:
            return value  # each process has its own order
        case list(), list() if len(now) == len(judged) and type(value) in (list, tuple):
            return type(value)(pinned(part, judged[at], f"{path}[{at}]") for at, part in enumerate(value))
        case str() | int() | float(), str() | int() | float():
            with suppress(TypeError, ValueError):
                return msgspec.convert(judged, type(value))
    raise ToolError(f"Nothing was done: `{path}` now comes out otherwise than when this call was allowed. Try again.")


def _with(value: Any, parts: dict[str, Any]) -> Any:
    """Returns a copy with these attributes, even of a frozen value. No validator runs."""
    changed = copy.copy(value)
    put = msgspec.structs.force_setattr if isinstance(value, msgspec.Struct) else object.__setattr__
    for name, part in parts.items():
        put(changed, name, part)
    return changed
