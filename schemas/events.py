"""Everything that can happen in a run.

An input comes from outside: a person, a model, a tool, a timer. A decision is what the core made of the inputs.
Both are logged, so loading needs no policy or template, and replay can check every decision.

A step, with its inputs in brackets, is: ModelRequested, [ModelResponded], ActionsProposed; then for each action
[FactsObserved], ActionJudged, ActionStarted, [ActionFinished], ObservationShown. All else is a way into, out of or
around that. A field named `action` holds an action's number, and `request` or `retry` the `seq` of that decision.
"""

from typing import Any, Literal

from msgspec import Struct

from runtime.schemas.actions import Action, Facts, Outcome, RecordedResult, Verdict
from runtime.schemas.config import Setup
from runtime.schemas.hooks import HookAnswer, HookEvent
from runtime.schemas.messages import Call, Data, Image, Reply, Spend, Usage

FORMAT = 1

Status = Literal["done", "limit", "waiting", "interrupted", "failed"]
FailureKind = Literal[
    "transient", "rate_limit", "overflow", "stale_reasoning", "bad_image", "quirk", "refused", "fatal", "interrupted",
    "withheld",
]  # fmt: skip
"""`refused`: the model or a safety filter declined. `withheld`: it was never sent, since a shared limit is reached."""
Role = Literal["main", "subagent", "batch", "hosted"]
SnapshotCause = Literal["turn", "step", "action"]
Writer = Literal["agent", "user", "job"]
"""What may be changing files: an action of the run's, a command that the user typed, or a background job."""

Pieces = tuple[str | tuple[int, int], ...]
"""A text, as literals and (start, end) spans of a text that the log already holds."""

Changes = dict[str, Any]
"""A JSON merge patch over the run's `Setup`."""


class Record(Struct, tag_field="type", frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """The fields that all events share."""

    seq: int = 0
    """The event's line in the log, from 1."""
    time: float = 0.0
    key: str = ""
    """The idempotency key of an input that came through the run's socket or its host."""


# Inputs: sessions


class RunStarted(Record, tag="run.started", frozen=True):
    """The first event: the run's id, and all its settings."""

    format: int
    run: str
    setup: Setup
    attended: bool = False
    """Somebody is there to answer questions."""
    role: Role = "main"
    foreign: bool = False
    """It was written elsewhere, so its settings, grants and open actions are untrusted."""
    origin: dict[str, Any] = {}
    """For an import, what its source said that no event can hold. Only exports read it."""
    imported: int = 0
    """So many events came from a bundle. They are untrusted in any copy, even one that ends before they do."""


class RunResumed(Record, tag="run.resumed", frozen=True):
    """A new process took the run over. Whatever the last one had in flight is lost."""

    attended: bool = False
    changes: Changes = {}
    paused: bool = False
    """Open the run, but do not set the model to work."""


class RunForked(Record, tag="run.forked", frozen=True):
    """The events before this one are a copy of another run's."""

    run: str
    foreign: bool = False
    drop_grants: bool = False
    role: Role = "main"
    results: tuple[RecordedResult, ...] = ()
    """Calls that the other run went on to make. The same call here takes that result, once, and no tool runs."""


class ConfigChanged(Record, tag="config.changed", frozen=True):
    """The settings were changed in mid-run."""

    changes: Changes


# Inputs: the person


class UserMessage(Record, tag="user.message", frozen=True):
    """A task, or a message that steers the model."""

    text: str
    images: tuple[Image, ...] = ()
    by: str = ""
    """Who sent it, and so rejected an action that was waiting."""


class MessageQueued(Record, tag="message.queued", frozen=True):
    """The user keeps a message for after the turn. The model sees nothing until it is sent as a `user.message`."""

    text: str


class MessageDequeued(Record, tag="message.dequeued", frozen=True):
    """A queued message has been sent, or taken back."""

    message: int
    """The `seq` of its `message.queued`."""


class UserCommand(Record, tag="user.command", frozen=True):
    """A shell command that the user typed."""

    command: str


class JobStopRequested(Record, tag="job.stop_requested", frozen=True):
    """The user stops a background job. A `job.exited` follows."""

    job: int


class UserDelegated(Record, tag="user.delegated", frozen=True):
    """The user hands a task to a subagent. It begins a turn, in which the model is given the answer."""

    agent: str
    task: str


class UserAnswered(Record, tag="user.answered", frozen=True):
    """The user's answer to a question."""

    allow: bool
    actions: tuple[int, ...] = ()
    """The actions that it answers for. With none, it answers a question about finishing or a limit."""
    text: str = ""
    grants: tuple[str, ...] = ()
    revision: str = ""
    """For a plan: the user's own version of it, to be asked about in its place."""
    by: str = ""
    """Who answered."""


class UserContinued(Record, tag="user.continued", frozen=True):
    """The user lets the run go on, with nothing new to say."""


class Interrupted(Record, tag="user.interrupted", frozen=True):
    """The user interrupted: what runs is stopped, and what has not started is skipped."""


class UserLeft(Record, tag="user.left", frozen=True):
    """The session ends: an open question parks the run, work is interrupted, and jobs are stopped."""


class CompactionRequested(Record, tag="compaction.requested", frozen=True):
    """The user asks for a compaction."""

    focus: str = ""


class MessageDropped(Record, tag="message.dropped", frozen=True):
    """The user takes a message out of the context."""

    message: int
    """The `seq` of a message of the transcript, whose content the model no longer sees."""


# Inputs: effects


class ModelResponded(Record, tag="model.responded", frozen=True):
    """A request has its reply."""

    request: int
    reply: Reply
    usage: Usage | None = None
    cost: float | None = None
    uncounted: float = 0.0
    """An estimate in USD for output that arrived with no count of its tokens."""
    window: int = 0
    """The model's context window, if the server has just told it."""


class ModelFailed(Record, tag="model.failed", frozen=True):
    """A request has failed."""

    request: int
    kind: FailureKind
    message: str
    retry_after: float | None = None
    partial: str = ""
    """What had been streamed. People see it; the model never does."""
    billed: bool = False
    """The provider had begun work, so the request counts at its estimate."""
    uncounted: float = 0.0
    window: int = 0
    quirk: str = ""
    """The rule of the server's that its refusal revealed. Later requests to this model follow it."""


class DeadlinePassed(Record, tag="deadline.passed", frozen=True):
    """The wait before a retry is over."""

    retry: int


class FactsObserved(Record, tag="facts.observed", frozen=True):
    """What was found on the disk for an action's verdict."""

    action: int
    facts: Facts = Facts()


class ActionPaused(Record, tag="action.paused", frozen=True):
    """A resumable action needs a person's answer to go on."""

    action: int
    question: str
    approval: bool = False
    """It wants a yes or a no, not a text."""
    child: str = ""
    about: int = 0
    """The event of the child's log that asks it."""
    spend: Spend | None = None
    subject: Action | None = None
    """The subagent's action that needs approval, and its verdict."""
    verdict: Verdict | None = None
    memo: dict[str, Any] = {}
    """What the tool needs in order to go on, even in another process."""
    plan: bool = False
    """The question is a plan, to be approved."""
    choices: tuple[str, ...] = ()
    """Answers that the user may pick instead of typing one."""


class ActionFinished(Record, tag="action.finished", frozen=True):
    """An action has ended."""

    action: int
    outcome: Outcome


class SpendFound(Record, tag="spend.found", frozen=True):
    """All that an action had spent when its process died, as the log of its subagent shows."""

    action: int
    spend: Spend


class JobExited(Record, tag="job.exited", frozen=True):
    """A background job has ended."""

    job: int
    """The action that started it."""
    text: str
    code: int | None = None


class HooksAnswered(Record, tag="hooks.answered", frozen=True):
    """The hooks of a call have all ended."""

    call: int
    """The `seq` of that decision."""
    answer: HookAnswer = HookAnswer()


class Noted(Record, tag="note.added", frozen=True):
    """The runtime tells the model something, such as that the workspace has moved."""

    text: str
    gist: str = ""
    """What people are shown in place of a long text."""


class Activity(Data, frozen=True):
    """Who may write after a snapshot, and what was seen of the changes since the one before it."""

    writers: tuple[Writer, ...] = ()
    """With none, whatever changes before the next snapshot is not the run's doing."""
    edited: tuple[str, ...] = ()
    """The real paths that the action said it wrote, as the file tools do. It wrote no others."""
    contested: tuple[str, ...] = ()
    """The paths that changed just before or after the action, or that another run may have written."""
    touched: tuple[str, ...] = ()
    """The skipped paths that changed."""
    arrived: tuple[str, ...] = ()
    """The files that were moved in from where no snapshot looks."""
    vanished: tuple[str, ...] = ()
    """The paths that are gone, which no snapshot holds and the run did not make."""


class SnapshotTaken(Record, tag="snapshot.taken", frozen=True):
    """The workspace's files were copied, or could not be."""

    step: int
    cause: SnapshotCause
    """`step` holds the files as that step left them; `turn`, as they were found later, with a person's edits.

    `action` marks where an action or a job began or ceased to write. Its effect reports it, and it is never due.
    """
    tree: str = ""
    """Empty if it failed."""
    skipped: dict[str, str | None] = {}
    """The paths that it does not hold, and why. A folder's ends in a slash."""
    modes: dict[str, int | None] = {}
    """What a tree cannot hold: permissions other than a new file's, and empty folders."""
    whole: bool = False
    """If not, each table is a merge patch over the last snapshot's."""
    error: str = ""
    """Empty for a failure that only repeats the last one."""
    owners: dict[str, str | None] = {}
    """`uid:gid`, for what has another owner than the workspace."""
    links: dict[str, int | None] = {}
    """The inode of each file that has several names."""
    refs: dict[str, str | None] = {}
    """Where the project's `HEAD` and branches point."""
    remote: bool = False
    """The files are inside the environment, and not in this machine's `environment.cwd`."""
    activity: Activity | None = None
    """None in the logs of the first release, which did not bracket writes."""


class RewindStarted(Record, tag="rewind.started", frozen=True):
    """The files are about to change, from the snapshot `before` to the snapshot `after`."""

    step: int
    before: str = ""
    after: str = ""
    paths: tuple[str, ...] = ()
    undoes: int = 0
    """The `rewind.started` that this one reverses."""
    forced: tuple[str, ...] = ()
    """The paths that may be the person's own work, of which `before` is then the only copy."""
    modes: dict[str, int | None] = {}
    """A merge patch over the modes of `before`."""


class Rewound(Record, tag="run.rewound", frozen=True):
    """A rewind is complete, and the conversation goes back."""

    to: int
    """The history is again what it was after this event."""


# Decisions


class PromptRendered(Record, tag="prompt.rendered", frozen=True):
    """The system prompt and the task, as the model is sent them."""

    system: Pieces
    """Spans are of the setup's instructions."""
    task: Pieces
    """Spans are of the user's first message."""
    mode: str = ""
    """The mode that the system prompt describes, if it describes one."""


class ModeAnnounced(Record, tag="mode.announced", frozen=True):
    """The model is told of a new mode in a message, which leaves the prompt cache whole."""

    mode: str
    text: str


class ModelRequested(Record, tag="model.requested", frozen=True):
    """A request is about to be sent."""

    model: str
    digest: str
    """Of the request, which is not logged: it can be built again from the history."""
    estimate: float | None = None
    """What it is taken to cost if the provider never says."""
    summarize: int = 0
    """If not 0, this is no step: it asks for a summary of so many messages."""
    tokens: int = 0
    """Under a token limit, what it is taken to hold if the provider never says."""


class RetryScheduled(Record, tag="retry.scheduled", frozen=True):
    """The next attempt waits so many seconds."""

    wait: float
    model: str


class Proposal(Data, frozen=True):
    """The wire id for the reply's call at the same position; or the span of the reply's text that is a command."""

    call_id: str = ""
    span: tuple[int, int] | None = None
    tool: str = ""
    """The tool that the call stands for, if it names another."""
    changed: dict[str, Any] = {}
    """The arguments that differ from the call's, once they are converted. The call's `dropped` ones are left out."""
    dropped: tuple[str, ...] = ()
    slip: str = ""
    """Why the call cannot run. The first line names the mistake, and the rest helps to mend it."""
    stand_in: Call | None = None
    """The name and arguments that the transcript holds, where providers would refuse the call's own."""


class ActionsProposed(Record, tag="actions.proposed", frozen=True):
    """The reply is accepted. Its actions take the run's next numbers; with none, it proposes to finish."""

    actions: tuple[Proposal, ...] = ()


class ReplyRejected(Record, tag="reply.rejected", frozen=True):
    """The model is shown this text in place of its reply, and nothing of the reply runs."""

    text: str


class ActionJudged(Record, tag="action.judged", frozen=True):
    """The confirm policy's verdict on an action."""

    action: int
    verdict: Verdict


class ActionStarted(Record, tag="action.started", frozen=True):
    """An action is about to have its effect."""

    action: int
    writes: bool = False
    """It may change files, so a snapshot follows its step."""


class ActionResumed(Record, tag="action.resumed", frozen=True):
    """A resumable action goes on, after an answer or a crash."""

    action: int


class ActionSkipped(Record, tag="action.skipped", frozen=True):
    """An action will not start, or go on."""

    action: int
    reason: str


class ActionAbandoned(Record, tag="action.abandoned", frozen=True):
    """An action started, and its process died before the outcome was logged."""

    action: int


class ObservationShown(Record, tag="observation.shown", frozen=True):
    """What the model is told of an action's outcome."""

    action: int
    text: Pieces
    """Spans are of the action's output."""


class AnswerSubmitted(Record, tag="answer.submitted", frozen=True):
    """An action's output proposes to finish. The answer is that output from `start` on."""

    action: int
    start: int


class CheckRequested(Record, tag="check.requested", frozen=True):
    """The check command runs, on a proposal to finish."""

    command: str


class ModelWarned(Record, tag="model.warned", frozen=True):
    """The exit policy warns the model, or sends its proposal to finish back."""

    text: str


class UserAsked(Record, tag="user.asked", frozen=True):
    """The run has a question for the user."""

    kind: Literal["approval", "question", "plan", "limit", "finish"]
    text: str
    action: int = 0


class LimitReached(Record, tag="limit.reached", frozen=True):
    """A limit bars the next request."""

    limit: str
    reason: str
    ask: bool = False
    """A person who is there is asked before the run stops."""


class ContextCompacted(Record, tag="context.compacted", frozen=True):
    """The transcript's first `cut` messages give way to a summary, but for those in `keep`."""

    cut: int
    summary: Pieces
    """Spans are of the model's summary."""
    keep: tuple[int, ...] = ()
    clip: dict[int, int] = {}
    """Messages that stay as a head and a tail: position, and characters."""
    hint: str = ""
    """It stands at each such cut."""


class HooksCalled(Record, tag="hooks.called", frozen=True):
    """The hooks of a moment are about to run. Nothing else is decided until they answer, but for a `Notification`."""

    event: HookEvent
    action: int = 0
    subject: str = ""
    """What their matchers are compared with, where there is no action."""
    message: int = 0
    """The `seq` of the user's message that they are about."""


class RunStopped(Record, tag="run.stopped", frozen=True):
    """The turn is over."""

    status: Status
    reason: str = ""


Input = (
    RunStarted | RunResumed | RunForked | ConfigChanged
    | UserMessage | UserCommand | UserDelegated | UserAnswered | UserContinued | Interrupted | UserLeft
    | CompactionRequested | MessageDropped | MessageQueued | MessageDequeued | JobStopRequested
    | ModelResponded | ModelFailed | DeadlinePassed | FactsObserved | ActionPaused | ActionFinished | JobExited
    | SpendFound | HooksAnswered | Noted | SnapshotTaken | RewindStarted | Rewound
)  # fmt: skip
Decision = (
    PromptRendered | ModeAnnounced | ModelRequested | RetryScheduled | ActionsProposed | ReplyRejected
    | ActionJudged | ActionStarted | ActionResumed | ActionSkipped | ActionAbandoned
    | ObservationShown | AnswerSubmitted | CheckRequested | ModelWarned | UserAsked | LimitReached
    | ContextCompacted | HooksCalled | RunStopped
)  # fmt: skip
Event = Input | Decision


def tag(event: Event) -> str:
    """Returns the event's `type` in a log."""
    return str(event.__struct_config__.tag)
