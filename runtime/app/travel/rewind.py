"""Takes a closed run back to an earlier moment, files and conversation."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

from runtime.adapters.logs.codec import sanitized
from runtime.adapters.snapshots.restore import obstacles, restore
from runtime.adapters.snapshots.snapshot import Snapshot, logged
from runtime.adapters.snapshots.snapshotter import Snapshotter
from runtime.app.archive import Archive, stamped
from runtime.app.subagents.delegate import unreported_spend
from runtime.app.travel.attribution import Attribution
from runtime.app.travel.changes import no_snapshot, path_histories
from runtime.app.travel.moments import Moment
from runtime.app.travel.plan import Plan, plan_files, undone_by
from runtime.app.travel.timeline import spans
from runtime.core.fold import state_of
from runtime.engine.ports import Log
from runtime.errors import Failure, InputError
from runtime.schemas import events as ev
from runtime.view.wording import listed

MAX_NAMES_SHOWN = 20
NO_FILES_HINT = "`runtime rewind --no-files` takes back the conversation alone."


class Rewind:
    """Plans and applies a rewind of one run, whose log it holds open."""

    def __init__(self, archive: Archive, log: Log, events: list[ev.Event]) -> None:
        store, self._logs = archive.snapshots(), archive.store
        self.events, self.state = events, state_of(events)
        self._workspace = Path(self.state.config.environment.cwd)
        self._store, self._log, self._snapshotter = store, log, Snapshotter(store, str(self._workspace))
        self._spans, self._held = spans(events), set[str]()

    async def plan(self, moment: Moment, files: bool = True) -> Plan:
        """Returns what a rewind to `moment` would do. With `files` false, only the conversation goes back."""
        plan, undone = Plan(self._workspace, moment), undone_by(moment, self._spans)
        if not (undone and files):
            return plan
        if (start := undone[0].before) is None:
            raise no_snapshot(undone[0], NO_FILES_HINT)
        if (first := undone[0].work[0].seq) <= moment.seq:
            raise InputError(f"There is no snapshot of the files after step {moment.step}. {NO_FILES_HINT}")
        latest = self._spans[-1].before or start
        self._held = {*await path_histories(self._store, undone), *await self._store.files(latest.tree)}
        # A crash leaves its step without a snapshot, and today's stands in for it.
        today = stamped([ev.RunResumed(), (await self._take()).event(self.state.step, "step")], len(self.events))
        await plan_files(plan, self._store, spans([*self.events, *today]), Attribution(self.events, self.state, first))
        return plan

    async def apply(self, plan: Plan) -> None:
        """Restores the plan's files and logs the rewind. It refuses if one of them has changed since the plan."""
        state, moment, changes = self.state, plan.moment, plan.changes
        opening: list[ev.Input] = [] if state.status else [ev.RunResumed(paused=True)]
        opening += await unreported_spend(self._logs, state)
        before = after = ""
        if plan.now:
            now = await self._take()  # the user may have been at the preview for long
            [meanwhile] = await self._store.changes([(plan.now.tree, now.tree)])
            if moved := sorted(changes.keys() & meanwhile.keys()) or sorted(obstacles(self._workspace, changes)):
                raise InputError(f"{moved[0]} has changed since the preview, so nothing was rewound. Try again.")
            await self._store.sizes([version.blob for change in changes.values() for version in change if version])
            wanted = {path: change.new for path, change in changes.items()}
            before, after = now.tree, await self._store.kept_with(state.run, now.tree, wanted)
            opening.append(now.event(state.step, "step" if state.wrote or state.snapshot_due else "turn"))
        paths = tuple(map(logged, changes))
        forced = tuple(logged(path) for path, item in plan.items.items() if item.edited or item.doubt)
        await self._record(*opening, ev.RewindStarted(moment.step, before, after, paths, moment.undoes, forced))
        try:
            await restore(self._store, self._workspace, changes, plan.modes)
        except OSError as error:
            raise Failure(
                f"The rewind stopped halfway, and nothing is lost: {error}. Once that is fixed, give the same command"
                f" again, or: runtime rewind {state.run} --undo"
            ) from error
        await self._record(ev.Rewound(moment.seq), *self._notes(plan))

    def close(self) -> None:
        """Releases the snapshotter."""
        self._snapshotter.close()

    async def _take(self) -> Snapshot:
        try:
            return await self._snapshotter.take(self.state.run, self.state.config.snapshots, self._held)
        except (Failure, OSError) as error:
            raise InputError(f"Nothing was rewound, since the files cannot be saved first. {error}") from error

    def _notes(self, plan: Plan) -> list[ev.Noted]:
        opening = "The conversation was taken back to this point, but"
        if not plan.now and undone_by(plan.moment, self._spans):
            return [ev.Noted(f"{opening} the files were not: they may hold later changes.")]
        names = listed([logged(path) for path in plan.left], MAX_NAMES_SHOWN)
        return [ev.Noted(f"{opening} these were not, and may hold later changes: {names}")] if names else []

    async def _record(self, *inputs: ev.Input) -> None:
        for event in map(sanitized, stamped(inputs, len(self.events))):
            self._log.append(event)
            self.events.append(event)
        await self._log.sync()


@asynccontextmanager
async def rewinding(archive: Archive, run: str) -> AsyncIterator[Rewind]:
    """Yields a `Rewind`, holding the run's lock so that nothing else resumes it meanwhile."""
    log, events = await archive.store.open(run)
    try:
        with closing(Rewind(archive, log, events)) as rewind:
            if rewind.state.foreign:
                raise InputError(f"Run {run} is untrusted. To go back in it: runtime fork {run} --step N")
            yield rewind
    finally:
        await log.close()
