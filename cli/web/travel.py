"""Forks and rewinds from the page. A rewind does only what its preview showed."""

import hashlib
import os
from contextlib import AsyncExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from runtime.app.archive import Archive
from runtime.app.attach.client import NotLive, connect
from runtime.app.attach.protocol import is_idle
from runtime.app.travel.fork import fork
from runtime.app.travel.moments import after_step, before_last_rewind
from runtime.app.travel.plan import Plan
from runtime.app.travel.rewind import Rewind, rewinding
from runtime.cli.rewinding import protected_paths
from runtime.cli.web.runs import StoredRun
from runtime.core.state import State
from runtime.errors import InputError, StaleAnswer
from runtime.schemas import events as ev

MOVED = "The run or its files have changed since the preview, so nothing was rewound. Preview it again."


class ForkForm(Struct, frozen=True):
    """What the fork form sends."""

    key: str
    step: int
    into: str = ""


class RewindForm(Struct, frozen=True):
    """What the rewind forms send."""

    step: int | None = None
    """None undoes the last rewind."""
    files: bool = True
    seen: str = ""
    """The digest of the preview."""
    chosen: list[int] = []
    """The positions of the files that are to go back."""


class Preview(NamedTuple):
    """A plan, with the paths that the user may choose from."""

    plan: Plan
    paths: list[str]
    digest: str


async def fork_run(archive: Archive, run: StoredRun, form: ForkForm) -> str:
    """Forks a run after a step, and returns the new id. That comes from the key, so a repeat makes no second fork."""
    made = hashlib.sha256(f"{run.id} {form.step} {form.key}".encode()).hexdigest()[:10]
    if await archive.store.has(made):
        return made
    into = os.path.expanduser(form.into.strip())
    if into and (not os.path.isabs(into) or "\0" in into):
        raise InputError("Give the new folder's whole path, from / or ~.")
    await run.index()
    at = len(run.recording.until(form.step))
    return await fork(archive, run.recording, at, Path(os.path.realpath(into)) if into else None, made)


async def preview_rewind(archive: Archive, run: StoredRun, form: RewindForm) -> Preview:
    """Plans a rewind without the run's lock, so that looking stops no job and logs nothing."""
    index = await run.index()
    await _require_rewindable(archive, run, index.transcript.state)
    with closing(Rewind(archive, None, list(index.events))) as rewind:
        return await _preview(rewind, form)


async def apply_rewind(archive: Archive, run: StoredRun, form: RewindForm) -> Plan:
    """Rewinds, if the plan is still the one that was shown. A live run is closed for that long."""
    if (await preview_rewind(archive, run, form)).digest != form.seen:  # before any job is stopped for it
        raise StaleAnswer(MOVED)
    async with AsyncExitStack() as stack:
        with suppress(NotLive):
            client = await stack.enter_async_context(connect(run.id, archive))
            await stack.enter_async_context(client.borrowed())
        rewind = await stack.enter_async_context(rewinding(archive, run.id))
        plan, paths, digest = await _preview(rewind, form)
        if digest != form.seen:
            raise StaleAnswer(MOVED)
        chosen = {paths[at] for at in form.chosen if 0 <= at < len(paths)}
        if any(item.keep_reason for path, item in plan.possible.items() if path in chosen):
            plan.force()
        plan.leave_out([path for path in plan.paths if path not in chosen])
        await rewind.apply(plan)
    return plan


async def _require_rewindable(archive: Archive, run: StoredRun, state: State) -> None:
    if why := run.why_read_only(state):
        raise InputError(why)
    if not (is_idle(state) or state.question) and await archive.store.has_writer(run.id):
        raise InputError("The run is working. Interrupt it first.")


async def _preview(rewind: Rewind, form: RewindForm) -> Preview:
    events = rewind.events
    moment = before_last_rewind(events) if form.step is None else after_step(events, form.step)
    plan = await rewind.plan(moment, form.files)
    paths = [*sorted(protected_paths(plan)), *sorted(plan.paths)]
    said = [event.seq for event in events if type(event) in (ev.UserMessage, ev.ModelResponded, ev.RewindStarted)]
    changes = [(path, plan.possible[path].change if path in plan.possible else plan.modes[path]) for path in paths]
    seen = ascii((moment.step, moment.undoes, form.files, said[-1:], len(plan.paths), changes))
    return Preview(plan, paths, hashlib.sha256(seen.encode()).hexdigest())
