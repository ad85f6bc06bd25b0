"""How a command reaches its shell, here or elsewhere."""

import os
from collections.abc import Sequence

BASH = "bash", "-c"
LONGEST_ARGUMENT_BYTES = 100_000
"""Linux refuses an argument of 128 KiB."""


def invocation(command: str, interpreter: Sequence[str] = BASH) -> tuple[list[str], bytes]:
    """The arguments and the stdin that run it. A long one goes through stdin, which it then finds empty."""
    if "\0" in command:
        raise OSError("The command holds a NUL character, which a shell cannot take. To print one: printf '\\0'")
    if len(encoded := os.fsencode(command)) > LONGEST_ARGUMENT_BYTES:
        return [*interpreter, 'eval "$(cat)" </dev/null'], encoded
    return [*interpreter, command], b""
