"""The confirm policy: allow, ask or deny, from the mode, the rules, the grants and the action.

The first of these that matches decides: deny rule, grant, ask rule, allow rule, the built-in table, the mode.
"""

from runtime.core.policies import urls
from runtime.core.policies.calls import judge_call, path_probes
from runtime.core.policies.shell.lines import judge_line, only_reads
from runtime.core.policies.shell.probes import Probe
from runtime.core.policies.shell.readers import analyze
from runtime.core.policies.verdicts import Case
from runtime.schemas.actions import Action, Verdict
from runtime.schemas.config import Setup


def confirm_policy(case: Case) -> Verdict:
    """Returns the verdict on a shell line or a tool call."""
    if case.mode == "human":
        return Verdict("deny", "mode human", "the user has taken over")
    if case.action.tool == urls.TOOL and (tool := case.setup.tool(urls.TOOL)) and not tool.external:
        return urls.judge_fetch(case)
    line = _line(case.action)
    return judge_call(case) if line is None else judge_line(line, case)


def may_write(case: Case) -> bool:
    """Whether the action may change a file. It is False only if it is sure not to."""
    if (line := _line(case.action)) is not None:
        return not only_reads(line, case)
    tool = case.setup.tool(case.action.tool)
    return tool is None or tool.kind != "read"


def wanted(action: Action, setup: Setup) -> list[tuple[Probe, ...]]:
    """Returns the groups of probes that the facts should cover, in any mode.

    In a group, a probe is worth making only if those before it pass.
    """
    if (line := _line(action)) is None:
        return [(place,) for place in path_probes(action, setup)]
    parts = analyze(line, setup.workspace) or ()
    return [part.reads for part in parts] + [part.scope or () for part in parts]


def _line(action: Action) -> str | None:
    return str(action.arguments.get("command", "")) if action.tool == "bash" else None
