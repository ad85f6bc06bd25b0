"""Runs a replay's tools for real: the user's own on the given dependencies, the shell's in a scratch copy."""

import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path
from typing import Any

import anyio
import msgspec
from msgspec.structs import replace

from runtime.adapters.environments.local import Local
from runtime.adapters.environments.protocol import Environment, Site
from runtime.adapters.hooks.runner import HookRunner
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.snapshots.replica import Replica
from runtime.adapters.snapshots.restore import Attributes, obstacles, restore
from runtime.adapters.snapshots.snapshot import Snapshot, logged
from runtime.adapters.snapshots.snapshotter import Snapshotter
from runtime.adapters.snapshots.store import Change, GitStore, SnapshotMissing
from runtime.adapters.tools.toolbox import Toolbox
from runtime.app.archive import Archive, Recording, new_id
from runtime.app.replay.behaviour import ANSWERLESS
from runtime.app.replay.today import ResolvedAgent
from runtime.app.services import Services
from runtime.app.sessions.bare import NoEnvironment
from runtime.app.travel.scratch import scratch
from runtime.app.travel.timeline import Span, spans
from runtime.core.history import History
from runtime.core.hooks.matching import matching
from runtime.core.reducer import begin, reduce
from runtime.core.replies.calls import decoded
from runtime.core.state import State
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.actions import ANSWER_TOOL, Action
from runtime.schemas.config import Config, Setup
from runtime.schemas.hooks import HookAnswer
from runtime.schemas.messages import Call, Reply

CONFINED = "bash", "job", "read_file", "write_file", "edit_file", "apply_patch", "update_plan", "grep", "glob"
"""These act only through the environment. Any other built-in tool could reach past the copy."""
PLACES = "command", "cmd", "cwd", "workdir", "path", "file_path"


class NoStartingFiles(InputError):
    """A recording's starting files are not to be had."""


async def starting_files(archive: Archive, recording: Recording, config: Config, folder: str = "") -> Snapshot:
    """Returns the files that a recorded run began with, or those of a `folder` that stands in for them."""
    first = spans(recording.events)[0]
    if folder:
        return await _temporary_snapshot(archive.snapshots(), folder, config)
    if first.after and first.after.remote:
        raise NoStartingFiles("This run's files were inside its image, so a copy of them alone cannot repeat it.")
    try:
        if first.after is None or first.writes:
            raise SnapshotMissing
        await archive.snapshots().changes([(first.after.tree, first.after.tree)])
    except SnapshotMissing:
        raise NoStartingFiles("No snapshot here holds this run's starting files.") from None
    return first.after


class FileSync:
    """Brings into the copy the changes that no repeated action makes, such as the user's between two turns."""

    def __init__(self, replica: Replica, first: Snapshot | None, events: Sequence[ev.Event]) -> None:
        self._replica, self._span, self._spans = replica, Span(first), _spans_by_action(events)
        self._expected = first
        """What the copy holds if all has gone as recorded. None if that is not known."""
        self.incomplete = False
        """A writing action of this span was not repeated."""

    async def reach(self, action: int) -> None:
        """Brings the copy to the start of the span of a recorded action, unless it has been there."""
        span = self._spans.pop(action, self._span)
        if span is not self._span:
            await self._finish()
            await self._bring(span.before)
            self._span, self.incomplete = span, False

    async def differences(self, config: Config) -> dict[str, bytes] | None:
        """Returns a patch for each file that ends otherwise than it was recorded, or None if no snapshot says.

        Files known to match are deleted first, so that only the rest is read.
        """
        await self._finish()
        if (expected := self._expected) is None:
            return None
        store, folder = self._replica.store, self._replica.folder
        wanted = await store.files(expected.tree)
        for path in self._replica.untouched(expected, wanted):
            if os.path.basename(path) != ".gitignore":
                os.unlink(f"{folder}/{path}")
                del wanted[path]
        found = await store.files((await _temporary_snapshot(store, str(folder), config, wanted)).tree)
        paths = sorted(wanted.keys() | {path for path in found if not expected.why_skipped(path)})
        changes = {path: Change(wanted.get(path), found.get(path)) for path in paths}
        return {logged(path): await store.patch({path: each}) for path, each in changes.items() if each[0] != each[1]}

    async def _finish(self) -> None:
        if self.incomplete:
            await self._bring(self._span.after)
        elif self._span.writes and self._expected:
            self._expected = self._span.after

    async def _bring(self, wanted: Snapshot | None) -> None:
        held, self._expected = self._expected, self._expected and wanted
        store, folder = self._replica.store, self._replica.folder
        if held and wanted and held.tree != wanted.tree:
            [changes] = await store.changes([(held.tree, wanted.tree)])
            for path in obstacles(folder, changes):
                del changes[path]
            await restore(store, folder, changes, Attributes(wanted.modes))


class LiveTools(Toolbox):
    """The tools port of a replay. Nothing that it stores outlives it."""

    def __init__(
        self, agent: ResolvedAgent, environment: Environment, home: Path, deps: object, files: FileSync | None
    ) -> None:
        self.secrets = Secrets(agent.config if files else None)
        archive = Archive(Services(home=home))
        super().__init__(agent.tools, lambda _: environment, archive, self.secrets, deps=deps)
        self._workspace, self._real, self.files = environment.workspace, agent.config.environment.cwd, files
        self._functions, self._store, self.skill_result = agent.hooks, archive.store, agent.skill_result

    def can_run(self, call: ev.HooksCalled, state: State) -> bool:
        """Whether all the hooks of a call are functions of today's program."""
        return bool(self._functions) and all(hook.type == "function" for hook, _ in matching(state, call))

    async def run_hooks(self, call: ev.HooksCalled, state: State, history: History) -> HookAnswer:
        """Runs those hooks of a call that are functions of today's program. No hook's command runs."""
        if not self._functions or call.event in ANSWERLESS:  # those only notify somebody
            return HookAnswer()
        runner = HookRunner(self._functions, self._environment, self.secrets)
        runner.configure(self._functions.added_to(replace(state.config, hooks={})), state.run, self._store)
        return await runner.run_hooks(call, state, history)

    def placed(self, setup: Setup) -> Setup:
        """Returns a setup with the copy for its workspace."""
        if not self.files:
            return setup
        environment = replace(setup.config.environment, cwd=self._workspace)
        return replace(setup, config=replace(setup.config, environment=environment), workspace=self._workspace)

    def relocated(self, reply: Reply, recorded: Setup) -> Reply:
        """Returns a recorded reply whose commands and paths lead into the copy, wherever its workspace was."""
        if not self.files:
            return reply

        def moved(call: Call) -> Call:
            given = decoded(call)[0]
            now = given | {key: _moved(given[key], recorded, self._real) for key in PLACES if key in given}
            return call if now == given else replace(call, arguments=msgspec.json.encode(now).decode())

        if recorded.config.model.dialect == "text":
            return replace(reply, text=_moved(reply.text, recorded, self._real))
        return replace(reply, calls=tuple(map(moved, reply.calls)))

    def obstacle(self, action: Action) -> str:
        """Returns why an action cannot be run here, or nothing if it can."""
        tool = self._tools.get(action.tool)
        if tool and (tool.spec.external or action.tool == ANSWER_TOOL):
            return ""
        if not (tool and action.tool in CONFINED) or action.arguments.get("outside"):
            return "It acts outside the copy."
        return "" if self.files else "There is no copy of the run's files."


def require_deps(agent: ResolvedAgent, deps: object) -> None:
    """Raises `InputError` if a tool needs dependencies, and there are none."""
    if deps is None and (needy := [name for name, tool in agent.tools.items() if tool.needs_deps]):
        raise InputError(f"The tool {needy[0]} needs dependencies. Give them with deps=, or in a runtime_deps fixture.")


@asynccontextmanager
async def without_files(agent: ResolvedAgent, deps: object) -> AsyncIterator[LiveTools]:
    """Yields the user's own tools, with an empty folder for their environment."""
    folder = Path(tempfile.gettempdir()).resolve() / f"runtime-scratch-{new_id()}"
    environment: Environment = NoEnvironment()
    try:
        if not agent.setup.bare:  # a bare agent's folder is made only if an output is too long for its log
            folder.mkdir(mode=0o700)
            config = Config(environment=replace(Config().environment, cwd=str(folder)))
            environment = Local(Site("scratch", config, Secrets().child_environ(), folder / ".home"))
            await environment.open(False)
        async with LiveTools(agent, environment, folder / ".home", deps, None) as tools:
            yield tools
    finally:
        with anyio.CancelScope(shield=True):
            await environment.close()
        shutil.rmtree(folder, ignore_errors=True)


@asynccontextmanager
async def live_tools(
    archive: Archive, recording: Recording, agent: ResolvedAgent, deps: object, folder: str = ""
) -> AsyncIterator[LiveTools]:
    """Yields the tools for a recording, in a scratch copy of its starting files or of `folder`."""
    require_deps(agent, deps)
    started = [(action, state.setup) for _, action, state in _started(recording.events)]
    async with AsyncExitStack() as stack:
        try:
            first = await starting_files(archive, recording, agent.config, folder)
        except NoStartingFiles:
            if not agent.setup.bare and any(action.tool in CONFINED for action, _ in started):
                raise
            first = None
        if first is None:
            yield await stack.enter_async_context(without_files(agent, deps))
            return
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="runtime-scratch-"))).resolve()
        if not os.path.isdir(agent.config.environment.cwd):  # it was recorded on another machine
            (empty := home / "workspace").mkdir()
            agent = agent._replace(
                config=replace(agent.config, environment=replace(agent.config.environment, cwd=str(empty)))
            )
        replica = stack.enter_context(closing(Replica(archive.snapshots(), agent.config.environment.cwd)))
        commands = [
            str(_moved(value, setup, agent.config.environment.cwd) if key in PLACES else value)
            for action, setup in started
            for key, value in action.arguments.items()
        ]
        copy = await stack.enter_async_context(scratch(replica, first, agent.config, commands))
        files = FileSync(replica, None if folder else first, recording.events)
        yield await stack.enter_async_context(LiveTools(agent, copy.environment, home / "home", deps, files))


def _moved(value: Any, recorded: Setup, workspace: str) -> Any:
    """Returns a text with the recorded workspace's path replaced."""
    old = recorded.workspace.rstrip("/")
    if not isinstance(value, str) or old in ("", workspace):
        return value
    return re.sub(rf"(?<![\w./-]){re.escape(old)}(?![\w.-])", lambda _: workspace, value)


def _started(events: Sequence[ev.Event]) -> Iterator[tuple[ev.ActionStarted, Action, State]]:
    state = begin(events[0])
    for event in events[1:]:
        state = reduce(state, event)
        if isinstance(event, ev.ActionStarted) and (item := state.action(event.action)):
            yield event, item.action, state


def _spans_by_action(events: Sequence[ev.Event]) -> dict[int, Span]:
    """Returns the span in which each action started."""
    every, brackets = spans(events), dict[int, Span]()
    for span in every:  # a job's exit or a subagent's steps split an action's bracket
        for write in span.writes:
            earlier = brackets.get(write.seq)
            brackets[write.seq] = Span(earlier.before, span.after, writes=span.writes) if earlier else span
    at, found = 0, {}
    for event, _, state in _started(events):
        while every[at].after and every[at].end < event.seq:
            at += 1
        # A snapshot that is due shows files that are already there.
        span = every[at + 1] if state.snapshot_due and every[at].after else every[at]
        found[event.action] = brackets.get(event.seq, span)
    return found


async def _temporary_snapshot(store: GitStore, folder: str, config: Config, also: Collection[str] = ()) -> Snapshot:
    """Takes a snapshot that no run keeps, so the next `rm` frees it."""
    owner = f"scratch-{new_id()}"
    try:
        with closing(Snapshotter(store, os.path.realpath(folder), shared=False)) as snapshotter:
            return await snapshotter.take(owner, config.snapshots, also)
    finally:
        store.release(owner)
