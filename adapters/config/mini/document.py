"""Reads a YAML file as plain data."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from runtime.adapters.config.layers import Layer
from runtime.adapters.config.sources import MAX_FILE_BYTES, pasted
from runtime.errors import InputError

MAX_VALUES = 200_000
MAX_DEPTH = 32
SURROGATE = re.compile("[\ud800-\udfff]")


def from_yaml(source: str, text: str) -> Layer:
    try:
        document = yaml.safe_load(text)
    except Exception as error:  # a value that does not fit its tag raises whatever its constructor does
        problem = str(error).replace('in "<unicode string>", ', "at ")
        raise InputError(f"{source} is not valid YAML: {problem}{pasted(text)}") from None
    if not isinstance(document, dict | None):
        raise InputError(f"{source} should hold the sections `agent`, `model` and `environment`.")
    _check_plain(source, document)
    return Layer(source, {name: table for name, table in (document or {}).items() if table is not None}, mini=True)


def _check_plain(source: str, document: Any) -> None:
    """Aliases let a small file stand for a huge or endless one, and YAML has types that no setting takes."""
    chars = 0
    for count, (path, value) in enumerate(_values(document, ())):
        chars += len(value) if isinstance(value, str) else 0
        if count > MAX_VALUES or chars > MAX_FILE_BYTES or len(path) > MAX_DEPTH:
            raise InputError(f"{source} is too large or too deeply nested for a config, once its aliases are expanded.")
        if problem := _problem(value):
            raise InputError(f"{'.'.join(filter(None, path)) or 'The top level'} (from {source}) {problem}")


def _values(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    yield path, value
    if isinstance(value, dict):
        for name, item in value.items():
            yield path, name
            yield from _values(item, (*path, name))
    elif isinstance(value, list):
        for item in value:
            yield from _values(item, (*path, ""))


def _problem(value: Any) -> str:
    if isinstance(value, dict) and (odd := [name for name in value if not isinstance(name, str)]):
        return f"has the key {odd[0]}. Put it in quotes."
    if isinstance(value, str) and SURROGATE.search(value):
        return "holds a \\uD800 to \\uDFFF escape. Write the character."
    if not isinstance(value, dict | list | str | int | float | None):
        return f"is read as a {type(value).__name__}. Put it in quotes."
    return ""
