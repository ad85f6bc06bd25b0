"""The snapshots port."""

from pathlib import Path

from runtime.core.state import SnapshotDue, State
from runtime.schemas import events as ev


class WorkspaceSnapshots:
    def __init__(self, home: Path) -> None:
        self._home = home

    async def take(self, due: SnapshotDue, state: State, files: dict[str, str]) -> ev.SnapshotTaken:
        return ev.SnapshotTaken(due.step, due.cause, error="There is no snapshot store.")

    async def close(self) -> None:
        pass
