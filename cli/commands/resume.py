"""`runtime resume`: continues a stored run."""

import os
from typing import Annotated

import typer

from runtime.cli.options import RunName, SessionOptions, Settings, grouped
from runtime.errors import InputError


@grouped
async def command(
    settings: Settings,
    options: SessionOptions,
    run: RunName = "last",
    text: Annotated[str | None, typer.Argument(metavar="[MESSAGE]", help="What to tell the model.")] = None,
    approve: Annotated[
        bool, typer.Option("--approve", help="Allow the action or plan that the run is parked on.")
    ] = False,
    reject: Annotated[str | None, typer.Option(metavar="WHY", help="Reject that action.")] = None,
) -> None:
    """Carry a run on; by default, the last one in this folder."""
    from runtime.cli import host

    if approve and reject is not None:
        raise InputError("Give --approve or --reject, not both.")
    message = await host.message(text, options)
    answer = (approve, reject or "") if approve or reject is not None else None
    if os.environ.get("RUNTIME_CLUSTER"):
        from runtime.cli import remote

        if found := await remote.cluster_run(run):
            raise typer.Exit(await remote.resume(found, settings.layers(), options, message, answer))
    await host.run_session(
        lambda agent: agent.resume(run, message or "", attended=host.attended(options), answer=answer),
        settings.layers(), options, has_task=bool(message or answer or settings.exit_immediately),
    )  # fmt: skip
