"""The rules that the three APIs share."""

import base64
import hashlib
import json
import re

from tests.provider.script import Invalid, require

MAX_ARGUMENT_CHARS = 1_048_576
MAX_TEXT_CHARS = 10_485_760


def name(value, longest, what):
    require(
        isinstance(value, str) and re.fullmatch(rf"[A-Za-z0-9_-]{{1,{longest}}}", value),
        f"{what} {value!r:.80} must be 1 to {longest} of [A-Za-z0-9_-]",
    )


def text(value, what):
    require(isinstance(value, str) and value.strip(), f"{what} must contain non-whitespace text")
    require(len(value) <= MAX_TEXT_CHARS, f"{what} is too long")


def arguments(value):
    require(isinstance(value, str) and len(value) <= MAX_ARGUMENT_CHARS, "arguments must be a string of at most 1 MiB")
    try:
        require(isinstance(json.loads(value), dict), "arguments must be a JSON object")
    except ValueError as error:
        raise Invalid(f"arguments are not valid JSON: {error}") from None


def tools(named_schemas):
    require(len(named_schemas) <= 128, "at most 128 tools")
    require(len(dict(named_schemas)) == len(named_schemas), "tool names must be unique")
    for tool, schema in named_schemas:
        name(tool, 64, "tool name")
        require(schema.get("type") == "object", f"the schema of {tool} must be an object")
        require(not {"oneOf", "anyOf", "allOf"} & set(schema), f"the schema of {tool} has a union at its root")


def fields(value, known, what):
    require(not (unknown := set(value) - set(known.split())), f"{what}: unknown parameter {sorted(unknown)}")


def image_data(media_type, data):
    require(media_type in ("image/png", "image/jpeg", "image/gif", "image/webp"), f"unsupported image {media_type}")
    try:
        require(base64.b64decode(data, validate=True), "an image is empty")
    except ValueError:
        raise Invalid("an image is not valid base64") from None


def image_url(url):
    require(found := re.fullmatch(r"data:([\w/]+);base64,(.*)", url), f"invalid image URL {url:.40}")
    image_data(*found.groups())


def seal(*parts):
    """What stands for a signature, or for encryption."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
