"""A run's events with their texts scrubbed, such that they still replay.

Decisions hold spans and digests of the inputs, so each is made again from the scrubbed inputs.
"""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from runtime.adapters.secrets.scrubber import Scrubber
from runtime.app.policies import policies_of
from runtime.core.decide import decide
from runtime.core.fold import Fold, rewound_to
from runtime.core.policies import Policies
from runtime.core.replay import DECISIONS
from runtime.schemas import events as ev

Drift = Callable[[ev.Event, ev.Event | None], None]
"""It is told of a recorded decision that would not be made again, and of the one that would."""


def remade(events: Sequence[ev.Event], scrub: Scrubber, trusted: bool, drift: Drift) -> Iterator[ev.Event]:
    """Yields the events scrubbed, with each decision made again.

    A decision that drifts stays as it was, but for its texts. Only a `trusted` log's own policies are imported.
    """
    first = scrub(events[0])
    old, new = Fold(events[0], rewound_to(events)), Fold(first, rewound_to(events))
    yield first
    config, policies = None, Policies()
    for recorded in events[1:]:
        if trusted and config is not old.state.config:
            config, policies = old.state.config, policies_of(old.state.config)
        stale = False
        if type(recorded) not in DECISIONS:
            event = scrub(recorded)
        elif (now := _decided(new, policies, recorded)) == recorded:
            event = recorded
        elif type(recorded) is ev.ActionJudged and gist(now) == gist(recorded):
            event = scrub(recorded)  # the rule that held then, which may have another name today
        elif now and gist(now) == gist(recorded) and _decided(old, policies, recorded) == recorded:
            event = now
        else:
            drift(recorded, now)
            event, stale = _carried(recorded, old, scrub), type(recorded) is ev.ModelRequested
        old.apply(recorded)
        new.apply(event)
        yield replace(event, digest=new.request().digest) if stale else event


def gist(decision: ev.Event | None) -> str:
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


def _decided(run: Fold, policies: Policies, recorded: ev.Event) -> ev.Event | None:
    now = decide(run.state, run.history, policies)
    return now and replace(now, seq=recorded.seq, time=recorded.time)


def _carried(recorded: ev.Event, run: Fold, scrub: Scrubber) -> ev.Event:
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
