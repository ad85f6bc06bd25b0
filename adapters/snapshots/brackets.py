"""Wraps the tools port, so that snapshots bracket every interval in which a run could write."""

from runtime.adapters.snapshots.port import WorkspaceSnapshots
from runtime.core.past import Past
from runtime.core.state import OpenAction, State
from runtime.engine.ports import Emit, Pause, Tools
from runtime.schemas import events as ev
from runtime.schemas.actions import Action, Facts, Outcome


class BracketedTools:
    """A tools port that reports each writing action and each job to the snapshots."""

    def __init__(self, tools: Tools, snapshots: WorkspaceSnapshots) -> None:
        self._tools, self._snapshots = tools, snapshots

    async def observe(self, action: Action, state: State) -> Facts:
        """Gathers the facts for an action's verdict."""
        return await self._tools.observe(action, state)

    async def perform(
        self, item: OpenAction, state: State, files: dict[str, str], past: Past, emit: Emit
    ) -> Outcome | Pause:
        """Carries out an action, between two snapshots if it may write."""
        if not (self._snapshots.enabled and self._may_write(item, state)):
            return await self._tools.perform(item, state, files, past, emit)
        key, result = (self, item.id), None
        try:
            await self._snapshots.begin(key, item, [*files, *_targets(item, state)])
            result = await self._tools.perform(item, state, files, past, emit)
        finally:
            await self._snapshots.end(key, item, result if isinstance(result, Outcome) else None)
        return result

    async def watch(self, job: int) -> ev.JobExited:
        """Waits for a background job's exit, and takes a snapshot of what it left."""
        exited = await self._tools.watch(job)
        await self._snapshots.end_job((self, job))
        return exited

    def _may_write(self, item: OpenAction, state: State) -> bool:
        """Returns whether an action writes by itself. A subagent brackets its own; waiting for a job is doing it."""
        action, tool = item.action, state.setup.tool(item.action.tool)
        if action.tool == "job" and action.arguments.get("action") == "wait":
            waited = (job for job in state.jobs if str(job) == str(action.arguments.get("id")))
            return any(self._snapshots.is_writing((self, job)) for job in waited)
        return item.writes and not (tool and tool.writes_with)


def _targets(item: OpenAction, state: State) -> list[str]:
    """Returns the real paths that a file tool is about to write, which it need not have read."""
    tool = state.setup.tool(item.action.tool)
    if not (tool and tool.kind == "write" and item.facts):
        return []
    return [real for reals in item.facts.paths.values() for real in reals]
