"""Hooks: their settings, in Claude Code's shape, and what they answer."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from runtime.schemas.messages import Data

HookEvent = Literal[
    "SessionStart", "SubagentStart", "UserPromptSubmit", "PreToolUse", "PermissionRequest", "PostToolUse",
    "PostToolUseFailure", "Notification", "PreCompact", "Stop", "SubagentStop", "SessionEnd",
]  # fmt: skip
GUARDS = "UserPromptSubmit", "PreToolUse", "PermissionRequest"
"""The events whose hooks can keep something from happening."""
AFTER_WORK = "PostToolUse", "PostToolUseFailure", "Stop", "SubagentStop"
"""Those that follow the model's work. Their hooks can object to it, and what they write is part of it."""


class Hook(Data, frozen=True, forbid_unknown_fields=True):
    """A shell command, or a function of the program's, that is called at an event."""

    command: Annotated[str, Meta(pattern=r"^\s*[^\x00\s][^\x00]*$")]
    """A shell command, run by bash at the project's root. For a function, its name."""
    type: Literal["command", "function"] = "command"
    """`function` is set by the runtime, for a hook that a program passes in."""
    timeout: Annotated[float, Meta(ge=0, le=1e9)] = 0.0
    """Seconds until it is killed. 0 means 600, but 30 for `Notification` and 5 for `SessionEnd`."""
    on_failure: Literal["continue", "block"] = field(default="continue", name="onFailure")
    """With `block`, a crash, a timeout or a broken answer blocks the message or the call."""
    condition: str = field(default="", name="if")
    """Such as `Bash(git push *)` or `Edit(*.py)`. The hook runs if any part of a call may match, and can allow it only
    if all of it does."""
    background: bool = field(default=False, name="async")
    """Nothing waits for it, so it has no answer or timeout. It is killed when the session ends."""
    outside: bool = False
    """Run it on this machine, even if the model's commands run in a sandbox or a container."""
    origin: Literal["", "user", "project"] = ""
    """Set by the runtime: whose settings file it is from. Such hooks are read again on resume."""
    folder: str = ""
    """Set by the runtime: the root of the project whose file it is from."""
    scripts: dict[str, str] = {}
    """Set by the runtime: the hash of each project script that it runs, as the user trusted it."""
    runs_code: bool = False
    """It calls a program that runs the project's code, such as `npm test`. Only a file's hooks are examined."""


class HookGroup(Data, frozen=True, forbid_unknown_fields=True):
    """The hooks for the tools, or other subjects, that a matcher covers."""

    hooks: tuple[Hook, ...]
    """The hooks to run."""
    matcher: str = ""
    """Exact names such as `Edit|Write`, or else a regular expression. If empty, everything matches."""


Hooks = dict[str, tuple[HookGroup, ...]]
"""The groups of each `HookEvent`."""


def every_hook(hooks: Hooks) -> list[Hook]:
    """Returns the hooks of all events."""
    return [hook for groups in hooks.values() for group in groups for hook in group.hooks]


class HookAnswer(Data, frozen=True):
    """What the hooks of one moment said, merged."""

    decision: Literal["", "allow", "ask", "deny"] = ""
    """`deny` blocks whatever the event is about: a message, an action, or the end of the turn."""
    reason: str = ""
    arguments: dict[str, Any] | None = None
    """Those that the action has from now on."""
    context: str = ""
    """What the model is told."""
    halt: str = ""
    """Why the turn must end."""
    notices: tuple[str, ...] = ()
    """What the user is told: the hooks' messages, and their failures."""
    files: dict[str, str] = {}
    """The new hash of each file of the action's that the hooks changed, where `context` shows how."""
