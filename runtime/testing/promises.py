"""The runtime's promises, as checks on a run. They trust the core as little as they can."""

import json
import re
from collections.abc import Sequence
from typing import Any

from runtime.core.fold import Fold, walk
from runtime.core.policies import Policies
from runtime.core.replay import replay
from runtime.schemas import events as ev
from runtime.schemas.actions import Outcome
from runtime.schemas.messages import Request

EXPLAINS_A_NEW_PREFIX = (
    ev.PromptRendered | ev.ContextCompacted | ev.MessageDropped | ev.Rewound | ev.ConfigChanged | ev.RunResumed
)


class BrokenPromise(AssertionError):
    pass


def require(holds: object, promise: str) -> None:
    if not holds:
        raise BrokenPromise(promise)


def check_log(events: Sequence[ev.Event], policies: Policies | None = None) -> None:
    """Raises `BrokenPromise` unless the run kept every promise that its log can show."""
    watcher = Watcher()
    for run, event in zip(walk(events), events, strict=True):
        watcher.see(event, run)
    check_replay(events, policies or Policies())


def check_replay(events: Sequence[ev.Event], policies: Policies, after: int = 0) -> None:
    differences = replay(events, lambda _: policies, after=after)
    require(not differences, f"Replay matches the log. It differs: {differences[:1]}")


class Watcher:
    """Checks a run event by event."""

    def __init__(self) -> None:
        self._verdicts: dict[int, str] = {}
        self._approved: set[int] = set()
        self._started: set[int] = set()
        self._lost: set[int] = set()
        self._children: dict[int, float] = {}
        self._sent: dict[str, Request] = {}
        self._steps, self._cost, self._at_stake = 0, 0.0, 0.0
        self._summarizing = False

    def see(self, event: ev.Event, run: Fold, checked: bool = False) -> None:
        """`run` has just taken in `event`. If that was `checked` before, the slow checks are skipped."""
        if not checked:
            check_portable(run.request())
        if isinstance(event, ev.RunResumed | ev.ModelFailed):
            self._cost, self._at_stake = self._cost + self._at_stake * getattr(event, "billed", True), 0.0
        require(run.state.spend.cost >= self._cost - 1e-9, "Cost counts every attempt, even one that was cut off.")
        match event:
            case ev.ActionJudged():
                self._verdicts[event.action] = event.verdict.decision
            case ev.UserAnswered(allow=True):
                self._approved.update(event.actions)
            case ev.ActionStarted(action):
                verdict = self._verdicts.get(action)
                require(action not in self._started, "An action starts at most once.")
                require(
                    verdict == "allow" or (verdict == "ask" and action in self._approved),
                    "Only what is allowed starts.",
                )
                self._started.add(action)
            case ev.ActionPaused(action, spend=spend) | ev.ActionFinished(action, Outcome(spend=spend)) if spend:
                self._cost, self._children[action] = self._cost + spend.cost - self._children.get(action, 0), spend.cost
            case ev.ActionAbandoned(action):
                self._lost.add(action)
            case ev.ObservationShown(action) if action in self._lost and event.text:
                require("may have run" in str(event.text), "The model is told that a lost action may have run.")
            case ev.ModelResponded():
                self._steps, self._cost = self._steps + (not self._summarizing), self._cost + (event.cost or 0)
                self._at_stake = 0.0
            case ev.ModelRequested():
                self._summarizing, self._at_stake = event.summarize > 0, event.estimate or 0
                self._check_request(event, run.request(), run)
            case ev.ModelFailed(kind="stale_reasoning" | "bad_image"):
                self._sent.clear()
            case ev.RunResumed(changes=changes) | ev.ConfigChanged(changes) if not _reshapes(changes):
                pass
            case _ if isinstance(event, EXPLAINS_A_NEW_PREFIX):
                self._sent.clear()

    def _check_request(self, event: ev.ModelRequested, request: Request, run: Fold) -> None:
        state, limits = run.state, run.state.config.agent
        require(not 0 < limits.step_limit <= self._steps, "No request follows the step limit.")
        require(not 0 < limits.cost_limit <= state.spend.cost, "No request follows the cost limit.")
        require(not 0 < limits.token_limit <= state.spend.usage.total, "No request follows the token limit.")
        require(not 0 < limits.wall_time_limit_seconds <= state.elapsed - 1, "No request follows the time limit.")
        require(request.digest == event.digest, "A request can be built again from the log.")
        require(
            json.loads(request.messages[-1])["role"] != "assistant", "A request leaves the model something to answer."
        )
        if not event.summarize:
            last = self._sent.get(event.model, request)
            grew = request.messages[: len(last.messages)] == last.messages and request.tools == last.tools
            require(grew, "A request extends the last one, unless an event says why not.")
            self._sent[event.model] = request


def _reshapes(changes: ev.Changes) -> bool:
    config = changes.get("config", {})
    return "tools" in changes or "tools" in config or "dialect" in config.get("model", {})


def check_portable(request: Request) -> None:
    """The subset of Chat Completions that every provider accepts."""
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
