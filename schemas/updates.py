"""What a front end is shown of a run. `runtime.view.updates` derives these from events; they are never logged."""

from typing import Literal

from msgspec import Struct

from runtime.schemas import events as ev
from runtime.schemas.actions import Action, Facts, Outcome, ToolSpec, Verdict
from runtime.schemas.config import Setup
from runtime.schemas.messages import Image, Reply, Spend, Usage

ENDINGS = {"skipped": "not run", "unknown": "outcome unknown", "timeout": "timed out"}


class Item(Struct, frozen=True, kw_only=True, gc=False):
    """The fields that all updates share."""

    seq: int
    """The event that it came from. In a transcript, the first event that is about it."""
    time: float


class Logged(Item, frozen=True):
    """An event is durable, and all its other updates have been given. Only a `RunClient` sends it."""

    event: ev.Event


class Configured(Item, frozen=True):
    """The run was opened, or its settings changed."""

    cause: Literal["started", "resumed", "forked", "changed"]
    run: str
    setup: Setup


class UserInput(Item, frozen=True):
    """A message from the user."""

    text: str
    images: tuple[Image, ...]
    opens_turn: bool
    """If not, it steers a model that is at work."""
    queued: bool
    """The model sees it only after the next `StepEnded`."""


class Chunk(Item, frozen=True):
    """A piece of a step's reply. Together they hold all of it, whether or not the model streams."""

    kind: Literal["text", "thinking"]
    text: str


class Output(Item, frozen=True):
    """A piece of a running action's output. A stored run has none."""

    action: int
    text: str


class ActionItem(Item, frozen=True):
    """An action, with all that is known of it so far."""

    stage: Literal["proposed", "judged", "asked", "answered", "started", "resumed", "paused", "ended", "shown"]
    id: int
    action: Action
    by: Literal["model", "user", "check"]
    call_id: str
    tool: ToolSpec | None
    """A transcript leaves it out, or an export would scrub the same schema for every action."""
    facts: Facts | None = None
    verdict: Verdict | None = None
    question: str = ""
    answer: ev.UserAnswered | None = None
    started: float | None = None
    ended: float | None = None
    outcome: Outcome | None = None
    shown: str | None = None
    """What the model was told of it."""
    child: str = ""
    """The run of the subagent that does its work."""
    slip: bool = False
    """The call was wrong, so `action` is as the model sent it, and cannot run."""

    @property
    def failed(self) -> bool:
        """Whether it ran and went wrong, or was a slip."""
        outcome = self.outcome
        if outcome is None or outcome.ended in ("skipped", "interrupted"):
            return self.slip
        return bool(outcome.code or outcome.error or outcome.ended)

    @property
    def troubled(self) -> bool:
        """Whether it failed or was denied."""
        return self.failed or (self.verdict is not None and self.verdict.decision == "deny")

    @property
    def key(self) -> str:
        """Its call id. A command that came as text has none, and other formats need one."""
        return self.call_id or f"action_{self.id}"

    @property
    def result(self) -> str:
        """How it stands or ended, in a word or two."""
        if (outcome := self.outcome) is None:
            if self.question and not self.answer:
                return "waiting"
            return "unfinished" if self.started else "not started"
        if outcome.ended and not self.slip:
            return ENDINGS.get(outcome.ended, outcome.ended)
        if outcome.code:
            return f"exit {outcome.code}"
        if outcome.error:
            return "error"
        return "job" if outcome.job else "ok"


class ModelCall(Item, frozen=True):
    """A request to the model, with what has come of it so far: a step, a compaction's summary, or a failed attempt."""

    stage: Literal["sent", "replied", "accepted", "rejected", "summarized", "failed"]
    model: str
    step: int
    """The step that it is, or would have been."""
    summarizes: bool
    is_retry: bool = False
    ended: float | None = None
    reply: Reply | None = None
    """A summary is not a reply, so only a step has one."""
    summary: str | None = None
    failure: ev.ModelFailed | None = None
    usage: Usage | None = None
    cost: float | None = None
    estimated: bool = False
    rejection: str = ""
    final: bool = False
    """The reply proposes to finish."""
    actions: tuple[ActionItem, ...] = ()
    context: int = 0
    """Its size in tokens: the provider's count or, in a transcript, an estimate if there is none."""
    spent: float = 0.0
    """In a transcript, the run's cost until the next step's reply."""
    cache_miss: str = ""
    """In a transcript, how much of the last request the provider's cache did not serve, and why."""

    @property
    def is_step(self) -> bool:
        """Whether it brought a reply."""
        return self.reply is not None

    @property
    def troubled(self) -> bool:
        """Whether it, or one of its actions, went wrong."""
        return bool(self.failure or self.rejection) or any(action.troubled for action in self.actions)

    @property
    def counted(self) -> bool:
        """Whether the provider counted its tokens."""
        return bool(self.usage and self.usage.prompt)


class StepEnded(Item, frozen=True):
    """No request and no action of the model's is open any more."""


class Notice(Item, frozen=True):
    """Something that happened beside the conversation, such as a retry or a compaction."""

    kind: Literal["settings", "session", "note", "question", "retry", "trouble", "compaction", "rewind", "stop"]
    title: str = ""
    """Its heading in a transcript, above `text`. With none, transcripts leave it out."""
    text: str = ""
    line: str = ""
    """The sentence that a conversation shows. With none, it shows nothing."""


class Undone(Item, frozen=True):
    """A rewind has taken the events between `to` and this one out of the conversation."""

    to: int


class TurnTotals(Struct, frozen=True):
    """What a turn has used, since the last `TurnTotals`."""

    model: str
    steps: int
    seconds: float
    usage: Usage
    cost: float | None
    estimated: bool


class Stop(Notice, frozen=True, kw_only=True):
    """The run has stopped. Its `text` is the reason."""

    status: ev.Status
    answer: str | None
    """The final answer, if it is done."""
    has_task: bool
    steps: int
    spend: Spend
    turn: TurnTotals | None
    """None if it used nothing."""


ChoiceKind = Literal[
    "allow", "batch", "always", "project", "edits", "auto", "revise", "reject", "pick", "reply", "message", "raise"
]


class Choice(Struct, frozen=True):
    """One way to answer a question. A client fills in `text`, `limit` or `remember`, and changes nothing else.

    `batch` also allows the question's `later` actions. `always` keeps `grants` for the run, and `project` saves them
    too. `reply` answers the model's question with `text`, and `pick` with its `label`, which the model wrote. `message`
    sends a message in place of an answer, and `raise` sets a new limit. `edits` and `auto` switch to that mode, in
    which the action is judged again; `remember` saves it for the project. At a plan, those two and `allow` approve it,
    and `revise` replaces it with `text` and asks again.
    """

    kind: ChoiceKind
    label: str
    grants: tuple[str, ...] = ()
    text: str = ""
    limit: int | float = 0.0
    """A number of steps has to stay whole when it crosses a run's socket."""
    remember: bool = False


class Preview(Struct, frozen=True):
    """What a write would do to the file as it is now, with secrets masked."""

    before: str
    diff: str


class Question(Item, frozen=True):
    """The run waits for the user. Its `seq` is that of the `user.asked`, and an answer names it."""

    kind: Literal["approval", "question", "plan", "limit", "finish"]
    text: str
    choices: tuple[Choice, ...]
    action: int = 0
    """The action of this run that waits."""
    subject: Action | None = None
    """What would run if it is approved: that action, or the one that its subagent asks about."""
    reason: str = ""
    """Why the subject needs approval."""
    subagent: str = ""
    later: tuple[Action, ...] = ()
    """The reply's other actions, if one answer may cover them too."""
    preview: Preview | None = None
    limit: str = ""
    used: float = 0.0
    """How much of that limit is used up."""
    turn: TurnTotals | None = None
    """For a proposal to finish."""
    later_ids: tuple[int, ...] = ()
    """The ids of the `later` actions. Calls that cannot run, or whose arguments will be converted, are left out."""
    run: str = ""

    def choice(self, kind: ChoiceKind) -> Choice | None:
        """Returns the choice of that kind, if it is offered."""
        return next((choice for choice in self.choices if choice.kind == kind), None)


class Answer(Item, frozen=True):
    """The user has answered a question about an action."""

    allow: bool
    text: str


Update = (
    Logged | Configured | UserInput | Chunk | Output | ModelCall | ActionItem | StepEnded | Notice | Undone
    | Stop | Question | Answer
)  # fmt: skip
