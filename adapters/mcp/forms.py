"""A server's request for input (an elicitation), as questions for the user: one for each field."""

import math
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from runtime.core.text import clip
from runtime.view.wording import line

MAX_FIELDS = 50
SKIP, DECLINE = "-", "decline"
YES, NO = ("y", "yes", "true"), ("n", "no", "false")
LIMITS = {
    "minimum": "at least {}", "maximum": "at most {}", "minLength": "at least {} characters",
    "maxLength": "at most {} characters", "minItems": "at least {} of them", "maxItems": "at most {} of them",
}  # fmt: skip


class Form(Struct, frozen=True):
    """What a server asks, and the answers so far. A form with no fields takes a yes or a no."""

    message: str
    fields: dict[str, dict[str, Any]] = {}
    required: tuple[str, ...] = ()
    answers: dict[str, Any] = {}
    """None for a field that was skipped."""
    result: str = ""
    """`accept` or `decline`, once there is nothing more to ask."""
    mistake: str = ""

    @classmethod
    def of(cls, request: dict[str, Any]) -> "Form":
        """Returns the form for the parameters of an `elicitation/create`."""
        message, schema = clip(request["message"], 4000), request.get("requestedSchema") or {}
        if url := request.get("url"):
            return cls(f"{message}\nIf you agree, open this yourself: {line(url, 2000)}")
        fields, required = schema.get("properties"), schema.get("required")
        fields = (
            {name: own for name, own in fields.items() if isinstance(own, dict)} if isinstance(fields, dict) else {}
        )
        return cls(message, fields, tuple(map(str, required)) if isinstance(required, list) else ())

    @property
    def content(self) -> dict[str, Any] | None:
        """The answers as the server is sent them."""
        given = {name: value for name, value in self.answers.items() if value is not None}
        return given if self.fields and self.result == "accept" else None

    def asks_the_same(self, other: "Form") -> bool:
        """Returns whether two forms differ only in their answers."""
        return (self.message, self.fields, self.required) == (other.message, other.fields, other.required)

    def question(self, server: str) -> str:
        """Returns the next question."""
        opening = f"{self.mistake}The MCP server {server} asks: {self.message}"
        if not self.fields:
            return f"{opening}\nType y or n."
        name, field = self._next()
        about = line(str(field.get("description") or ""), 300)
        place = f" ({len(self.answers) + 1} of {len(self.fields)})" if len(self.fields) > 1 else ""
        ways = [_expected(field)]
        if field.get("default") is not None:
            ways.append(f"{SKIP} for {line(str(field['default']), 100)}")
        elif name not in self.required:
            ways.append(f"{SKIP} to skip it")
        label = f"{line(str(field.get('title') or name), 100)}{place}{': ' if about else ''}{about}"
        return f"{opening}\n{label}\nType {'; '.join(ways)}; or {DECLINE}."

    def answered(self, allow: bool, text: str) -> "Form":
        """Returns the form after the user's answer. One that does not fit is asked for again."""
        text = text.strip()
        if not allow or text.lower() == DECLINE:
            return replace(self, result="decline")
        try:
            if not self.fields:
                return replace(self, result="accept" if _value(text or "y", {"type": "boolean"}) else "decline")
            name, field = self._next()
            value = field.get("default") if text in ("", SKIP) else _value(text, field)
            if value is None and name in self.required:
                raise ValueError
        except ValueError:
            return replace(self, mistake="That answer does not fit. ")
        answers = self.answers | {name: value}
        return replace(self, answers=answers, mistake="", result="accept" if len(answers) == len(self.fields) else "")

    def _next(self) -> tuple[str, dict[str, Any]]:
        return next((name, field) for name, field in self.fields.items() if name not in self.answers)


def _options(field: Any) -> dict[str, Any]:
    """Returns the values that a field allows, each by its title."""
    match field:
        case {"type": "array", "items": items}:
            return _options(items)
        case {"enum": list(values), "enumNames": list(titles)} if len(values) == len(titles):
            return dict(zip(map(str, titles), values, strict=True))
        case {"enum": list(values)}:
            return {str(value): value for value in values}
        case {"oneOf": list(choices)} | {"anyOf": list(choices)}:
            named = (choice for choice in choices if isinstance(choice, dict) and "const" in choice)
            return {str(choice.get("title", choice["const"])): choice["const"] for choice in named}
    return {}


def _expected(field: dict[str, Any]) -> str:
    kind = str(field.get("type"))
    words = {"boolean": "y or n", "integer": "a whole number", "number": "a number"}.get(kind, "text")
    if options := _options(field):
        words = f"{'some, with commas,' if kind == 'array' else 'one'} of: {line(', '.join(options), 1000)}"
    limits = [text.format(field[key]) for key, text in LIMITS.items() if key in field]
    limits += [str(field["format"])] if "format" in field else []
    return f"{words} ({line(', '.join(limits), 200)})" if limits else words


def _value(text: str, field: dict[str, Any]) -> Any:
    """Returns a typed answer as the field's value, or raises `ValueError`."""
    kind, options = field.get("type"), _options(field)
    if kind == "boolean":
        return (*NO, *YES).index(text.lower()) >= len(NO)
    value: Any = text
    if kind == "array":
        value = [_option(item.strip(), options) for item in text.split(",")]
    elif options:
        return _option(text, options)
    elif kind in ("integer", "number"):
        value = int(text) if kind == "integer" or text.lstrip("-").isdecimal() else float(text)
        if not abs(value) < 2**63:
            raise ValueError
    size = len(value) if isinstance(value, str | list) else value
    bounds = {key[:3]: field[key] for key in LIMITS if isinstance(field.get(key), int | float)}
    if not bounds.get("min", -math.inf) <= size <= bounds.get("max", math.inf):
        raise ValueError
    return value


def _option(text: str, options: dict[str, Any]) -> Any:
    with suppress(StopIteration):
        return next(value for title, value in options.items() if text.lower() in (title.lower(), str(value).lower()))
    if options:
        raise ValueError
    return text
