"""What the stdio and HTTP transports share: limits, diagnostics, and loading the SDK."""

import logging
from functools import cache
from importlib import import_module

import anyio

from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.tools.output import HeadTailBuffer, MaskingSink

MAX_MESSAGE_BYTES = 32_000_000
TOO_LONG = f"it sent a message of over {MAX_MESSAGE_BYTES:,} bytes."
MESSAGES_PER_SECOND = 1000
SHUTDOWN_SECONDS = 0.25
STDERR_BYTES = 2000
SDK_LOGGERS = "mcp", "client"


class Diagnostics:
    """A server's stderr and the cause of its failure, which a transport sees and the SDK does not pass on."""

    def __init__(self, secrets: Secrets) -> None:
        self.problem = ""
        """Why the connection is of no more use."""
        self.ended = anyio.Event()
        self._stderr = HeadTailBuffer(STDERR_BYTES)
        self.on_stderr = MaskingSink(secrets, self._stderr.add)

    @property
    def stderr(self) -> str:
        """The head and tail of the server's stderr, masked."""
        return self._stderr.cut(STDERR_BYTES).decode(errors="replace").strip()


async def load_sdk() -> None:
    """Imports the SDK in a thread, since that takes a second, in which other runs and Ctrl-C must not wait."""
    for logger in map(logging.getLogger, SDK_LOGGERS):
        if logger.level == logging.NOTSET:  # its tracebacks would land amid the conversation, and may quote a secret
            logger.setLevel(logging.CRITICAL + 1)
    await anyio.to_thread.run_sync(_import, abandon_on_cancel=True)


@cache
def _import() -> None:
    import_module("mcp")
