"""Asks a question on the terminal, for a command that has no run open."""

import sys

from runtime.cli.text import say
from runtime.errors import InputError


def can_ask() -> bool:
    """Whether a person is at a terminal."""
    return sys.stdin.isatty() and sys.stderr.isatty()


async def from_terminal(question: str) -> str:
    """Asks a question on the terminal, and returns the line that is typed."""
    if not sys.stdin.isatty():
        raise InputError("Nothing was changed, since there is no terminal to ask on. Add --yes to go ahead.")
    import anyio

    say(question)
    await anyio.wait_readable(sys.stdin)
    return sys.stdin.readline().strip()


async def agreed(question: str, default: bool = False) -> bool:
    """Asks a yes-or-no question on the terminal. Enter alone gives the default."""
    answer = await from_terminal(f"{question} {'[Y/n]' if default else '[y/N]'}")
    return answer.lower() in ("y", "yes") if answer else default
