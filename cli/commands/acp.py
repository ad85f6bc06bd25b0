from runtime.cli.options import Settings, grouped


@grouped
async def command(settings: Settings) -> None:
    """Serve an editor over the Agent Client Protocol, on stdin and stdout."""
    from runtime.adapters import extras

    extras.require("acp", "Serving an editor", "acp")

    from runtime.cli.acp.stdio import serve

    await serve(settings)
