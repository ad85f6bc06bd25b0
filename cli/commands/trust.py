"""`runtime trust`: shows what a project's files ask for, and trusts them."""

import sys
from typing import Annotated

import typer

from runtime.cli.options import Cwd
from runtime.cli.text import out, say
from runtime.errors import InputError


def command(
    cwd: Cwd = None,
    revoke: Annotated[bool, typer.Option("--revoke", help="Stop trusting them.")] = False,
    yes: Annotated[bool, typer.Option("-y", "--yes", help="Do not ask, even on a terminal.")] = False,
) -> None:
    """Trust this project's settings, hooks, MCP servers and commands, as they are now."""
    from runtime.adapters import copies, folders
    from runtime.app.config import trust
    from runtime.cli.onboarding import trusting

    workspace = copies.checkout_of(folders.real(cwd or "."))
    if revoke:
        trusted = [path for path in trusting.candidates(workspace) if trust.was_trusted(path)]
        for path in trusted or [folders.down_to(workspace)[-1] / trust.OWN]:
            trust.distrust(path)
            out(f"{path} is no longer trusted.")
        return
    files, problems = trusting.readable(workspace)
    if not files:
        raise InputError(
            "\n".join(problems) or f"There is no {workspace}/{trust.OWN} to trust, and no other such file."
        )
    for problem in problems:
        say(problem)
    out("\n".join(map(trusting.shown, files)))
    if sys.stdin.isatty() and sys.stdout.isatty() and not yes and not trusting.agrees():
        say("Trust is as it was.")
        raise typer.Exit(1)
    for file in files:
        trust.trust(file)
        out(f"{file.path} is trusted until it changes.")
