"""Finds what weakens an attempt's pass: what else it changed, and what the check did not see."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from runtime.adapters.copies import Copy, moved
from runtime.adapters.snapshots.project import CACHES
from runtime.adapters.snapshots.snapshot import IGNORED, logged
from runtime.adapters.snapshots.store import Change, GitStore
from runtime.app.copies.discarded import discarded_work
from runtime.app.copies.work import check_starts, edits_of
from runtime.app.relocation import is_installation
from runtime.app.travel.changes import unheld_changes
from runtime.app.travel.scratch import PACKAGE_CACHES
from runtime.app.travel.timeline import spans
from runtime.schemas import events as ev
from runtime.view.wording import listed

TESTS = re.compile(
    r"""
    (^|/)(tests?|specs?|__tests__|__snapshots__|testdata|fixtures)/
    | (^|/)(test_[^/]*|tests?\.\w+|[^/]*[._-](test|spec)s?\.\w+|[^/]*(?-i:Tests?)\.\w+|conftest\.py|sitecustomize\.py)$
    | (^|/)(pytest\.ini|tox\.ini|noxfile\.py|setup\.cfg|pyproject\.toml|package\.json|makefile|justfile)$
    | (^|/)((jest|vitest|playwright)\.config|\.mocharc)\.\w+$
    """,
    re.VERBOSE | re.IGNORECASE,
)
"""Tests by their usual names, and the files that say which tests run and how."""
NAMES_SHOWN = 4


async def disqualification(
    store: GitStore, copy: Copy, events: Sequence[ev.Event], changes: Mapping[str, Change]
) -> str:
    """Returns why an attempt that is done must not land by itself, or an empty string."""
    edits = await edits_of(store, copy, events)
    if paths := await discarded_work(store, copy, events, edits, changes):
        return f"It stashed or discarded your uncommitted work in {listed(paths, NAMES_SHOWN)}."
    if checked := max(check_starts(events), default=0):
        late = [
            logged(path)
            for path, change in changes.items()
            if change.old
            and any(edit.span.end > checked and "job" in edit.span.writers for edit in edits.get(path, ()))
        ]
        if late:
            return f"After the check began, {listed(late, NAMES_SHOWN)} changed while a background job ran."
    return ""


def changed_tests(paths: Iterable[str], check: str, origin: str) -> list[str]:
    """Returns the paths that are tests, that say how tests run, or that the check names."""
    words = {os.path.normpath(moved(word, origin, ".")) for word in re.findall(r"[^\s'\";&|<>()=:]+", check)}
    words |= {f"{word.replace('.', '/')}.py" for word in words}  # as `python -m` names one
    return [logged(path) for path in paths if TESTS.search(path) or path in words]


def changed_installations(copy: Copy) -> tuple[str, ...]:
    """Returns the folders of installed packages in which something but a cache was written."""

    def is_changed(name: str) -> bool:
        top = copy.layer(name) / "upper" if name in copy.overlays else Path(copy.folder, name)
        for folder, inside, files in os.walk(top):
            inside[:] = [each for each in inside if each not in CACHES + PACKAGE_CACHES]
            if any(os.lstat(f"{folder}/{file}").st_ctime > copy.made for file in files):
                return True
        return False

    names = (path[:-1] for path in copy.skipped if path.endswith("/"))
    return tuple(name for name in names if is_installation(Path(copy.origin, name)) and is_changed(name))


def changed_ignored(events: Sequence[ev.Event], since: int) -> list[str]:
    """Returns the ignored paths that commands other than the check wrote after the event `since`."""
    checks = check_starts(events)
    own = [span for span in spans(events) if span.start > since and {write.seq for write in span.work} - checks]
    return [path.rstrip("/") for path, (why, by) in unheld_changes(own).items() if why == IGNORED and by != "tool"]
