"""Pure functions between a parent and its subagent: settings, budget, questions and results."""

import re
from typing import get_args

from runtime.app.config.check import flattened
from runtime.app.config.layers import Layer, Tree
from runtime.core import patch
from runtime.core.state import OpenAction, State
from runtime.engine.ports import Pause
from runtime.errors import ToolError
from runtime.schemas import events as ev
from runtime.schemas.actions import Outcome
from runtime.schemas.config import Config, Mode
from runtime.view.wording import describe

BRIEF = (
    "\n\nAnother agent gave you this task, and sees nothing of your work but your last reply. Make that reply "
    "complete: what you found or did, with paths and line numbers."
    "{% if read_only %} You are read-only: describe any change, and do not try to make it.{% endif %}"
)
END_OF_PROMPT = "{# The subagent's own prompt ends here. #}"
LIMITS = "step_limit", "cost_limit", "token_limit", "wall_time_limit_seconds"
SMALLEST_LIMIT = 1e-9
"""As a limit, since 0 would be none."""


def settings(
    parent: Config, name: str, grants: tuple[str, ...] = (), read_only: bool = False, prompt: str = ""
) -> list[Layer]:
    """Returns a subagent's layers: its parent's settings, then its own, then those that it may not change.

    `read_only` is for one that began so. It stays so whatever the mode, since others may be working beside it.
    `prompt` is the body of its agent file.
    """
    own = parent.agents[name]
    inherited: Tree = flattened(patch.tree(parent)) | {"mcp": {}}
    if "model_class" in own.model:  # another class has other keys
        inherited["model"] = {
            key: value for key, value in inherited["model"].items() if key not in parent.model.options
        }
    modes = get_args(Mode)
    mode = min(parent.agent.mode, own.agent.get("mode", "yolo"), key=lambda m: modes.index(m) if m in modes else -1)
    if mode == "auto" != parent.agent.mode:  # it works in its parent's environment, which is no sandbox
        mode = "edits"
    read_only = read_only or own.read_only or parent.policy.read_only or mode == "plan"
    if mode == "plan":  # the plan is its parent's to propose
        mode = "confirm"
    withheld = [name for name in own.tools if name not in (parent.tools.only or own.tools)]
    task = str(own.agent.get("instance_template", parent.agent.instance_template)).removesuffix(BRIEF) + BRIEF
    system = str(own.agent.get("system_template", parent.agent.system_template)).rpartition(END_OF_PROMPT)[2]
    if prompt := own.prompt or prompt:
        system = re.sub(r"\{(?=[{%#])", "{{ '{' }}", prompt) + f"\n\n{END_OF_PROMPT}{system}"
    prompts = {"system_template": system, "instance_template": task}
    fixed = {
        "agent": {"mode": mode, "confirm_exit": False, "check": own.agent.get("check", ""), **prompts}
        | {"output_schema": own.agent.get("output_schema", "")},
        "policy": {"read_only": read_only, "grants": [*parent.policy.grants, *grants]},
        "tools": {
            "only": own.tools or parent.tools.only,
            "disabled": [*dict.fromkeys((*parent.tools.disabled, *withheld, *own.disabled_tools, "propose_plan"))],
        },
        "snapshots": {"enabled": False},  # the parent's step covers what its child changes
        "delegation": {"max_depth": parent.delegation.max_depth - 1, "agent": name},
    }
    source = f"agents.{name}"
    return [Layer("log", inherited), Layer(source, {"agent": own.agent, "model": own.model}), Layer(source, fixed)]


def same_prompt(child: State) -> Tree:
    """Returns the setting by which a subagent keeps the prompt that it began with, whatever became of its file."""
    return {"agent": {"system_template": child.config.agent.system_template}}


def budget(parent: State, delegation: OpenAction, child: State | None) -> Layer:
    """Returns a child's limits as a layer.

    A new child gets a share. A resumed one keeps its own, unless its parent's limit has been lowered since.
    """
    if child is None:
        return Layer("its budget", {"agent": _share(parent, delegation)})
    limits = {key: getattr(child.config.agent, key) for key in LIMITS}
    if limit := parent.config.agent.cost_limit:
        most = max(limit - parent.spend.cost + delegation.spend.cost, SMALLEST_LIMIT)
        limits["cost_limit"] = min(limits["cost_limit"] or most, most)
    if tokens := parent.config.agent.token_limit:
        most = max(tokens - parent.spend.usage.total + delegation.spend.usage.total, 1)
        limits["token_limit"] = min(limits["token_limit"] or most, most)
    return Layer("its budget", {"agent": limits})


def answer_for(delegation: OpenAction, child: State) -> ev.UserAnswered | None:
    """Returns the user's answer, if it is for the child's current question.

    After a crash, the child may have used the answer already, and have another question.
    """
    current = delegation.pause and child.question and child.question.seq == delegation.pause.about
    return delegation.answer if current else None


def result_of(state: State, agent: str) -> Outcome | Pause:
    """Returns the result of a `delegate` call: the child's answer or failure, or a pause for its question."""
    if state.status == "waiting" and (question := state.question):
        approval, text = question.kind == "approval", question.text
        subject = verdict = None
        choices: tuple[str, ...] = ()
        if (item := state.action(question.action)) and item.pause:  # its own subagent asks
            subject, verdict, choices = item.pause.subject, item.pause.verdict, item.pause.choices
        elif item:
            subject, verdict, text = item.subject, item.verdict, f"{describe(item.subject)}\n{text}"
        text = f"Subagent {agent} asks: {text}"
        return Pause(text, approval, state.run, question.seq, state.spend, subject, verdict, choices=choices)
    if state.answer is not None:
        return Outcome(state.answer, child=state.run, spend=state.spend)
    error = f"The subagent did not finish ({state.status}). {state.reason}".strip()
    interrupted = state.status == "interrupted"
    return Outcome(error=error, ended="interrupted" if interrupted else "", child=state.run, spend=state.spend)


def _share(state: State, delegation: OpenAction) -> Tree:
    """Returns a new child's limits.

    The dollars and tokens that are left are split evenly among the parent and the subagents of its reply.
    """
    limits, own = state.config.agent, state.config.agents[delegation.action.arguments["agent"]]
    siblings = [item for item in state.actions if item.action.tool == "delegate"]
    if state.children + sum(item.id <= delegation.id for item in siblings) > state.config.delegation.max_children:
        raise ToolError(f"This run has had its {state.config.delegation.max_children} subagents. Do the work yourself.")
    left = {
        "step_limit": limits.step_limit and limits.step_limit - state.step,
        "cost_limit": limits.cost_limit and (limits.cost_limit - state.spend.cost) / (len(siblings) + 1),
        "token_limit": limits.token_limit and (limits.token_limit - state.spend.usage.total) // (len(siblings) + 1),
        "wall_time_limit_seconds": limits.wall_time_limit_seconds and limits.wall_time_limit_seconds - state.elapsed,
    }
    if any(getattr(limits, key) and left[key] <= 0 for key in LIMITS):
        raise ToolError("The run has reached a limit, so nothing is left for a subagent.")
    return {key: min(filter(None, (left[key], own.agent.get(key))), default=0) for key in LIMITS}
