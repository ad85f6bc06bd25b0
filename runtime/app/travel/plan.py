"""What a rewind would do to each file: which go back, and which stay and why. Planning changes nothing."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runtime.adapters.snapshots.restore import obstacles
from runtime.adapters.snapshots.snapshot import Snapshot, logged, parents
from runtime.adapters.snapshots.store import Change, GitStore, Version
from runtime.app.travel.attribution import Attribution
from runtime.app.travel.changes import Trail, trails
from runtime.app.travel.moments import Moment
from runtime.app.travel.timeline import Span


@dataclass(frozen=True)
class Item:
    """A file that can go back."""

    change: Change
    """From what it is now to what it was."""
    certain: bool
    """It is known to be the run's own work."""
    edited: bool
    """A person has changed it since."""
    doubt: str
    """Why it may be a person's own, and so stays unless the rewind is forced."""


@dataclass
class Plan:
    """The files that a rewind will restore, and those that it will leave."""

    workspace: Path
    moment: Moment
    now: Snapshot | None = None
    """The files that it was made for. None if only the conversation goes back."""
    possible: dict[str, Item] = field(default_factory=dict)
    impossible: dict[str, str] = field(default_factory=dict)
    modes: dict[str, int] = field(default_factory=dict)
    forced: bool = False
    items: dict[str, Item] = field(default_factory=dict)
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
        self.settle()

    def force(self) -> None:
        """Includes the files that may be the user's own."""
        self.forced = True
        self.settle()

    def settle(self) -> None:
        """Recomputes `items` and `left`."""
        doubts = {path: item.doubt for path, item in self.possible.items() if item.doubt and not self.forced}
        self.left = doubts | self.impossible
        while True:  # what stays may be in the way of another
            self.items = {path: item for path, item in self.possible.items() if path not in self.left}
            if not (blocked := obstacles(self.workspace, self.changes)):
                return
            self.left |= blocked


async def plan_files(plan: Plan, store: GitStore, every: Sequence[Span], clues: Attribution) -> None:
    """Fills in the plan. The last of the spans begins with the files as they are now."""
    undone = undone_by(plan.moment, every)
    start, latest, now = undone[0].before, every[-2].before, every[-1].before
    assert start and latest and now, "a rewind of files has snapshots at both ends"
    present, changed = await store.files(now.tree), await trails(store, undone)
    known = {version.blob for version in (await store.files(start.tree)).values()}
    known |= {trail.first.blob for trail in changed.values() if trail.first}
    unheld = start.lacks() + start.repositories()
    gone = {path: start.skipped[path] for path in unheld if path not in now.skipped and not clues.exists(path)}

    for path, trail in sorted(changed.items()):
        version = present.get(path)
        if (why := _hindrance(path, trail, version, now, clues)) is None:
            unknown = version is not None and version.blob not in known
            plan.possible[path] = _item(path, trail, version, clues, unknown, bool(gone))
            plan.modes |= _modes(path, trail.start if trail.first else start)
        elif why:
            plan.impossible[path] = why

    # Of what no snapshot holds, only the times can tell.
    skipped = {path: snapshot.skipped[path] for snapshot in (latest, now) for path in snapshot.lacks()}
    others = await _of_jobs(store, every, plan.moment)
    others |= {path: f"it is gone, and no snapshot holds it, since it was {why}" for path, why in gone.items()}
    others |= {path: f"it is {why}, so no snapshot holds it" for path, why in skipped.items() if clues.touched(path)}
    plan.impossible = {path: why for path, why in others.items() if path not in plan.possible} | plan.impossible
    plan.now = now
    plan.settle()


def undone_by(moment: Moment, every: Sequence[Span]) -> list[Span]:
    """Returns the spans whose work a rewind to this moment undoes."""
    return [span for span in every if span.work and span.work[-1].seq > moment.seq]


def _hindrance(path: str, trail: Trail, version: Version | None, now: Snapshot, clues: Attribution) -> str | None:
    """Returns why a file cannot be restored: an empty string if it need not be, and None if it can."""
    if not trail.first and (why := trail.start.why_skipped(path)):
        return f"it was {why} then, so no snapshot holds it" if clues.touched(path) else ""
    if not version and (why := now.why_skipped(path)) and clues.exists(path):
        return f"it is {why} now, so no snapshot holds it"
    if version == trail.first:
        return ""
    if len(trail.spans) == 1 and clues.saved_before_work(path, trail.spans[0]):
        return "you saved it before the step's commands began"
    return None


def _item(path: str, trail: Trail, version: Version | None, clues: Attribution, unknown: bool, gone: bool) -> Item:
    """Returns the plan for one file.

    `unknown`: its content is new to the snapshots. `gone`: a file that they skipped has disappeared.
    """
    last, certain, doubt = trail.spans[-1], clues.certainly_the_runs(path, trail), ""
    edited = trail.edited or version not in trail.expected
    edited = edited or clues.saved_before_work(path, last) or clues.saved_after_crash(path, last)
    unknown = unknown and not certain
    if unknown and gone and clues.older_than_work(path):  # as after `mv .env .env.old`
        doubt = "it may be the only copy of a skipped file that is gone"
    elif unknown and clues.moved_in(path, new=not trail.first):
        doubt = "it may have been moved in from outside, and be the only copy"
    elif not certain and clues.may_follow_crash(path, trail):
        doubt = "it changed after the run was last known to be alive, so it may be yours"
    elif version and not trail.last and last.after and last.after.why_skipped(path):
        doubt = "no snapshot shows how the steps left it, so it may be yours"
    return Item(Change(version, trail.first), certain, edited, doubt)


def _modes(path: str, then: Snapshot) -> dict[str, int]:
    names = logged(path), *(f"{logged(folder)}/" for folder in parents(path))
    return {name: then.modes[name] for name in names if name in then.modes}


async def _of_jobs(store: GitStore, every: Sequence[Span], moment: Moment) -> dict[str, str]:
    idle = [span for span in every if span.jobs and not span.work and span.end > moment.seq]
    pairs = [(span.before.tree, span.after.tree) for span in idle if span.before and span.after]
    paths = {path for changes in await store.changes(pairs) for path in changes}
    return dict.fromkeys(sorted(paths), "it changed between steps: by a background job, or by you")
