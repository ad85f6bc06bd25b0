"""Scrubs a log so that it still replays, to be shared or committed as a test.

Decisions hold spans and digests of the inputs, so each is made again from the scrubbed inputs.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from runtime.adapters.logs.codec import encode_all, sanitized
from runtime.adapters.secrets.scrubber import Scrubber
from runtime.app.archive import Archive, Recording
from runtime.app.policies import policies_of, programs_policies
from runtime.app.travel.what_if import differences, explain
from runtime.app.untrusted import bounded
from runtime.core.decide import decide
from runtime.core.fold import Fold, rewound_to, state_of
from runtime.core.policies import Policies
from runtime.core.reducer import begin
from runtime.core.replay import DECISIONS
from runtime.errors import Failure
from runtime.schemas import events as ev
from runtime.schemas.config import Setup

PLACEHOLDER_HOST = {"node": "localhost"}
INSTEAD = "Nothing was written. `--format html` needs no replay."
Drift = Callable[[ev.Event, ev.Event | None], None]
"""A callback for a recorded decision that would not be made again, and the one that would."""


async def export(recording: Recording, archive: Archive) -> bytes:
    """Returns the scrubbed log, or raises `Failure` if it would not replay."""
    events, native = recording.events, recording.native
    scrub = HostScrubber(begin(events[0]).setup, state_of(events).setup)

    def refuse(recorded: ev.Event, now: ev.Event | None) -> None:
        if not _judged_by_a_program(state_of(events).setup) and (found := differences(events, trusted=native)):
            why = f"This run does not replay, so its export would not either.\n{scrub(explain(found[0]))}\n"
        else:
            why = f"Without its secrets and home paths, the run would go differently at event {recorded.seq}: "
            why += f"{signature(recorded)} would become {signature(now)}. "
        raise Failure(why + INSTEAD)

    return bounded(lambda: encode_all(map(sanitized, scrubbed_events(events, scrub, native, refuse))), events, native)


def shareable(events: Sequence[ev.Event], policies: Policies) -> bytes:
    """Returns the scrubbed log of a run that was just made under these policies."""

    def refuse(recorded: ev.Event, now: ev.Event | None) -> None:
        raise Failure(f"Without its secrets and home paths, the run would go differently at event {recorded.seq}.")

    scrub = HostScrubber(begin(events[0]).setup, state_of(events).setup)
    return encode_all(map(sanitized, scrubbed_events(events, scrub, False, refuse, policies)))


def encoded_with_drift(
    events: Sequence[ev.Event],
    scrub: Scrubber,
    trusted: bool,
    adjust: Callable[[ev.Event], ev.Event] = lambda same: same,
) -> tuple[bytes, int]:
    """Returns a scrubbed log, and the first decision in it that would not be made again, or 0."""

    def work() -> tuple[bytes, int]:
        drifts: list[int] = []
        made = scrubbed_events(events, scrub, trusted, lambda recorded, _: drifts.append(recorded.seq))
        return encode_all(sanitized(adjust(event)) for event in made), min(drifts, default=0)

    return bounded(work, events, trusted)


class HostScrubber(Scrubber):
    """A scrubber that also replaces the host name, since a machine is often named after its owner."""

    def __call__(self, value: Any) -> Any:
        """Returns a scrubbed copy."""
        if isinstance(value, ev.RunStarted) and "node" in (platform := value.setup.platform):
            value = replace(value, setup=replace(value.setup, platform=platform | PLACEHOLDER_HOST))
        elif isinstance(value, ev.RunResumed) and "node" in (platform := value.changes.get("platform") or {}):
            value = replace(value, changes=value.changes | {"platform": platform | PLACEHOLDER_HOST})
        return super().__call__(value)


def scrubbed_events(
    events: Sequence[ev.Event], scrub: Scrubber, trusted: bool, drift: Drift, own: Policies | None = None
) -> Iterator[ev.Event]:
    """Yields the events scrubbed, with each decision made again.

    A decision that drifts stays as it was, but for its texts. Only a `trusted` log's own policies are imported,
    and never a program's, which may be out of reach or have changed since. What those decided stands.
    """
    first = scrub(events[0])
    old, new = Fold(events[0], rewound_to(events)), Fold(first, rewound_to(events))
    yield first
    config, policies, absent = None, own or Policies(), False
    for recorded in events[1:]:
        if not own and config is not old.state.config:
            config, absent = old.state.config, _judged_by_a_program(old.state.setup)
            if trusted:
                unnamed = dict.fromkeys(programs_policies(old.state.setup), "")
                policies = policies_of(replace(config, policy=replace(config.policy, **unnamed)))
        stale = False
        if type(recorded) not in DECISIONS:
            event = scrub(recorded)
        elif (now := _decided(new, policies, recorded)) == recorded:
            event = recorded
        elif type(recorded) is ev.ActionJudged and signature(now) == signature(recorded):
            event = scrub(recorded)  # the rule that held then, which may have another name today
        elif now and signature(now) == signature(recorded) and _decided(old, policies, recorded) == recorded:
            event = now
        else:
            if not absent or signature(_decided(old, policies, recorded)) != signature(now):
                drift(recorded, now)
            event, stale = _with_moved_spans(recorded, old, scrub), type(recorded) is ev.ModelRequested
        old.apply(recorded)
        new.apply(event)
        yield replace(event, digest=new.request().digest) if stale else event


def signature(decision: ev.Event | None) -> str:
    """Returns the part of a decision that scrubbing must not change. Texts, spans, sizes and digests may."""
    if decision is None:
        return "nothing"
    words = [ev.tag(decision), *(getattr(decision, name, "") for name in ("action", "kind", "limit", "status"))]
    if isinstance(decision, ev.ActionJudged):
        words.append(f"({decision.verdict.decision})")
    if isinstance(decision, ev.ActionsProposed):
        words.append(f"({len(decision.actions)})")
    if isinstance(decision, ev.ModelRequested) and decision.summarize:
        words.append("(a summary)")
    return " ".join(str(word) for word in words if word)


def _judged_by_a_program(setup: Setup) -> bool:
    """Whether a program's code had a say in a run's decisions: its policies, or its tools' validators."""
    return bool(programs_policies(setup)) or any(tool.program for tool in setup.tools)


def _decided(run: Fold, policies: Policies, recorded: ev.Event) -> ev.Event | None:
    now = decide(run.state, run.history, policies)
    return now and replace(now, seq=recorded.seq, time=recorded.time)


def _with_moved_spans(recorded: ev.Event, run: Fold, scrub: Scrubber) -> ev.Event:
    """Returns the decision scrubbed, with each span moved to where its text lies once that is scrubbed too."""

    def moved(source: str, start: int, end: int) -> tuple[int, int]:
        return len(scrub(source[:start])), len(scrub(source[:end]))

    def pieces(text: ev.Pieces, source: str) -> ev.Pieces:
        return tuple(piece if isinstance(piece, str) else moved(source, *piece) for piece in text)

    event, state, task = scrub(recorded), run.state, run.history.task
    item = state.action(getattr(event, "action", 0))
    output = item.outcome.output if item and item.outcome else ""
    reply = state.response.reply.text if state.response else ""
    match event:
        case ev.PromptRendered():
            system = pieces(event.system, state.setup.instructions)
            return replace(event, system=system, task=pieces(event.task, task.text if task else ""))
        case ev.ActionsProposed():
            actions = (replace(one, span=one.span and moved(reply, *one.span)) for one in event.actions)
            return replace(event, actions=tuple(actions))
        case ev.ObservationShown():
            return replace(event, text=pieces(event.text, output))
        case ev.AnswerSubmitted():
            return replace(event, start=moved(output, 0, event.start)[1])
        case ev.ContextCompacted():
            return replace(event, summary=pieces(event.summary, reply))
    return event
