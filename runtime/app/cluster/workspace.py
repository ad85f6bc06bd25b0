"""Keeps a run's workspace in Postgres, never behind its log.

A run's own snapshots are logged after their step, and not at all while it is parked in the middle of one. A worker that
died in between would leave a log that speaks of files which no longer exist. So the files are stored before an action's
outcome is logged, and the cluster's copy is to a log what the disk is on one machine.
"""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import anyio
import msgspec
from msgspec.structs import replace

from runtime.adapters.environments.protocol import Environment
from runtime.adapters.postgres.leases import Lease
from runtime.adapters.postgres.snapshots import SharedSnapshots
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.snapshots.restore import restore
from runtime.adapters.snapshots.snapshot import Snapshot
from runtime.adapters.snapshots.snapshotter import Snapshotter
from runtime.adapters.snapshots.store import EMPTY
from runtime.adapters.snapshots.withholding import withheld
from runtime.app.cluster import images
from runtime.app.cluster.repositories import Repositories
from runtime.errors import Failure
from runtime.schemas import events as ev
from runtime.schemas.config import Config, SnapshotsConfig
from runtime.view.wording import listed

NAMES_TOLD = 20


class Files(msgspec.Struct, frozen=True):
    """The stored state of a run's workspace."""

    snapshot: Snapshot | None = None
    """None is what the task starts with: a checkout, or nothing."""
    worked: bool = False
    """An action that may write has started."""
    behind: str = ""
    """Why later changes could not be stored."""
    commit: str = ""
    """That of the first checkout."""
    repositories: str | None = None
    """The tree of each `.git`, without that checkout's objects."""


async def pack(store: SharedSnapshots, run: str, config: Config) -> bytes:
    """Stores this machine's workspace, for a run to start from. Files that hold a key stay here."""
    with closing(Snapshotter(store, config.environment.cwd)) as snapshotter:
        try:
            snapshot = await withheld(store, run, await snapshotter.take(run, config.snapshots), Secrets(config))
            await store.ship(run, snapshot.tree, EMPTY)
        finally:
            store.release(run)
    return msgspec.json.encode(Files(snapshot))


class Workspace:
    """A run's folder on a worker, and its copy in Postgres."""

    def __init__(self, store: SharedSnapshots, lease: Lease, folder: Path, stored: bytes | None, inside: bool) -> None:
        self.folder = folder
        self.files = msgspec.json.decode(stored, type=Files) if stored else Files()
        self._inside, self._limits = inside, SnapshotsConfig()
        self._image: Environment | None = None
        self._store, self._lease, self._snapshotter = store, lease, Snapshotter(store, str(folder))
        self._repositories, self._commit = Repositories(store, folder), ""
        self._shipped = self.files.snapshot.tree if self.files.snapshot else EMPTY
        self._handled: set[str] = set()
        self._writing: set[tuple[str, int]] = set()
        self._turn = anyio.Lock()

    def configure(self, limits: SnapshotsConfig) -> None:
        """Takes the run's limits. All changes inside an image are one file, which must not be skipped for its size."""
        self._limits = replace(limits, max_file_bytes=limits.max_total_bytes) if self._inside else limits

    async def enter(self, environment: Environment) -> None:
        """Restores the workspace inside an image, if that is where it is."""
        if not environment.shares_files:
            self._image = environment
            await images.load(environment, self.folder)

    async def restore(self, commit: str) -> None:
        """Restores the stored files over what the task starts with: a checkout of `commit`, or nothing."""
        self._commit = commit
        if self.files.snapshot:
            await self._restore_files(self.files.snapshot)
        await self._repositories.restore(self.files.repositories)

    async def _restore_files(self, wanted: Snapshot) -> None:
        self._handled = set(await self._store.files(wanted.tree))  # some may be ignored, and held all the same
        found = await self._snapshotter.take(self._lease.run, self._limits, self._handled)
        [changes] = await self._store.changes([(found.tree, wanted.tree)])
        changes = {path: change for path, change in changes.items() if change.new or not wanted.why_skipped(path)}
        await restore(self._store, self.folder, changes, wanted.modes)

    async def before_logging(self, run: str, events: Sequence[ev.Event]) -> None:
        """Stores the workspace if these events report a change to it. `run` may be a subagent in the same folder."""
        changed = False
        async with self._turn:
            for event in events:
                match event:
                    case ev.ActionStarted(writes=True) | ev.ActionResumed():
                        self._writing.add((run, event.action))
                    case ev.ActionFinished() | ev.ActionPaused() if (run, event.action) in self._writing:
                        changed = True
                        paths = event.outcome.files if isinstance(event, ev.ActionFinished) else ()
                        self._handled |= {path.removeprefix(f"{self.folder}/") for path in paths}
                    case ev.JobExited():
                        changed = True
                    case ev.SnapshotTaken() if event.tree:
                        await self._ship(event.tree)
            files = await self._look() if changed else self.files
            files = replace(files, worked=files.worked or changed or bool(self._writing), commit=self._commit)
            if files != self.files:
                await self._lease.keep_files(msgspec.json.encode(files))
                self.files = files

    def note(self, copied: bool) -> str:
        """Returns what the model must know of a workspace that has just been restored, or an empty string."""
        lacks = self.files.snapshot.lacks() if self.files.snapshot else []
        names = listed(lacks, NAMES_TOLD)
        skipped = f", and these ignored, secret, unreadable or very large paths: {names}" * bool(lacks)
        if not self.files.worked:
            return (
                f"The workspace is a copy of the user's folder. Left out are any .git, empty folders{skipped}." * copied
            )
        state = "as the last finished action left them"
        if self.files.behind:
            state = (
                f"from an EARLIER moment, so check them and redo what is missing (storing failed: {self.files.behind})"
            )
        return (
            f"This run has moved to a fresh worker. The workspace's files were put back {state}. These did not travel:"
            " the changes of any action whose outcome is unknown, running processes, all outside the workspace"
            " (such as installed packages), empty folders"
            f"{', and files that git ignores' if self._inside else skipped}."
        )

    async def _look(self) -> Files:
        try:
            if self._image:
                await images.save(self._image, self.folder)
            snapshot = await self._snapshotter.take(self._lease.run, self._limits, self._handled)
            git = await self._repositories.take(self._lease.run, snapshot.repositories(), self._limits.max_total_bytes)
        except (Failure, OSError) as error:
            return replace(self.files, behind=str(error))
        await self._ship(snapshot.tree)
        if git != self.files.repositories:
            await self._store.ship(self._lease.run, git, self.files.repositories or EMPTY)
        return Files(snapshot, repositories=git)

    async def _ship(self, tree: str) -> None:
        if tree != self._shipped:
            await self._store.ship(self._lease.run, tree, self._shipped)
            self._shipped = tree
