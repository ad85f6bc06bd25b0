"""Takes a closed run back to an earlier moment, files and conversation."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

from msgspec.structs import replace

from runtime.adapters.logs.codec import sanitized
from runtime.adapters.snapshots.evidence import after_a_gap
from runtime.adapters.snapshots.restore import Attributes, clear_drafts, restore, set_modes
from runtime.adapters.snapshots.snapshot import Snapshot, last_logged, logged, parents
from runtime.adapters.snapshots.snapshotter import Snapshotter
from runtime.app.archive import Archive, stamped
from runtime.app.subagents.delegate import unreported_spend
from runtime.app.travel.changes import edits_in, no_snapshot
from runtime.app.travel.moments import Moment
from runtime.app.travel.plan import YOURS, Plan, plan_files, undone_by
from runtime.app.travel.timeline import spans
from runtime.app.travel.writing import announced, require_as_previewed
from runtime.core.fold import state_of
from runtime.core.patch import difference, merge
from runtime.engine.ports import Log
from runtime.errors import Failure, InputError
from runtime.schemas import events as ev
from runtime.view.wording import listed

MAX_NAMES_SHOWN = 20
NO_FILES_HINT = "`runtime rewind --no-files` takes back the conversation alone."


class Rewind:
    """Plans and applies a rewind of one run, whose log it holds open. With no log, it can only plan."""

    def __init__(self, archive: Archive, log: Log | None, events: list[ev.Event]) -> None:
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
        if start.remote:
            raise InputError(
                f"This run's files are inside its image, where they are not rewound. {NO_FILES_HINT} For a new run"
                f" with that step's files: runtime fork {self.state.run} --step {moment.step}"
            )
        if any(span.work and span.work[0].seq <= moment.seq for span in undone):
            raise InputError(f"There is no snapshot of the files after step {moment.step}. {NO_FILES_HINT}")
        latest = self._spans[-1].before or start
        self._held = {*await edits_in(self._store, undone), *await self._store.files(latest.tree)}
        # A crash leaves its step without a snapshot, and today's stands in for it.
        today = stamped([ev.RunResumed(), self._event(await self._take())], len(self.events))
        await plan_files(plan, self._store, spans([*self.events, *today]))
        return plan

    async def apply(self, plan: Plan) -> None:
        """Restores the plan's files and logs the rewind. It refuses if one of them has changed since the plan."""
        state, moment, changes = self.state, plan.moment, plan.changes
        ended_well = state.status and not self._spans[-1].writers
        opening: list[ev.Input] = [] if ended_well else [ev.RunResumed(paused=True)]
        opening += await unreported_spend(self._logs, state)
        before = after = ""
        if plan.now:
            now = await self._take()  # the user may have been at the preview for long
            await require_as_previewed(self._store, self._workspace, plan.now.tree, now.tree, changes, "rewound")
            await self._store.sizes([version.blob for change in changes.values() for version in change if version])
            wanted = {path: change.new for path, change in changes.items()}
            try:
                before, after = now.tree, await self._store.kept_with(state.run, now.tree, wanted)
            except OSError as error:
                raise InputError(f"Nothing was rewound, since the files cannot be saved first. {error}") from error
            opening.append(self._event(now))
        items = plan.items.items()
        risked = tuple(logged(path) for path, item in items if item.risked)
        modes = {logged(path): item.then.modes.get(logged(path)) for path, item in items if not all(item.change)}
        modes = difference(plan.now.modes, merge(plan.now.modes, modes | plan.modes)) if plan.now else {}
        paths = tuple(map(logged, plan.paths))
        await self._record(*opening, ev.RewindStarted(moment.step, before, after, paths, moment.undoes, risked, modes))
        try:
            if plan.now:
                await self._restore(plan)
        except OSError as error:
            raise Failure(
                f"The rewind stopped halfway, and nothing is lost: {error}. Once that is fixed, give the same command"
                f" again, or: runtime rewind {state.run} --undo"
            ) from error
        await self._record(ev.Rewound(moment.seq), *self._notes(plan))

    def close(self) -> None:
        """Releases the snapshotter."""
        self._snapshotter.close()

    async def _restore(self, plan: Plan) -> None:
        if unfinished := self.state.rewinding:
            clear_drafts(self._workspace, unfinished.paths)
        with announced(self._store, self._workspace, self.state.run, plan.paths):
            await restore(self._store, self._workspace, plan.changes, _attributes(plan))
            set_modes(self._workspace, plan.modes)

    def _event(self, now: Snapshot) -> ev.SnapshotTaken:
        cause: ev.SnapshotCause = "step" if self.state.wrote or self.state.snapshot_due else "turn"
        event = now.event(self.state.step, cause, last_logged(self.events))
        return replace(event, activity=after_a_gap(self._snapshotter.scan, self.events))

    async def _take(self) -> Snapshot:
        try:
            return await self._snapshotter.take(self.state.run, self.state.config.snapshots, self._held)
        except (Failure, OSError) as error:
            raise InputError(f"Nothing was rewound, since the files cannot be saved first. {error}") from error

    def _notes(self, plan: Plan) -> list[ev.Noted]:
        opening = "The conversation was taken back to this point, but"
        if not plan.now and undone_by(plan.moment, self._spans):
            return [ev.Noted(f"{opening} the files were not: they may hold later changes.")]
        notes = []
        if plan.refs:
            notes.append(f"{opening} git was not. The steps that were undone {plan.refs.words}, and that stands.")
        if names := listed([logged(path) for path, why in plan.left.items() if why != YOURS], MAX_NAMES_SHOWN):
            notes.append(f"{opening} these were not, and may hold later changes: {names}")
        return [ev.Noted(note) for note in notes]

    async def _record(self, *inputs: ev.Input) -> None:
        assert self._log, "a rewind is applied under the run's lock"
        for event in map(sanitized, stamped(inputs, len(self.events))):
            self._log.append(event)
            self.events.append(event)
        await self._log.sync()


def _attributes(plan: Plan) -> Attributes:
    """Returns what each file of the plan and the folders above it had, in the snapshot that it comes from."""
    modes, owners, links = dict[str, int](), dict[str, str](), dict[str, int]()
    for path, item in plan.items.items():
        for name in logged(path), *(f"{logged(folder)}/" for folder in parents(path)):
            modes |= {name: item.then.modes[name]} if name in item.then.modes else {}
            owners |= {name: item.then.owners[name]} if name in item.then.owners else {}
        if inode := item.then.links.get(logged(path)):
            links |= {name: other for name, other in item.then.links.items() if other == inode}
    return Attributes(modes, owners, links)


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
