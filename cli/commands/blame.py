"""`runtime blame`: attributes a file's lines to steps."""

import os
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from runtime.cli.options import Json, RunName
from runtime.cli.text import out, out_json
from runtime.cli.waiting import waiting

LABELS = {"start": "-", "person": "you", "unknown": "?"}


@waiting("Comparing")
async def command(
    run: RunName,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="From here, or from the run's workspace.")],
    json: Json = False,
) -> None:
    """Show the step that wrote each line of a file."""
    from runtime.adapters.secrets.scrubber import Scrubber
    from runtime.app.archive import Archive
    from runtime.app.travel.blame import blame
    from runtime.core.fold import state_of

    archive = Archive()
    recording = await archive.read(run)
    setup = state_of(recording.events).setup
    here, workspace = file.parent.resolve() / file.name, setup.config.environment.cwd
    path = str(here.relative_to(workspace)) if here.is_relative_to(workspace) else os.path.normpath(file)
    authors, content = await blame(archive.snapshots(), recording.events, path)
    lines = Scrubber(setup).keys(content).removeprefix("\ufeff").replace("\r\n", "\n").split("\n")
    rows = list(zip(count(1), authors, lines, strict=False))
    if json:
        out_json([{"line": number, "step": step, "by": by, "text": text} for number, (by, step), text in rows])
    elif rows:
        width = len(str(len(rows)))
        out("\n".join(f"{LABELS.get(by, f'step {step}'):8} {n:{width}}  {text}" for n, (by, step), text in rows))
