"""A reference model of a run: what its user should observe, given what the user and the ports did.

It imports nothing from the core. It takes as given how a reply is read, what a request is estimated to
cost, whether an action may write, how long a backoff lasts, when the context is full, when a run is stuck, and
which hooks a matcher covers.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from runtime.schemas import events as ev
from runtime.schemas.actions import POLICY_FAILED, Action, Facts, Outcome
from runtime.schemas.config import Setup
from runtime.schemas.hooks import HookAnswer
from runtime.schemas.messages import Reply, Request, Spend

Past = list[tuple[Any, ...]]
"""For each earlier action: itself, its verdict, if it was approved and started, its outcome, step and answerer."""
Judge = Callable[[Action, Facts, Setup, tuple[str, ...], Past, int], str]
"""The confirm policy: an action, its facts, the setup, the grants, the past and the step in; allow, ask or deny out."""

MARK = re.compile(r"<<\d+>>")
"""A message that holds one, such as `<<7>>`, is traced into every request."""
IDLE = "nothing"
MAX_STOP_BLOCKS = 8


class BrokenPromise(AssertionError):
    """A run did what the runtime promises it never will."""


def require(holds: object, promise: str) -> None:
    """Raise `BrokenPromise` unless the condition holds."""
    if not holds:
        raise BrokenPromise(promise)


@dataclass
class Item:
    """An action whose result the model has not been shown yet."""

    action: Action
    by: str = "model"
    stage: str = "queued"
    facts: Facts | None = None
    verdict: str = ""
    needs: str = ""
    """The kind of question that must be answered before it goes on."""
    asked: bool = False
    answer: bool | None = None
    cancelled: bool = False
    edit: bool = False
    hooked: set[str] = field(default_factory=set)
    """The events whose hooks have answered about it."""
    hooks_said: str = ""
    may_write: bool = True
    """False once an earlier edit of its reply has not been made."""
    spend: Spend = field(default_factory=Spend)
    outcome: Outcome = field(default_factory=Outcome)
    slip: bool = False
    started: bool = False
    approved: bool = False
    answered_by: str = ""
    broke_policy: bool = False


class Reference:
    """Follows one run, and predicts its next decision, its running effects and its totals."""

    status: str | None
    question: tuple[str, int] | None
    retry: ev.RetryScheduled | None
    _failures: list[tuple[str, ev.ModelFailed]]
    _mistakes: list[str]
    _limit: str
    _interrupted: bool

    def __init__(self, start: ev.RunStarted, judge: Judge, own_exit: bool = False) -> None:
        self.setup, self.attended, self.foreign, self.time = start.setup, start.attended, start.foreign, start.time
        self._judge, self._own_exit = judge, own_exit
        self.seq, self.steps, self.tokens, self.cost, self.seconds, self._numbered = 1, 0, 0, 0.0, 0.0, 0
        self.estimated = self.unpriced = self.left = self._has_task = self._steered = False
        self._waited = self._compact = self._wrote = self._read = self._news = False
        self.broken = False
        """A template has failed, so a stopped run may leave its work open."""
        self.grants: tuple[str, ...] = ()
        self.items: dict[int, Item] = {}
        self.jobs: set[int] = set()
        self._stopped_jobs: set[int] = set()
        self._closed: Past = []
        self._bad_answers, self._broke_policy = 0, False
        self.request: ev.ModelRequested | None = None
        self.answer: str | None = None
        self._passed: set[str] = set()  # what the proposed answer has got past: the check, the user
        self._reply: Reply | None = None
        self._snapshot: tuple[int, str] | None = None
        self._said: dict[int, str] = {}  # the text of each message, by its `seq`
        self._cut: set[int] = set()  # those that compaction may have taken out
        self._owed: bool | None = False  # whether the model has something to answer; None if that is not known
        self._past: dict[int, Any] = {1: ({}, set(), False, ())}
        self._calls: dict[int, ev.HooksCalled] = {}
        self._main, self._stop_blocks = start.role != "subagent", 0
        self._untold = {"SessionStart" if self._main else "SubagentStart"}  # what hooks have yet to hear of
        self._hooked: set[str] = set()  # the events whose hooks have had their say since the last step
        self._unscreened: tuple[int, ...] = ()
        self._wake()

    def see(self, event: ev.Event, check: bool = True) -> None:
        """Take in the next event. With `check`, a decision must be one that was predicted."""
        if check and (name := _name(event)):
            allowed = self.allowed()
            require(name in allowed, f"Event {event.seq} is `{name}`, and the reference allows {sorted(allowed)}.")
            self._check(event)
        offline = isinstance(event, ev.RunResumed | ev.RunForked | ev.SpendFound | ev.RewindStarted | ev.Rewound)
        if not (self.status or self.question or offline):
            self.seconds += max(event.time - self.time, 0)
        self.seq, self.time = event.seq, event.time
        for follow in (
            self._follow_hooks,
            self._follow_answers,
            self._follow_user,
            self._follow_session,
            self._follow_model,
            self._follow_actions,
        ):
            follow(event)
        self._past[event.seq] = self._said, self._cut, self._owed, self._unscreened

    def allowed(self) -> set[str]:
        """Return the decisions that may come next. `IDLE` is among them if the run may wait."""
        if any(call.event != "Notification" for call in self._calls.values()):
            return {IDLE}
        if not self.setup.config.hooks:
            return self._without_hooks()
        decisions = self._without_hooks()
        if self._unscreened and "limit policy" in decisions:  # the prompt may be rendered first, and holds the task
            decisions = decisions | {"hooks UserPromptSubmit 0"}
        return {name for decision in decisions for name in self._behind_hooks(decision)}

    def _behind_hooks(self, decision: str) -> set[str]:
        """The call of hooks that must come before a decision, or else that decision. Under a matcher, either may."""
        names = set()
        for event, number in self._moments(*decision.split()):
            if groups := self.setup.config.hooks.get(event):
                names.add(f"hooks {event} {number}")
                if any(group.matcher in ("", "*") for group in groups):
                    return names
        return names | {decision}

    def _moments(self, verb: str, *words: str) -> list[tuple[str, int]]:
        going_on = not (self._interrupted or self.left)
        due = sorted(self._untold - {"Notification"}) if going_on else []
        if self._main and going_on and self.question and "Notification" in self._untold:
            due.append("Notification")
        if verb in ("request", "compact") and not self.request:
            due += ["UserPromptSubmit"] if self._unscreened else []
            due += ["PreCompact"] if verb == "compact" else []
        if words[:1] in (("done",), ("finish",)) and self.answer is not None and going_on:
            due += ["Stop" if self._main else "SubagentStop"] if self._stop_blocks < MAX_STOP_BLOCKS else []
        running = self.request or self.retry or any(item.stage == "running" for item in self.items.values())
        if verb == IDLE and self._main and self.left and self.status and not running:
            due.append("SessionEnd")
        moments = [(event, 0) for event in due if event not in self._hooked]
        number = int(words[-1]) if verb in ("judge", "ask", "show") else 0
        if (item := self.items.get(number)) and item.by == "model":
            event = {"judge": "PreToolUse", "ask": "PermissionRequest"}.get(verb, "") if item.stage == "queued" else ""
            if verb == "show" and going_on and item.outcome.ended in ("", "timeout"):
                failed = item.outcome.error or item.outcome.code or item.outcome.ended
                event = "PostToolUseFailure" if failed else "PostToolUse"
            moments += [] if event in item.hooked else [(event, number)]
        return moments

    def _without_hooks(self) -> set[str]:
        for number, item in self.items.items():
            refused = item.stage == "queued" and (item.answer is False or item.verdict == "deny")
            if item.stage == "lost":
                return {f"abandon {number}"}
            if refused or (item.cancelled and item.stage in ("queued", "paused")):
                return {f"skip {number}"}
        for number, item in list(self.items.items())[:1]:
            if item.stage == "ended" and self._is_answer(item) and self.answer is None:
                return {f"show {number}" if item.outcome.error or item.outcome.ended else f"submit {number}"}
            if item.stage == "ended":
                return {f"show {number}", *([f"submit {number}"] if self.setup.config.agent.submit_marker else [])}
        for number, item in self.items.items():
            if item.stage == "paused" and not self.status and (item.answer is not None or not item.needs):
                return {f"start {number}"}
        for number, item in self.items.items():
            unanswered = item.stage in ("queued", "paused") and item.needs and item.answer is None
            if unanswered and not (self.status or self.question):
                return {f"ask {item.needs} {number}"}
        if number := self._next():
            item = self.items[number]
            if item.facts is not None and not item.verdict:
                if item.may_write or self.setup.only_reads(item.action):
                    return {f"judge {number}"}
                return {f"skip {number}", f"judge {number}"} if item.action.tool == "bash" else {f"skip {number}"}
            if item.verdict == "allow" or (item.verdict and item.answer):
                return {f"start {number}", *(self._steer() if self._snapshot else ())}
        return self._steer()

    def effects(self) -> set[tuple[object, ...]]:
        """Return the effects that should be running. Any other that is running should be cancelled."""
        wanted: set[tuple[object, ...]] = {("WatchJob", job) for job in self.jobs - self._stopped_jobs if not self.left}
        wanted |= {("Perform", n) for n, item in self.items.items() if item.stage == "running" and not item.cancelled}
        with_hooks = {call.action for call in self._calls.values()}
        if (number := self._next()) and self.items[number].facts is None and number not in with_hooks:
            wanted.add(("Observe", number))
        wanted |= {("RunHooks", seq) for seq in self._calls}
        if self.request and not (self._reply or self._interrupted):
            wanted.add(("CallModel", self.request.seq))
        if self.retry:
            wanted.add(("Wait", self.retry.seq, self.retry.wait))
        if self._snapshot and (self._snapshot[1] == "step" or not self.left):
            wanted.add(("SnapshotDue", *self._snapshot))
        return wanted

    def check_request(self, request: Request) -> None:
        """Require that a step's request holds each marked message exactly once, and in order."""
        unsure = MARK.findall("".join(self._said.get(seq, "") for seq in self._cut))
        said, heard = (
            [mark for mark in MARK.findall(text) if mark not in unsure]
            for text in ("".join(self._said.values()), b"".join(request.messages).decode())
        )
        require(heard == said, f"The model is sent the messages {said}, each once and in order. It got {heard}.")

    def _check(self, event: ev.Event) -> None:
        match event:
            case ev.ActionJudged(number, verdict):
                item, due = self.items[number], "allow"
                if item.by == "model" or (item.by == "check" and self.setup.config.agent.confirm_check):
                    grants = self.grants + self.setup.config.policy.grants
                    ahead = list(self.items.values())[: list(self.items).index(number)]
                    past = self._closed + self._records(ahead)
                    due = self._judge(item.action, item.facts or Facts(), self.setup, grants, past, self.steps)
                if item.hooks_said == "allow" and due == "ask":
                    require(verdict.decision != "deny", "A hook's yes lifts a question, or leaves it.")
                    return
                due = due if due == "deny" else item.hooks_said or due
                require(verdict.decision == due, f"The verdict on action {number} is {due}: no hook lifts a denial.")
            case ev.ActionStarted(number, writes=True):
                require(self.items[number].may_write, "No write follows a failed edit in its reply.")
                planning = self.setup.config.agent.mode == "plan" and self.items[number].by == "model"
                require(not planning, "In plan mode, the model only reads.")
                require(not self._snapshot, "A write waits for the snapshot that is due.")
            case ev.ObservationShown(number, text) if self.items[number].outcome.ended == "unknown":
                require("may have run" in str(text), "The model is told that a lost action may have run.")

    def _records(self, items: list[Item]) -> Past:
        return [
            (
                item.action, item.verdict or None, item.approved if item.started else bool(item.answer), item.started,
                item.outcome if item.stage == "ended" else None, self.steps, item.answered_by,
            )
            for item in items
            if not item.slip
        ]  # fmt: skip

    def _is_answer(self, item: Item) -> bool:
        return item.action.tool == "final_result" and bool(self.setup.config.agent.output_schema)

    def _next(self) -> int:
        """The first queued action, unless it must wait. Only reads overlap."""
        ahead: list[Item] = []
        for number, item in self.items.items():
            if item.stage != "ended":
                ahead.append(item)
            if item.stage == "queued":
                free = len(ahead) == 1 or all(self.setup.only_reads(each.action) for each in ahead)
                return number if free and not item.cancelled and (item.by == "user" or not self.status) else 0
        return 0

    def _steer(self) -> set[str]:
        agent = self.setup.config.agent
        if self._reply:
            return {"compact" if self.request and self.request.summarize else "read the reply"}
        if self.request or self.retry or any(item.stage == "running" for item in self.items.values()):
            return {IDLE}
        if self.status:
            return {"compact" if self._compact and not (self.items or self.left) else IDLE}
        if self.question and not self.attended:
            return self._stop("waiting")
        if self.question or self.items:
            return {IDLE}
        if self._interrupted:
            return {"stop interrupted"}
        if self._limit:
            return {"ask limit 0"} if self._may_ask and self.attended else self._stop("limit")
        if self.answer is not None:
            if agent.check and agent.mode != "plan" and "check" not in self._passed:
                return {"check"}
            may_ask = self.attended and "user" not in self._passed
            if self._own_exit:  # it may send the answer back, or raise
                return {"stop failed", *self._stop("done"), *(["ask finish 0"] if may_ask else [])}
            return {"ask finish 0"} if may_ask and agent.confirm_exit else self._stop("done")
        if agent.mode == "human":
            return self._stop("waiting")
        if self._broke_policy:
            return self._stop("failed")
        ending = self._stop("done" if self.steps else "waiting")
        if self._owed is None:
            return ending | self._step()
        return self._step() if self._owed else ending

    def _step(self) -> set[str]:
        """What may come of turning to the model: a limit, or else a request after any wait that is due."""
        agent, config = self.setup.config.agent, self.setup.config.model
        for name, limit, used in (
            ("time", agent.wall_time_limit_seconds, self.seconds), ("tokens", agent.token_limit, self.tokens),
            ("answers", agent.answer_retries + 1, self._bad_answers),
            ("steps", agent.step_limit, self.steps), ("cost", agent.cost_limit, self.cost),
            ("format", 0 if self._own_exit else agent.max_consecutive_format_errors, self._garbled),
        ):  # fmt: skip
            if limit and used >= limit:
                return {f"limit {name}"}
        models, given = (config.model_name, *config.alternatives), {"limit policy"}
        if config.choose == "random" or config.wait_out_rate_limits:  # these are not modelled
            requests = {f"request {model}" for model in (*models, *config.fallbacks)}
            return given | requests | {"wait", "compact", "stop failed"} | self._stop("failed")
        for model in models[self.steps % len(models)], *config.fallbacks:
            failures = [failure for name, failure in self._failures if name == model]
            kinds = [failure.kind for failure in failures]
            if kinds[-1:] in (["transient"], ["rate_limit"]):
                tries, wait = kinds.count("transient") + kinds.count("rate_limit"), failures[-1].retry_after
                if tries > config.max_retries or (wait or 0) > config.max_retry_wait:
                    continue
                if wait != 0 and config.max_retry_wait and not self._waited:
                    return given | {"wait"}
            elif kinds and kinds.count(kinds[-1]) > {
                "fatal": 0,
                "refused": 0,
                "stale_reasoning": 1,
                "bad_image": 2,
                "quirk": 8,
            }.get(kinds[-1], 99):
                continue
            if self._compact:
                return given | {"compact"}
            if self.setup.model(model).context_window or any(each.kind == "overflow" for _, each in self._failures):
                given |= {"compact", "stop failed"}
            return given | {f"request {model}"}
        return given | self._stop("failed")

    def _stop(self, status: str) -> set[str]:
        return {IDLE if self._snapshot else f"stop {status}"}

    def _follow_answers(self, event: ev.Event) -> None:
        """Counts the answers that were not taken, and keeps the past. It must go before the other followers."""
        match event:
            case ev.UserMessage() | ev.UserContinued() | ev.ConfigChanged() | ev.RunResumed():
                self._bad_answers, self._broke_policy = 0, False
            case ev.ModelWarned() if self.answer is not None:
                self._bad_answers, self.answer = self._bad_answers + 1, None
            case ev.ReplyRejected() if self._reply and not self._reply.calls:
                self._bad_answers += bool(self.setup.config.agent.output_schema)
            case ev.ObservationShown(number):
                item = self.items[number]
                self._closed += self._records([item])
                self._bad_answers += self._is_answer(item) and bool(item.outcome.error)
                self._broke_policy |= item.broke_policy
            case ev.Rewound():
                self._closed += self._records(list(self.items.values()))
                self._bad_answers, self._broke_policy = 0, False

    def _follow_hooks(self, event: ev.Event) -> None:
        match event:
            case ev.HooksCalled(name):
                self._calls[event.seq] = event
                self._untold.discard(name)
                self._hooked |= {name} & {"SessionEnd"}
            case ev.HooksAnswered(seq, answer) if seq in self._calls:
                self._obey(self._calls.pop(seq), answer)
            case ev.UserMessage():
                self._stop_blocks = 0
                if self._main and self.setup.config.hooks.get("UserPromptSubmit"):
                    self._unscreened += (event.seq,)
            case ev.UserAsked():
                self._untold.add("Notification")
            case ev.ModelRequested(summarize=0):
                self._hooked &= {"SessionEnd"}
            case ev.ContextCompacted():
                self._hooked.discard("PreCompact")
                self._untold = (self._untold - {"SubagentStart"}) | ({"SessionStart"} if self._main else set())
            case ev.Interrupted() | ev.UserLeft():
                self._calls, self._untold = {}, self._untold & {"Notification"}
            case ev.RunForked() | ev.Rewound():
                self._calls = {}
                self._main = event.role != "subagent" if isinstance(event, ev.RunForked) else self._main
            case ev.RunResumed():
                self._calls, self._untold = {}, {"SessionStart"} if self._main else set()
                self._hooked.discard("SessionEnd")
                for item in self.items.values() if self.foreign else ():
                    item.hooked |= {"PostToolUse", "PostToolUseFailure"}

    def _obey(self, call: ev.HooksCalled, answer: HookAnswer) -> None:
        self._unscreened = tuple(seq for seq in self._unscreened if seq != call.message)
        if call.message and answer.decision == "deny":
            self._said, self._owed = {seq: text for seq, text in self._said.items() if seq != call.message}, None
        elif answer.context:
            owed, news = self._owed, self._news
            self._tell(answer.context)
            if answer.decision != "deny":  # context alone calls for no reply
                self._owed, self._news = owed, news
        if item := self.items.get(call.action):
            item.hooked.add(call.event)
        if item and item.stage == "queued" and (answer.decision or answer.arguments is not None):
            item.verdict, item.needs, item.hooks_said = "", "", answer.decision or item.hooks_said
            if answer.arguments is not None:
                item.action, item.facts = Action(item.action.tool, answer.arguments), None
            if item.answer and (answer.arguments is not None or answer.decision == "ask"):
                item.answer = None
        self._hooked |= {call.event} & {"PreCompact", "Stop", "SubagentStop"}
        if call.event in ("Stop", "SubagentStop"):
            if answer.decision == "deny":
                self.answer, self._stop_blocks = None, self._stop_blocks + 1
        elif answer.halt:
            self._cancel("queued")
            self._limit, self._may_ask = "hook", False

    def _follow_user(self, event: ev.Event) -> None:
        asked = [number for number, item in self.items.items() if item.asked and not item.cancelled]
        match event:
            case ev.UserMessage(text):
                if asked:
                    self._answer_action(asked[0], ev.UserAnswered(False, (asked[0],), by=event.by))
                for place, item in enumerate(self.items.values()):
                    if self.setup.config.agent.forgive_slips and (item.by, item.stage) == ("model", "queued"):
                        item.cancelled |= place > 0 or item.answer is None
                if self.status or not self._has_task:
                    self._begin_turn()
                self._wake()
                self._tell(text)
                self.answer, self._steered, self._has_task = None, True, self._has_task or bool(text)
            case ev.UserAnswered(allow, ()) if self.question == ("finish", 0) and allow and self.answer is not None:
                self.question = None
                self._passed.add("user")
            case ev.UserAnswered(allow, ()) if self.question == ("limit", 0):
                self.question, self._may_ask = None, False
                if allow and self._limit == "policy":
                    self._wake()
            case ev.UserAnswered(_, numbers) if asked and asked[0] in numbers:
                self._answer_action(asked[0], event)
            case ev.UserCommand(command):
                self._queue(Action("bash", {"command": command}), "user")
                if self.setup.config.agent.mode == "human":
                    self.answer = None
            case ev.UserDelegated(agent, task):
                if self.status:
                    self._begin_turn()
                self._wake()
                self._queue(Action("delegate", {"agent": agent, "task": task}), "user")
                self.answer = None
            case ev.UserContinued() if self.status:
                self._begin_turn()
                self._wake()
            case ev.Interrupted():
                self._interrupt()
            case ev.UserLeft():
                self.attended, self.left = False, True
                checked = "check" in self._passed or not self.setup.config.agent.check
                parks = self.question and all(item.stage != "running" for item in self.items.values())
                if not (parks or (self.answer is not None and checked and not self.items)):
                    self._interrupt()
                elif self.question and not self.question[1]:
                    self.question = None
            case ev.CompactionRequested():
                self._compact, self._interrupted = True, self._interrupted and not self.status
            case ev.MessageDropped(seq):
                self._said = {at: text for at, text in self._said.items() if at != seq}
            case ev.UserAsked(kind, _, number):
                self.question = kind, number
                if number:
                    self.items[number].asked = True
            case ev.LimitReached(name):
                self._limit = name
                self._may_ask = name in ("steps", "cost") or (self._own_exit and event.ask)
            case ev.RunStopped(status):
                self.status, self._interrupted = status, False
                self.broken |= not _name(event)

    def _follow_session(self, event: ev.Event) -> None:
        match event:
            case ev.ConfigChanged(changes):
                self._configure(changes)
            case ev.RunResumed(attended, changes, paused):
                self._lose_request()
                self._configure(changes)
                self.attended, self.left, self.retry = attended, False, None
                for item in self.items.values():
                    if item.stage == "running":
                        tool = self.setup.tool(item.action.tool)
                        resumes = tool and tool.resumable and not (self.foreign or item.cancelled)
                        item.stage = "paused" if resumes else "lost"
                if self.foreign:
                    self._cancel("queued", "paused")
                    self.foreign, self.grants, self.cost = False, (), max(self.cost, 0)
                    self.request = self._reply = None
                if paused or self.status == "done":
                    self._halt()
                else:
                    self._begin_turn()
                    self._wake()
            case ev.RunForked(_, foreign, drop_grants):
                self.foreign |= foreign
                self._cancel("running")
                self._halt()
                if drop_grants:
                    self.grants = ()
                    for item in self.items.values():
                        item.answer = None
            case ev.Rewound(to):
                self._lose_request()
                self._wake()
                self._halt()
                self.request = self._reply = self.answer = self._snapshot = None
                self.items, self._wrote = {}, False
                self._said, self._cut, self._owed, self._unscreened = self._past[to]
            case ev.SnapshotTaken(cause="turn" | "step"):
                self._snapshot = None
                if self._read and not self.left:
                    self._read = False
                    self._begin_turn()

    def _follow_model(self, event: ev.Event) -> None:
        if isinstance(event, ev.ModelResponded | ev.ModelFailed) and event.window > 0 and self.request:
            told = {"models": {self.request.model: {"context_window": event.window}}}
            self.setup = msgspec.convert(_merged(msgspec.to_builtins(self.setup), told), Setup)
        match event:
            case ev.ModelRequested():
                self.request, self._steered, self._waited, self._news = event, False, False, False
            case ev.ModelResponded(_, reply, usage, cost, uncounted) if request := self.request:
                output = "".join([reply.thinking, reply.text, *(call.arguments for call in reply.calls)])
                guess = request.tokens and request.tokens + len(output.encode()) // 3
                self._charge(request, cost, usage.total if usage else guess, uncounted)
                self._reply = reply
                if not request.summarize:
                    self.steps, self._failures = self.steps + 1, []
            case ev.ModelFailed(_, kind) if request := self.request:
                if event.billed:
                    self._lose_request(event.uncounted)
                self.request = None
                if kind == "withheld":
                    self._limit, self._may_ask = "shared", False
                elif kind != "interrupted" and not request.summarize:
                    self._failures.append((request.model, event))
            case ev.RetryScheduled():
                self.retry = event
            case ev.DeadlinePassed(seq) if self.retry and self.retry.seq == seq:
                self.retry, self._waited = None, True
            case ev.ActionsProposed(proposals) if self._reply:
                self._accept(self._reply, proposals)
                self.answer, self._passed = None if proposals or self._steered else self._reply.text, set()
                self.request, self._reply, self._owed = None, None, self._news or bool(proposals)
            case ev.ReplyRejected(text):
                self.request = self._reply = None
                self._err(text)
            case ev.ContextCompacted():
                self.request, self._reply, self._compact, self._waited = None, None, False, True
                self._cut, self._owed = set(self._said), self._owed or None
            case ev.Noted(text) | ev.ModelWarned(text) | ev.ModeAnnounced(_, text):
                self._tell(text)
            case ev.JobStopRequested(job):
                self._stopped_jobs |= {job} & self.jobs
            case ev.JobExited(job, text):
                self.jobs.discard(job)
                self._tell(text)
            case ev.CheckRequested(command):
                self._queue(Action("bash", {"command": command}), "check")

    def _follow_actions(self, event: ev.Event) -> None:
        if (item := self.items.get(getattr(event, "action", 0))) is None:
            return
        match event:
            case ev.FactsObserved(_, facts):
                item.facts = facts
            case ev.ActionJudged(_, verdict):
                item.verdict, item.needs = verdict.decision, "approval" if verdict.decision == "ask" else ""
                item.broke_policy = verdict.rule == POLICY_FAILED
            case ev.ActionStarted(_, writes):
                item.started, item.approved = True, bool(item.answer)
                item.stage, item.needs, item.asked, item.answer = "running", "", False, None
                self._wrote |= writes
            case ev.ActionResumed():
                item.stage = "running"
            case ev.ActionPaused(_, _, approval):
                item.stage, item.needs, item.answer = "paused", "approval" if approval else "question", None
                item.needs = "plan" if event.plan else item.needs
                self._pay(item, event.spend)
            case ev.SpendFound(_, spend):
                self._pay(item, spend)
            case ev.ActionFinished(number, outcome):
                item.stage, item.outcome = "ended", outcome
                self._pay(item, outcome.spend)
                if outcome.job:
                    self.jobs.add(number)
            case ev.ActionSkipped(_, reason):
                item.outcome = Outcome(error=reason, ended="interrupted" if item.started else "skipped")
                item.stage, item.asked = "ended", False
            case ev.ActionAbandoned():
                item.stage, item.outcome = "ended", Outcome(ended="unknown")
            case ev.AnswerSubmitted(_, start):
                self.answer, self._passed = item.outcome.output[start:], set()
                self._cancel("queued")
            case ev.ObservationShown(number):
                self._show(self.items.pop(number))

    def _accept(self, reply: Reply, proposals: tuple[ev.Proposal, ...]) -> None:
        forgiving = self.setup.config.agent.forgive_slips
        for at, proposal in enumerate(proposals):
            if proposal.span:
                action = Action("bash", {"command": reply.text[slice(*proposal.span)].strip()})
            else:
                call = proposal.stand_in or reply.calls[at]
                action = Action(proposal.tool or call.name, json.loads(call.arguments.strip() or "{}"))
            for name in proposal.dropped:
                del action.arguments[name]
            action.arguments.update(proposal.changed)
            tool = self.setup.tool(action.tool)
            for name, default in tool.defaults.items() if tool else ():
                if action.arguments.get(name) is None:
                    action.arguments[name] = default
            self._numbered += 1
            cancelled = self._interrupted or bool(proposal.slip) or (forgiving and self._steered)
            edit = forgiving and tool is not None and tool.kind == "write"
            self.items[self._numbered] = Item(action, cancelled=cancelled, edit=edit, slip=bool(proposal.slip))
        if proposals and all(proposal.slip for proposal in proposals):
            self._err(proposals[0].slip.split("\n")[0])
        else:
            self._garbled, self._mistakes = 0, []

    def _err(self, mistake: str) -> None:
        if self.setup.config.agent.forgive_slips:
            self._mistakes.append(mistake)
            self._garbled = self._mistakes.count(mistake)
        else:
            self._garbled += 1

    def _show(self, item: Item) -> None:
        passed = item.by == "check" and item.outcome.code == 0
        self._read |= bool(item.outcome.files)
        if item.outcome.images or not passed:
            self._tell("")
        if item.edit and (item.outcome.error or item.outcome.ended):
            for later in self.items.values():
                later.may_write = later.by != "model"
        if passed:
            self._passed.add("check")
        elif item.by == "check":
            self.answer = None
        if self.items:
            return
        if self._steered and item.by != "user":
            self.answer = None
        if self.setup.config.snapshots.enabled and (self._wrote or (self._read and not self._snapshot)):
            self._snapshot = self.steps, "step" if self._wrote and item.by != "user" else "turn"
            self._wrote = self._read = False

    def _answer_action(self, first: int, event: ev.UserAnswered) -> None:
        if event.allow:
            self.grants += tuple(grant for grant in dict.fromkeys(event.grants) if grant not in self.grants)
        paused = self.items[first].stage == "paused"
        for number, item in self.items.items():
            if number == first or (number in event.actions and item.stage == "queued" and not paused):
                item.asked, item.answer = False, event.allow
                item.answered_by = item.answered_by if paused else event.by
        if not paused and event.allow:
            self._begin_turn()
        elif not paused:
            self._cancel("queued")
        self._wake()

    def _configure(self, changes: ev.Changes) -> None:
        old = self.setup
        if changes:
            self.setup = msgspec.convert(_merged(msgspec.to_builtins(old), changes), Setup)
        self._unscreened = self._unscreened if self.setup.config.hooks.get("UserPromptSubmit") else ()
        mode, moved = self.setup.config.agent.mode, self.setup.workspace != old.workspace
        for item in self.items.values():
            if item.stage == "queued" and moved and old.workspace in str(item.action.arguments):
                item.cancelled = True
            elif item.stage == "queued":
                item.facts, item.verdict, item.needs = None, "", ""
            elif (item.stage, item.needs, item.answer) == (
                "paused",
                "approval",
                None,
            ) and mode != old.config.agent.mode:
                item.needs, item.asked = "", False
        if mode == "human" != old.config.agent.mode:
            self.answer = None
        self.question, self._limit = None, ""

    def _wake(self) -> None:
        """The user wants the run to go on, so all that held it back is forgotten."""
        self.status, self.question, self.retry, self._failures = None, None, None, []
        self._limit, self._may_ask, self._interrupted, self._garbled = "", False, False, 0
        self._mistakes = []

    def _halt(self) -> None:
        if not self.status:
            self.status, self._interrupted = "interrupted", False

    def _interrupt(self) -> None:
        self._cancel("queued", "running", "paused")
        self._interrupted = not self.status or self.request is not None
        self.question, self.retry, self._limit, self._compact = None, None, "", False

    def _cancel(self, *stages: str) -> None:
        for item in self.items.values():
            item.cancelled |= item.stage in stages

    def _begin_turn(self) -> None:
        if self.setup.config.snapshots.enabled and not (self._snapshot or self._wrote):
            mid_step = self._reply is not None or any(item.by == "model" for item in self.items.values())
            self._snapshot = self.steps - mid_step, "turn"

    def _queue(self, action: Action, by: str) -> None:
        """It goes ahead of the model's first queued action."""
        self._numbered += 1
        items = list(self.items.items())
        queued = [at for at, (_, item) in enumerate(items) if (item.by, item.stage) == ("model", "queued")]
        items.insert(min(queued, default=len(items)), (self._numbered, Item(action, by)))
        self.items = dict(items)

    def _tell(self, text: str) -> None:
        self._owed = self._news = True
        if MARK.search(text):
            self._said = {**self._said, self.seq: text}

    def _lose_request(self, uncounted: float = 0.0) -> None:
        if self.request and not self._reply:
            self._charge(self.request, None, self.request.tokens, uncounted)
            self.request = None

    def _charge(self, request: ev.ModelRequested, cost: float | None, tokens: int, uncounted: float) -> None:
        if cost is None:
            cost = (request.estimate or 0) + uncounted
            self.estimated |= request.estimate is not None
            self.unpriced |= request.estimate is None
        self.estimated |= self.setup.model(request.model).estimated
        self.cost, self.tokens = self.cost + cost, self.tokens + tokens

    def _pay(self, item: Item, total: Spend | None) -> None:
        if total:
            self.cost += total.cost - item.spend.cost
            self.tokens += total.usage.total - item.spend.usage.total
            self.estimated, self.unpriced = self.estimated or total.estimated, self.unpriced or total.unpriced
            item.spend = total


VERBS: dict[type, str] = {
    ev.ActionJudged: "judge {0.action}", ev.ActionStarted: "start {0.action}", ev.ActionResumed: "start {0.action}",
    ev.ActionSkipped: "skip {0.action}", ev.ActionAbandoned: "abandon {0.action}",
    ev.ObservationShown: "show {0.action}", ev.UserAsked: "ask {0.kind} {0.action}", ev.RunStopped: "stop {0.status}",
    ev.ModelRequested: "request {0.model}", ev.RetryScheduled: "wait", ev.ContextCompacted: "compact",
    ev.ActionsProposed: "read the reply", ev.ReplyRejected: "read the reply", ev.CheckRequested: "check",
    ev.LimitReached: "limit {0.limit}", ev.AnswerSubmitted: "submit {0.action}",
    ev.HooksCalled: "hooks {0.event} {0.action}",
}  # fmt: skip


def _name(event: ev.Event) -> str:
    """A decision in the words of `Reference.allowed`; nothing for an event that is not predicted."""
    match event:
        case ev.ModelRequested() if event.summarize:
            return "compact"
        case ev.LimitReached(limit) if limit not in ("time", "tokens", "steps", "cost", "format", "answers"):
            return "limit policy"
        case ev.RunStopped("failed", reason) if "_template failed: " in reason:
            return ""
    return VERBS.get(type(event), "").format(event)


def _merged(tree: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    tree = tree if isinstance(tree, dict) else {}
    kept = {key: value for key, value in tree.items() if key not in patch}
    return kept | {key: _merged(tree.get(key), value) for key, value in patch.items() if value is not None}
