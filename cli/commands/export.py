"""`runtime export`: writes a run in another format."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from runtime.app.export import FORMATS, SUFFIXES
from runtime.cli.omissions import say_left_out, say_omitted
from runtime.cli.options import At, RunName, Step
from runtime.cli.text import say, write
from runtime.cli.waiting import waiting
from runtime.errors import InputError
from runtime.view.wording import visible


@waiting("Exporting")
async def command(
    run: RunName = "last",
    format: Annotated[
        str | None, typer.Option("--format", "-f", help=f"{', '.join(FORMATS)}. By default, what FILE's name suggests.")
    ] = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", metavar="FILE", help="By default, stdout.")] = None,
    step: Step = None,
    at: At = None,
) -> None:
    """Write a run in another format, whole or up to a moment."""
    import dataclasses

    from runtime.adapters import registry
    from runtime.app.archive import Archive
    from runtime.app.export.sharing import SCRUBBED
    from runtime.app.travel.fork import read_whole

    output = None if str(output) == "-" else output
    format = format or _suggested(output)
    export = registry.load(format, "format", FORMATS)
    archive = Archive()
    recording = await read_whole(archive, run, at)
    if output and output.exists() and not isinstance(found := await archive.find(str(output)), Path):
        raise InputError(f"{output} is the log of run {found}, which is never overwritten. Name another file with -o.")
    if output and output.exists() and recording.outside and output.samefile(recording.name):
        raise InputError(f"{output} is the log that is being exported. Name another file with -o.")
    events = recording.until(step, at)
    recording = dataclasses.replace(recording, events=events, outside=recording.is_foreign_at(len(events)))
    if format == "patch":
        from runtime.app.export.patch import patch_of

        content, omitted = await patch_of(recording, archive)
        say_omitted(omitted)
    elif format == "bundle":
        from runtime.app.export.bundle.exporting import bundle_of

        if output is None and sys.stdout.isatty():
            raise InputError("A bundle is a zip file. Name one with -o, such as -o bug.zip.")
        content, manifest, drift = await bundle_of(recording, archive)
        say_left_out(manifest)
        if drift:
            say(f"Its log does not replay from event {drift} on, so it cannot be a regression test.")
        say(SCRUBBED)
    else:
        content = await export(recording, archive)
    if output is None and sys.stdout.isatty():
        return write(sys.stdout, visible(content.decode(errors="replace")))
    try:
        with suppress(BrokenPipeError), open(output or os.dup(sys.stdout.fileno()), "wb") as file:
            file.write(content)
    except OSError as error:
        raise InputError(f"Cannot write {output or 'to stdout'}: {error.strerror}.") from None
    return None


def _suggested(output: Path | None) -> str:
    for suffix, name in SUFFIXES.items():
        if output and output.name.lower().endswith(suffix):
            return name
    raise InputError(f"Name a format with --format: {', '.join(FORMATS)}.")
