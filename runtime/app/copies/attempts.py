"""Reads what came of one attempt of a best of N: its changes, its cost, and whether it passed."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import anyio
from msgspec.structs import replace

from runtime.adapters.copies import Copy
from runtime.adapters.environments.scripts.quarantine import remove
from runtime.adapters.snapshots.scanner import TooLarge
from runtime.adapters.snapshots.store import Change
from runtime.app.archive import Archive
from runtime.app.copies import audit
from runtime.app.copies.work import checks_in, with_current_files
from runtime.core.fold import state_of
from runtime.schemas import events as ev
from runtime.view.wording import line


class Attempt(NamedTuple):
    """What came of an attempt. Its steps and cost are those since it was forked."""

    run: str
    copy: Copy
    model: str
    steps: int
    cost: float | None
    time: float
    changes: dict[str, Change]
    finished: bool
    """It is done, has passed the check if there is one, has changed something, and is not disqualified."""
    failure: str
    changed_tests: list[str]
    """The tests and the check's own files that it changed."""
    ignored: list[str]
    """The ignored paths that its commands wrote, which do not land."""


async def outcome(archive: Archive, run: str, copy: Copy) -> Attempt:
    """Reads what an attempt has done so far."""
    store, events = archive.snapshots(), await archive.store.read(run)
    state, own, unseen = state_of(events), own_events(events), ""
    try:
        copy = await with_current_files(store, copy, events)
    except TooLarge as error:  # one attempt's flood of files must not hold up the others
        copy, unseen = replace(copy, last=copy.base), str(error)
    before = state_of(events[: len(events) - len(own)])
    [changes] = await store.changes([(copy.base, copy.last)])
    check, total = state.config.agent.check, state.spend.total
    done = state.status == "done" and state.finish is not None and (state.finish.checked or not check)
    if done and os.path.isdir(copy.folder):
        copy = replace(copy, installed=await anyio.to_thread.run_sync(audit.changed_installations, copy))
    if done and changes:
        failure = await audit.disqualification(store, copy, events, changes)
    elif done:
        failure = f"It {'passed the check' if check else 'finished'}, but changed no file."
    else:
        why = "It was stopped." if state.status in ("interrupted", None) else state.reason
        failure = f"{_last_failed_check(own)} {why}".strip()
    return Attempt(
        run, copy, state.config.model.model_name, state.step - before.step,
        None if total is None else total - before.spend.cost, state.time, changes, not failure and done,
        unseen or failure,
        audit.changed_tests(changes, before.config.agent.check, copy.origin), audit.changed_ignored(events, before.seq),
    )  # fmt: skip


async def delete_files(copy: Copy) -> None:
    """Saves a record that has the copy's `last` tree, and deletes its files."""
    copy.save()
    for folder in copy.folder, str(copy.place / ".layers"):
        await anyio.to_thread.run_sync(remove, folder)


def own_events(events: Sequence[ev.Event]) -> Sequence[ev.Event]:
    """Returns the events after a log's last fork."""
    return events[max((event.seq for event in events if type(event) is ev.RunForked), default=0) :]


def _last_failed_check(events: Sequence[ev.Event]) -> str:
    """Returns how the check last failed, with the last line that it printed."""
    checks = checks_in(events)
    outcomes = [event.outcome for event in events if type(event) is ev.ActionFinished and event.action in checks]
    if not (failed := [each for each in outcomes if each.code and not each.error]):
        return ""
    last = line(failed[-1].output.strip().rpartition("\n")[2], 120).rstrip(".")
    return f"The check failed{f': {last}' if last else f' with exit code {failed[-1].code}'}."
