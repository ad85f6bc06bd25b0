"""`/detach`: leaves the run working."""

from runtime.cli.chat import Chat, is_empty
from runtime.cli.slash import command
from runtime.errors import InputError


@command("/detach")
async def detach(chat: Chat, _: str) -> None:
    """Leave, and let the run go on working."""
    if not chat.frontend.attended:
        raise InputError("/detach needs a terminal. Use `runtime start --detach`.")
    if is_empty(chat.run.state):
        raise InputError("Nothing has happened yet, so there is nothing to leave working.")
    chat.detach()
