"""`runtime rewind`: restores the files and the conversation of an earlier step."""

from pathlib import Path
from typing import Annotated

import typer

from runtime.cli.options import Json, RunName, Step
from runtime.cli.text import out_json, say
from runtime.errors import InputError


async def command(
    run: RunName = "last",
    step: Step = None,
    undo: Annotated[bool, typer.Option("--undo", help="Reverse the last rewind.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask after the preview.")] = False,
    keep: Annotated[list[str] | None, typer.Option(metavar="PATH", help="Leave this as it is. Repeatable.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Rewind the files that may be your own work, too.")] = False,
    no_files: Annotated[bool, typer.Option("--no-files", help="Take back the conversation alone.")] = False,
    json: Json = False,
) -> None:
    """Put the files and the conversation back to a step; by default, to before the last turn."""
    from runtime.adapters.snapshots.snapshot import logged
    from runtime.app.archive import Archive
    from runtime.cli.confirm import from_terminal
    from runtime.cli.rewinding import rewind

    if undo and step is not None:
        raise InputError("Give --step or --undo, not both.")
    archive = Archive()
    found = await archive.find(run, cwd=".")
    if isinstance(found, Path):
        raise InputError(
            f"{found} is a log outside the store, which is never changed. `runtime fork` makes a run of it."
        )
    ask = None if yes else from_terminal
    done = await rewind(archive, found, step=step, undo=undo, ask=ask, keep=keep or (), force=force, files=not no_files)
    if done is None:
        raise typer.Exit(1)
    if json:
        left = {logged(path): why for path, why in done.left.items()}
        report = {"run": found, "step": done.moment.step, "changed": list(map(logged, done.paths)), "left": left}
        out_json(report | ({"git": done.refs.command} if done.refs else {}))
    elif not undo:
        say(f"To reverse it: runtime rewind {found} --undo")
