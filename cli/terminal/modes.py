"""Shift-Tab: cycles through the modes that are safe to reach by accident."""

import time

from runtime.app.client import RunClient
from runtime.app.config.layers import Layer
from runtime.core.state import State
from runtime.errors import InputError

REST_SECONDS = 0.6
ANSWER_FIRST = "The mode stays as it is while a question is open. Answer it, or type /mode."


class ModeCycle:
    """The mode that Shift-Tab has reached. It applies once the key rests, so no mode on the way lets an action by."""

    def __init__(self, run: RunClient) -> None:
        self.chosen = ""
        self._run, self._due = run, 0.0
        self._cycle = ["confirm", "edits", "plan"]

    @property
    def is_due(self) -> bool:
        """Whether a mode has been chosen, and the key has rested."""
        return bool(self.chosen) and time.monotonic() >= self._due

    def advance(self) -> None:
        """Chooses the next mode. `auto` joins the cycle once the run has been in it, since it needs a sandbox."""
        _require_no_question(self._run.state)
        mode, cycle = self.chosen or self._run.state.config.agent.mode, self._cycle
        if mode == "auto" and mode not in cycle:
            cycle.insert(-1, mode)
        self.chosen = cycle[(cycle.index(mode) + 1) % len(cycle)] if mode in cycle else "plan"
        self._due = time.monotonic() + REST_SECONDS

    async def apply(self) -> str:
        """Switches to the chosen mode, and returns it if it is a change."""
        mode, self.chosen = self.chosen, ""
        if mode in ("", self._run.state.config.agent.mode):
            return ""
        _require_no_question(self._run.state)
        await self._run.configure(Layer("the prompt", {"agent": {"mode": mode}}))
        return mode


def _require_no_question(state: State) -> None:
    """Raises `InputError` if an action waits, even parked. A new mode would judge it again, in the user's place."""
    if any(item.asked and not item.cancelled for item in state.actions):
        raise InputError(ANSWER_FIRST)
