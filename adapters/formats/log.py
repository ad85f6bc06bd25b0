"""A log that can be shared or committed as a test: the scrubbed inputs, with every decision made again from them.

Decisions hold spans and digests of the inputs, so scrubbing them as text would leave a log that does not replay.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from runtime.adapters.confined import confined
from runtime.adapters.formats.scrub import Scrubber
from runtime.adapters.logs.archive import Archive, Recording
from runtime.adapters.logs.codec import encode_all
from runtime.adapters.policies import policies_of
from runtime.adapters.what_if import differences, explain, patience
from runtime.core.decide import decide
from runtime.core.fold import Fold, rewound_to, state_of
from runtime.core.policies import Policies
from runtime.core.reducer import begin
from runtime.core.replay import DECISIONS
from runtime.errors import Failure
from runtime.schemas import events as ev

STAND_IN_HOST = "localhost"
INSTEAD = "Nothing was written. `--format html` needs no replay."


async def export(recording: Recording, archive: Archive) -> bytes:
    if found := differences(recording.events, trusted=recording.native):
        raise Failure(f"This run does not replay, so its export would not either.\n{explain(found[0])}\n{INSTEAD}")

    def work() -> bytes:
        return encode_all(_scrubbed(recording))

    return work() if recording.native else confined(work, patience(recording.events))


def _scrubbed(recording: Recording) -> Iterator[ev.Event]:
    events, native = recording.events, recording.native
    scrub = Scrubber(begin(events[0]).setup, state_of(events).setup)
    first = scrub(_without_host(events[0]))
    run = Fold(first, rewound_to(events))
    yield first
    config, policies = None, Policies()
    for recorded in events[1:]:
        if native and config is not run.state.config:
            config, policies = run.state.config, policies_of(run.state.config)
        if type(recorded) not in DECISIONS:
            event = scrub(_without_host(recorded))
        elif (now := decide(run.state, run.history, policies)) is None or _gist(now) != _gist(recorded):
            raise Failure(
                f"Without its secrets and home paths, the run would go differently at event {recorded.seq}: "
                f"{_gist(recorded)} would become {_gist(now) if now else 'nothing'}. {INSTEAD}"
            )
        elif isinstance(recorded, ev.ActionJudged):
            event = scrub(recorded)  # the rule that held then, which may have another name today
        else:
            event = replace(now, seq=recorded.seq, time=recorded.time)
        run.apply(event)
        yield event


def _gist(decision: ev.Event) -> str:
    """What has to stay the same. Texts, spans, sizes and digests may change."""
    words = [ev.tag(decision), *(getattr(decision, name, "") for name in ("action", "kind", "limit", "status"))]
    if isinstance(decision, ev.ActionJudged):
        words.append(f"({decision.verdict.decision})")
    if isinstance(decision, ev.ActionsProposed):
        words.append(f"({len(decision.actions)})")
    if isinstance(decision, ev.ModelRequested) and decision.summarize:
        words.append("(a summary)")
    return " ".join(str(word) for word in words if word)


def _without_host(event: ev.Event) -> ev.Event:
    """A machine is often named after its owner."""
    if isinstance(event, ev.RunStarted) and "node" in event.setup.platform:
        return replace(event, setup=replace(event.setup, platform=event.setup.platform | {"node": STAND_IN_HOST}))
    if isinstance(event, ev.RunResumed) and "node" in (platform := event.changes.get("platform") or {}):
        return replace(event, changes=event.changes | {"platform": platform | {"node": STAND_IN_HOST}})
    return event
