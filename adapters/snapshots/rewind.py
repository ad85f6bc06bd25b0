"""Takes a closed run back to an earlier moment, files and conversation. An undo is a rewind to just before a rewind."""

import hashlib
import os
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from runtime.adapters.logs.archive import Archive, Recording, stamped
from runtime.adapters.snapshots.camera import Camera
from runtime.adapters.snapshots.changes import Trail, no_snapshot, trails
from runtime.adapters.snapshots.restore import obstacles, restore
from runtime.adapters.snapshots.snapshot import Snapshot, logged, parents
from runtime.adapters.snapshots.store import Change, GitStore
from runtime.adapters.snapshots.survey import TICK_SECONDS, changed_by
from runtime.adapters.snapshots.timeline import Span, live, live_steps, spans
from runtime.adapters.wording import listed
from runtime.core.fold import state_of
from runtime.engine.ports import Log
from runtime.errors import Failure, InputError
from runtime.schemas import events as ev

NAMES_TOLD = 20


class Moment(NamedTuple):
    step: int
    seq: int
    undoes: int = 0


@dataclass(frozen=True)
class Item:
    """A file that is to go back."""

    change: Change
    """From what it is now to what it was."""
    certain: bool
    """Only the file tools or a rewind changed it. A shell's work looks just like a person's save in the same step."""
    edited: bool
    """A person has changed it since."""


def after_step(events: Sequence[ev.Event], step: int) -> Moment:
    return Moment(step, len(Recording("", list(events)).until(step)))


def before_last_turn(events: Sequence[ev.Event]) -> Moment:
    idle, start = True, None
    for event in live(events):
        if isinstance(event, ev.UserMessage) and idle:
            idle, start = False, event.seq - 1
        idle = idle or isinstance(event, ev.RunStopped | ev.Rewound | ev.RunForked)
    if start is None:
        raise InputError("There is nothing to undo.")
    return Moment(live_steps(events[:start])[-1], start)


def before_last_rewind(events: Sequence[ev.Event]) -> Moment:
    standing: list[int] = []
    begun: ev.RewindStarted | None = None
    for event in events:
        if isinstance(event, ev.RewindStarted):
            # One that finishes a rewind that was cut short is the same rewind.
            standing += [event.seq] * (not event.undoes and (begun is None or bool(begun.undoes)))
            begun = event
        elif isinstance(event, ev.Rewound):
            standing, begun = [seq for seq in standing if not (begun and seq == begun.undoes)], None
    if not standing:
        raise InputError("There is no rewind to undo.")
    seq = standing[-1] - 1
    return Moment(live_steps(events[:seq])[-1], seq, undoes=standing[-1])


class Rewind:
    """`plan` changes nothing, and says what `apply` will do."""

    def __init__(self, store: GitStore, log: Log, events: list[ev.Event]) -> None:
        self.events, self.state = events, state_of(events)
        self.workspace = Path(self.state.config.environment.cwd)
        self.items: dict[str, Item] = {}
        self.left: dict[str, str] = {}
        """Paths that the steps may have changed and that stay as they are, with the reason."""
        self._store, self._log, self._camera = store, log, Camera(store, str(self.workspace))
        self._now: Snapshot | None = None
        self._held: set[str] = set()
        self._modes: dict[str, int] = {}
        self._without_files = False

    async def plan(self, moment: Moment, files: bool = True) -> None:
        self.moment = moment
        undone = self._undone(self.events)
        self._without_files = bool(undone) and not files
        if not (undone and files):
            return
        alone = "`runtime rewind --no-files` takes back the conversation alone."
        if (start := undone[0].before) is None:
            raise no_snapshot(undone[0], alone)
        if undone[0].work[0].seq <= moment.seq:
            raise InputError(f"There is no snapshot of the files after step {moment.step}. {alone}")
        latest = spans(self.events)[-1].before or start
        self._held = {*await trails(self._store, undone), *await self._store.files(latest.tree)}
        now = self._now = await self._take()
        present, since = await self._store.files(now.tree), self.events[undone[0].work[0].seq - 1].time
        # A crash leaves its step without a snapshot, and this one stands in for it.
        events = [*self.events, *stamped([now.event(self.state.step, "step")], len(self.events))]
        for path, trail in sorted((await trails(self._store, self._undone(events))).items()):
            version = present.get(path)
            if not trail.first and (why := trail.start.why_skipped(path)):
                if self._touched(path, since):
                    self.left[path] = f"it was {why} then, so no snapshot holds it"
            elif not version and (why := now.why_skipped(path)) and os.path.lexists(self.workspace / path):
                self.left[path] = f"it is {why} now, so no snapshot holds it"
            elif version == trail.first:
                continue
            elif (saved := self._saved_before_work(path, trail.spans[-1])) and len(trail.spans) == 1:
                self.left[path] = "you saved it before the step's commands began"
            else:
                edited = saved or trail.edited or version not in trail.expected or self._saved_after_crash(path, trail)
                self.items[path] = Item(Change(version, trail.first), self._certain(path, trail), edited)
                names = logged(path), *(f"{logged(folder)}/" for folder in parents(path))
                modes = (trail.start if trail.first else start).modes
                self._modes |= {name: modes[name] for name in names if name in modes}
        gone = self._gone(start, now)
        self.left = await self._of_jobs(events) | self._uncovered(gone, now, since) | self.left
        self._leave(await self._moved_here(start, since) if gone else {})

    def leave_out(self, paths: Collection[str]) -> None:
        self._leave(dict.fromkeys(paths, "it was left out"))

    def _leave(self, reasons: dict[str, str]) -> None:
        while True:  # what stays may be in the way of another
            self.left |= reasons
            self.items = {path: item for path, item in self.items.items() if path not in reasons}
            if not (reasons := obstacles(self.workspace, self._changes())):
                return

    async def apply(self) -> None:
        state, moment, changes = self.state, self.moment, self._changes()
        opening: list[ev.Input] = [] if state.status else [ev.RunResumed(paused=True)]
        before = after = ""
        if self._now:
            now = await self._take()  # the person may have been at the preview for long
            [meanwhile] = await self._store.changes([(self._now.tree, now.tree)])
            if moved := sorted(changes.keys() & meanwhile.keys()) or sorted(obstacles(self.workspace, changes)):
                raise InputError(f"{moved[0]} has changed since the preview, so nothing was rewound. Try again.")
            await self._store.sizes([version.blob for change in changes.values() for version in change if version])
            async with self._store.writing():
                before = now.tree
                after = await self._store.amended(before, {path: change.new for path, change in changes.items()})
                self._store.keep(state.run, after)
            opening.append(now.event(state.step, "step" if state.wrote or state.snapshot_due else "turn"))
        paths = tuple(map(logged, changes))
        await self._record(*opening, ev.RewindStarted(moment.step, before, after, paths, moment.undoes))
        try:
            await restore(self._store, self.workspace, changes, self._modes)
        except OSError as error:
            raise Failure(
                f"The rewind stopped halfway, and nothing is lost: {error}. Once that is fixed, give the same command"
                f" again, or: runtime rewind {state.run} --undo"
            ) from error
        await self._record(ev.Rewound(moment.seq), *self._notes())

    def close(self) -> None:
        self._camera.close()

    def _undone(self, events: Sequence[ev.Event]) -> list[Span]:
        return [span for span in spans(events) if span.work and span.work[-1].seq > self.moment.seq]

    def _changes(self) -> dict[str, Change]:
        return {path: item.change for path, item in self.items.items()}

    async def _take(self) -> Snapshot:
        try:
            return await self._camera.take(self.state.run, self.state.config.snapshots, self._held)
        except (Failure, OSError) as error:
            raise InputError(f"Nothing was rewound, since the files cannot be saved first. {error}") from error

    def _certain(self, path: str, trail: Trail) -> bool:
        real = os.path.join(self.state.setup.workspace, path)
        if not all(span.is_rewind or real in span.edited for span in trail.spans):
            return False
        file, last = self.workspace / path, trail.spans[-1]
        if last.is_rewind or not os.path.isfile(file):
            return last.is_rewind
        return hashlib.sha256(file.read_bytes()).hexdigest().startswith(last.edited[real])

    def _saved_after_crash(self, path: str, trail: Trail) -> bool:
        """No snapshot marks the end of a step that crashed, but its command cannot have outlasted its timeout."""
        deadline = self.state.time + self.state.config.environment.timeout
        return trail.spans[-1].end > len(self.events) and self._touched(path, deadline)

    def _touched(self, path: str, since: float) -> bool:
        return bool((found := self._stat(path)) and max(changed_by(found), found.st_mtime) >= since)

    def _stat(self, path: str) -> os.stat_result | None:
        with suppress(OSError):
            return os.lstat(self.workspace / path)
        return None

    def _saved_before_work(self, path: str, span: Span) -> bool:
        """It was saved while the model thought or a question waited. A file that was only moved is older than that."""
        if span.is_rewind or span.jobs or not span.start or not (found := self._stat(path)):
            return False
        opened, begun = self.events[span.start - 1].time, self.events[span.writes[0].seq - 1].time
        return opened < found.st_ctime and changed_by(found) < begun

    async def _moved_here(self, start: Snapshot, since: float) -> dict[str, str]:
        """Files that are older than the steps and yet new to the snapshots, as after `mv .env .env.old`."""
        known = {version.blob for version in (await self._store.files(start.tree)).values()}
        return {
            path: "it may be the only copy of a skipped file that is gone"
            for path, item in self.items.items()
            if (old := item.change.old) and old.blob not in known
            if (found := self._stat(path)) and found.st_mtime < since - TICK_SECONDS
        }

    async def _of_jobs(self, events: Sequence[ev.Event]) -> dict[str, str]:
        idle = [span for span in spans(events) if span.jobs and not span.work and span.end > self.moment.seq]
        pairs = [(span.before.tree, span.after.tree) for span in idle if span.before and span.after]
        paths = {path for changes in await self._store.changes(pairs) for path in changes} - self.items.keys()
        return dict.fromkeys(sorted(paths), "it changed between steps: by a background job, or by you")

    def _gone(self, start: Snapshot, now: Snapshot) -> dict[str, str]:
        unheld = start.lacks() + start.repositories()
        return {path: start.skipped[path] for path in unheld if path not in now.skipped and not self._stat(path)}

    def _uncovered(self, gone: dict[str, str], now: Snapshot, since: float) -> dict[str, str]:
        """The skipped paths that went, came or changed. Only their times can tell."""
        found = {path: f"it is gone, and no snapshot holds it, since it was {why}" for path, why in gone.items()}
        for path in now.lacks():
            if self._touched(path, since):
                found[path] = f"it is {now.skipped[path]}, so no snapshot holds it"
        return {path: why for path, why in found.items() if path not in self.items}

    def _notes(self) -> list[ev.Noted]:
        opening = "The conversation was taken back to this point, but"
        if self._without_files:
            return [ev.Noted(f"{opening} the files were not: they may hold later changes.")]
        names = listed([logged(path) for path in self.left], NAMES_TOLD)
        return [ev.Noted(f"{opening} these were not, and may hold later changes: {names}")] if names else []

    async def _record(self, *inputs: ev.Input) -> None:
        self.events += [self._log.append(event) for event in stamped(inputs, len(self.events))]
        await self._log.sync()


@asynccontextmanager
async def rewinding(archive: Archive, run: str) -> AsyncIterator[Rewind]:
    """Holds the run's lock, so that nothing else carries it on meanwhile."""
    log, events = await archive.store.open(run)
    try:
        with closing(Rewind(archive.snapshots(), log, events)) as rewind:
            if rewind.state.foreign:
                raise InputError(f"Run {run} is from elsewhere. For its past: runtime fork {run} --step N")
            yield rewind
    finally:
        await log.close()
