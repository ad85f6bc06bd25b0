"""The snapshots port: takes the snapshot that is due, and makes an event of it."""

from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from runtime.core.state import SnapshotDue, State
from runtime.errors import Failure
from runtime.schemas import events as ev

if TYPE_CHECKING:
    from runtime.adapters.snapshots.snapshot import Snapshot
    from runtime.adapters.snapshots.snapshotter import Snapshotter

HEAD_START_SECONDS = 0.002
"""For the request that falls due with a snapshot, which would otherwise fight it for the interpreter."""


class WorkspaceSnapshots:
    """The snapshots port of one session."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._snapshotter: Snapshotter | None = None
        self._last: Snapshot | None = None
        self._error = ""
        self._too_large: object = None
        """The workspace and limits that were too large from the start. Looking again would slow every step."""

    async def take(self, due: SnapshotDue, state: State, files: dict[str, str]) -> ev.SnapshotTaken:
        """Takes a snapshot, and returns its event. A failure goes into the event, once, and is not raised."""
        await anyio.sleep(HEAD_START_SECONDS if state.request else 0)
        from runtime.adapters.snapshots.snapshotter import Snapshotter
        from runtime.adapters.snapshots.store import GitStore
        from runtime.adapters.snapshots.survey import TooLarge

        workspace, limits = state.config.environment.cwd, state.config.snapshots
        if self._too_large == (workspace, limits):
            return ev.SnapshotTaken(due.step, due.cause)
        if self._snapshotter is None or self._snapshotter.workspace != Path(workspace):
            await self.close()
            self._snapshotter = Snapshotter(GitStore(self._home), workspace)
        root = state.setup.workspace.rstrip("/") + "/"
        handled = [path.removeprefix(root) for path in files if path.startswith(root)]
        try:
            snapshot = await self._snapshotter.take(state.run, limits, handled)
        except (Failure, OSError) as error:
            if isinstance(error, TooLarge) and self._last is None:
                self._too_large = workspace, limits
            said, self._error = self._error, str(error)
            return ev.SnapshotTaken(due.step, due.cause, error="" if said == self._error else self._error)
        last, self._last, self._error = self._last, snapshot, ""
        return snapshot.event(due.step, due.cause, last)

    async def close(self) -> None:
        """Releases the snapshotter."""
        if self._snapshotter:
            self._snapshotter.close()
