"""Forks a run, with the snapshot that belongs to the moment, and on request with its files."""

import shutil
from pathlib import Path
from typing import Literal, get_args

from msgspec.structs import replace

from runtime.adapters.snapshots.restore import unpack
from runtime.adapters.snapshots.snapshot import Snapshot
from runtime.adapters.snapshots.store import GitStore
from runtime.app.archive import Archive, Recording
from runtime.app.travel.timeline import files_at
from runtime.core.fold import state_of
from runtime.core.reducer import reduce
from runtime.core.state import State
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.actions import Outcome, RecordedResult

ForkTools = Literal["recorded", "live"]


async def read_whole(archive: Archive, name: str, at: int | None) -> Recording:
    """Reads a whole log, since a moment's snapshot is logged after it. If it is damaged, reads up to event `at`."""
    try:
        return await archive.read(name)
    except InputError:
        if at is None:
            raise
        return await archive.read(name, at)


async def fork(
    archive: Archive,
    recording: Recording,
    at: int,
    into: Path | None = None,
    id: str = "",
    tools: ForkTools | None = None,
) -> str:
    """Creates a run of the events up to `at`, and returns its id.

    With `into`, a new or empty folder, the run works there on that moment's files. `tools` is as in `recorded_results`.
    """
    prefix = recording.events[:at]
    state = state_of(prefix)
    snapshot, exact = files_at(recording.events, at)
    results = recorded_results(recording, at, tools, new_folder=into is not None)
    then: list[ev.Input] = []
    if due := state.snapshot_due:  # it was logged late, and taking it now would show the files of today
        later = (event for event in recording.events[at:] if type(event) is ev.SnapshotTaken)
        taken = next(later, None) if exact else None
        if snapshot and taken and taken.tree == snapshot.tree:
            then.append(replace(taken, step=due.step, cause=due.cause))
        else:
            then.append(
                snapshot.event(due.step, due.cause) if snapshot and exact else ev.SnapshotTaken(due.step, due.cause)
            )
    if into is None:
        foreign, asks_again = recording.is_foreign_at(at), tools != "live" and _holds_a_yes(state, results)
        return await archive.fork(prefix, *then, foreign=foreign, drop_grants=asks_again, id=id, results=results)

    if snapshot is None or not (exact or state.actions):
        raise InputError(
            "No snapshot holds the files of that moment. Without --into, the conversation is forked alone."
        )
    then.append(ev.ConfigChanged({"config": {"environment": {"cwd": str(into)}}}))
    if not exact:
        then.append(ev.Noted(f"The files are as they were before the commands of step {state.step}."))
    await _fill(archive.snapshots(), snapshot, into)
    return await archive.fork(
        prefix, *then, foreign=recording.is_foreign_at(at), drop_grants=True, id=id, results=results
    )


def recorded_results(
    recording: Recording, at: int, tools: ForkTools | None, new_folder: bool
) -> tuple[RecordedResult, ...]:
    """Returns the results that a fork at event `at` takes from its parent, so that no effect happens twice.

    By default, those of the open calls that act outside the workspace. `recorded` adds the later calls that do, and
    the other open calls, unless they are to change the files of a new folder. `live` takes none.
    """
    if tools not in (None, *get_args(ForkTools)):
        raise InputError(f"The tools of a fork are `recorded` or `live`, not {tools!r}.")
    state = state_of(recording.events[:at])
    if tools == "live" or recording.is_foreign_at(at) or state.foreign:
        return ()
    still_open, taken = {item.id for item in state.actions if item.stage == "proposed"}, dict[int, RecordedResult]()
    for event in recording.events[at:]:
        state = reduce(state, event)
        if isinstance(event, ev.ActionStarted) and (item := state.action(event.action)):
            tool = state.setup.tool(item.action.tool)
            outside = bool(tool and tool.external and tool.kind != "read")
            if item.id in still_open:
                wanted = outside or (tools == "recorded" and event.writes and not new_folder)
            else:
                wanted = outside and tools == "recorded"
            if wanted:
                taken[item.id] = RecordedResult(item.action, Outcome(ended="unknown"))
        elif isinstance(event, ev.ActionFinished) and event.action in taken:
            outcome = replace(event.outcome, job=False, child="", spend=None)  # those belong to the parent
            taken[event.action] = replace(taken[event.action], outcome=outcome)
    return tuple(taken.values())


def _holds_a_yes(state: State, results: tuple[RecordedResult, ...]) -> bool:
    """Whether a call of a program's tool is approved, and has no result to take. One yes must not serve two runs."""
    made = [result.action for result in results]
    for item in state.actions:
        subject = item.pause.subject if item.pause and item.pause.subject else item.action
        tool = state.setup.tool(subject.tool)
        if item.answer and item.answer.allow and tool and tool.program and subject not in made:
            return True
    return False


async def _fill(store: GitStore, snapshot: Snapshot, folder: Path) -> None:
    try:
        if not (new := not folder.exists()) and any(folder.iterdir()):
            raise InputError(f"{folder} is not empty. Name a new folder with --into.")
        folder.mkdir(parents=True, exist_ok=True)
        try:
            await unpack(store, snapshot, folder, await store.files(snapshot.tree))
        except BaseException:
            if new:
                shutil.rmtree(folder)
            raise
    except OSError as error:
        raise InputError(f"Cannot write {folder}: {error.strerror}.") from None
