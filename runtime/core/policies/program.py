"""What the confirm policy does for a program's own tools, and for the tool that takes a typed answer."""

from itertools import takewhile

from msgspec.structs import replace

from runtime.core.policies.verdicts import Case
from runtime.schemas.actions import Verdict

LOOSENING = "agent.mode", "policy.allow", "policy.grants", "policy.confirm"
"""The settings that can spare an action its question."""
PREMATURE = "an earlier call of this reply did not succeed, and the answer may count on it. Answer again"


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


def judge_answer(case: Case) -> Verdict:
    """Allows a typed answer, unless it was written before the model could know that a call beside it failed."""
    beside = takewhile(lambda past: past.step == case.step, reversed(case.past))
    if any(past.outcome and (past.outcome.error or past.outcome.ended or past.outcome.code) for past in beside):
        return Verdict("deny", "answer", PREMATURE)
    return Verdict("allow", "answer")
