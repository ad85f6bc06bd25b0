"""Policies: pure functions that give a verdict with its reason."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from msgspec import Struct, ValidationError, convert, to_builtins

from runtime.core.policies.exit import Progress, Ruling, exit_policy, limit_ruling
from runtime.core.policies.program import as_the_program_set, judge_answer, judge_for_subagent
from runtime.core.policies.verdicts import Case, strictest
from runtime.errors import InputError
from runtime.schemas.actions import POLICY_FAILED, Verdict

__all__ = ["Case", "ConfirmPolicy", "ExitPolicy", "Policies", "Progress", "Ruling", "confirm_policy", "exit_policy"]

ONLY_PLANNING = "plan mode only reads, and that may write. To read, use the file tools, or plain commands such as rg"

ConfirmPolicy = Callable[[Case], Verdict]
ExitPolicy = Callable[[Progress], Ruling]
Returned = TypeVar("Returned", Verdict, Ruling)


def confirm_policy(case: Case) -> Verdict:
    """Returns the built-in confirm policy's verdict on an action.

    The table of commands is slow to import, and the first request does not need it.
    """
    from runtime.core.policies import confirm

    return confirm.confirm_policy(case)


def writes(case: Case) -> bool:
    """Whether the action may change a file, itself or through another run."""
    from runtime.core.policies.confirm import may_write

    tool = case.setup.tool(case.action.tool)
    return not case.setup.only_reads(case.action) if tool and tool.writes_with else may_write(case)


class PolicyFailed(Exception):
    """A custom exit policy raised on a proposal to finish, which can therefore neither stand nor be sent back."""


class Policies(Struct, frozen=True):
    """The confirm policy and the exit policy of a run.

    A user's own policies replace the built-in ones, but deny rules and limits hold under any.
    """

    own_confirm: ConfirmPolicy | None = None
    own_exit: ExitPolicy | None = None
    report: Callable[[Exception], None] | None = None
    """Is given what a custom policy raises, and the run then stops where it can be resumed. If None, it propagates."""

    def confirm(self, case: Case) -> Verdict:
        """Returns the verdict on an action. A custom policy cannot overrule a built-in denial."""
        if case.setup.takes_answer(case.action.tool):
            return judge_answer(case)
        if case.setup.config.policy.read_only and writes(case):
            return Verdict("deny", "read only", "this agent may only read, and that may write")
        if case.mode == "plan" and writes(case):
            return Verdict("deny", "mode plan", ONLY_PLANNING)
        tool = case.setup.tool(case.action.tool)
        guarded = tool is not None and tool.program
        if guarded:
            case = as_the_program_set(case)
        verdict = confirm_policy(case)
        if not self.own_confirm or verdict.decision == "deny":
            return verdict
        policy = self.own_confirm
        if tool and guarded and tool.kind != "read" and case.setup.config.delegation.agent:
            policy = partial(judge_for_subagent, policy)
        try:
            own = _validated(policy(case), Verdict, ("allow", "ask", "deny"))
        except Exception as error:
            return Verdict("deny", POLICY_FAILED, f"the confirm policy raised {self._reported(error)}")
        from_a_file = case.policy.confirm and "policy.confirm" not in case.setup.named
        return strictest([own, verdict]) if guarded and from_a_file else own

    def exit(self, progress: Progress) -> Ruling:
        """Returns the ruling on whether the run continues. A custom policy cannot overrule a limit."""
        if ruling := limit_ruling(progress):
            return ruling
        if not self.own_exit:
            return exit_policy(progress)
        try:
            return _validated(self.own_exit(progress), Ruling, ("continue", "warn", "retry", "ask", "stop"))
        except Exception as error:
            reason = f"The exit policy raised {self._reported(error)}."
        if progress.finish:
            raise PolicyFailed(reason)
        return Ruling("ask", reason)

    def _reported(self, error: Exception) -> str:
        """Reports a custom policy's error, and returns its name, which is all that the model may be told."""
        if self.report is None:
            raise error
        self.report(error)
        return type(error).__name__


def _validated(value: Returned, kind: type[Returned], decisions: tuple[str, ...]) -> Returned:
    """Validates what a custom policy returned, since constructing a struct checks nothing."""
    with suppress(TypeError, ValidationError):
        if isinstance(value, kind) and value.decision in decisions:
            return convert(to_builtins(value), kind)
    raise InputError(
        f"Your policy returned {value!r}. It must return a runtime.{kind.__name__}, "
        f"with one of the decisions {', '.join(decisions)}, and text for the rest."
    )
