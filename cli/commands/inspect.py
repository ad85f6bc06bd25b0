"""`runtime inspect`: opens the inspector."""

import sys

import typer

from runtime.cli.options import At, RunName, Step
from runtime.cli.text import say
from runtime.cli.waiting import waiting
from runtime.errors import InputError


async def command(run: RunName = "last", step: Step = None, at: At = None) -> None:
    """Step through a run, both ways: its events, requests, state, verdicts and diffs."""
    async with waiting("Reading the log"):
        from runtime.cli.inspector.app import Inspector

        inspector = await Inspector.open(run, step, at)
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError("The inspector needs a terminal. Without one, use `runtime show` or `runtime export`.")
    await inspector.run_async()
    for fork in inspector.forks:
        say(f"To go on with the fork: runtime resume {fork}")
    raise typer.Exit(inspector.return_code or 0)
