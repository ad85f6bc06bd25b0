from pathlib import Path
from typing import Annotated

import typer

from runtime.cli.text import say
from runtime.cli.waiting import waiting
from runtime.errors import InputError


@waiting("Deleting")
async def command(runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Ids, or `last`.")]) -> None:
    """Delete runs, and the snapshots, subagents and stored files that no other run refers to."""
    from runtime.adapters.logs.archive import Archive
    from runtime.adapters.snapshots.removal import remove

    archive, ids = Archive(), []
    for name in runs:
        found = await archive.find(name, cwd=".")
        if isinstance(found, Path):
            raise InputError(f"{found} is not in {archive.home}, so it is not this program's to delete.")
        ids.append(found)
    gone = await remove(archive, list(dict.fromkeys(ids)))
    say(f"Deleted {', '.join(gone)}.")
