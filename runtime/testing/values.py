"""Hypothesis strategies for the values that a JSON Schema allows, weighted to where policies change their minds."""

import inspect
import math
import re
import string
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from types import UnionType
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
    "date-time": st.datetimes(timezones=st.just(UTC)).map(datetime.isoformat),
    "time": st.times().map(str),
    "duration": st.integers(0, 10**7).map("PT{}S".format),
    "uuid": st.uuids().map(str),
    "email": st.sampled_from(WORDS).map("{}@example.invalid".format),
    "uri": st.sampled_from(WORDS).map("http://127.0.0.1:1/{}".format),
    "hostname": st.just("localhost"),
    "ipv4": st.just("127.0.0.1"),
    "ipv6": st.just("::1"),
}
TIME_FORMATS = {datetime: "date-time", time: "time"}
NUMERAL = re.compile(r"-?\d{1,15}(\.\d+)?", re.ASCII)
DAY = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
MAX_DEPTH = 6


class Values:
    """Draws values for the schemas of one agent."""

    def __init__(
        self,
        constants: Sequence[object] = (),
        named: Mapping[str, Strategy] | None = None,
        paths: Sequence[str] = PATHS,
    ) -> None:
        """`constants` are values worth trying. `named` has the strategies for the properties of these names."""
        self._paths = paths
        texts = {each for each in constants if isinstance(each, str)}
        numbers = [*constants, *map(float, filter(NUMERAL.fullmatch, texts))]
        plain = (float(each) if isinstance(each, Decimal) else each for each in numbers)
        self._numbers = sorted({each for each in plain if isinstance(each, int | float) and abs(each) < 2**53})
        self._texts = sorted(text for text in texts if set(text) <= set(LETTERS))
        days = {*(each.isoformat()[:10] for each in constants if isinstance(each, date)), *filter(DAY.fullmatch, texts)}
        self._days = sorted({day for each in days for day in _days_around(each)})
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
                    rest |= choices[0] | {"format": "decimal"}  # pydantic's schema of one says no more than this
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
        """Draw small numbers, those beside a bound or a constant, large parts of a constant, round ones, and any."""
        low, high = _bounds(schema, whole)
        if (step := schema.get("multipleOf")) is not None:
            times = st.integers(math.ceil(max(low, -(10**9)) / step), math.floor(min(high, 10**9) / step))
            return times.map(lambda count: count * step)
        beside = 1 if whole else 0.01
        marks = [mark for mark in self._numbers if abs(mark) > 1]
        near = [value for mark in marks for value in (mark, mark + beside, mark - beside)]
        parts = [mark * tenths / 10 for mark in marks for tenths in (4, 6, 9)]
        negative = [-1, *(-each for each in (*marks, *ROUND[::4]))]
        groups = [*range(13), low, high], near, parts, parts, ROUND, negative
        fitting = ([int(n) if whole else n for n in group if low <= n <= high and abs(n) < 2**53] for group in groups)
        anything = st.integers(int(low), int(high)) if whole else st.floats(low, high)
        return evenly(anything, *(st.sampled_from(group) for group in fitting if group))

    def _string(self, schema: Schema) -> Strategy:
        least, most = schema.get("minLength", 0), schema.get("maxLength", math.inf)
        if (form := schema.get("format")) == "decimal":
            low, high = _bounds(schema, whole=False)
            cents = self._number(schema, whole=False).map(lambda number: round(number, 2))
            return cents.filter(lambda number: low <= number <= high).map("{:.2f}".format)
        if form in ("date", "date-time") and self._days:
            times = ("",) if form == "date" else ("T00:00:00+00:00", "T23:59:59+00:00")
            return evenly(st.sampled_from([day + time for day in self._days for time in times]), FORMATS[form])
        if form in FORMATS:
            return FORMATS[form]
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


def evenly(*choices: Strategy) -> Strategy:
    """Draw from each strategy as often as it is given. `one_of` drops repeats, and flattens what is nested."""
    return st.sampled_from(range(len(choices))).flatmap(choices.__getitem__)


def _days_around(text: str) -> list[str]:
    with suppress(ValueError, OverflowError):
        return [str(date.fromisoformat(text) + timedelta(days)) for days in (-30, -1, 0, 1)]
    return []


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


def time_strategies(*functions: object) -> dict[str, Strategy]:
    """Return strategies for these tools' parameters and fields that take a time, which their schemas call any text."""
    found: dict[str, Strategy] = {}
    todo: list[Any] = [each for each in functions if inspect.isroutine(each)]
    for holder in todo:  # it grows
        for name, hint in get_type_hints(holder).items():
            kinds = [hint, *get_args(hint)]
            if get_origin(hint) in (None, Union, UnionType) and (times := [k for k in TIME_FORMATS if k in kinds]):
                found[name] = FORMATS[TIME_FORMATS[times[0]]]
            todo += (kind for kind in kinds if _has_fields(kind) and kind not in todo)
    return found


def _has_fields(kind: Any) -> bool:
    return isinstance(kind, type) and (is_dataclass(kind) or issubclass(kind, Struct) or is_typeddict(kind))
