"""`runtime schema`: prints the log's JSON Schema."""

from runtime.cli.text import out_json


def command() -> None:
    """Print the JSON Schema of a line of a log."""
    from runtime.app.export.schema import line_schema

    out_json(line_schema(), indent=2)
