"""The confirm policy for a call of any tool but `bash`."""

import posixpath
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from runtime.core.policies.case import Case
from runtime.core.policies.paths import is_protected, shown
from runtime.core.policies.rules import allows_path, fits, matches_path, matches_tool, names_only, words_of
from runtime.core.policies.shell import grants
from runtime.core.policies.shell.lexer import Word
from runtime.core.policies.shell.probes import PROTECTED_FLAG, PathProbe, Probe, ScanProbe, fences, objections
from runtime.core.policies.verdicts import allowed, asked, barred, brief, strictest, unchecked
from runtime.schemas.actions import Action, ToolSpec, Verdict
from runtime.schemas.config import Setup

KIN = {"read": "read_file", "write": "write_file"}
"""A deny or ask rule for one of these holds for every tool of its kind."""


class Call(NamedTuple):
    """A call, with one of the paths that it names, or with none."""

    tool: ToolSpec
    subject: str
    place: PathProbe | None = None
    named: str = ""
    real: str = ""
    """Where the path leads, if that could be seen."""

    @property
    def paths(self) -> list[str]:
        return [path for path in (self.named, self.real) if path]

    @property
    def unseen(self) -> bool:
        return bool(self.place) and not self.real


def judge_call(case: Case) -> Verdict:
    tool = case.setup.tool(case.action.tool) or ToolSpec(case.action.tool, "", {}, "execute", external=True)
    calls = [_call(tool, place, case) for place in places(case.action, case.setup)] or [Call(tool, tool.name)]
    verdicts = [_judge(call, case) for call in calls]
    verdict = strictest(verdicts)
    offers = tuple(dict.fromkeys(grant for each in verdicts for grant in each.grants))
    return replace(verdict, grants=offers) if verdict.decision == "ask" else verdict


def places(action: Action, setup: Setup) -> list[PathProbe]:
    """The paths that a call names. One that it leaves out is the workspace."""
    tool = setup.tool(action.tool)
    given = [action.arguments.get(name) or "." for name in (tool.paths if tool else ())]
    paths = [str(path) for value in given for path in (value if isinstance(value, list | tuple) else [value])]
    return [PathProbe(Word(path, shlex.quote(path)), "contents") for path in paths]


def beneath(tool: str, place: PathProbe, setup: Setup) -> list[Probe]:
    """The `grep` tool skips likely secrets by itself, but knows nothing of the rules."""
    policy = setup.config.policy
    fenced = tool == "grep" and any(map(fences, policy.deny + policy.ask))
    return [ScanProbe("fenced", (place.word,), ("-type", "f"))] if fenced else []


def _call(tool: ToolSpec, place: PathProbe, case: Case) -> Call:
    workspace = case.setup.workspace
    named, real = posixpath.join(workspace, place.key), next(iter(case.facts.paths.get(place.key, ())), "")
    return Call(tool, f"{tool.name} {shown(real or named, workspace)}", place, named, real)


def _judge(call: Call, case: Case) -> Verdict:
    denial = _barring("deny", case.policy.deny, call, case)
    if denial and denial.decision == "deny":
        return denial
    if case.mode == "yolo":
        return allowed("mode yolo")
    grant = grants.exact(call.subject) if call.place else call.tool.name
    offer = () if call.unseen else (grant,)  # with only its name seen, the path may lead anywhere
    if offer and grant in case.grants:
        return allowed(f"grant {grant}")
    if verdict := denial or _barring("ask", case.policy.ask, call, case):
        return replace(verdict, grants=offer)
    problem = _problem(call, case)
    if rule := _allowing(call, not problem, case):
        return allowed(rule)
    return asked(case.mode, problem or f"no rule allows `{brief(call.subject)}`", offer)


def _barring(decision: str, rules: Sequence[str], call: Call, case: Case) -> Verdict | None:
    """The verdict of the deny rules or the ask rules, on a path as it was named and where it leads."""
    names = call.tool.name, KIN.get(call.tool.kind, call.tool.name)
    for rule in rules:
        if matches_tool(rule, call.tool) or any(
            matches_path(rule, names, path, case.setup.workspace) for path in call.paths
        ):
            return barred(decision, rule, call.subject)
    if call.unseen and any(fits(name, words_of(rule)[0]) for rule in rules for name in names):
        return unchecked(case.mode, "where the path leads could not be seen")
    return None


def _allowing(call: Call, ordinary: bool, case: Case) -> str | None:
    tool = call.tool
    for rule in case.policy.allow:
        if ordinary if names_only(rule, tool.name) else allows_path(rule, tool.name, call.real, case.setup.workspace):
            return f"allow {rule}"
    if ordinary and tool.kind == "read":
        return "table"
    if ordinary and tool.kind == "write" and call.place and case.mode == "edits":
        return "mode edits"
    return "mode auto" if case.mode == "auto" and (tool.kind == "read" or not tool.external) else None


def _problem(call: Call, case: Case) -> str:
    """Why the path is not an ordinary file of the workspace, if it is not."""
    if not (place := call.place):
        return ""
    if problem := objections([place, *beneath(call.tool.name, place, case.setup)], case.facts, case.setup):
        return problem
    obeyed = PROTECTED_FLAG in case.facts.flags or any(
        is_protected(shown(path, case.setup.workspace)) for path in call.paths
    )
    return f"{place.key} can make another program run commands" if obeyed and call.tool.kind != "read" else ""
