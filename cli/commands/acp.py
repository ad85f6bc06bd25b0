from importlib.util import find_spec

from runtime.cli.options import Settings, grouped
from runtime.errors import InputError


@grouped
async def command(settings: Settings) -> None:
    """Serve an editor over the Agent Client Protocol, on stdin and stdout."""
    if find_spec("acp") is None:
        raise InputError("Serving an editor needs the `acp` extra. In runtime's folder: pip install '.[acp]'")
    from runtime.cli.acp.stdio import serve

    await serve(settings)
