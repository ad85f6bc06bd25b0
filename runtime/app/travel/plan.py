"""What a rewind would do to each file: which go back, and which stay and why. Planning changes nothing."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runtime.adapters.snapshots.restore import obstacles
from runtime.adapters.snapshots.snapshot import Snapshot
from runtime.adapters.snapshots.store import Change, GitStore, Version
from runtime.app.travel.branches import RefChanges, ref_changes
from runtime.app.travel.changes import Edit, edits_in, unheld_changes
from runtime.app.travel.modes import modes_to_restore
from runtime.app.travel.moments import Moment
from runtime.app.travel.protection import PathHistory, history_of, protect_copies, protect_older_files
from runtime.app.travel.timeline import Span

YOURS = "it is yours: it changed outside the run's actions"


@dataclass(frozen=True)
class PlannedFile:
    """A file that a rewind can restore."""

    change: Change
    """From what it is now to what it was."""
    then: Snapshot
    """The snapshot that it comes from, or for a file that is to go, the one that the rewind goes back to."""
    certain: bool
    """It is known to be the run's own work, and not a save of the user's during a command."""
    keep_reason: str
    """Why it may be the user's own, and so stays unless the rewind is forced."""
    before_a_loss: bool = False
    """It was written before a step removed a file that no snapshot holds, so some of that may be in it."""

    @property
    def risked(self) -> bool:
        """Whether restoring it may remove the only copy of something of the user's."""
        return bool(self.change.old and (self.keep_reason or self.before_a_loss or not self.certain))


@dataclass
class Plan:
    """The files that a rewind will restore, and those that it will leave."""

    workspace: Path
    moment: Moment
    now: Snapshot | None = None
    """The files that it was made for. None if only the conversation goes back."""
    possible: dict[str, PlannedFile] = field(default_factory=dict)
    impossible: dict[str, str] = field(default_factory=dict)
    old_modes: dict[str, int | None] = field(default_factory=dict)
    """The earlier permissions of the paths where the steps changed them. None is those of a new file."""
    refs: RefChanges | None = None
    forced: bool = False
    items: dict[str, PlannedFile] = field(default_factory=dict)
    """What will go back."""
    left: dict[str, str] = field(default_factory=dict)
    """Paths that changed during the steps and that stay as they are, with the reason."""

    @property
    def changes(self) -> dict[str, Change]:
        """The change to make to each file that will be restored."""
        return {path: item.change for path, item in self.items.items()}

    @property
    def modes(self) -> dict[str, int | None]:
        """The permissions that will go back."""
        return {path: mode for path, mode in self.old_modes.items() if path not in self.left}

    @property
    def paths(self) -> list[str]:
        """All that will change."""
        return list({**self.items, **self.modes})

    def leave_out(self, paths: Collection[str]) -> None:
        """Excludes these paths from the rewind."""
        self.impossible |= dict.fromkeys(paths, "it was left out")
        self.resolve()

    def force(self) -> None:
        """Includes the files that may be the user's own."""
        self.forced = True
        self.resolve()

    def resolve(self) -> None:
        """Recomputes `items` and `left`."""
        reasons = {
            path: item.keep_reason for path, item in self.possible.items() if item.keep_reason and not self.forced
        }
        self.left = reasons | self.impossible
        while True:  # what stays may be in the way of another
            self.items = {path: item for path, item in self.possible.items() if path not in self.left}
            if not (blocked := obstacles(self.workspace, self.changes)):
                return
            self.left |= blocked


async def plan_files(plan: Plan, store: GitStore, every: Sequence[Span]) -> None:
    """Fills in the plan. The last of the spans begins with the files as they are now."""
    undone, now = undone_by(plan.moment, every), every[-1].before
    start = undone[0].before
    assert start and now, "a rewind of files has snapshots at both ends"
    plan.now, present, original = now, await store.files(now.tree), await store.files(start.tree)
    idle = [span for span in every if not span.may_be_the_runs and plan.moment.seq < span.end <= undone[-1].start]
    during = sorted([*idle, *undone], key=lambda span: span.start)
    histories, remarks = dict[str, PathHistory](), _unheld(plan.workspace, undone)
    for path, edits in sorted((await edits_in(store, during)).items()):
        if not (mine := [edit for edit in edits if edit.author != "person"]):
            if edits[0].old != present.get(path) and not edits[0].before.why_skipped(path):
                remarks.setdefault(path, YOURS)
            continue
        version = present.get(path)
        histories[path] = history_of(path, mine, version, await _half_written(store, mine, version))
        if why := _unrestorable(plan.workspace, path, mine[0], version, now):
            histories[path].stuck, remarks[path] = True, why
    protect_older_files(plan.workspace, histories, original)

    loss = max((span.start for span in undone if span.vanished), default=0)
    while True:  # what cannot go back may live on in another file, which then has to stay too
        movable = {path: one for path, one in histories.items() if not one.stuck and one.now != one.edits[0].old}
        plan.possible = {path: _item(history, start, loss) for path, history in movable.items()}
        plan.impossible = {path: why for path, why in remarks.items() if path not in movable}
        plan.resolve()
        if not protect_copies(histories, undone, original, plan.left):
            break
    plan.old_modes = await modes_to_restore(store, plan.workspace, undone, now)
    plan.refs = ref_changes(undone, now)


def undone_by(moment: Moment, every: Sequence[Span]) -> list[Span]:
    """Returns the spans whose work a rewind to this moment undoes, with those in which only a job ran."""

    def later(span: Span) -> bool:
        if span.work:
            return span.work[-1].seq > moment.seq
        return "job" in span.writers and bool(span.before) and (span.end > moment.seq or not span.after)

    return list(filter(later, every))


def _item(history: PathHistory, start: Snapshot, loss: int) -> PlannedFile:
    """Returns a file's part in the plan. `loss` is the start of the last span in which an unheld file vanished."""
    first, certain = history.edits[0], all(edit.author in ("tool", "rewind") for edit in history.edits)
    change, then = Change(history.now, first.old), first.before if first.old else start
    return PlannedFile(change, then, certain, history.keep_reason, before_a_loss=first.span.start < loss)


def _unrestorable(workspace: Path, path: str, first: Edit, version: Version | None, now: Snapshot) -> str:
    """Returns why a file cannot be restored, or an empty string."""
    if not first.old and (why := first.before.why_skipped(path)):
        return f"it was {why} then, so no snapshot holds it"
    if not version and (why := now.why_skipped(path)) and os.path.lexists(workspace / path):
        return f"it is {why} now, so no snapshot holds it"
    return ""


def _unheld(workspace: Path, undone: Sequence[Span]) -> dict[str, str]:
    """Returns a remark on each path that the steps changed and that no snapshot holds."""
    changed = {path: why for path, (why, _) in unheld_changes(undone).items() if os.path.lexists(workspace / path)}
    gone = (path for span in undone for path in sorted(span.vanished) if not os.path.lexists(workspace / path))
    remarks = {path: f"it is {why}, so no snapshot holds it" for path, why in changed.items()}
    return remarks | dict.fromkeys(gone, "it is gone, and no snapshot holds it")


async def _half_written(store: GitStore, edits: list[Edit], version: Version | None) -> bool:
    """Returns whether a file is the start of what a rewind was writing in place when it was killed."""
    last = edits[-1]
    if last.span.end or not (version and last.new) or version in (last.old, last.new):
        return False
    found, whole = [content async for content in store.contents([version.blob, last.new.blob])]
    return whole.startswith(found)
