"""Checks that a log keeps the runtime's promises."""

import json
import re
from collections.abc import Sequence
from typing import Any

from runtime.core.fold import walk
from runtime.core.past import PastAction
from runtime.core.policies import Case, Policies
from runtime.core.replay import replay
from runtime.schemas import events as ev
from runtime.schemas.actions import Action, Facts
from runtime.schemas.config import Setup
from runtime.schemas.messages import Request
from runtime.testing.reference import BrokenPromise, Past, Reference, require

__all__ = ["BrokenPromise", "check_log", "check_portable", "reference_for", "require"]

EXPLAINS_A_NEW_PREFIX = (
    ev.PromptRendered | ev.ContextCompacted | ev.MessageDropped | ev.Rewound | ev.ConfigChanged | ev.RunResumed
)


def reference_for(start: ev.Event, policies: Policies) -> Reference:
    """Return a reference model for the run that begins with this event."""
    if not isinstance(start, ev.RunStarted):
        raise BrokenPromise("A log begins with run.started.")

    def judge(action: Action, facts: Facts, setup: Setup, grants: tuple[str, ...], past: Past, step: int) -> str:
        return policies.confirm(Case(action, facts, setup, grants, [PastAction(*each) for each in past], step)).decision

    return Reference(start, judge, policies.own_exit is not None)


def check_log(events: Sequence[ev.Event], policies: Policies | None = None, after: int = 0) -> None:
    """Raise `BrokenPromise` unless the run kept every promise that its log can show, from event `after` on."""
    chosen = policies or Policies()
    reference = reference_for(events[0], chosen)
    for event in events[1:]:
        reference.see(event, check=event.seq > after)
    _check_requests(events)
    differences = replay(events, lambda _: chosen, after=after)
    require(not differences, f"Replay matches the log. It differs: {differences[:1]}")


def _check_requests(events: Sequence[ev.Event]) -> None:
    sent: dict[str, Request] = {}
    checked = None
    for run, event in zip(walk(events), events, strict=True):
        if (request := run.request()).digest != checked:
            check_portable(request)
            checked = request.digest
        match event:
            case ev.ModelRequested(model, digest):
                require(request.digest == digest, "A request can be built again from the log.")
                require(json.loads(request.messages[-1])["role"] != "assistant", "The model has something to answer.")
                if not event.summarize:
                    last, sent[model] = sent.get(model, request), request
                    grew = request.messages[: len(last.messages)] == last.messages and request.tools == last.tools
                    require(grew, "A request extends the last one, unless an event says why not.")
            case ev.ModelFailed(kind="stale_reasoning" | "bad_image"):
                sent.clear()
            case ev.RunResumed(changes=changes) | ev.ConfigChanged(changes) if not _reshapes(changes):
                pass
            case _ if isinstance(event, EXPLAINS_A_NEW_PREFIX):
                sent.clear()


def _reshapes(changes: ev.Changes) -> bool:
    config = changes.get("config", {})
    return "tools" in changes or "tools" in config or "dialect" in config.get("model", {})


def check_portable(request: Request) -> None:
    """Require that a request is in the subset of Chat Completions that every provider accepts."""
    used: set[str] = set()
    unanswered: list[str] = []
    for encoded in request.messages:
        message = json.loads(encoded.decode())
        content, calls = message["content"], message.get("tool_calls")
        if message["role"] == "tool":
            require(
                unanswered and unanswered.pop(0) == message["tool_call_id"], "Results follow their calls, in order."
            )
        else:
            require(not unanswered, "Every call has a result.")
        text = content[0]["text"] if isinstance(content, list) else content
        require(text.strip() if text is not None else calls, "No text is blank.")
        require(calls is None or (0 < len(calls) <= 128 and request.tools), "Calls come with tools, 1 to 128 of them.")
        for call in calls or ():
            require(
                re.fullmatch(r"[A-Za-z0-9_-]{1,40}", call["id"]) and call["id"] not in used, "Ids are plain and unique."
            )
            require(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", call["function"]["name"]), "Tool names are plain.")
            require(isinstance(_parsed(call["function"]["arguments"]), dict), "Arguments are a JSON object.")
            used.add(call["id"])
            unanswered.append(call["id"])
    require(not unanswered, "Every call has a result.")


def _parsed(text: str) -> Any:
    try:
        return json.loads(json.dumps(json.loads(text), ensure_ascii=False).encode())
    except ValueError:
        return None
