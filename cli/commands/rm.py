"""`runtime rm`: deletes runs."""

from pathlib import Path
from typing import Annotated

import typer

from runtime.cli.text import say
from runtime.cli.waiting import waiting
from runtime.errors import InputError
from runtime.view.wording import listed


@waiting("Deleting")
async def command(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Ids, or `last`.")],
    force: Annotated[
        bool, typer.Option("--force", help="Even if a run holds the only copy of a file of yours.")
    ] = False,
) -> None:
    """Delete runs, and the snapshots, subagents and stored files that no other run refers to."""
    from runtime.app.archive import Archive
    from runtime.app.travel.removal import only_copies, remove

    archive, ids = Archive(), []
    for name in runs:
        found = await archive.find(name, cwd=".")
        if isinstance(found, Path):
            raise InputError(f"{found} is not in {archive.home}, so it is not this program's to delete.")
        if not force and (paths := await only_copies(archive, found)):
            raise InputError(
                f"Nothing was deleted: since a forced rewind, run {found} may hold the only copy of {listed(paths, 8)}."
                f" To get it back: runtime rewind {found} --undo. To delete it too, add --force."
            )
        ids.append(found)
    gone = await remove(archive, list(dict.fromkeys(ids)))
    say(f"Deleted {', '.join(gone)}.")
