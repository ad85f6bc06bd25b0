"""The terminal's slash commands that make sense in an editor, which has its own ways to move between runs."""

from acp import schema

from runtime.app.export.markdown import fenced
from runtime.cli import lines, slash
from runtime.cli.acp.updates import Narrator
from runtime.cli.chat import Chat, Choices
from runtime.errors import InputError

OFFERED = "/compact /context /continue /cost /drop /mcp /mode /model /output /quit /tool /tools".split()  # noqa: SIM905


def available() -> schema.AvailableCommandsUpdate:
    def described(command: slash.Command) -> schema.AvailableCommand:
        hint = schema.AvailableCommandInput(schema.UnstructuredCommandInput(hint=command.usage))
        name = command.names[0].removeprefix("/")
        return schema.AvailableCommand(name=name, description=command.help, input=hint if command.usage else None)

    offered = [described(command) for command in slash.commands() if command.names[0] in OFFERED]
    return schema.AvailableCommandsUpdate(available_commands=offered)


async def enter(chat: Chat, line: str) -> None:
    """Carries out a line as the terminal would, but refuses the slash commands that an editor has no use for."""
    if slash.is_command(line) and not ((found := slash.find(name := line.split()[0])) and found.names[0] in OFFERED):
        raise InputError(f"There is no command {name} in an editor. There are: {', '.join(OFFERED)}.")
    await lines.enter(chat, line)


class Thread:
    """As much of a `Frontend` as these commands speak to."""

    attended = True

    def __init__(self, narrator: Narrator) -> None:
        self._narrator = narrator

    def notify(self, text: str) -> None:
        self._narrator.say(fenced(text))

    def warn(self, text: str) -> None:
        self._narrator.remark(text)

    async def pick(self, command: str, choices: Choices) -> None:
        self.notify(slash.menu(command, choices))
