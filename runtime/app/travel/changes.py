"""What a run changed in the files, at one step or in all, and what of that a diff cannot show."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from runtime.adapters.snapshots.snapshot import IGNORED, Snapshot, logged, parents
from runtime.adapters.snapshots.store import LINK, Change, GitStore, Version
from runtime.app.travel.attribution import Author, author, why_uncertain
from runtime.app.travel.timeline import Span
from runtime.errors import InputError

ANYWHERE = "*"
"""In place of a path, for changes that no snapshot saw."""
ENTANGLED = "a later change of the run's builds on yours, and cannot be shown without it"


class Edit(NamedTuple):
    """One change to one path, between two snapshots."""

    span: Span
    before: Snapshot
    after: Snapshot
    old: Version | None
    new: Version | None
    author: Author


class Omission(NamedTuple):
    """Why a change is not shown."""

    why: str
    incidental: bool = False
    """It is to what the project ignores, and by a command, as a build's output is."""


class Work(NamedTuple):
    """The run's own net changes, and the paths where it may have changed more."""

    changes: dict[str, Change]
    omitted: dict[str, Omission]


async def edits_in(store: GitStore, through: Sequence[Span]) -> dict[str, list[Edit]]:
    """Returns each path's changes in these spans, in order, whoever made them."""
    pairs = [(span, span.before, span.after) for span in through if span.before and span.after]
    pairs = [(span, before, after) for span, before, after in pairs if before.tree != after.tree]
    differences = await store.changes([(before.tree, after.tree) for _, before, after in pairs])
    found = defaultdict(list)
    for (span, before, after), changes in zip(pairs, differences, strict=True):
        for path, (old, new) in changes.items():
            by = author(span, path)
            if by == "tool" or old or not _came_into_view(span, before, path):
                found[path].append(Edit(span, before, after, old, new, by))
    return dict(found)


async def work_in(store: GitStore, through: Sequence[Span], alone: bool = False) -> Work:
    """Returns the run's work in these spans. If it was `alone` in its folder, what is uncertain is its work too."""
    for span in through:
        if span.work and not (span.before and span.after):
            raise no_snapshot(span)
    work = Work({}, {path: _skipped(why, by) for path, (why, by) in unheld_changes(through).items()})
    if through and through[-1].before and not through[-1].after and "job" in through[-1].writers:
        work.omitted[ANYWHERE] = Omission("a background job ran on after the last snapshot")
    for path, edits in (await edits_in(store, [span for span in through if span.may_be_the_runs])).items():
        if mine := [edit for edit in edits if edit.author != "person"]:
            await _add(work, store, path, mine, alone)
    return work


def unheld_changes(through: Sequence[Span]) -> dict[str, tuple[str, Author]]:
    """Returns the skipped paths that the run may have changed, each with why it is skipped, and the author."""
    found: dict[str, tuple[str, Author]] = {}
    for span in through:
        if span.before and span.after:
            for path in sorted(span.touched):
                if (by := author(span, path)) != "person":
                    found[path] = span.after.skipped.get(path) or span.before.skipped.get(path, IGNORED), by
    return found


def no_snapshot(span: Span, advice: str = "`runtime show` says if one failed.") -> InputError:
    """Returns the error for a span that lacks a snapshot at one end."""
    side = "after" if span.before else "before"
    step = span.step if span.before else span.work[0].step
    return InputError(f"There is no snapshot of the files {side} step {step}. {advice}")


async def applied(store: GitStore, change: Change, onto: Version | None) -> Version | None:
    """Returns `onto` with a change to another version applied, or None if it does not fit."""
    old, new = change
    if not (old and new and onto) or LINK in (old.kind, new.kind, onto.kind):
        return None
    blob = new.blob if old.blob == onto.blob else await store.merged(old.blob, onto.blob, new.blob)
    return Version(onto.kind if old.kind == new.kind else new.kind, blob) if blob else None


def _came_into_view(span: Span, before: Snapshot, path: str) -> bool:
    """Returns whether a file is new to the snapshots only because it is no longer skipped."""
    name = logged(path)
    return bool(before.why_skipped(path)) and span.touched.isdisjoint([name, *(f"{up}/" for up in parents(name))])


async def _add(work: Work, store: GitStore, path: str, edits: list[Edit], alone: bool) -> None:
    """Adds a path's net change, without what anyone else did to it between two of the run's edits."""
    first, last = edits[0], edits[-1]
    if why := (not first.old and first.before.why_skipped(path)) or (not last.new and last.after.why_skipped(path)):
        work.omitted[path] = _skipped(why, last.author)
        return
    reasons = [why_uncertain(edit.span, path) for edit in edits if edit.author == "uncertain" and not alone]
    own = [edit for edit in edits if edit.author != "uncertain" or alone]
    start = version = own[0].old if own else None
    problem = ""
    without_others = {start: (start, "")}
    for edit in own:
        without_others.setdefault(edit.old, (version, problem))
        if (edit.author == "rewind" or edit.new) and edit.new in without_others:  # as after `git stash pop`
            version, problem = without_others[edit.new]
        elif edit.old in (version, None) or edit.new is None:
            version, problem = edit.new, ""
        elif merged := await applied(store, Change(edit.old, edit.new), version):
            version = merged
        else:
            problem = ENTANGLED
    if start != version:
        work.changes[path] = Change(start, version)
    if (problem or reasons) and (start != version or first.old != last.new):
        work.omitted[path] = Omission(problem or reasons[0])


def _skipped(why: str, by: Author) -> Omission:
    return Omission(f"it is {why}, so no snapshot holds it", why == IGNORED and by != "tool")
