"""`delegate`: a subagent is an ordinary run, with a share of its parent's budget and never a looser policy.

The tool is resumable. It finds its child again by an id made from the action's, so a crash repeats nothing; and when
the child has a question, the child parks and the action pauses with it.
"""

import hashlib
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, get_args

import anyio
from msgspec.structs import replace

from runtime.adapters.config.check import checked, flattened
from runtime.adapters.config.layers import Layer, Tree
from runtime.adapters.environments.protocol import Environment
from runtime.adapters.run import Run
from runtime.adapters.tools.context import Context, ToolError
from runtime.adapters.tools.tool import Tool, as_tool, tool
from runtime.adapters.tools.toolbox import gather
from runtime.adapters.wording import describe, line
from runtime.core import patch
from runtime.core.fold import state_of
from runtime.core.state import State
from runtime.engine.ports import Question
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.actions import Outcome
from runtime.schemas.config import Config, Mode, SubagentConfig
from runtime.schemas.messages import Delta

LIMITS = "step_limit", "cost_limit", "wall_time_limit_seconds"
NOTHING = 1e-9
"""As a limit, since 0 would be none."""
BRIEF = (
    "\n\nAnother agent gave you this task, and sees nothing of your work but your last reply. Make that reply "
    "complete: what you found or did, with paths and line numbers."
)


class Opener(Protocol):
    """An `Agent` with exactly the given settings, in a borrowed environment."""

    def start(self, task: str, *, role: Any, id: str) -> AbstractAsyncContextManager[Run]: ...

    def resume(self, name: str, *, answer: tuple[bool, str] | None) -> AbstractAsyncContextManager[Run]: ...


def child_id(parent: str, action: int) -> str:
    return hashlib.sha256(f"{parent} {action}".encode()).hexdigest()[:10]


def settings(parent: Config, name: str, grants: tuple[str, ...] = ()) -> list[Layer]:
    """A subagent's own settings over its parent's, and over both, what it may not change."""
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
    withheld = [name for name in own.tools if name not in (parent.tools.only or own.tools)]
    fixed = {
        "agent": {"mode": mode, "confirm_exit": False, "check": own.agent.get("check", "")},
        "policy": {"read_only": own.read_only or parent.policy.read_only, "grants": [*parent.policy.grants, *grants]},
        "tools": {"only": own.tools or parent.tools.only, "disabled": [*parent.tools.disabled, *withheld]},
        "snapshots": {"enabled": False},  # the parent's step covers what its child changes
        "delegation": {"max_depth": parent.delegation.max_depth - 1},
    }
    source = f"agents.{name}"
    return [Layer("log", inherited), Layer(source, {"agent": own.agent, "model": own.model}), Layer(source, fixed)]


def check(config: Config, tools: list[Tool]) -> None:
    """Refuses a subagent's settings now, and not when the model first calls on it."""
    for name in config.agents if config.delegation.max_depth else ():
        own = checked(settings(config, name))
        try:
            gather(own, tools)
        except InputError as error:
            raise InputError(f"agents.{name}.tools cannot be used: {error}") from None


class Subagents:
    def __init__(self, opener: Callable[[list[Layer], Environment], Opener]) -> None:
        self.config = Config()
        """The parent's settings, with their secrets."""
        self._opener = opener
        self._live: dict[Run, str] = {}
        self._slots: anyio.Semaphore | None = None

    def tools(self, config: Config) -> list[Tool]:
        if not (config.delegation.max_depth and config.agents):
            return []
        made = as_tool(self.delegate)
        catalogue = "".join(f"\n- {name}: {agent.description}" for name, agent in config.agents.items())
        writers = tuple(
            name for name, agent in config.agents.items() if not (agent.read_only or config.policy.read_only)
        )
        spec = replace(made.spec, description=made.spec.description + catalogue, writes_with={"agent": writers})
        return [Tool(spec, made.call)]

    async def follow(self) -> None:
        """Passes the parent's new mode and rules on to the children that are at work."""
        for child, name in tuple(self._live.items()):
            try:
                await self._pass_on(child, name)
            except InputError:
                if child in self._live:  # if not, it has ended meanwhile
                    raise

    async def _pass_on(self, child: Run, name: str) -> None:
        fixed = settings(self.config, name)[-1].values if name in self.config.agents else {}
        await child.configure({"policy": patch.tree(self.config.policy)}, fixed)

    @tool("read", resumable=True)
    async def delegate(self, context: Context, agent: str, task: str) -> Outcome | Question:
        """Hand a task to a subagent, and get its answer. It sees nothing of this conversation, so say all it needs.

        Read-only subagents called in one reply work at the same time. The agents are:
        """
        if agent not in self.config.agents:
            raise ToolError(f"There is no agent {agent!r}. The agents are: {', '.join(self.config.agents)}.")
        self._slots = self._slots or anyio.Semaphore(self.config.delegation.max_parallel)
        async with self._slots:
            state = await self._hold(context, agent, task)
        if state.status == "waiting" and (question := state.question):
            item = state.action(question.action)
            about = f"{describe(item.action)}\n" if item and item.stage == "proposed" else ""
            text = f"Subagent {agent} asks: {about}{question.text}"
            return Question(text, question.kind == "approval", state.run, question.seq, state.spend)
        if state.status == "done" and state.finish:
            return Outcome(state.finish.answer, child=state.run, spend=state.spend)
        error = f"The subagent did not finish ({state.status}). {state.reason}".strip()
        ended: Any = "interrupted" if state.status == "interrupted" else ""
        return Outcome(error=error, ended=ended, child=state.run, spend=state.spend)

    async def _opening(self, context: Context, agent: str, task: str) -> AbstractAsyncContextManager[Run]:
        item, archive = context.item, context.archive
        run, has = child_id(context.state.run, item.id), archive.store.has
        if item.pause and not await has(run) and await has(item.pause.child):  # a fork leaves its parent's child alone
            await archive.fork(await archive.store.read(item.pause.child), id=run, role="subagent")
        layers = settings(self.config, agent, context.state.grants)
        if not await has(run):
            layers.append(Layer("its budget", {"agent": _share(context, self.config.agents[agent])}))
            return self._opener(layers, context.environment).start(task + BRIEF, role="subagent", id=run)
        state = state_of(await archive.store.read(run))
        budget = {key: getattr(state.config.agent, key) for key in LIMITS}
        if limit := context.state.config.agent.cost_limit:  # it may have been lowered since
            most = max(limit - context.state.spend.cost + item.spend.cost, NOTHING)
            budget["cost_limit"] = min(budget["cost_limit"] or most, most)
        layers.append(Layer("its budget", {"agent": budget}))
        # After a crash, the child may have used the answer already, and have another question.
        current = item.pause and state.question and state.question.seq == item.pause.about
        answer = (item.answer.allow, item.answer.text) if item.answer and current else None
        return self._opener(layers, context.environment).resume(run, answer=answer)

    async def _hold(self, context: Context, agent: str, task: str) -> State:
        """Runs the child until it rests. If the parent is interrupted, so is the child, which logs that."""

        def report(news: ev.Event | Delta, state: State) -> None:
            if isinstance(news, ev.ActionStarted) and (item := state.action(news.action)):
                context.emit(Delta("output", f"{agent}: {line(describe(item.action), 200)}\n"))

        config, opening = self.config, await self._opening(context, agent, task)
        opened: list[Run] = []
        over = anyio.Event()

        async def hold() -> None:
            with anyio.CancelScope(shield=True):
                async with opening as child, anyio.create_task_group() as group:
                    opened.append(child)
                    self._live[child] = agent
                    child.listen(report)
                    if self.config is not config:  # the parent's settings changed while it was opening
                        await self._pass_on(child, agent)
                    group.start_soon(rest, child)
                    await over.wait()
                    del self._live[child]
                    group.cancel_scope.cancel()

        async def rest(child: Run) -> None:
            await child.rest()
            over.set()

        try:
            async with anyio.create_task_group() as group:
                group.start_soon(hold)
                try:
                    await over.wait()
                finally:
                    over.set()
        except anyio.get_cancelled_exc_class():
            if not opened:
                raise
        return opened[0].state


def _share(context: Context, own: SubagentConfig) -> Tree:
    """The dollars that are left are split evenly among the parent and the subagents of its reply."""
    state, limits = context.state, context.state.config.agent
    siblings = [item for item in state.actions if item.action.tool == "delegate"]
    if state.children + sum(item.id <= context.item.id for item in siblings) > state.config.delegation.max_children:
        raise ToolError(f"This run has had its {state.config.delegation.max_children} subagents. Do the work yourself.")
    left = {
        "step_limit": limits.step_limit and limits.step_limit - state.step,
        "cost_limit": limits.cost_limit and (limits.cost_limit - state.spend.cost) / (len(siblings) + 1),
        "wall_time_limit_seconds": limits.wall_time_limit_seconds and limits.wall_time_limit_seconds - state.elapsed,
    }
    if any(getattr(limits, key) and left[key] <= 0 for key in LIMITS):
        raise ToolError("The run has reached a limit, so nothing is left for a subagent.")
    return {key: min(filter(None, (left[key], own.agent.get(key))), default=0) for key in LIMITS}
