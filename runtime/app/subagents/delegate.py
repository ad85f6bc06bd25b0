"""`delegate`: a subagent is an ordinary run, with a share of its parent's budget and never a looser policy.

The tool is resumable. It finds its child again by an id made from the action's, so a crash repeats nothing; and when
the child has a question, the child parks and the action pauses with it.
"""

import functools
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import Protocol

import anyio
from msgspec.structs import replace

from runtime.adapters import copies
from runtime.adapters.environments.protocol import Environment
from runtime.adapters.tasks import first
from runtime.adapters.tools.context import Context
from runtime.adapters.tools.tool import Tool, as_tool, tool
from runtime.adapters.tools.toolbox import gather
from runtime.app.archive import Archive, stamped
from runtime.app.client import Follower, RunClient
from runtime.app.config.agents import find_agents
from runtime.app.config.check import checked
from runtime.app.config.layers import Layer
from runtime.app.documents import Reader
from runtime.app.run import Run
from runtime.app.subagents.inheritance import answer_for, budget, result_of, same_prompt, settings
from runtime.core import patch
from runtime.core.fold import state_of
from runtime.core.reducer import reduce
from runtime.core.state import State, child_id
from runtime.engine.ports import Pause, Store
from runtime.errors import InputError, ToolError
from runtime.schemas import events as ev
from runtime.schemas.actions import Outcome
from runtime.schemas.config import Config
from runtime.schemas.messages import Delta
from runtime.schemas.updates import ActionItem, Update
from runtime.view.wording import describe, line


class Opener(Protocol):
    """An `Agent` with exactly the given settings, in a borrowed environment."""

    def start(self, task: str, *, role: ev.Role, id: str) -> AbstractAsyncContextManager[Run]:
        """Opens a new run of the task."""

    def resume(
        self, name: str, *, answer: tuple[bool, str] | None = None, question: int | None = None, by: str = ""
    ) -> AbstractAsyncContextManager[Run]:
        """Opens a stored run, with the answer to its question if there is one."""


def check_subagents(config: Config, tools: list[Tool]) -> None:
    """Raises `InputError` for invalid subagent settings now, and not when the model first delegates."""
    for name in config.agents if config.delegation.max_depth else ():
        own = checked(settings(config, name))
        try:
            gather(own, tools)
        except InputError as error:
            raise InputError(f"agents.{name}.tools cannot be used: {error}") from None


async def unreported_spend(store: Store, state: State) -> list[ev.SpendFound]:
    """Returns events for what a closed run's subagents spent before a crash. It counts even if they never resume."""
    found = []
    for item in state.actions:
        if item.stage == "running" and await store.has(run := child_id(state.run, item.id)):
            with suppress(InputError):  # resuming it will say what is wrong with its log
                child = state_of(await store.read(run))
                closing: list[ev.Event] = [*await unreported_spend(store, child), ev.RunResumed()]
                child = functools.reduce(reduce, stamped(closing, child.seq), child)
                found.append(ev.SpendFound(item.id, child.spend))
    return found


class Subagents:
    """Provides one run's `delegate` tool, and tracks the children that are running."""

    def __init__(self, archive: Archive, opener: Callable[[list[Layer], Environment], Opener]) -> None:
        self._config = Config()
        """The parent's settings, with their secrets."""
        self._archive, self._opener = archive, opener
        self._live: dict[RunClient, str] = {}
        self._slots: anyio.Semaphore | None = None

    def configure(self, config: Config) -> None:
        """Takes the parent's new settings, for the children that start from now on."""
        self._config = config

    def tools(self, config: Config) -> list[Tool]:
        """Returns the `delegate` tool with the agents listed in its description, or nothing if delegation is off."""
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
        """Passes the parent's new mode and rules on to the children that are running."""
        for child, name in tuple(self._live.items()):
            try:
                await self._push_policy(child, name)
            except InputError:
                if child in self._live:  # if not, it has ended meanwhile
                    raise

    async def _push_policy(self, child: RunClient, name: str) -> None:
        read_only = child.state.config.policy.read_only
        fixed = settings(self._config, name, (), read_only)[-1].values if name in self._config.agents else {}
        await child.configure({"policy": patch.tree(self._config.policy)}, fixed, same_prompt(child.state))

    @tool("read", resumable=True)
    async def delegate(self, context: Context, agent: str, task: str) -> Outcome | Pause:
        """Hand a task to a subagent, and get its answer. It sees nothing of this conversation, so say all it needs.

        Read-only subagents called in one reply work at the same time. The agents are:
        """
        if agent not in self._config.agents:
            raise ToolError(f"There is no agent {agent!r}. The agents are: {', '.join(self._config.agents)}.")
        self._slots = self._slots or anyio.Semaphore(self._config.delegation.max_parallel)
        async with self._slots:
            return result_of(await self._run_child(context, agent, task), agent)

    async def _opening(self, context: Context, agent: str, task: str) -> AbstractAsyncContextManager[Run]:
        item, archive = context.item, self._archive
        run, has = child_id(context.state.run, item.id), archive.store.has
        if item.pause and not await has(run) and await has(item.pause.child):  # a fork leaves its parent's child alone
            await archive.fork(await archive.store.read(item.pause.child), id=run, role="subagent")
        child = state_of(await archive.store.read(run)) if await has(run) else None
        read_only = context.state.config.agent.mode == "plan" or bool(child and child.config.policy.read_only)
        layers = settings(self._config, agent, context.state.grants, read_only, "" if child else self._prompt(agent))
        if child:
            layers.append(Layer(f"agents.{agent}", same_prompt(child)))
        layers.append(budget(context.state, item, child))
        opener = self._opener(layers, context.environment)
        if child is None:
            return opener.start(task, role="subagent", id=run)
        if child.question and (answer := answer_for(item, child)):
            return opener.resume(run, answer=(answer.allow, answer.text), question=child.question.seq, by=answer.by)
        return opener.resume(run)

    def _prompt(self, agent: str) -> str:
        own, config = self._config.agents[agent], self._config
        if own.prompt or not own.from_file:
            return ""
        if file := find_agents(Reader(copies.checkout_of(config.environment.cwd), config.policy)).get(agent):
            return file.document.body
        raise ToolError(f"The agent {agent} cannot start: its file is gone, or may no longer be read.")

    async def _run_child(self, context: Context, agent: str, task: str) -> State:
        """Runs the child until it stops or waits. If the parent is interrupted, so is the child, which logs that."""

        async def report(update: Update) -> None:
            if type(update) is ActionItem and update.stage == "started":
                context.emit(Delta("output", f"{agent}: {line(describe(update.action), 200)}\n"))

        config, opening = self._config, await self._opening(context, agent, task)
        opened: list[RunClient] = []
        finished = anyio.Event()

        async def drive() -> None:
            with anyio.CancelScope(shield=True):
                async with Follower(report) as follower, opening as run:
                    opened.append(child := run.client)
                    follower.follow(child, child.state.seq)
                    self._live[child] = agent
                    if self._config is not config:  # the parent's settings changed while it was opening
                        await self._push_policy(child, agent)
                    await first(child.rest, finished.wait)
                    del self._live[child]
                    finished.set()

        try:
            async with anyio.create_task_group() as group:
                group.start_soon(drive)
                try:
                    await finished.wait()
                finally:
                    finished.set()
        except anyio.get_cancelled_exc_class():
            if not opened:
                raise
        return opened[0].state
