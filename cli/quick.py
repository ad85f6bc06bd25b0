"""typer loads pydantic to convert any argument, even an absent one, and that is a fifth of the program's start.

Plain values are converted here. Whatever has a range or is wrong still goes to typer, which words the error.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

from typer.core import TyperArgument, TyperOption

PLAIN = str, int, float, Path


class Conversion:
    def coerce(self, value: Any, param: Any, ctx: Any) -> Any:
        wanted = param.type_descriptor
        if value is None:
            return None
        if wanted.item_type in PLAIN and not wanted.is_ranged:
            with suppress(ValueError):
                return list(map(wanted.item_type, value)) if wanted.is_variadic else wanted.item_type(value)
        return super(type(param), param).get_runtime_param().coerce(value, param=param, ctx=ctx)  # type: ignore[misc]


def install() -> None:
    """It changes typer for the whole process, so only the program calls it, and never the library."""
    for parameter in TyperArgument, TyperOption:
        parameter.get_runtime_param = Conversion  # type: ignore[assignment,method-assign]
