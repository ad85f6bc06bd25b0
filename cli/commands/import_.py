"""`runtime import`: converts mini-swe-agent trajectories to runs."""

from pathlib import Path
from typing import Annotated

import typer

from runtime.cli.text import out
from runtime.cli.waiting import waiting


@waiting("Importing")
async def command(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Trajectories, such as run.traj.json.")],
) -> None:
    """Make a run of a mini-swe-agent trajectory, and print its id."""
    from runtime.app.archive import Archive
    from runtime.app.export.mini.importing import import_trajectory

    archive = Archive()
    for file in files:
        out(await import_trajectory(file, archive))
