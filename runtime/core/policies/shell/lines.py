"""The confirm policy for a shell line."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from runtime.core.policies.rules import allows, words_of
from runtime.core.policies.shell import grants
from runtime.core.policies.shell.deny_matching import match_command, matches_read
from runtime.core.policies.shell.lexer import SimpleCommand
from runtime.core.policies.shell.probes import Probe, objections
from runtime.core.policies.shell.readers import Analysis, analyze
from runtime.core.policies.shell.unwrap import Words, unwrap
from runtime.core.policies.verdicts import Case, allowed, asked, rule_matched, strictest, truncate, unchecked
from runtime.schemas.actions import Verdict

MOST_GRANTS = 5
MCP_TOOL = re.compile(r"[\w-]+__[\w*-]+")


def judge_line(line: str, case: Case) -> Verdict:
    """Returns the verdict on a shell line."""
    denial = _match_rules("deny", case.policy.deny, line, case)
    if denial and denial.decision == "deny":
        return denial
    if case.mode == "yolo":
        return allowed("mode yolo")
    if case.action.arguments.get("outside"):
        return Verdict("ask", "outside", "it would run outside the sandbox")
    whole = grants.exact(line)
    if whole in case.grants:
        return allowed(f"grant {whole}")
    verdict = denial or _judge_commands(line, case)
    return replace(verdict, grants=(whole,)) if verdict.decision == "ask" and not verdict.grants else verdict


def only_reads(line: str, case: Case) -> bool:
    """Whether the table and the facts show that every command in the line only reads."""
    parts = analyze(line, case.setup.workspace)
    return parts is not None and all(_probe_failure(part.probes, part, case) is None for part in parts)


def _judge_commands(line: str, case: Case) -> Verdict:
    """Returns the strictest verdict on a line's commands, with a grant for each that asks, or none."""
    parts = analyze(line, case.setup.workspace)
    if parts is None:
        return _match_rules("ask", case.policy.ask, line, case) or _by_mode(
            case, "the line is more than plain commands"
        )
    verdicts = [_judge(part, case) for part in parts] or [allowed("table")]
    asks = [verdict for verdict in verdicts if verdict.decision == "ask"]
    offers = tuple(dict.fromkeys(grant for verdict in asks for grant in verdict.grants))
    enough = all(verdict.grants for verdict in asks) and len(offers) <= MOST_GRANTS
    return replace(strictest(verdicts), grants=offers if enough else ())


def _judge(part: Analysis, case: Case) -> Verdict:
    command = part.command
    # A rule speaks of a command's words, so it cannot vouch for an expansion or a redirection.
    doubt = _probe_failure(part.inputs, part, case)
    rules_hold = bool(command.words) and doubt is None
    if rules_hold and (grant := next((grant for grant in case.grants if grants.covers(grant, part)), None)):
        return allowed(f"grant {grant}")
    if verdict := _match_rules("ask", case.policy.ask, command.words, case):
        return replace(verdict, grants=grants.offer(part, widen=False) if rules_hold else ())
    if rules_hold and (rule := _allow_rule(command, case)):
        return allowed(f"allow {rule}")
    if (doubt := doubt or _probe_failure(part.probes, part, case)) is None:
        return allowed("table")
    subject = f"`{truncate(command.source)}`" if command.words else "the line"
    reason = f"{subject}: {doubt}" if doubt else f"no rule allows {subject}"
    return _by_mode(case, reason, grants.offer(part, widen=True) if rules_hold else ())


def _probe_failure(probes: tuple[Probe, ...] | None, part: Analysis, case: Case) -> str | None:
    """Returns why the probes fail, or None if they pass. It is "" for a program that the table lacks."""
    return part.why if probes is None else objections(probes, case.facts, case.setup) or None


def _allow_rule(command: SimpleCommand, case: Case) -> str | None:
    texts, has_pattern = [word.text for word in command.words], any(word.glob for word in command.words)
    rules = (rule for rule in case.policy.allow if allows(rule, texts) and ("*" in rule or not has_pattern))
    regexes = (regex for regex in case.policy.allow_regex if re.match(regex, command.source))
    return next(rules, None) or next(regexes, None)


def _by_mode(case: Case, reason: str, offers: tuple[str, ...] = ()) -> Verdict:
    return allowed("mode auto") if case.mode == "auto" else asked(case.mode, reason, offers)


def _match_rules(decision: str, rules: Sequence[str], start: str | Words, case: Case) -> Verdict | None:
    """Matches the deny or ask rules against every command that may run, and returns their verdict, if any."""
    if not rules:
        return None
    found, doubt = unwrap(start), ""
    if not found.complete and not all(_is_for_a_tool(rule, case) for rule in rules):
        doubt = "not every command in the line can be made out"
    for words in dict.fromkeys(found.commands):
        for rule in rules:
            match = match_command(rule, words)
            if match == "yes" or matches_read(rule, words, case.setup.workspace):
                return rule_matched(decision, rule, SimpleCommand(words).source)
            if match == "maybe":
                doubt = f"`{truncate(SimpleCommand(words).source)}` has words that are not spelled out"
    return unchecked(case.mode, doubt) if doubt else None


def _is_for_a_tool(rule: str, case: Case) -> bool:
    """Whether a rule names a tool rather than a program.

    Such a rule is no reason to refuse a line that cannot be read. `bash` and `grep` are programs too.
    """
    name = words_of(rule)[0]
    return name not in ("bash", "grep") and bool(case.setup.tool(name) or MCP_TOOL.fullmatch(name))
