"""`runtime start`: starts a run."""

import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from runtime.cli.hosting.launcher import detachable
from runtime.cli.options import BestOf, SessionOptions, Settings, grouped
from runtime.errors import InputError

if TYPE_CHECKING:
    from runtime.app.agent import Agent
    from runtime.app.run import Run
    from runtime.schemas.events import Input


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
    from runtime.cli.hosting import host
    from runtime.cli.stdin import Stdin

    layers, attended = settings.layers(), host.attended(options)
    if text is None and options.task is None and not (options.lines or sys.stdin.isatty()):
        text = (await Stdin().read()).strip()
    task = await host.message(text, options)
    if task is None and not (options.lines or host.at_terminal(options)):
        raise InputError('There is no task. Give one: runtime start "fix the failing test"')
    if host.at_terminal(options):
        from runtime.cli.onboarding import trusting

        trusting.offer(layers)
    async with AsyncExitStack() as stack:
        if worktree is not None:
            from runtime.cli.copies.worktrees import in_worktree

            layers = await stack.enter_async_context(in_worktree(worktree, layers))
        shell: list[Input] = []
        if task and task.text.startswith("/"):
            from runtime.cli.slash.task import expanded

            task, shell = expanded(task, layers)
        if attempts.given:
            from runtime.cli.copies import best_of

            if shell:
                raise InputError("That command runs shell commands, so it cannot be the task of several attempts.")
            raise typer.Exit(await best_of.start(task, attempts, layers, options))

        @asynccontextmanager
        async def opened(agent: "Agent") -> AsyncIterator["Run"]:
            async with agent.start(task or "", attended=attended) as run:
                if shell:  # before the engine's first turn, so they come before the first request
                    run.client.post(*shell)
                yield run

        await host.run_session(opened, layers, options, has_task=task is not None)
