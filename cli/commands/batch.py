"""`runtime batch`: runs many tasks."""

import typer

from runtime.cli.options import BatchOptions, Settings, grouped


@grouped
async def command(options: BatchOptions, settings: Settings) -> None:
    """Run many tasks, each in a workspace of its own. The same command again carries on where it stopped."""
    from runtime.cli.batch.host import run_batch

    raise typer.Exit(await run_batch(options, settings))
