"""Where a run stands. It stays small however long the run gets; what grows is in `history`."""

import hashlib
from typing import Any, Literal

from msgspec import Struct

from runtime.schemas import events as ev
from runtime.schemas.actions import Action, Facts, Outcome, RecordedResult, Verdict
from runtime.schemas.config import Config, Setup
from runtime.schemas.messages import Spend

Stage = Literal["proposed", "running", "paused", "lost", "ended"]
Phase = Literal[
    "requesting", "backing off", "executing", "stopped", "asking", "judging", "interrupting", "limited", "finishing",
    "ready",
]  # fmt: skip


class OpenAction(Struct, frozen=True, gc=False):
    """An action, from its proposal until the model is shown what came of it."""

    id: int
    action: Action
    by: Literal["model", "user", "check"] = "model"
    call_id: str = ""
    stage: Stage = "proposed"
    facts: Facts | None = None
    verdict: Verdict | None = None
    hook_verdict: Verdict | None = None
    """What hooks said of it. `verdict` takes that into account."""
    pause: ev.ActionPaused | None = None
    memo: dict[str, Any] | None = None
    """That of its last pause. It stays when a change of mode withdraws the question."""
    asked: bool = False
    answer: ev.UserAnswered | None = None
    cancelled: str = ""
    """Why it must not start, or must stop."""
    slip: bool = False
    edits: bool = False
    """It is an edit that the later writes of its reply depend on."""
    failed_edit: str = ""
    """An earlier edit of its reply that was not made, so that it may only read."""
    outcome: Outcome | None = None
    ended_at: int = 0
    spend: Spend = Spend()
    """What it has reported spending so far, which the run has been charged."""
    writes: bool = False
    """It has started, and may change files."""
    started: bool = False
    approval: ev.UserAnswered | None = None
    """The yes with which it started."""
    checked: dict[str, Any] | None = None
    """Its converted arguments, fixed by its first verdict: they are what is asked about, and what the tool gets."""

    @property
    def subject(self) -> Action:
        """The action as its tool will get it."""
        return self.action if self.checked is None else Action(self.action.tool, self.checked)


class Finish(Struct, frozen=True):
    """A proposal to finish."""

    answer: str
    checked: bool = False
    confirmed: bool = False


class Failed(Struct, frozen=True):
    """An attempt at a request that failed."""

    model: str
    event: ev.ModelFailed
    summary: bool = False


class SnapshotDue(Struct, frozen=True):
    """A snapshot that must be taken before the next write, or the turn's end."""

    step: int
    cause: ev.SnapshotCause


class HookState(Struct, frozen=True):
    """Which hooks are running, and which moments have had theirs."""

    calls: tuple[ev.HooksCalled, ...] = ()
    passed: frozenset[tuple[str, int]] = frozenset()
    """Each event of this step whose hooks have answered, with its action."""
    start: str = "startup"
    """How the session or its context began, until the hooks have been told."""
    notified: int = 0
    """The last question that they were told of."""
    ended: bool = False
    stop_blocks: int = 0
    """How often they have sent the model back to work since the user last spoke."""

    @property
    def holding(self) -> bool:
        """Whether the run waits for an answer of theirs."""
        return any(call.event != "Notification" for call in self.calls)

    def are_about(self, action: int) -> bool:
        """Whether an action's hooks are running, and so may yet change it."""
        return self.calls != () and any(call.action == action for call in self.calls)

    def call(self, seq: int) -> ev.HooksCalled | None:
        """Returns the open call with that `seq`, if there is one."""
        return next((call for call in self.calls if call.seq == seq), None)


class State(Struct, frozen=True, kw_only=True, gc=False):
    """Where a run stands after an event. `phase` says what it is doing."""

    run: str
    setup: Setup
    role: ev.Role = "main"
    forked_from: tuple[str, int] | None = None
    foreign: bool = False
    title: str = ""
    """The start of the task."""
    titled_by: int = 0
    """The `seq` of the message that gave the title; or 0 if a hook blocked that, so that the next one gives it."""
    seq: int = 1
    time: float = 0.0

    # The session
    attended: bool = False
    left: bool = False
    status: ev.Status | None = None
    """None while the run is under way."""
    reason: str = ""
    question: ev.UserAsked | None = None
    interrupted: bool = False
    grants: tuple[str, ...] = ()
    queue: tuple[ev.MessageQueued, ...] = ()
    """The messages that the user keeps for after the turn. A front end sends them."""

    # Progress
    step: int = 0
    answered: int = 0
    spend: Spend = Spend()
    elapsed: float = 0.0
    format_errors: int = 0
    mistakes: tuple[str, ...] = ()
    """What was wrong with each reply since the last one that could be used."""
    limit: ev.LimitReached | None = None
    finish: Finish | None = None

    # The model
    prompt_due: bool = True
    compaction_due: ev.CompactionRequested | None = None
    steered: bool = False
    """The user has said something that no request has carried yet."""
    warned: bool = False
    """The exit policy has had its say on the next request: the model was warned, or a person said to go on."""
    request: ev.ModelRequested | None = None
    """It stays here until its reply has been read."""
    response: ev.ModelResponded | None = None
    failures: tuple[Failed, ...] = ()
    """The attempts that failed since the last reply."""
    quirks: tuple[tuple[str, str], ...] = ()
    """Each model with a rule that its server has revealed."""
    retry: ev.RetryScheduled | None = None
    waited: bool = False

    # Actions
    actions: tuple[OpenAction, ...] = ()
    last_action: int = 0
    recorded: tuple[RecordedResult, ...] = ()
    """The results that a fork has from its parent, and has not used yet."""
    children: int = 0
    jobs: tuple[int, ...] = ()
    stopped_jobs: tuple[int, ...] = ()
    """Those that the user has stopped. Nothing watches them, which ends them."""
    wrote: bool = False
    """An action may have changed files since the last snapshot fell due."""
    opened: bool = False
    """The model has read a file since then. It may be an ignored one, which must be held before it is edited."""
    snapshot_due: SnapshotDue | None = None
    rewinding: ev.RewindStarted | None = None

    hooks: HookState = HookState()

    @property
    def config(self) -> Config:
        """The run's settings."""
        return self.setup.config

    @property
    def has_hooks(self) -> bool:
        """Whether any hook is set, or still running."""
        return bool(self.setup.config.hooks or self.hooks.calls)

    @property
    def phase(self) -> Phase:
        """What the run is doing. It is derived, so no log holds it; the first that applies wins."""
        if self.request:
            return "requesting"
        if self.retry:
            return "backing off"
        if any(item.stage == "running" for item in self.actions):
            return "executing"
        if self.status:
            return "stopped"
        if self.question:
            return "asking"
        if self.actions:
            return "judging"
        if self.interrupted:
            return "interrupting"
        if self.limit:
            return "limited"
        return "finishing" if self.finish else "ready"

    @property
    def answer(self) -> str | None:
        """The model's final answer, once the run is done."""
        return self.finish.answer if self.finish and self.status == "done" else None

    @property
    def in_step(self) -> bool:
        """Whether a request or its actions are open, so that nothing else can join the transcript yet."""
        return self.request is not None or (self.actions != () and any(item.by == "model" for item in self.actions))

    def action(self, number: int) -> OpenAction | None:
        """Returns the open action of that number, if there is one."""
        for item in self.actions:
            if item.id == number:
                return item
        return None

    def recorded_result(self, action: Action) -> RecordedResult | None:
        """Returns the result that stands in for this call, if there is one."""
        return next((result for result in self.recorded if result.action == action), None)

    def is_judged(self, item: OpenAction) -> bool:
        """Whether an action goes before the confirm policy. The user's own commands do not."""
        return item.by == "model" or (item.by == "check" and self.config.agent.confirm_check)

    def next_action(self) -> OpenAction | None:
        """Returns the action that is next to be judged and started. Reads overlap; all else goes one at a time."""
        busy: list[OpenAction] = []
        for item in self.actions:
            if item.stage == "proposed":
                held = item.cancelled or (self.status and item.by != "user")
                waits = busy and not all(self.setup.only_reads(each.action) for each in [*busy, item])
                return None if held or waits else item
            if item.stage != "ended":
                busy.append(item)
        return None


def child_id(parent: str, action: int) -> str:
    """The id of the subagent run that works for an action. It is derived, so a crash cannot lose it."""
    return hashlib.sha256(f"{parent} {action}".encode()).hexdigest()[:10]
