"""Hypothesis strategies for the values that a JSON Schema allows, weighted to where policies change their minds."""

import inspect
import math
import string
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from datetime import UTC, datetime, time
from functools import partial
from types import CodeType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints, is_typeddict

from hypothesis import strategies as st
from msgspec import Struct

from runtime.schemas.actions import ToolSpec

Schema = Mapping[str, Any]
Strategy = st.SearchStrategy[Any]

ROUND = tuple(digit * 10**power for power in range(1, 7) for digit in (1, 2, 5))
LETTERS = string.ascii_letters + string.digits + " _é"
"""No dot, slash or quote: a generated text reaches real tools, and must lead nowhere as a path, a host or a query."""
PATHS = "README.md", "src/app.py", "../outside.txt", "/etc/passwd", ".env", ".git/config", "runtime.toml"
WORDS = "alpha", "beta"
FORMATS: dict[str, Strategy] = {
    "date": st.dates().map(str),
    "date-time": st.datetimes(timezones=st.just(UTC)).map(lambda moment: moment.isoformat()),
    "time": st.times().map(str),
    "duration": st.integers(0, 10**7).map("PT{}S".format),
    "uuid": st.uuids().map(str),
    "decimal": st.decimals(-(10**7), 10**7, places=2).map(str),
    "email": st.sampled_from(WORDS).map("{}@example.invalid".format),
    "uri": st.sampled_from(WORDS).map("http://127.0.0.1:1/{}".format),
    "hostname": st.just("localhost"),
    "ipv4": st.just("127.0.0.1"),
    "ipv6": st.just("::1"),
}
MOMENTS = {datetime: "date-time", time: "time"}
MAX_DEPTH = 6


class Values:
    """Draws values for the schemas of one agent."""

    def __init__(
        self,
        landmarks: Sequence[object] = (),
        named: Mapping[str, Strategy] | None = None,
        paths: Sequence[str] = PATHS,
    ) -> None:
        """`landmarks` are numbers and texts worth trying. `named` has the strategies for properties of these names."""
        self._paths = paths
        self._numbers = sorted({each for each in landmarks if isinstance(each, int | float) and abs(each) < 2**53})
        self._texts = sorted({each for each in landmarks if isinstance(each, str) and set(each) <= set(LETTERS)})
        self._named = named or {}

    def for_tool(self, tool: ToolSpec) -> Strategy:
        """Draw the arguments of a user's tool."""
        paths = {name: {"enum": list(self._paths)} for name in tool.paths}
        return self.of(tool.parameters | {"properties": tool.parameters.get("properties", {}) | paths})

    def of(self, schema: Schema | bool, root: Schema | None = None, depth: int = 0) -> Strategy:
        """Draw values that fit a schema."""
        if not isinstance(schema, Mapping):
            return self.of({}) if schema else st.nothing()
        root = root or schema
        inner = partial(self.of, root=root, depth=depth + 1)
        if "$ref" in schema:
            target = root
            for part in schema["$ref"].split("/")[1:]:
                target = target[part.replace("~1", "/").replace("~0", "~")]
            return inner(target) if depth < 2 * MAX_DEPTH else st.nothing()
        if "const" in schema or "enum" in schema:
            return st.sampled_from(schema.get("enum") or [schema["const"]])
        for key in "anyOf", "oneOf", "allOf":
            if key in schema:
                rest = {name: value for name, value in schema.items() if name != key}
                choices = schema[key] if key != "allOf" else [{k: v for part in schema[key] for k, v in part.items()}]
                if [choice.get("type") for choice in choices if isinstance(choice, dict)][:2] == ["number", "string"]:
                    rest["format"] = "decimal"  # pydantic's schema of one says no more than this
                return st.one_of([inner(rest | choice) for choice in choices if isinstance(choice, dict)])
        kind = schema.get("type") or ("object" if "properties" in schema else ["integer", "string", "boolean"])
        match kind:
            case list():
                return st.one_of([inner({**schema, "type": each}) for each in kind])
            case "integer" | "number":
                return self._number(schema, kind == "integer")
            case "string":
                return self._string(schema)
            case "array":
                return _array(schema, inner, depth < MAX_DEPTH)
            case "object":
                return self._object(schema, inner, depth < MAX_DEPTH)
        return st.booleans() if kind == "boolean" else st.none()

    def _number(self, schema: Schema, whole: bool) -> Strategy:
        """Draw small numbers, those beside a bound or a landmark, large parts of a landmark, round ones, and any."""
        low, high = _bounds(schema, whole)
        if (step := schema.get("multipleOf")) is not None:
            times = st.integers(math.ceil(max(low, -(10**9)) / step), math.floor(min(high, 10**9) / step))
            return times.map(lambda count: count * step)
        beside = 1 if whole else 0.01
        marks = [mark for mark in self._numbers if abs(mark) > 1]
        near = [value for mark in marks for value in (mark, mark + beside, mark - beside)]
        parts = [mark * tenths / 10 for mark in marks for tenths in (4, 6, 9)]
        groups = [*range(13), low, high, -1], near, parts, parts, [*ROUND, *(-each for each in ROUND[::4])]
        fitting = ([int(n) if whole else n for n in group if low <= n <= high and abs(n) < 2**53] for group in groups)
        anything = st.integers(int(low), int(high)) if whole else st.floats(low, high)
        choices = [anything, *(st.sampled_from(group) for group in fitting if group)]
        return st.sampled_from(range(len(choices))).flatmap(choices.__getitem__)

    def _string(self, schema: Schema) -> Strategy:
        least, most = schema.get("minLength", 0), schema.get("maxLength", math.inf)
        if schema.get("format") in FORMATS:
            return FORMATS[schema["format"]]
        if "pattern" in schema:
            matching = st.from_regex(schema["pattern"], fullmatch=True, alphabet=st.characters(codec="utf-8"))
            return matching.filter(lambda text: least <= len(text) <= most)
        anything = st.text(LETTERS, min_size=least, max_size=min(most, least + 30))
        known = [text for text in (*WORDS, *self._texts) if least <= len(text) <= most]
        return st.sampled_from(known) | anything if known else anything

    def _object(self, schema: Schema, inner: Callable[[Schema], Strategy], full: bool) -> Strategy:
        required, others = schema.get("required", ()), schema.get("additionalProperties")
        if "properties" not in schema and isinstance(others, dict) and full:
            keys = inner({"type": "string", **schema.get("propertyNames", {})})
            least = schema.get("minProperties", 0)
            return st.dictionaries(keys, inner(others), min_size=least, max_size=schema.get("maxProperties", least + 3))
        properties = dict.fromkeys(required, True) | schema.get("properties", {})
        fields = {
            name: self._named[name] if name in self._named else inner(own)
            for name, own in properties.items()
            if full or name in required
        }
        return _fields(fields, required)


@st.composite
def _fields(draw: st.DrawFn, fields: Mapping[str, Strategy], required: Collection[str]) -> dict[str, Any]:
    """Draw an object. Of `fixed_dictionaries`, hypothesis would explain each value with up to 500 more runs."""
    return {name: draw(value) for name, value in fields.items() if name in required or draw(st.booleans())}


@st.composite
def each_of(draw: st.DrawFn, *strategies: Strategy) -> list[Any]:
    """Draw a value of each strategy. It is `tuples` without the cost that `_fields` names."""
    return list(map(draw, strategies))


def _array(schema: Schema, inner: Callable[[Schema], Strategy], full: bool) -> Strategy:
    if "prefixItems" in schema:
        return each_of(*map(inner, schema["prefixItems"]))
    least = schema.get("minItems", 0)
    if not (most := min(schema.get("maxItems", math.inf), least + 3 * full)):
        return st.builds(list)
    unique_by = repr if schema.get("uniqueItems") else None
    return st.lists(inner(schema.get("items", {})), min_size=least, max_size=most, unique_by=unique_by)


def _bounds(schema: Schema, whole: bool) -> tuple[float, float]:
    """Return the least and the greatest number that a schema allows, within what JSON carries exactly."""
    low, high = max(schema.get("minimum", -(2**53)), -(2**53)), min(schema.get("maximum", 2**53), 2**53)
    if (above := schema.get("exclusiveMinimum")) is not None:
        low = max(low, math.floor(above) + 1 if whole else math.nextafter(above, math.inf))
    if (below := schema.get("exclusiveMaximum")) is not None:
        high = min(high, math.ceil(below) - 1 if whole else math.nextafter(below, -math.inf))
    return (math.ceil(low), math.floor(high)) if whole else (low, high)


def outside(schema: Schema) -> list[object]:
    """Return values that just miss a schema: past each bound, and of another type."""
    edges = {"minimum": -1, "maximum": 1, "exclusiveMinimum": 0, "exclusiveMaximum": 0}
    return [*(schema[key] + step for key, step in edges.items() if key in schema), None, "alpha", "7", 1.5, [], {}]


def moments_of(*functions: object) -> dict[str, Strategy]:
    """Return strategies for these tools' parameters and fields that take a time, which their schemas call any text."""
    found: dict[str, Strategy] = {}
    todo: list[Any] = [each for each in functions if inspect.isroutine(each)]
    for holder in todo:  # it grows
        for name, hint in get_type_hints(holder).items():
            kinds = [hint, *get_args(hint)]
            if get_origin(hint) in (None, Union, UnionType) and (moments := [k for k in MOMENTS if k in kinds]):
                found[name] = FORMATS[MOMENTS[moments[0]]]
            todo += (kind for kind in kinds if _has_fields(kind) and kind not in todo)
    return found


def _has_fields(kind: Any) -> bool:
    return isinstance(kind, type) and (is_dataclass(kind) or issubclass(kind, Struct) or is_typeddict(kind))


def landmarks_of(*functions: object) -> list[object]:
    """Return the numbers and texts that these functions name, and those of the functions beside them that they call.

    A policy's limit is among them, so the values on both sides of it are tried.
    """
    found: list[object] = []
    todo, seen = [getattr(each, "func", each) for each in functions], set[int]()
    found += (value for each in functions for value in getattr(each, "keywords", {}).values())
    modules = {getattr(each, "__module__", "") for each in todo}
    while todo:
        value = todo.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if type(value) in (int, float, str):
            found.append(value)
        elif isinstance(value, tuple | list | set | frozenset | dict) and len(value) < 50:
            todo += [*value, *value.values()] if isinstance(value, dict) else value
        elif hasattr(value, "__code__") and value.__module__ in modules:
            todo += _named_by(value)
    return found


def _named_by(function: Any) -> Iterator[object]:
    codes = [function.__code__]
    for code in codes:  # it grows
        codes += (each for each in code.co_consts if isinstance(each, CodeType))
        yield from (each for each in code.co_consts if each is not function.__doc__)
        yield from (function.__globals__.get(name) for name in code.co_names)
    yield from (cell.cell_contents for cell in function.__closure__ or ())
    yield from function.__defaults__ or ()
