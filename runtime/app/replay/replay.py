"""`replay`: a recording as a test of today's agent."""

import traceback
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Literal, NamedTuple, get_args

from runtime.app.archive import Archive, Recording
from runtime.app.replay.behaviour import Difference, compare
from runtime.app.replay.live import LiveTools, live_tools
from runtime.app.replay.playback import Playback
from runtime.app.replay.results import Skipped
from runtime.app.replay.today import Today
from runtime.core.reducer import begin
from runtime.errors import InputError
from runtime.schemas import events as ev

ToolsMode = Literal["recorded", "live"]


class Replay(NamedTuple):
    """What came of a replay."""

    differences: list[Difference]
    """In the order in which they show. With none, today's agent behaves as the recorded one did."""
    skipped: list[Skipped]
    """With live tools, the actions whose recorded results stood in, and which therefore were not checked."""
    events: list[ev.Event]
    """The log of today's run."""
    files_compared: bool = False


def require_mode(tools: str) -> None:
    """Raises `InputError` unless this is a way to run a replay's tools."""
    if tools not in get_args(ToolsMode):
        raise InputError(f"The tools of a replay are `recorded` or `live`, not {tools!r}.")


async def replay(
    archive: Archive, recording: Recording, today: Today, tools: str = "recorded", deps: object = None, files: str = ""
) -> Replay:
    """Drives today's agent with a recording's replies and its user's inputs. No model is called, and nothing is kept.

    The folder `files` stands in for the recording's starting files.
    """
    require_mode(tools)
    first = begin(recording.events[0]).setup
    async with AsyncExitStack() as stack:
        live = None
        if tools == "live":
            live = await stack.enter_async_context(live_tools(archive, recording, today.resolve(first), deps, files))
        playback = Playback(recording.events, lambda setup, _: today.resolve(first, setup), live)
        await playback.play()
        return await conclude(playback, recording.events, live)


async def conclude(playback: Playback, events: Sequence[ev.Event], live: LiveTools | None) -> Replay:
    """Compares a finished playback with its recording."""
    found = compare(playback.recorded, playback.today, playback.seqs, playback.normalize, playback.diverged)
    for state, error in playback.errors[:1]:
        raised = "".join(traceback.format_exception_only(error)).strip()
        where = traceback.extract_tb(error.__traceback__)[-1]
        failed = Difference(state.step, "policy", "", f"{where.name}: {where.line}\n{raised}", seq=state.seq)
        found.insert(
            next((at for at, each in enumerate(found) if each.subject and each.step >= state.step), len(found)), failed
        )
    last = max((slot.step for slot in playback.recorded.parts), default=0)
    if (step := playback.diverged) is not None:
        went_on = f"It goes on to step {last}."
        found.append(
            Difference(
                step, "the rest", went_on, "It has stopped, so nothing later is compared.", seq=playback.seqs[-1]
            )
        )
    patches = await live.files.differences(playback.agent.config) if live and live.files and step is None else None
    for path, patch in (patches or {}).items():
        found.append(Difference(last, "file", "", playback.scrubber.keys(patch), path, seq=len(events)))
    return Replay(found, list(playback.results.skipped.values()), playback.driver.events, patches is not None)
