"""The confirm policy for a call of any tool but `bash`."""

import posixpath
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from runtime.core.patch_format import is_patch_tool, named_paths, sections_of
from runtime.core.policies.paths import is_protected, shown
from runtime.core.policies.reading import restriction
from runtime.core.policies.rules import (
    allows,
    allows_path,
    glob_match,
    matches_path,
    matches_tool,
    names_only,
    words_of,
)
from runtime.core.policies.shell import grants
from runtime.core.policies.shell.lexer import Word
from runtime.core.policies.shell.probes import PROTECTED_FLAG, PathProbe, objections
from runtime.core.policies.verdicts import Case, allowed, asked, rule_matched, strictest, truncate, unchecked
from runtime.schemas.actions import Action, ToolSpec, Verdict
from runtime.schemas.config import Setup
from runtime.schemas.hooks import every_hook

TOOL_OF_KIND = {"read": "read_file", "write": "write_file"}
"""A deny or ask rule for one of these holds for every tool of its kind."""


class CallTarget(NamedTuple):
    """A tool call, with one of the paths that it names, or with none."""

    tool: ToolSpec
    subject: str
    probe: PathProbe | None = None
    named: str = ""
    real: str = ""
    """Where the path leads, if that could be seen."""
    acts_as: str = ""
    """The file tool that would do the same to this path, and whose allow rules therefore hold."""

    @property
    def paths(self) -> list[str]:
        """The path as it was named, and as it resolves."""
        return [path for path in (self.named, self.real) if path]

    @property
    def unresolved(self) -> bool:
        """Whether the call names a path that could not be resolved."""
        return bool(self.probe) and not self.real


def judge_call(case: Case) -> Verdict:
    """Returns the strictest verdict over all the paths that a call names."""
    tool = case.setup.tool(case.action.tool) or ToolSpec(case.action.tool, "", {}, "execute", external=True)
    calls = [_call(tool, probe, case) for probe in path_probes(case.action, case.setup)]
    if is_patch_tool(tool):
        if not calls:
            return allowed("a malformed patch does nothing")
        equivalents = _equivalents(case.action)
        calls = [call._replace(acts_as=equivalents[call.probe.key]) for call in calls if call.probe]
    verdicts = [_judge(call, case) for call in calls or [CallTarget(tool, tool.name)]]
    verdict = strictest(verdicts)
    offers = tuple(dict.fromkeys(grant for each in verdicts for grant in each.grants))
    return replace(verdict, grants=offers) if verdict.decision == "ask" else verdict


def path_probes(action: Action, setup: Setup) -> list[PathProbe]:
    """Returns a probe for each path that a call names."""
    paths = named_paths(action, setup.tool(action.tool))
    return [PathProbe(Word(path, shlex.quote(path)), "contents") for path in paths]


def _equivalents(patch: Action) -> dict[str, str]:
    """Returns, for each path of a patch, the file tool that could do the same to it. None deletes or moves a file."""
    tools: dict[str, str] = {}
    for section in sections_of(patch.arguments.get("patch")):
        own = {"Add": "write_file", "Update": "edit_file", "Delete": ""}[section.operation]
        for path, name in (section.path, "" if section.move_to else own), (section.move_to, "write_file"):
            tools[path] = name if tools.get(path, name) == name else ""
    return tools


def _call(tool: ToolSpec, probe: PathProbe, case: Case) -> CallTarget:
    workspace = case.setup.workspace
    named, real = posixpath.join(workspace, probe.key), next(iter(case.facts.paths.get(probe.key, ())), "")
    return CallTarget(tool, f"{tool.name} {shown(real or named, workspace)}", probe, named, real)


def _judge(call: CallTarget, case: Case) -> Verdict:
    denial = _match_rules("deny", case.policy.deny, call, case)
    if denial and denial.decision == "deny":
        return denial
    if case.mode == "yolo":
        return allowed("mode yolo")
    grant = grants.exact(call.subject) if call.probe else call.tool.name
    offer = () if call.unresolved else (grant,)  # with only its name seen, the path may lead anywhere
    if offer and grant in case.grants:
        return allowed(f"grant {grant}")
    if verdict := denial or _match_rules("ask", case.policy.ask, call, case):
        return replace(verdict, grants=offer)
    problem = _problem(call, case)
    if rule := _allow_rule(call, not problem, case):
        return (rule == "mode edits" and _about_hooks(case)) or allowed(rule)
    return asked(case.mode, problem or f"no rule allows `{truncate(call.subject)}`", offer)


def _about_hooks(case: Case) -> Verdict | None:
    """Returns a question if a hook could run an unread edit on this machine, and the user has not agreed to that."""
    config = case.setup.config
    local = config.environment.environment_class == "local"
    hooks = {
        grant: hook.command
        for hook in every_hook(config.hooks)
        if hook.runs_code and (local or hook.outside)
        if (grant := shlex.join(["hook", hook.command])) not in case.grants
        if not any(allows(rule, words_of(hook.command)) for rule in case.policy.allow)
    }
    if not hooks:
        return None
    reason = f"the hook `{truncate(next(iter(hooks.values())), 60)}` can run what the model writes, on this machine"
    return asked(case.mode, reason, tuple(hooks))


def _match_rules(decision: str, rules: Sequence[str], call: CallTarget, case: Case) -> Verdict | None:
    """Matches the deny or ask rules against a call, with its path both as named and as resolved."""
    names: tuple[str, ...] = call.tool.name, TOOL_OF_KIND.get(call.tool.kind, call.tool.name)
    if is_patch_tool(call.tool):
        names += ("edit_file",)
    for rule in rules:
        covers_path = any(matches_path(rule, names, path, case.setup.workspace) for path in call.paths)
        if covers_path or matches_tool(rule, call.tool):
            return rule_matched(decision, rule, call.subject)
    if call.unresolved and any(glob_match(name, words_of(rule)[0]) for rule in rules for name in names):
        return unchecked(case.mode, "where the path leads could not be seen")
    return None


def _allow_rule(call: CallTarget, ordinary: bool, case: Case) -> str | None:
    """Returns the rule that allows a call, if any. `ordinary` says that its path raised no problem."""
    tool = call.tool
    for rule in case.policy.allow:
        for name in filter(None, (tool.name, call.acts_as)):
            if ordinary if names_only(rule, name) else allows_path(rule, name, call.real, case.setup.workspace):
                return f"allow {rule}"
    if ordinary and tool.kind == "read":
        return "table"
    if ordinary and tool.kind == "write" and call.probe and case.mode == "edits":
        return "mode edits"
    if tool.kind == "read" and case.setup.policy_version > 1 and _may_be_secret(call, case):
        return None
    return "mode auto" if case.mode == "auto" and (tool.kind == "read" or not tool.external) else None


def _may_be_secret(call: CallTarget, case: Case) -> bool:
    return call.unresolved or bool(restriction(call.paths, case.setup.workspace, case.policy))


def _problem(call: CallTarget, case: Case) -> str:
    """Returns why the path is not an ordinary file of the workspace, or "" if it is."""
    if not (probe := call.probe):
        return ""
    if problem := objections([probe], case.facts, case.setup):
        return problem
    names = (shown(path, case.setup.workspace) for path in call.paths)
    protected = PROTECTED_FLAG in case.facts.flags or any(map(is_protected, names))
    return f"{probe.key} can make another program run commands" if protected and call.tool.kind != "read" else ""
