"""A Markdown command as the task of `runtime start`."""

from collections.abc import Sequence

from msgspec.structs import replace

from runtime.app.config.layers import Layer
from runtime.app.config.load import load
from runtime.cli import slash
from runtime.cli.slash import markdown
from runtime.cli.text import say
from runtime.schemas import events as ev


def expanded(task: ev.UserMessage, layers: Sequence[Layer]) -> tuple[ev.UserMessage, list[ev.Input]]:
    """Returns the message and the shell commands that a task stands for. If it names no command, that is itself."""
    name, *arguments = task.text.split(maxsplit=1)
    config = load(layers).config
    for names, command in markdown.named(config, slash.built_in_names(), afresh=True).items():
        if name.lower() in names:
            *shell, message = markdown.inputs_for(command, "".join(arguments).strip(), config, say)
            assert isinstance(message, ev.UserMessage), "a command ends with its prompt"
            return replace(task, text=message.text), shell
    return task, []
