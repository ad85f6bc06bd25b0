"""A review of a run's changes, by a subagent that has seen none of the conversation."""

from runtime.app.archive import Archive
from runtime.app.travel.changes import work_in
from runtime.app.travel.fork import read_whole
from runtime.app.travel.timeline import spans
from runtime.core.policies.reading import restriction
from runtime.core.state import State
from runtime.core.text import clip
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.view.wording import listed

REVIEWER = "planner"
MAX_DIFF_CHARS = 60_000
MAX_NAMES = 50
TASK = """\
Review a change that another agent made in this workspace. Read the code around it as needed.
List only real faults, the worst first: wrong results, missed cases, broken callers, weakened tests, and work left out.
Give each its path and line, and say how it shows. If you find none, say so.{focus}

The agent's task began: {task}

The files that changed: {names}

{diff}"""


async def review_of(archive: Archive, state: State, focus: str = "") -> ev.UserDelegated:
    """Returns the input that starts a review, or raises `InputError`. It leaves out files that may not be read."""
    if state.setup.tool("delegate") is None:
        raise InputError("A review needs a subagent, and delegation.max_depth is 0.")
    if state.phase != "stopped" and not (state.question and state.question.kind == "finish"):
        raise InputError("The run is still at work. Let it finish, or interrupt it, and then ask for the review.")
    store, recording = archive.snapshots(), await archive.read(state.run)
    *closed, last = spans((await read_whole(archive, recording.name, len(recording.events))).events)
    changes = (await work_in(store, closed or [last]))[0] if state.step else {}
    if not changes:
        raise InputError("This run has changed no file, so there is nothing to review.")
    setup = state.setup
    readable = {
        path: one for path, one in changes.items() if not restriction([path], setup.workspace, setup.config.policy)
    }
    if not readable:
        raise InputError("This run has changed only files that are kept from the model.")
    diff = clip((await store.patch(readable)).decode(errors="replace"), MAX_DIFF_CHARS, "; read the files for those")
    focus = focus and f"\nThe user asks you to look at: {focus}"
    task = TASK.format(focus=focus, task=state.title, names=listed(list(readable), MAX_NAMES), diff=diff)
    return ev.UserDelegated(REVIEWER, task)
