"""Carries a conversation from a copy on in the checkout, once its work is merged there."""

import hashlib
from collections.abc import Mapping

from runtime.adapters.copies import Copy
from runtime.app.archive import Archive, Recording
from runtime.core import patch
from runtime.core.fold import state_of
from runtime.schemas import events as ev

RESOLVE = """\
Your changes have been merged into the user's checkout, where you now work. The user had changed it too, and these \
paths conflict:
{}
In conflict markers, `yours` is the user's side and `run` is your own. Resolve each so that it keeps what both meant, \
leave no marker, and check the result. Do not stage or commit anything."""


async def continued(archive: Archive, recording: Recording, copy: Copy) -> str:
    """Returns the id of a fork of the run that works in the checkout. For the same log, it is the same fork.

    An attempt gets back the settings of the run that it was forked from, but keeps its model.
    """
    state = state_of(recording.events)
    if (cwd := copy.at_origin(state.config.environment.cwd)) == state.config.environment.cwd:
        return state.run
    run = hashlib.sha256(f"{state.run} {state.seq} continued".encode()).hexdigest()[:10]
    if await archive.store.has(run):
        return run
    wanted = patch.tree(state.config)
    check = state.config.agent.check.replace(copy.folder, copy.origin)
    wanted["agent"] |= {"check": check}
    if not copy.branch and state.forked_from:
        before = patch.tree(state_of(recording.events[: state.forked_from[1]]).config)
        wanted |= {table: before[table] for table in ("agent", "environment", "sandbox")}
    wanted["environment"] |= {"cwd": cwd}
    changes = ev.ConfigChanged({"config": patch.difference(patch.tree(state.config), wanted)})
    return await archive.fork(recording.events, changes, id=run)


def resolve_message(conflicts: Mapping[str, str], copy: Copy) -> str:
    """Returns the message that asks a run to resolve the conflicts of its merge."""
    return RESOLVE.format("\n".join(f"- {copy.origin}/{path}: {why}" for path, why in conflicts.items()))
