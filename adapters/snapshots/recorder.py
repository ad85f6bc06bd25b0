"""Turns one workspace's snapshots into events, each with the evidence about what changed since the last."""

import os
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import anyio
from msgspec.structs import replace

from runtime.adapters.disk import TICK_SECONDS
from runtime.adapters.environments.protocol import Environment
from runtime.adapters.snapshots.evidence import Bracket, Witness, after_a_gap, named_paths
from runtime.adapters.snapshots.mirror import Mirror
from runtime.adapters.snapshots.peers import Claims, Presence
from runtime.adapters.snapshots.scanner import TooLarge
from runtime.adapters.snapshots.snapshot import TABLES, Snapshot, last_logged
from runtime.adapters.snapshots.snapshotter import Snapshotter
from runtime.adapters.snapshots.store import GitStore
from runtime.core.state import SnapshotDue, State
from runtime.engine.ports import Store
from runtime.errors import Failure
from runtime.schemas import events as ev
from runtime.schemas.config import Config, SnapshotsConfig

QUICK_PATHS = 500
"""Up to so many, a scan is quick enough for the model's next request to wait for it."""
MANY_NAMES = 50
"""With so many in its tables, a session's first snapshot is worth logging as a difference from the last session's."""


class Recorder:
    """Takes the snapshots of one workspace, on this machine or inside an environment."""

    def __init__(
        self,
        home: Path,
        logs: Store,
        config: Config,
        environment: Environment,
        presence: Presence | None,
        crashed: bool,
    ) -> None:
        """`crashed`: the last session may have ended while something was writing."""
        self._crashed = crashed
        self._logs, self._cwd, self._presence = logs, config.environment.cwd, presence
        self._mirror = None if environment.shares_files else Mirror(GitStore(home), environment)
        self._snapshotter = self._mirror.snapshotter if self._mirror else Snapshotter(GitStore(home), self._cwd)
        self._witness, self._bracket = Witness(str(self._snapshotter.workspace)), Bracket()
        self._last: Snapshot | None = None
        self._error = ""
        self._too_large: SnapshotsConfig | None = None
        """The limits under which the workspace was too large from the start. Looking again would slow every step."""

    def covers(self, config: Config, environment: Environment) -> bool:
        """Returns whether these settings still name this workspace."""
        if self._mirror:
            return environment is self._mirror.environment
        return environment.shares_files and config.environment.cwd == self._cwd

    @property
    def slow(self) -> bool:
        """Whether a snapshot takes long enough to be better taken while the model thinks."""
        return bool(self._mirror) or len(self._snapshotter.scan.ctimes) > QUICK_PATHS

    def action_began(self, command: str) -> None:
        """Notes that an action starts now, and looks at the paths that its command names."""
        if not self._mirror:
            self._bracket.named |= named_paths(command, self._cwd)
            self._bracket.began, self._bracket.ended = time.time(), None

    def action_ended(self, at: float, edited: Collection[str]) -> None:
        """Notes when the action ended, the paths that it says it wrote, and those that it left gone."""
        self._snapshotter.expect_changes()
        self._bracket.edited.update(edited)
        if not self._mirror:
            named = (path for path, existed in self._bracket.named.items() if existed)
            self._bracket.removed |= {path for path in (*named, *edited) if not os.path.lexists(path)}
            self._bracket.ended = at

    async def take(
        self, due: SnapshotDue, state: State, handled: Collection[str], writers: set[ev.Writer]
    ) -> ev.SnapshotTaken:
        """Takes a snapshot, after which `writers` may write. A failure goes into the event, once, and is not raised."""
        limits, root = state.config.snapshots, state.setup.workspace.rstrip("/") + "/"
        if self._too_large == limits:
            return ev.SnapshotTaken(due.step, due.cause)
        if self.slow and self._bracket.ended:  # once file times have moved on, the next snapshot can trust this one's
            await anyio.sleep(max(self._bracket.ended + TICK_SECONDS - time.time(), 0))
        try:
            also = [path.removeprefix(root) for path in handled if path.startswith(root)]
            snapshot = await self._snapshot(state.run, limits, also, due)
            earlier = [] if self._last else await self._earlier(state.run, snapshot)
        except (Failure, OSError) as error:
            if isinstance(error, TooLarge) and self._last is None:
                self._too_large = limits
            said, self._error = self._error, str(error)
            self._bracket.writers |= writers
            return ev.SnapshotTaken(due.step, due.cause, error="" if said == self._error else self._error)
        bracket, self._bracket = (
            self._bracket,
            Bracket(writers, named=self._bracket.named if "agent" in writers else {}),
        )
        claims = self._presence.claims() if self._presence else Claims(set(), None)
        activity, written = self._witness.compare(self._snapshotter.scan, bracket, claims)
        if earlier and not self._mirror:
            activity = after_a_gap(self._snapshotter.scan, earlier)
        if self._presence:
            self._presence.publish(written, done=not writers - {"user"})
        base, self._last, self._error = self._last or last_logged(earlier), snapshot, ""
        return replace(snapshot.event(due.step, due.cause, base), activity=activity)

    async def close(self) -> None:
        """Packs what has gathered, and releases the snapshotter."""
        try:
            await self._snapshotter.compact()
        finally:
            (self._mirror or self._snapshotter).close()

    async def _snapshot(self, run: str, limits: SnapshotsConfig, also: list[str], due: SnapshotDue) -> Snapshot:
        if not self._mirror:
            return await self._snapshotter.take(run, limits, also)
        if self._last and due.cause == "action" and not self._bracket.writers:
            return self._last  # nobody else writes in there, and looking is slow
        return await self._mirror.take(run, limits, also)

    async def _earlier(self, run: str, first: Snapshot) -> list[ev.Event]:
        """Returns the log so far, if the session's first snapshot has enough to gain from it."""
        if self._crashed or sum(len(getattr(first, name)) for name in TABLES) >= MANY_NAMES:
            with suppress(Failure):
                return await self._logs.read(run)
        return []
