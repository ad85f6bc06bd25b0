"""What the confirm policy does for a program's own tools, and for the tool that takes a typed answer."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any

from msgspec.structs import replace

from runtime.core.past import PastAction
from runtime.core.policies.verdicts import Case
from runtime.schemas.actions import Verdict

LOOSENING = "agent.mode", "policy.allow", "policy.grants", "policy.confirm"
"""The settings that can spare an action its question."""
PREMATURE = "an earlier call of this reply did not succeed, and the answer may count on it. Answer again"
PARTIAL_PAST = "the policy goes by earlier actions, and a subagent has only its own"


def as_the_program_set(case: Case) -> Case:
    """Returns the case without the loosening settings that came from a file which the program did not name."""
    named, config = case.setup.named, case.setup.config
    agent, policy, grants = config.agent, config.policy, case.grants
    if agent.mode in ("edits", "auto", "yolo") and "agent.mode" not in named:
        agent = replace(agent, mode="confirm")
    if policy.allow and "policy.allow" not in named:
        policy = replace(policy, allow=())
    if policy.grants and "policy.grants" not in named:
        grants = grants[: -len(policy.grants)]  # the run's own come first
        policy = replace(policy, grants=())
    if agent is config.agent and policy is config.policy:
        return case
    return replace(case, setup=replace(case.setup, config=replace(config, agent=agent, policy=policy)), grants=grants)


def judge_for_subagent(policy: Callable[[Case], Verdict], case: Case) -> Verdict:
    """Returns a custom policy's verdict, but asks where it allowed an effect after looking at the subagent's past.

    That lacks what the rest of the run did, so each subagent would get a budget anew.
    """
    past = _WatchedPast(case.past)
    verdict = policy(replace(case, past=past))
    if past.read and isinstance(verdict, Verdict) and verdict.decision == "allow":
        return Verdict("ask", "subagent", PARTIAL_PAST)
    return verdict


class _WatchedPast(Sequence[PastAction]):
    """A past that notes whether it has been read."""

    def __init__(self, past: Sequence[PastAction]) -> None:
        self._past, self.read = past, False

    def __len__(self) -> int:
        self.read = True
        return len(self._past)

    def __getitem__(self, index: Any) -> Any:
        self.read = True
        return self._past[index]


def judge_answer(case: Case) -> Verdict:
    """Allows a typed answer, unless it was written before the model could know that a call beside it failed."""
    beside = takewhile(lambda past: past.step == case.step, reversed(case.past))
    if any(past.failed for past in beside):
        return Verdict("deny", "answer", PREMATURE)
    return Verdict("allow", "answer")
