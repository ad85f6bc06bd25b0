"""The confirm policy for a shell line."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from runtime.core.policies.reading import is_read_rule, restriction
from runtime.core.policies.rules import allows, words_of
from runtime.core.policies.shell import grants
from runtime.core.policies.shell.deny_matching import match_command
from runtime.core.policies.shell.exposure import named_files, reached
from runtime.core.policies.shell.lexer import SimpleCommand
from runtime.core.policies.shell.probes import Probe, objections
from runtime.core.policies.shell.readers import Analysis, analyze
from runtime.core.policies.shell.unwrap import Words, unwrap
from runtime.core.policies.verdicts import Case, allowed, asked, rule_matched, strictest, truncate, unchecked
from runtime.schemas.actions import Verdict
from runtime.schemas.config import PolicyConfig

MOST_GRANTS = 5
MCP_TOOL = re.compile(r"[\w-]+__[\w*-]+")


def judge_line(line: str, case: Case) -> Verdict:
    """Returns the verdict on a shell line."""
    parts = analyze(line, case.setup.workspace)
    denial = _match_rules("deny", case.policy.deny, line, case)
    if not (denial and denial.decision == "deny"):
        denial = _reaches("deny", parts or (), case) or denial
    if denial and denial.decision == "deny":
        return denial
    if case.mode == "yolo":
        return allowed("mode yolo")
    if case.action.arguments.get("outside"):
        return Verdict("ask", "outside", "it would run outside the sandbox")
    whole = grants.for_line(line, parts or (), case)
    if whole in case.grants:
        return allowed(f"grant {whole}")
    verdict = denial or _judge_commands(line, parts, case)
    return replace(verdict, grants=(whole,)) if verdict.decision == "ask" and not verdict.grants else verdict


def denial_of(line: str, case: Case) -> Verdict | None:
    """Returns the verdict of a deny rule that surely matches a line. It needs no facts."""
    verdict = _match_rules("deny", case.policy.deny, line, case)
    return verdict if verdict and verdict.rule != "unchecked" else None


def only_reads(line: str, case: Case) -> bool:
    """Whether the table and the facts show that every command in the line only reads."""
    parts = analyze(line, case.setup.workspace)
    return parts is not None and all(_probe_failure(part.probes, part, case) is None for part in parts)


def _judge_commands(line: str, parts: Sequence[Analysis] | None, case: Case) -> Verdict:
    """Returns the strictest verdict on a line's commands, with a grant for each that asks, or none."""
    if parts is None:
        verdict = _match_rules("ask", case.policy.ask, line, case)
        return verdict or _by_mode(case, line, (), "the line is more than plain commands")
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
    obstacle = grants.obstacle(part, case)
    grants_hold = rules_hold and not obstacle
    if grants_hold and (grant := next((grant for grant in case.grants if grants.covers(grant, part)), None)):
        return allowed(f"grant {grant}")
    if verdict := _match_rules("ask", case.policy.ask, command.words, case) or _reaches("ask", [part], case):
        return replace(verdict, grants=grants.offer(part, widen=False) if grants_hold else ())
    if rules_hold and (rule := _allow_rule(command, case)):
        return allowed(f"allow {rule}")
    if (doubt := doubt or _probe_failure(part.probes, part, case)) is None:
        return allowed("table")
    subject = f"`{truncate(command.source)}`" if command.words else "the line"
    reason = f"{subject}: {doubt or obstacle}" if doubt or obstacle else f"no rule allows {subject}"
    return _by_mode(case, command.words, part.reads, reason, grants.offer(part, widen=True) if grants_hold else ())


def _probe_failure(probes: tuple[Probe, ...] | None, part: Analysis, case: Case) -> str | None:
    """Returns why the probes fail, or None if they pass. It is "" for a program that the table lacks."""
    return part.why if probes is None else objections(probes, case.facts, case.setup) or None


def _allow_rule(command: SimpleCommand, case: Case) -> str | None:
    texts, has_pattern = [word.text for word in command.words], any(word.glob for word in command.words)
    rules = (rule for rule in case.policy.allow if allows(rule, texts) and ("*" in rule or not has_pattern))
    regexes = (regex for regex in case.policy.allow_regex if re.match(regex, command.source))
    return next(rules, None) or next(regexes, None)


def _by_mode(
    case: Case, start: str | Words, reads: Sequence[Probe], reason: str, offers: tuple[str, ...] = ()
) -> Verdict:
    """Asks; but in `auto` only for a likely secret, since the sandbox does not keep that from the model."""
    if case.mode != "auto":
        return asked(case.mode, reason, offers)
    found = reached(reads, case) or restriction(named_files(unwrap(start).commands), case.setup.workspace, case.policy)
    return asked(case.mode, found.reason, offers) if found and case.setup.policy_version > 1 else allowed("mode auto")


def _reaches(kind: str, parts: Sequence[Analysis], case: Case) -> Verdict | None:
    """Returns the verdict on commands that reach a file under a deny or ask rule through a link, pattern or tree.

    They may show nothing of it, so the user is asked if there is one to ask.
    """
    found = reached((probe for part in parts for probe in part.reads), case)
    if not found or found.kind != kind:
        return None
    return Verdict("deny" if case.mode == "yolo" else "ask", f"{kind} read_file", truncate(found.reason, 200))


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
            if match == "yes":
                return rule_matched(decision, rule, SimpleCommand(words).source)
            if match == "maybe":
                doubt = f"`{truncate(SimpleCommand(words).source)}` has words that are not spelled out"
    if read_rules := tuple(filter(is_read_rule, rules)):
        named = restriction(named_files(found.commands), case.setup.workspace, PolicyConfig(deny=read_rules))
        if named and named.rule:
            return rule_matched(decision, named.rule, start if isinstance(start, str) else SimpleCommand(start).source)
    return unchecked(case.mode, doubt) if doubt else None


def _is_for_a_tool(rule: str, case: Case) -> bool:
    """Whether a rule names a tool rather than a program.

    Such a rule is no reason to refuse a line that cannot be read. `bash` and `grep` are programs too.
    """
    name = words_of(rule)[0]
    return name not in ("bash", "grep") and bool(case.setup.tool(name) or MCP_TOOL.fullmatch(name))
