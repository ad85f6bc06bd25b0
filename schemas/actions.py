"""Tools, the actions that use them, and what comes of an action."""

from typing import Any, Literal

from runtime.schemas.messages import Data, Image, Spend

Kind = Literal["read", "write", "execute"]
ANSWER_TOOL = "final_result"
"""The tool by which the model gives an answer that has a schema."""
POLICY_FAILED = "policy failed"
"""The rule of the verdict on an action for which a custom policy raised."""


class ToolSpec(Data, frozen=True):
    """A tool, as the model and the policies know it."""

    name: str
    description: str
    parameters: dict[str, Any]
    kind: Kind
    paths: tuple[str, ...] = ()
    """The arguments that name what it reads or writes."""
    external: bool = False
    """It acts outside the run's environment, so no sandbox holds it."""
    resumable: bool = False
    """Calling it again carries the same work on and repeats nothing, so it survives a pause or a crash."""
    unlisted: bool = False
    """Requests do not offer it, since another tool does its job for this model. A call of it is still accepted."""
    writes_with: dict[str, tuple[str, ...]] = {}
    """Argument values with which a reading tool hands its work to another run that may write, and is judged there."""
    original: str = ""
    """Its name as its source writes it, where providers would refuse that. Deny and ask rules know it by both."""
    defaults: dict[str, Any] = {}
    """The values that an action is given for the arguments that its call leaves out."""
    program: bool = False
    """A program passed it in, so only the settings that the program named can spare it a question."""
    converts: bool = False
    """A program's validators or default factories may change its arguments. A verdict holds the result."""


class Action(Data, frozen=True):
    """One call of a tool."""

    tool: str
    arguments: dict[str, Any]


class Facts(Data, frozen=True):
    """What a verdict needs from the disk."""

    paths: dict[str, tuple[str, ...]] = {}
    """For each path or pattern that an action names, where it really leads."""
    flags: tuple[str, ...] = ()
    """Findings about the workspace that the confirm policy knows by name."""


class Verdict(Data, frozen=True):
    """What the confirm policy says of an action, and by which rule."""

    decision: Literal["allow", "ask", "deny"]
    rule: str
    reason: str = ""
    grants: tuple[str, ...] = ()
    """For an ask: the rules that "always" would keep."""
    arguments: dict[str, Any] | None = None
    """The arguments that were judged, if the tool converts them. The runtime fills this in."""


class PlanStep(Data, frozen=True):
    """One line of the model's checklist."""

    step: str
    status: Literal["pending", "in_progress", "completed"]


class Outcome(Data, frozen=True):
    """What came of an action."""

    output: str = ""
    code: int | None = None
    """A command's exit code."""
    error: str = ""
    ended: Literal["", "timeout", "interrupted", "skipped", "unknown"] = ""
    spill: str = ""
    """The blob that holds more of an output that was cut."""
    images: tuple[Image, ...] = ()
    files: dict[str, str] = {}
    """The hash of each file read or written, by its real path."""
    diff: str = ""
    """What an edit changed, for people. The model does not see it."""
    job: bool = False
    """It goes on in the background, and a `job.exited` follows."""
    child: str = ""
    """The run that did the work, if a subagent did."""
    spend: Spend | None = None
    """All that it spent on models."""
    checklist: tuple[PlanStep, ...] | None = None
    """The model's checklist from now on, if it set one."""


class RecordedResult(Data, frozen=True):
    """A call that another run has made, and what came of it."""

    action: Action
    outcome: Outcome
