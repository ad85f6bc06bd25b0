"""The confirm policy for a call of any tool but `bash`."""

import posixpath
import shlex
from collections.abc import Sequence

from msgspec.structs import replace

from runtime.core.policies import grants
from runtime.core.policies.case import Case
from runtime.core.policies.looks import OBEYED_FLAG, Look, Place, Survey, fences, objections
from runtime.core.policies.paths import is_obeyed, shown
from runtime.core.policies.rules import allows_path, bars_path, bars_tool, fits, names_only, words_of
from runtime.core.policies.shell import Word
from runtime.core.policies.verdicts import barred, brief, strictest, unchecked
from runtime.schemas.actions import Action, ToolSpec, Verdict
from runtime.schemas.config import Setup

KIN = {"read": "read_file", "write": "write_file"}
"""A deny or ask rule for one of these holds for every tool of its kind."""


def judge_call(case: Case) -> Verdict:
    tool = case.setup.tool(case.action.tool) or ToolSpec(case.action.tool, "", {}, "execute", external=True)
    named: Sequence[Place | None] = places(case.action, case.setup) or [None]
    verdicts = [_judge(tool, place, case) for place in named]
    verdict = strictest(verdicts)
    offers = tuple(dict.fromkeys(grant for each in verdicts for grant in each.grants))
    return replace(verdict, grants=offers) if verdict.decision == "ask" else verdict


def places(action: Action, setup: Setup) -> list[Place]:
    """The paths that a call names. One that it leaves out is the workspace."""
    tool = setup.tool(action.tool)
    given = [action.arguments.get(name) or "." for name in (tool.paths if tool else ())]
    paths = [str(path) for value in given for path in (value if isinstance(value, list | tuple) else [value])]
    return [Place(Word(path, shlex.quote(path)), "contents") for path in paths]


def beneath(tool: str, place: Place, setup: Setup) -> list[Look]:
    """The `grep` tool skips likely secrets by itself, but knows nothing of the rules."""
    policy = setup.config.policy
    fenced = tool == "grep" and any(map(fences, policy.deny + policy.ask))
    return [Survey("fenced", (place.word,), ("-type", "f"))] if fenced else []


def _judge(tool: ToolSpec, place: Place | None, case: Case) -> Verdict:
    workspace, policy, mode = case.setup.workspace, case.setup.config.policy, case.setup.config.agent.mode
    paths = (posixpath.join(workspace, place.key), *case.facts.paths.get(place.key, ())) if place else ()
    subject = f"{tool.name} {shown(paths[-1], workspace)}" if paths else tool.name
    denial = _barring("deny", tool, paths, subject, case)
    if denial and denial.decision == "deny":
        return denial
    if mode == "yolo":
        return Verdict("allow", "mode yolo")
    grant = grants.exact(subject) if paths else tool.name
    offer = () if len(paths) == 1 else (grant,)  # with only its name seen, the path may lead anywhere
    if offer and grant in case.grants:
        return Verdict("allow", brief(f"grant {grant}"))
    if asked := denial or _barring("ask", tool, paths, subject, case):
        return replace(asked, grants=offer)
    problem = _problem(tool, place, paths, case) if place else ""
    for rule in policy.allow:
        if names_only(rule, tool.name):
            covered = not problem
        else:
            covered = len(paths) > 1 and allows_path(rule, tool.name, paths[-1], workspace)
        if covered:
            return Verdict("allow", brief(f"allow {rule}"))
    if not problem and tool.kind == "read":
        return Verdict("allow", "table")
    if not problem and tool.kind == "write" and place and mode == "edits":
        return Verdict("allow", "mode edits")
    if mode == "auto" and (tool.kind == "read" or not tool.external):
        return Verdict("allow", "mode auto")
    return Verdict("ask", f"mode {mode}", brief(problem or f"no rule allows `{brief(subject)}`", 200), offer)


def _barring(decision: str, tool: ToolSpec, paths: tuple[str, ...], subject: str, case: Case) -> Verdict | None:
    """The verdict of the deny rules or the ask rules, on a path as it was named and where it leads."""
    config, names = case.setup.config, (tool.name, KIN.get(tool.kind, tool.name))
    rules = config.policy.deny if decision == "deny" else config.policy.ask
    for rule in rules:
        if bars_tool(rule, tool) or any(bars_path(rule, names, path, case.setup.workspace) for path in paths):
            return barred(decision, rule, subject)
    if len(paths) == 1 and any(fits(name, words_of(rule)[0]) for rule in rules for name in names):
        return unchecked(config.agent.mode, "where the path leads could not be seen")
    return None


def _problem(tool: ToolSpec, place: Place, paths: tuple[str, ...], case: Case) -> str:
    """Why the path is not an ordinary file of the workspace, if it is not."""
    if problem := objections([place, *beneath(tool.name, place, case.setup)], case.facts, case.setup):
        return problem
    obeyed = OBEYED_FLAG in case.facts.flags or any(is_obeyed(shown(path, case.setup.workspace)) for path in paths)
    return f"{place.key} can make another program run commands" if obeyed and tool.kind != "read" else ""
