"""`runtime start`: starts a run."""

import sys
from contextlib import AsyncExitStack
from typing import Annotated

import typer

from runtime.cli.options import BestOf, SessionOptions, Settings, grouped
from runtime.cli.standin import detachable
from runtime.errors import InputError


@detachable
@grouped
async def command(
    settings: Settings,
    options: SessionOptions,
    attempts: BestOf,
    text: Annotated[str | None, typer.Argument(metavar="TASK", help="With none: the prompt, or all of stdin.")] = None,
    worktree: Annotated[
        str | None, typer.Option("--worktree", "-w", metavar="NAME", help="Work in a new git worktree and branch.")
    ] = None,
) -> None:
    """Start a new run."""
    from runtime.cli import host
    from runtime.cli.stdin import Stdin

    layers, attended = settings.layers(), host.attended(options)
    if text is None and options.task is None and not (options.lines or sys.stdin.isatty()):
        text = (await Stdin().read()).strip()
    task = await host.message(text, options)
    if task is None and not (options.lines or host.at_terminal(options)):
        raise InputError('There is no task. Give one: runtime start "fix the failing test"')
    if host.at_terminal(options):
        from runtime.cli import trusting

        trusting.offer(layers)
    async with AsyncExitStack() as stack:
        if worktree is not None:
            from runtime.cli.copies.worktrees import in_worktree

            layers = await stack.enter_async_context(in_worktree(worktree, layers))
        if attempts.given:
            from runtime.cli.copies import best_of

            raise typer.Exit(await best_of.start(task, attempts, layers, options))
        await host.run_session(
            lambda agent: agent.start(task or "", attended=attended), layers, options, has_task=task is not None
        )
