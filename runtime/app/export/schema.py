"""The JSON Schema of one line of a log, generated from the events' own types."""

from typing import Any, get_args

import msgspec

from runtime.schemas import events as ev

CRC = {"type": "string", "pattern": "^[0-9a-f]{8}$", "description": "CRC-32, chained over the lines so far."}


def line_schema() -> dict[str, Any]:
    """Returns the JSON Schema of a log's line: any event, with its checksum."""
    schema = msgspec.json.schema(ev.Event)
    del schema["discriminator"]  # OpenAPI's, and strict validators refuse it
    for event in get_args(ev.Event):
        definition = schema["$defs"][event.__name__]
        definition["properties"]["crc"] = CRC
        definition["required"] += ["seq"]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"An event in a runtime log, format {ev.FORMAT}",
        **schema,
    }
