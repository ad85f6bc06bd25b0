"""The confirm policy: allow, ask or deny, from the mode, the rules, the grants and the action."""

import shlex
from fnmatch import fnmatchcase

from runtime.core.policies.case import Case
from runtime.core.policies.shell import commands
from runtime.schemas.actions import Verdict

STRICTNESS = {"allow": 0, "ask": 1, "deny": 2}


def confirm_policy(case: Case) -> Verdict:
    config = case.setup.config
    if config.agent.mode == "human":
        return Verdict("deny", "mode human", "the user has taken over")
    if case.action.tool != "bash":
        return _judge(case.action.tool, True, case)
    parts, plain = commands(case.action.arguments["command"])
    verdicts = [_judge(shlex.join(words), plain, case) for words in parts] or [_judge("", False, case)]
    return max(verdicts, key=lambda verdict: STRICTNESS[verdict.decision])


def may_write(case: Case) -> bool:
    tool = case.setup.tool(case.action.tool)
    return tool is None or tool.kind != "read"


def _judge(command: str, plain: bool, case: Case) -> Verdict:
    config = case.setup.config

    def first(rules: tuple[str, ...]) -> str | None:
        return next((rule for rule in rules if fnmatchcase(command, rule) or command == rule.removesuffix(" *")), None)

    if rule := first(config.policy.deny):
        return Verdict("deny", f"deny {rule}", f"`{command}` matches the deny rule `{rule}`")
    if config.agent.mode == "yolo":
        return Verdict("allow", "mode yolo")
    if plain and command in case.grants:
        return Verdict("allow", f"grant {command}")
    if plain and not first(config.policy.ask) and (rule := first(config.policy.allow)):
        return Verdict("allow", f"allow {rule}")
    return Verdict("ask", f"mode {config.agent.mode}", f"no rule allows `{command}`", (command,) if plain else ())
