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
    """For a function, its name."""
    type: Literal["command", "function"] = "command"
    timeout: Annotated[float, Meta(ge=0, le=1e9)] = 0.0
    """In seconds. 0 is the event's default."""
    on_failure: Literal["continue", "block"] = field(default="continue", name="onFailure")
    condition: str = field(default="", name="if")
    """Such as `Bash(git push *)`: it runs only for such calls."""
    background: bool = field(default=False, name="async")
    """Nothing waits for it, so it has no answer."""
    outside: bool = False
    """It runs on this machine, even if the model's commands run in a sandbox or a container."""
    origin: Literal["", "user", "project"] = ""
    """Whose settings file it was found in. Such hooks are read again when a run is resumed."""
    folder: str = ""
    """The root of the project whose file it was found in."""
    scripts: dict[str, str] = {}
    """The hash of each script of the project's that it runs, as the user trusted it."""
    runs_code: bool = False
    """It calls a program that runs the project's code, such as `npm test`. Only a file's hooks are examined."""


class HookGroup(Data, frozen=True, forbid_unknown_fields=True):
    """The hooks for the tools, or other subjects, that a matcher covers."""

    hooks: tuple[Hook, ...]
    matcher: str = ""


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
