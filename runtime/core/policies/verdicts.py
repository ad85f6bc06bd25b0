"""A confirm policy's input, and builders of verdicts that stay short in the log."""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct

from runtime.core.past import PastAction
from runtime.schemas.actions import Action, Facts, Verdict
from runtime.schemas.config import Mode, PolicyConfig, Setup

STRICTNESS = {"allow": 0, "ask": 1, "deny": 2}


class Case(Struct, frozen=True):
    """The input of a confirm policy: an action, the facts about it, and the run's settings."""

    action: Action
    facts: Facts
    setup: Setup
    grants: tuple[str, ...] = ()
    """The rules that the user has kept with "always"."""
    past: Sequence[PastAction] = ()
    """The run's earlier actions, oldest first. Neither a compaction nor a rewind takes any out."""
    step: int = 0
    checked: dict[str, Any] | None = None
    """The converted arguments that an earlier verdict on this action has fixed."""

    @property
    def mode(self) -> Mode:
        """The run's permission mode."""
        return self.setup.config.agent.mode

    @property
    def policy(self) -> PolicyConfig:
        """The run's allow, ask and deny rules."""
        return self.setup.config.policy


def truncate(text: str, chars: int = 80) -> str:
    """Truncates a text to `chars` characters."""
    return text if len(text) <= chars else text[: chars - 1] + "…"


def strictest(verdicts: Iterable[Verdict]) -> Verdict:
    """Returns the strictest verdict. Among allows, that is the first that needed more than the table."""
    return max(verdicts, key=lambda verdict: (STRICTNESS[verdict.decision], verdict.rule != "table"))


def allowed(rule: str) -> Verdict:
    """Returns the verdict that allows an action under a rule."""
    return Verdict("allow", truncate(rule))


def asked(mode: str, reason: str, grants: tuple[str, ...]) -> Verdict:
    """Returns the verdict that asks because of the mode, and offers grants."""
    return Verdict("ask", f"mode {mode}", truncate(reason, 200), grants)


def rule_matched(decision: str, rule: str, subject: str) -> Verdict:
    """Returns the verdict of a deny or ask rule that matched."""
    reason = f"`{truncate(subject)}` matches the {decision} rule `{truncate(rule)}`"
    return Verdict("deny" if decision == "deny" else "ask", truncate(f"{decision} {rule}"), reason)


def unchecked(mode: str, why: str) -> Verdict:
    """Returns the verdict for an action that cannot be checked against the rules.

    It asks, except in yolo mode, where there is nobody to ask.
    """
    return Verdict("deny" if mode == "yolo" else "ask", "unchecked", f"{why}, so the rules cannot be checked")
