"""Runs one command to its end, whatever that is."""

from collections.abc import Sequence

import anyio

from runtime.adapters.environments.protocol import Sink
from runtime.adapters.tools.context import Context
from runtime.adapters.tools.output import Masked
from runtime.schemas.actions import Outcome


async def execute(
    context: Context, command: str, sinks: Sequence[Sink], seconds: float | None, outside: bool = False
) -> Outcome:
    """How it ended; its output has gone to the sinks, masked. It returns even if it is cancelled."""
    masked = Masked(context.secrets, *sinks)
    try:
        with anyio.move_on_after(seconds):
            return Outcome(code=await context.environment.run(command, masked, outside))
        return Outcome(error=f"It timed out after {seconds:g} s, and was killed.", ended="timeout")
    except anyio.get_cancelled_exc_class():
        return Outcome(error="The user interrupted it, and it was killed.", ended="interrupted")
    except Exception as error:  # the environment may be a user's, and a job has no caller to catch for it
        return Outcome(error=f"The command could not be run: {str(error) or type(error).__name__}")
    finally:
        masked.close()
