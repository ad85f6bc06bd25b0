import sys
from typing import Annotated

import typer

from runtime.cli.options import Settings, Talk, grouped
from runtime.errors import InputError


@grouped
async def command(
    settings: Settings,
    talk: Talk,
    text: Annotated[str | None, typer.Argument(metavar="TASK", help="With none: the prompt, or all of stdin.")] = None,
) -> None:
    """Start a new run."""
    from runtime.cli import converse
    from runtime.cli.stdin import Stdin

    layers, attended = settings.layers(), converse.attended(talk)
    if text is None and talk.task is None and not (talk.lines or sys.stdin.isatty()):
        text = (await Stdin().read()).strip()
    task = await converse.message(text, talk)
    if task is None and not (talk.lines or attended):
        raise InputError('There is no task. Give one: runtime start "fix the failing test"')
    await converse.hold(
        lambda agent: agent.start(task or "", attended=attended), layers, talk, has_task=task is not None
    )
