"""`pending`: the effects that should be running. The engine starts and cancels tasks until they match."""

from msgspec import Struct

from runtime.core.state import SnapshotDue, State


class CallModel(Struct, frozen=True):
    """Send the open request."""

    request: int


class Wait(Struct, frozen=True):
    """Wait before a retry."""

    retry: int
    seconds: float


class Observe(Struct, frozen=True):
    """Gather the facts for an action's verdict."""

    action: int


class Perform(Struct, frozen=True):
    """Carry out an action."""

    action: int


class WatchJob(Struct, frozen=True):
    """Wait for a background job's exit."""

    job: int


class RunHooks(Struct, frozen=True):
    """Run the hooks of an open call."""

    call: int


Effect = CallModel | Wait | Observe | Perform | WatchJob | RunHooks | SnapshotDue


def pending(state: State) -> list[Effect]:
    """Returns the effects that should be running in this state."""
    effects: list[Effect] = [
        Perform(item.id) for item in state.actions if item.stage == "running" and not item.cancelled
    ]
    if state.request and not (state.response or state.interrupted):
        effects.append(CallModel(state.request.seq))
    if state.retry:
        effects.append(Wait(state.retry.seq, state.retry.wait))
    if (item := state.next_action()) and item.facts is None and not state.hooks.are_about(item.id):
        effects.append(Observe(item.id))
    for call in state.hooks.calls:
        effects.append(RunHooks(call.seq))
    if state.snapshot_due and not (state.left and state.snapshot_due.cause == "turn"):
        effects.append(state.snapshot_due)
    if not state.left:
        effects += (WatchJob(job) for job in state.jobs if job not in state.stopped_jobs)
    return effects
