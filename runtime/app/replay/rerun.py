"""`rerun`: a live replay of a run under its own settings, which looks only at results and files."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from runtime.app.archive import Archive, Recording
from runtime.app.config.layers import Layer
from runtime.app.config.load import Loaded, load, reload
from runtime.app.replay.behaviour import differences_at
from runtime.app.replay.live import CONFINED, NoStartingFiles, live_tools
from runtime.app.replay.playback import Playback
from runtime.app.replay.replay import conclude
from runtime.app.replay.results import CUT_SHORT
from runtime.app.replay.today import ResolvedAgent, Today
from runtime.app.travel import what_if
from runtime.core import patch
from runtime.core.fold import state_of
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.actions import Action
from runtime.schemas.config import Config, Setup

Kind = Literal["result", "refused", "file", "skipped"]
UNLIMITED = {
    "step_limit": 0, "cost_limit": 0, "token_limit": 0, "wall_time_limit_seconds": 0, "stuck_limit": 0,
    "max_consecutive_format_errors": 0,
}  # fmt: skip
"""A rerun spends nothing, and goes as far as its recording."""


class RerunFinding(msgspec.Struct, frozen=True):
    """A difference that a rerun found, or an action that it skipped."""

    kind: Kind
    """All but `skipped` are differences."""
    detail: str
    step: int | None = None
    action: Action | None = None
    path: str | None = None


class Report(NamedTuple):
    """The result of a rerun."""

    repeated: int
    findings: list[RerunFinding]
    files_compared: bool


async def rerun(archive: Archive, recording: Recording, layers: Sequence[Layer], start: str = "") -> Report:
    """Reruns a recording's actions, and reports what differs. The folder `start` can replace its starting files."""
    events, trusted_after = recording.events, _trusted_after(recording)
    if trusted_after:
        what_if.differences(events)  # it refuses a log whose patterns would run for ever

    def agent(setup: Setup, trusted: bool) -> ResolvedAgent:
        loaded = reload(setup.config, layers, setup.sources) if trusted else load(layers)
        return _agent_under(loaded, setup, trusted)

    last = agent(state_of(events).setup, trusted_after < len(events))
    try:
        async with live_tools(archive, recording, last, None, start) as tools:
            playback = Playback(events, agent, tools, trusted_after)
            await playback.play()
            replayed = await conclude(playback, events, tools)
    except NoStartingFiles as error:
        raise InputError(f"{error} Name a folder of them with --cwd.") from None
    files = [
        RerunFinding("file", each.after, path=each.subject) for each in replayed.differences if each.what == "file"
    ]
    return Report(len(playback.results.repeated), _findings(playback) + files, replayed.files_compared)


def _findings(playback: Playback) -> list[RerunFinding]:
    """Says of each action that ran in the recording why it was not repeated, or how its result differs."""
    recorded, today, found = playback.recorded, playback.today, []
    normalize, repeated = playback.normalize, set(playback.results.repeated)
    for slot, number in recorded.ids.items():
        if slot not in recorded.started or number in playback.results.undone:
            continue
        kind: Kind = "skipped"
        action, detail = today.actions.get(slot, recorded.actions[slot]), CUT_SHORT
        if slot in repeated:
            results = differences_at(slot, recorded, today, playback.seqs, normalize)
            kind, detail = "result", next((each.diff for each in results if each.what == "result"), "")
        elif skipped := playback.results.skipped.get(slot):
            kind, detail = "refused" if skipped.refused else "skipped", skipped.why
        elif slot not in today.started:
            _, told = today.parts.get(slot, {}).get("observation", (0, "The run stops before it."))
            kind, detail = "refused", told.removeprefix("Not run. ")
        if detail:
            found.append(RerunFinding(kind, detail, slot.step, action))
    return found


def _agent_under(loaded: Loaded, recorded: Setup, trusted: bool) -> ResolvedAgent:
    """Returns the agent that repeats a run: today's built-in tools, under these settings.

    Of an untrusted log's settings it takes only how replies are read. The user's own tools get no code.
    """
    config, was = loaded.config, recorded.config
    taken = {
        "agent": UNLIMITED | {name: getattr(was.agent, name) for name in ("forgive_slips", "submit_marker", "check")},
        "model": {name: getattr(was.model, name) for name in ("model_name", "dialect", "action_regex")},
        "tools": {"custom": []},
    }
    if not trusted:
        taken["agent"] |= {"confirm_check": True, "output_schema": was.agent.output_schema}
    config = msgspec.convert(patch.merge(patch.tree(config), taken), Config)
    others = tuple(spec for spec in recorded.tools if recorded.bare or spec.name not in CONFINED)
    plain = replace(recorded, tools=others, config=replace(was, tools=replace(was.tools, custom=())))
    return Today(lambda _: loaded, upgraded=True).resolve_under(config, plain)


def _trusted_after(recording: Recording) -> int:
    """Returns the last event that was not written here, so that its approvals and settings are not the user's own."""
    events = recording.events
    marks = [event.seq for event in events if isinstance(event, ev.RunStarted | ev.RunForked) and event.foreign]
    if recording.native:
        return 0
    if not marks or recording.outside:
        return len(events)
    return next((event.seq - 1 for event in events[marks[-1] :] if isinstance(event, ev.RunResumed)), len(events))
