"""`runtime attach`: joins a live run."""

from typing import Annotated

import typer

from runtime.cli.hosting.launcher import detachable
from runtime.cli.options import SessionOptions
from runtime.errors import InputError


@detachable
async def command(
    name: Annotated[str, typer.Argument(metavar="RUN", help="An id, the start of one, or `last`.")] = "last",
    after: Annotated[
        int | None, typer.Option(min=0, metavar="SEQ", help="Only print, from after this event; 0 is all.")
    ] = None,
    stop: Annotated[bool, typer.Option("--stop", help="Close the run and stop its jobs. It can be resumed.")] = False,
    json: Annotated[bool, typer.Option("--json", help="Print events, one per line.")] = False,
    quiet: Annotated[bool, typer.Option("-q", "--quiet", help="Only the conversation.")] = False,
) -> None:
    """Join a live run. With no terminal, follow it until it stops or asks."""
    from runtime.app.archive import Archive
    from runtime.cli.hosting import live

    archive, options = Archive(), SessionOptions(json=json, quiet=quiet)
    run = await archive.find(name)
    if not isinstance(run, str) or await archive.on_cluster(run):
        raise InputError(f"{name} is not a run of this machine's. To watch it: runtime show {name} --follow")
    if stop:
        await live.stop(run, archive)
    else:
        await live.join(run, options, after)
