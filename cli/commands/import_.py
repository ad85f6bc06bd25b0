"""`runtime import`: makes runs of bundles and mini-swe-agent trajectories."""

from pathlib import Path
from typing import Annotated

import typer

from runtime.cli.omissions import say_left_out
from runtime.cli.text import out
from runtime.cli.waiting import waiting


@waiting("Importing")
async def command(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Such as bug.zip or run.traj.json.")],
) -> None:
    """Make a run of a bundle or a mini-swe-agent trajectory, and print its id."""
    from runtime.app.archive import Archive
    from runtime.app.export.bundle.container import is_zip
    from runtime.app.export.bundle.importing import import_bundle
    from runtime.app.export.mini.importing import import_trajectory

    archive = Archive()
    for file in files:
        if is_zip(file):
            run, manifest = await import_bundle(file, archive)
            say_left_out(manifest)
        else:
            run = await import_trajectory(file, archive)
        out(run)
