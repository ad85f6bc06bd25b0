"""`runtime web`: serves the runs to a browser."""

from typing import Annotated

import typer


async def command(
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="N", help="Default: 7468, or any free one if that is taken.")
    ] = None,
    no_open: Annotated[bool, typer.Option("--no-open", help="Open no browser.")] = False,
) -> None:
    """Watch, answer and travel through this machine's runs in a browser."""
    from runtime.cli.web.server import serve

    await serve(port, browse=not no_open)
