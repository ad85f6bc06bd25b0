import typer

from runtime.cli.batch.orders import Orders
from runtime.cli.options import Settings, grouped


@grouped
async def command(orders: Orders, settings: Settings) -> None:
    """Run many tasks, each in a workspace of its own. The same command again carries on where it stopped."""
    from runtime.cli.batch.host import hold

    raise typer.Exit(await hold(orders, settings))
