"""A host's hold on one run, which it can give up between two actions."""

from typing import Any

import anyio

from runtime.app.run import Run
from runtime.core.state import State


class Worker:
    """One run that a host is carrying on."""

    def __init__(self) -> None:
        self.scope = anyio.CancelScope()
        self.run: Run[Any, Any] | None = None
        self._leaving = self._acting = False

    def leave(self) -> None:
        """Drops the run as soon as no action is under way, so that no outcome is lost."""
        self._leaving = True
        if not (self._acting or (self.run and _is_acting(self.run.state))):
            self.scope.cancel()

    def on_event(self, _: object, durable: State) -> None:
        """Listens to the run, since an outcome counts only once it is durable."""
        self._acting = _is_acting(durable)
        if self._leaving:
            self.leave()


def _is_acting(state: State) -> bool:
    return any(item.stage == "running" for item in state.actions)
