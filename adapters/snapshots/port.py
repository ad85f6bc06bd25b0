"""The snapshots port: takes each snapshot of a session, and logs with it who could write before and after."""

import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from msgspec.structs import replace

from runtime.adapters.environments.protocol import Environment
from runtime.adapters.snapshots.peers import Presence
from runtime.core.state import OpenAction, SnapshotDue, State
from runtime.engine.loop import Engine
from runtime.engine.ports import Store
from runtime.schemas import events as ev
from runtime.schemas.actions import Outcome
from runtime.schemas.config import Config

if TYPE_CHECKING:
    from runtime.adapters.snapshots.recorder import Recorder

HEAD_START_SECONDS = 0.002
"""For the request that falls due with a snapshot, which would otherwise fight it for the interpreter."""


class WorkspaceSnapshots:
    """The snapshots port of one session, and of its subagents' writes."""

    def __init__(self, home: Path, logs: Store, environment: Callable[[Config], Environment]) -> None:
        self._home, self._logs, self._environment = home, logs, environment
        self._engine: Engine
        self._crashed = False
        self._presence: Presence | None = None
        self._recorder: Recorder | None = None
        self._writers: dict[Hashable, ev.Writer] = {}
        self._handled: set[str] = set()
        """The real paths that the file tools have read or written. They are held even if they are ignored."""
        self._lock = anyio.Lock(fast_acquire=True)
        self._unsynced: deque[anyio.Event] = deque()

    def attach(self, engine: Engine, config: Config) -> list[str]:
        """Takes the engine whose log the snapshots go into, and returns a notice if other runs work in its folder."""
        self._engine, state = engine, engine.run.state
        self._crashed = bool(
            state.last_action and (state.wrote or state.snapshot_due or state.jobs or not state.status)
        )
        engine.listeners.append(self._on_event)
        presence = self._join(config) if config.snapshots.enabled else None
        if not (others := presence.others() if presence else []):
            return []
        return [
            f"Another run is open in this folder: {', '.join(others[:3])}. A file that changes while both are running"
            " a command is left out of the rewinds and patches of both."
        ]

    @property
    def enabled(self) -> bool:
        """Whether the run takes snapshots."""
        return self._engine.run.state.config.snapshots.enabled

    def is_writing(self, key: Hashable) -> bool:
        """Returns whether this action or job has its bracket open."""
        return key in self._writers

    async def take(self, due: SnapshotDue, state: State, files: dict[str, str]) -> ev.SnapshotTaken:
        """Takes the snapshot that is due, and returns its event. A failure goes into the event, once."""
        await anyio.sleep(HEAD_START_SECONDS if state.request else 0)
        async with self._lock:
            return await self._take(due, files)

    async def begin(self, key: Hashable, item: OpenAction, files: Iterable[str]) -> None:
        """Logs the files as they are before an action, and returns once that is durable."""
        async with self._lock:
            self._writers[key] = "user" if item.by == "user" else "agent"
            synced = await self._mark(files)
        await synced.wait()
        if self._presence and item.by != "user":
            self._presence.begin()
        if self._recorder:
            self._recorder.action_began(str(item.action.arguments.get("command", "")))

    async def end(self, key: Hashable, item: OpenAction, outcome: Outcome | None) -> None:
        """Logs the files as an action left them. In a large workspace that is left to the step's own snapshot."""
        if self._writers.pop(key, None) is None or self._recorder is None:
            return
        edited = outcome.files if outcome else {}
        self._handled.update(edited)
        self._recorder.action_ended(time.time(), edited)
        if outcome and outcome.job:
            self._writers[key] = "job"
        actions = self._engine.run.state.actions
        last_of_step = outcome and item.writes and [(one.id, one.action) for one in actions] == [(item.id, item.action)]
        if not (last_of_step and self._recorder.slow):
            await self._close_bracket()

    async def end_job(self, key: Hashable) -> None:
        """Logs the files as a job left them."""
        if self._writers.pop(key, None) and self.enabled:
            await self._close_bracket()

    async def close(self) -> None:
        """Releases the snapshotter, and leaves the folder."""
        try:
            if self._recorder:
                await self._recorder.close()
        finally:
            if self._presence:
                self._presence.close()

    async def _close_bracket(self) -> None:
        with anyio.CancelScope(shield=True):  # an interrupted action has written too
            async with self._lock:
                await self._mark(())

    async def _mark(self, files: Iterable[str]) -> anyio.Event:
        """Takes a snapshot and posts it, and returns what is set once it is durable."""
        self._engine.post(await self._take(SnapshotDue(self._engine.run.state.step, "action"), files))
        self._unsynced.append(anyio.Event())
        return self._unsynced[-1]

    def _on_event(self, event: object, _: State) -> None:
        if type(event) is ev.SnapshotTaken and event.cause == "action" and self._unsynced:
            self._unsynced.popleft().set()

    async def _take(self, due: SnapshotDue, files: Iterable[str]) -> ev.SnapshotTaken:
        from runtime.adapters.snapshots.recorder import Recorder

        state, writers = self._engine.run.state, set(self._writers.values())  # before the scan, which one may outlast
        environment = self._environment(state.config)
        if getattr(environment, "lingering", False):  # as after `make &`
            writers.add("job")
        if self._recorder is None or not self._recorder.covers(state.config, environment):
            if self._recorder:
                await self._recorder.close()
            presence = self._join(state.config)
            self._recorder = Recorder(self._home, self._logs, state.config, environment, presence, self._crashed)
        self._handled.update(files)
        event = await self._recorder.take(due, state, self._handled, writers)
        return replace(event, activity=replace(event.activity or ev.Activity(), writers=tuple(sorted(writers))))

    def _join(self, config: Config) -> Presence | None:
        """Returns the session's entry among the runs of its folder. A workspace inside an image has no others."""
        workspace = config.environment.cwd if self._environment(config).shares_files else None
        if self._presence and self._presence.workspace != workspace:
            self._presence.close()
            self._presence = None
        if workspace and not self._presence:
            self._presence = Presence(self._home, workspace, self._engine.run.state.run)
        return self._presence
