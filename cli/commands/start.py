import sys
from typing import Annotated

import typer

from runtime.cli.options import Settings, Talk, grouped
from runtime.errors import InputError


@grouped
async def command(
    settings: Settings,
    talk: Talk,
    text: Annotated[
        str | None, typer.Argument(metavar="[TASK]", help="With none: the prompt, or all of stdin.")
    ] = None,
) -> None:
    """Start a new run."""
    from runtime.adapters.agent import Agent
    from runtime.cli import converse

    agent = Agent(*settings.layers())
    if text is None and talk.task is None and not (talk.lines or (sys.stdin and sys.stdin.isatty())):
        text = sys.stdin.buffer.read().decode("utf-8-sig", "replace").strip() if sys.stdin else ""
    task = await converse.message(text, talk)
    if task is None and not (talk.lines or converse.attended(talk)):
        raise InputError('There is no task. Give one: runtime start "fix the failing test"')
    await converse.hold(agent.start(task or "", attended=converse.attended(talk)), talk)
