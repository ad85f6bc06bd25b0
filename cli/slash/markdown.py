"""The slash commands that Markdown files and skills define."""

from collections import Counter
from collections.abc import Callable, Collection
from functools import lru_cache

from runtime.app.documents import Reader
from runtime.app.project.commands import Command, expand, find_commands
from runtime.app.project.skills import find_skills
from runtime.cli.chat import Chat
from runtime.core.policies import Case
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.actions import Action, Facts
from runtime.schemas.config import Config, PolicyConfig, Setup


def _find(workspace: str, policy: PolicyConfig) -> dict[str, Command]:
    reader = Reader(workspace, policy)
    return find_commands(reader, find_skills(reader))


_found = lru_cache(1)(_find)
"""The same, cached, since completion asks at every key."""


def named(config: Config, taken: Collection[str], afresh: bool = False) -> dict[tuple[str, ...], Command]:
    """Returns the commands, each by the names that call it.

    One whose name is `taken` gets `project:` or `user:` before it. One in a group keeps its short name too, if it can.
    """
    if afresh:
        _found.cache_clear()
    found = _found(config.environment.cwd, config.policy)
    shorts = Counter(name.rpartition(":")[2] for name in found)
    result: dict[tuple[str, ...], Command] = {}
    for name, command in found.items():
        short = name.rpartition(":")[2]
        if f"/{name}" in taken:
            name = f"{'project' if command.cloned else 'user'}:{name}"
        free = shorts[short] == 1 and f"/{short}" not in taken
        result[(f"/{name}", f"/{short}") if free and short != name else (f"/{name}",)] = command
    return result


def inputs_for(command: Command, arguments: str, config: Config, warn: Callable[[str], None]) -> list[ev.Input]:
    """Returns a command's shell commands and then its prompt. The user did not type those, so deny rules hold."""
    from runtime.core.policies.shell.lines import denial_of

    reader, setup = Reader(config.environment.cwd, config.policy), Setup(config, workspace=config.environment.cwd)
    inputs = expand(command, arguments, reader)
    for line in (event.command for event in inputs if isinstance(event, ev.UserCommand)):
        if config.policy.deny and (denial := denial_of(line, Case(Action("bash", {"command": line}), Facts(), setup))):
            raise InputError(f"{command.path} cannot be used: {denial.reason}.")
    for item in reader.inventory:
        if item.problem:
            warn(item.problem)
    return inputs


async def send(command: Command, chat: Chat, arguments: str) -> None:
    """Sends a command to the run."""
    if chat.follower.question and not chat.run.state.status:
        raise InputError("Answer the question first.")
    chat.run.post(*inputs_for(command, arguments, chat.run.state.config, chat.frontend.warn))
