"""Reads a YAML file as plain data."""

import re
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
    waiting, chars = [("", document, 0)], 0
    for _ in range(MAX_VALUES):
        if not waiting:
            return
        key, value, depth = waiting.pop()
        chars += len(value) if isinstance(value, str) else 0
        if chars > MAX_FILE_BYTES or depth > MAX_DEPTH or len(waiting) > MAX_VALUES:
            break
        if isinstance(value, dict):
            if odd := [name for name in value if not isinstance(name, str)]:
                raise InputError(
                    f"{key[1:] or 'The top level'} (from {source}) has the key {odd[0]}. Put it in quotes."
                )
            waiting += ((f"{key}.{name}", item, depth + 1) for name, item in value.items())
        elif isinstance(value, list):
            waiting += ((key, item, depth + 1) for item in value)
        elif isinstance(value, str) and SURROGATE.search(key + value):
            raise InputError(f"{key[1:]!a} (from {source}) holds a \\uD800 to \\uDFFF escape. Write the character.")
        elif not isinstance(value, str | int | float | None):
            raise InputError(f"{key[1:]} (from {source}) is read as a {type(value).__name__}. Put it in quotes.")
    raise InputError(f"{source} is too large or too deeply nested for a config file, once its aliases are expanded.")
