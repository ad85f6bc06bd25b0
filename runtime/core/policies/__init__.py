"""Policies: pure functions that give a verdict with its reason."""

from collections.abc import Callable

from msgspec import Struct

from runtime.core.policies.case import Case
from runtime.core.policies.confirm import confirm_policy, may_write
from runtime.core.policies.exit import Progress, Ruling, exit_policy, limits
from runtime.schemas.actions import Verdict

__all__ = ["Case", "ConfirmPolicy", "ExitPolicy", "Policies", "Progress", "Ruling", "confirm_policy", "exit_policy"]

ConfirmPolicy = Callable[[Case], Verdict]
ExitPolicy = Callable[[Progress], Ruling]


def writes(case: Case) -> bool:
    """Whether the action may change a file, itself or through another run."""
    tool = case.setup.tool(case.action.tool)
    return not case.setup.only_reads(case.action) if tool and tool.writes_with else may_write(case)


class Policies(Struct, frozen=True):
    """A user's own policies stand in for the built-in ones, but deny rules and limits hold under any."""

    own_confirm: ConfirmPolicy | None = None
    own_exit: ExitPolicy | None = None

    def confirm(self, case: Case) -> Verdict:
        if case.setup.config.policy.read_only and writes(case):
            return Verdict("deny", "read only", "this agent may only read, and that may write")
        verdict = confirm_policy(case)
        return self.own_confirm(case) if self.own_confirm and verdict.decision != "deny" else verdict

    def exit(self, progress: Progress) -> Ruling:
        return limits(progress) or (self.own_exit or exit_policy)(progress)
