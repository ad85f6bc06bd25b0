"""The confirm policy for a shell line."""

import re

from msgspec.structs import replace

from runtime.core.policies import grants
from runtime.core.policies.barring import bars, bars_reading
from runtime.core.policies.case import Case
from runtime.core.policies.looks import objections
from runtime.core.policies.readers import Reading, readings
from runtime.core.policies.rules import allows, words_of
from runtime.core.policies.shell import Command
from runtime.core.policies.unwrap import unwrap
from runtime.core.policies.verdicts import barred, brief, strictest, unchecked
from runtime.schemas.actions import Verdict

MOST_GRANTS = 5


def judge_line(line: str, case: Case) -> Verdict:
    mode = case.setup.config.agent.mode
    denial = _barring("deny", line, case)
    if denial and denial.decision == "deny":
        return denial
    if mode == "yolo":
        return Verdict("allow", "mode yolo")
    if case.action.arguments.get("outside"):
        return Verdict("ask", "outside", "it would run outside the sandbox")
    whole = grants.exact(line)
    if whole in case.grants:
        return Verdict("allow", brief(f"grant {whole}"))
    if denial:
        return replace(denial, grants=(whole,))
    parts = readings(line, case.setup.workspace)
    if parts is None:
        verdict = _barring("ask", line, case) or _by_mode(mode, "the line is more than plain commands")
        return replace(verdict, grants=(whole,)) if verdict.decision == "ask" else verdict
    verdicts = [_judge(part, case) for part in parts]
    verdict = strictest(verdicts or [Verdict("allow", "table")])
    if verdict.decision != "ask":
        return verdict
    offers = dict.fromkeys(each.grants[0] if each.grants else "" for each in verdicts if each.decision == "ask")
    return replace(verdict, grants=(whole,) if "" in offers or len(offers) > MOST_GRANTS else tuple(offers))


def only_reads(line: str, case: Case) -> bool:
    parts = readings(line, case.setup.workspace)
    looks = [part.looks for part in parts or ()]
    return parts is not None and not any(each is None or objections(each, case.facts, case.setup) for each in looks)


def _judge(part: Reading, case: Case) -> Verdict:
    command, config = part.command, case.setup.config
    # A rule speaks of a command's words, so it cannot vouch for an expansion or a redirection.
    problem = part.why if part.inputs is None else objections(part.inputs, case.facts, case.setup)
    ruled = bool(command.words) and not problem
    if ruled and (grant := next((grant for grant in case.grants if grants.covers(grant, part)), None)):
        return Verdict("allow", brief(f"grant {grant}"))
    asked = _barring("ask", command, case)
    if not asked:
        if ruled and (rule := _allowing(command, case)):
            return Verdict("allow", brief(f"allow {rule}"))
        problem = problem or (part.why if part.looks is None else objections(part.looks, case.facts, case.setup))
        if part.looks is not None and not problem:
            return Verdict("allow", "table")
    subject = f"`{brief(command.source)}`" if command.words else "the line"
    verdict = asked or _by_mode(config.agent.mode, f"{subject}: {problem}" if problem else f"no rule allows {subject}")
    offer = grants.offer(part, widen=not asked) if ruled and verdict.decision == "ask" else None
    return replace(verdict, grants=(offer,)) if offer else verdict


def _allowing(command: Command, case: Case) -> str | None:
    policy, texts = case.setup.config.policy, [word.text for word in command.words]
    pattern = any(word.glob for word in command.words)
    rules = (rule for rule in policy.allow if allows(rule, texts) and ("*" in rule or not pattern))
    return next(rules, None) or next((rule for rule in policy.allow_regex if re.match(rule, command.source)), None)


def _by_mode(mode: str, reason: str) -> Verdict:
    return Verdict("allow", "mode auto") if mode == "auto" else Verdict("ask", f"mode {mode}", brief(reason, 200))


def _barring(decision: str, subject: str | Command, case: Case) -> Verdict | None:
    """The verdict of the deny rules or the ask rules, if they have one."""
    config = case.setup.config
    if not (rules := config.policy.deny if decision == "deny" else config.policy.ask):
        return None
    found = unwrap(subject if isinstance(subject, str) else subject.words)
    sure = found.complete or all(_for_a_tool(words_of(rule)[0], case) for rule in rules)
    doubt = "" if sure else "not every command in the line can be made out"
    for words in dict.fromkeys(found.commands):
        for rule in rules:
            if (match := bars(rule, words)) == "yes" or bars_reading(rule, words, case.setup.workspace):
                return barred(decision, rule, Command(words).source)
            if match == "maybe":
                doubt = f"`{brief(Command(words).source)}` has words that are not spelled out"
    return unchecked(config.agent.mode, doubt) if doubt else None


def _for_a_tool(name: str, case: Case) -> bool:
    """A rule for a tool is no reason to refuse a line that cannot be read. `bash` and `grep` are programs too."""
    return bool(re.fullmatch(r"[\w-]+__[\w*-]+", name)) or (
        name not in ("bash", "grep") and case.setup.tool(name) is not None
    )
