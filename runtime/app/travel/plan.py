"""What a rewind would do to each file: which go back, and which stay and why. Planning changes nothing."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runtime.adapters.snapshots.restore import obstacles
from runtime.adapters.snapshots.snapshot import Snapshot, logged, parents
from runtime.adapters.snapshots.store import Change, GitStore, Version
from runtime.app.travel.attribution import Attribution
from runtime.app.travel.changes import PathHistory, path_histories
from runtime.app.travel.moments import Moment
from runtime.app.travel.timeline import Span


@dataclass(frozen=True)
class PlannedFile:
    """A file that a rewind can restore."""

    change: Change
    """From what it is now to what it was."""
    certain: bool
    """It is known to be the run's own work."""
    edited: bool
    """The user has changed it since."""
    doubt: str
    """Why it may be the user's own, and so stays unless the rewind is forced."""


@dataclass
class Plan:
    """The files that a rewind will restore, and those that it will leave."""

    workspace: Path
    moment: Moment
    now: Snapshot | None = None
    """The files that it was made for. None if only the conversation goes back."""
    possible: dict[str, PlannedFile] = field(default_factory=dict)
    impossible: dict[str, str] = field(default_factory=dict)
    modes: dict[str, int] = field(default_factory=dict)
    forced: bool = False
    items: dict[str, PlannedFile] = field(default_factory=dict)
    """What will go back."""
    left: dict[str, str] = field(default_factory=dict)
    """Paths that the steps may have changed and that stay as they are, with the reason."""

    @property
    def changes(self) -> dict[str, Change]:
        """The change to make to each file that will be restored."""
        return {path: item.change for path, item in self.items.items()}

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
        doubts = {path: item.doubt for path, item in self.possible.items() if item.doubt and not self.forced}
        self.left = doubts | self.impossible
        while True:  # what stays may be in the way of another
            self.items = {path: item for path, item in self.possible.items() if path not in self.left}
            if not (blocked := obstacles(self.workspace, self.changes)):
                return
            self.left |= blocked


async def plan_files(plan: Plan, store: GitStore, every: Sequence[Span], attribution: Attribution) -> None:
    """Fills in the plan. The last of the spans begins with the files as they are now."""
    undone = undone_by(plan.moment, every)
    start, latest, now = undone[0].before, every[-2].before, every[-1].before
    assert start and latest and now, "a rewind of files has snapshots at both ends"
    present, changed = await store.files(now.tree), await path_histories(store, undone)
    known = {version.blob for version in (await store.files(start.tree)).values()}
    known |= {history.first.blob for history in changed.values() if history.first}
    unheld = start.lacks() + start.repositories()
    gone = {path: start.skipped[path] for path in unheld if path not in now.skipped and not attribution.exists(path)}

    for path, history in sorted(changed.items()):
        version = present.get(path)
        if (why := _obstacle(path, history, version, now, attribution)) is None:
            unknown = version is not None and version.blob not in known
            plan.possible[path] = _item(path, history, version, attribution, unknown, bool(gone))
            plan.modes |= _modes(path, history.start if history.first else start)
        elif why:
            plan.impossible[path] = why

    # Of what no snapshot holds, only the times can tell.
    skipped = {path: snapshot.skipped[path] for snapshot in (latest, now) for path in snapshot.lacks()}
    others = await _of_jobs(store, every, plan.moment)
    others |= {path: f"it is gone, and no snapshot holds it, since it was {why}" for path, why in gone.items()}
    others |= {
        path: f"it is {why}, so no snapshot holds it" for path, why in skipped.items() if attribution.touched(path)
    }
    plan.impossible = {path: why for path, why in others.items() if path not in plan.possible} | plan.impossible
    plan.now = now
    plan.resolve()


def undone_by(moment: Moment, every: Sequence[Span]) -> list[Span]:
    """Returns the spans whose work a rewind to this moment undoes."""
    return [span for span in every if span.work and span.work[-1].seq > moment.seq]


def _obstacle(
    path: str, history: PathHistory, version: Version | None, now: Snapshot, attribution: Attribution
) -> str | None:
    """Returns why a file cannot be restored: an empty string if it need not be, and None if it can."""
    if not history.first and (why := history.start.why_skipped(path)):
        return f"it was {why} then, so no snapshot holds it" if attribution.touched(path) else ""
    if not version and (why := now.why_skipped(path)) and attribution.exists(path):
        return f"it is {why} now, so no snapshot holds it"
    if version == history.first:
        return ""
    if len(history.spans) == 1 and attribution.saved_before_work(path, history.spans[0]):
        return "you saved it before the step's commands began"
    return None


def _item(
    path: str, history: PathHistory, version: Version | None, attribution: Attribution, unknown: bool, gone: bool
) -> PlannedFile:
    """Returns the plan for one file.

    `unknown`: its content is new to the snapshots. `gone`: a file that they skipped has disappeared.
    """
    last, certain, doubt = history.spans[-1], attribution.certainly_the_runs(path, history), ""
    edited = history.edited or version not in history.expected
    edited = edited or attribution.saved_before_work(path, last) or attribution.saved_after_crash(path, last)
    unknown = unknown and not certain
    if unknown and gone and attribution.older_than_work(path):  # as after `mv .env .env.old`
        doubt = "it may be the only copy of a skipped file that is gone"
    elif unknown and attribution.moved_in(path, new=not history.first):
        doubt = "it may have been moved in from outside, and be the only copy"
    elif not certain and attribution.may_follow_crash(path, history):
        doubt = "it changed after the run was last known to be alive, so it may be yours"
    elif version and not history.last and last.after and last.after.why_skipped(path):
        doubt = "no snapshot shows how the steps left it, so it may be yours"
    return PlannedFile(Change(version, history.first), certain, edited, doubt)


def _modes(path: str, then: Snapshot) -> dict[str, int]:
    names = logged(path), *(f"{logged(folder)}/" for folder in parents(path))
    return {name: then.modes[name] for name in names if name in then.modes}


async def _of_jobs(store: GitStore, every: Sequence[Span], moment: Moment) -> dict[str, str]:
    idle = [span for span in every if span.jobs and not span.work and span.end > moment.seq]
    pairs = [(span.before.tree, span.after.tree) for span in idle if span.before and span.after]
    paths = {path for changes in await store.changes(pairs) for path in changes}
    return dict.fromkeys(sorted(paths), "it changed between steps: by a background job, or by you")
