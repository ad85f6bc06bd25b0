"""`runtime acp`: serves an editor."""

from runtime.cli.options import Settings, grouped


@grouped
async def command(settings: Settings) -> None:
    """Serve an editor over the Agent Client Protocol, on stdin and stdout."""
    from runtime.adapters import registry

    registry.require_extra("acp", "Serving an editor", "acp")

    from runtime.cli.acp.server import serve

    await serve(settings)
