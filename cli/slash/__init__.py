"""Slash commands. To add one, put a function under `@command` in a module here."""

import inspect
import pkgutil
import re
from collections.abc import Awaitable, Callable, Sequence
from functools import cache, partial
from importlib import import_module
from typing import NamedTuple

from runtime.cli.chat import Chat, Choices
from runtime.errors import InputError
from runtime.schemas.config import Config
from runtime.view import wording

COMMAND = re.compile(r"/([\w?:-]*)(?:\s+(.*))?", re.DOTALL)
"""A line that starts with a path, such as /etc/hosts, is a message."""

END_OF_MESSAGE = "."
"""After /m, a line with only this ends the message."""

Handler = Callable[[Chat, str], Awaitable[str | None]]
"""It gets the rest of the line, and returns what to show the user. The first line of its docstring is its help."""


class SlashCommand(NamedTuple):
    """A registered slash command."""

    names: tuple[str, ...]
    usage: str
    help: str
    handler: Handler
    choices: Callable[[Chat], Awaitable[Choices]] | None


_COMMANDS: list[SlashCommand] = []


def command(
    *names: str, usage: str = "", choices: Callable[[Chat], Awaitable[Choices]] | None = None
) -> Callable[[Handler], Handler]:
    """Registers a handler as a slash command.

    The names after the first are aliases. With no `usage`, it takes no argument.
    """

    def register(handler: Handler) -> Handler:
        _COMMANDS.append(
            SlashCommand(names, usage, (inspect.getdoc(handler) or "").partition("\n")[0], handler, choices)
        )
        return handler

    return register


@cache
def commands() -> list[SlashCommand]:
    """Returns every slash command, importing their modules on first use."""
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    return sorted(_COMMANDS, key=lambda entry: entry.names)


def built_in_names() -> set[str]:
    """Returns the names and aliases that no Markdown command can take."""
    return {name for entry in commands() for name in entry.names}


def available(config: Config, afresh: bool = False) -> list[SlashCommand]:
    """Returns the built-in commands, and then those of Markdown files. With `afresh`, the files are read again."""
    from runtime.cli.slash import markdown

    found = markdown.named(config, built_in_names(), afresh)
    return commands() + [
        SlashCommand(
            names, wording.line(each.hint, 24), wording.line(each.description, 70), partial(markdown.send, each), None
        )
        for names, each in sorted(found.items())
    ]


def find(name: str, among: Sequence[SlashCommand] = ()) -> SlashCommand | None:
    """Returns the command with a name or alias, if there is one. By default it is a built-in one."""
    return next((entry for entry in among or commands() if name.lower() in entry.names), None)


def is_command(line: str) -> bool:
    """Whether a line has the form of a slash command."""
    return COMMAND.fullmatch(line) is not None


async def call(chat: Chat, line: str) -> None:
    """Runs a slash command, and shows its output. Raises `InputError` for an unknown one."""
    name, *rest = line.split(maxsplit=1)
    argument = "".join(rest).strip()
    known = commands() if find(name) else available(chat.run.state.config, afresh=True)
    if (found := find(name, known)) is None:
        from difflib import get_close_matches

        nearest = get_close_matches(name.lower(), [name for entry in known for name in entry.names], 1, 0)[0]
        raise InputError(f"There is no command {name}. Did you mean {nearest}? /help lists them all.")
    if argument and not found.usage:
        raise InputError(f"{name} takes no argument.")
    if remark := await found.handler(chat, argument):
        chat.frontend.notify(remark)
