"""The hooks port: runs the hooks of a call side by side, and gives their one answer."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import anyio
import msgspec
from msgspec.structs import replace

from runtime.adapters.environments.protocol import Environment
from runtime.adapters.hooks import answers, rulings
from runtime.adapters.hooks.answers import HookFailed, HookNotRun
from runtime.adapters.hooks.functions import Functions
from runtime.adapters.hooks.payloads import payload
from runtime.adapters.logs.files import FileStore
from runtime.adapters.secrets.keys import Secrets
from runtime.core.history import History
from runtime.core.hooks.matching import matching
from runtime.core.hooks.tools import ToolUse
from runtime.core.state import OpenAction, State
from runtime.core.text import clip
from runtime.engine.ports import Store
from runtime.schemas import events as ev
from runtime.schemas.actions import Action
from runtime.schemas.config import Config
from runtime.schemas.hooks import AFTER_WORK, GUARDS, Hook, HookAnswer

if TYPE_CHECKING:
    from runtime.adapters.hooks.places import Places
    from runtime.adapters.snapshots.port import WorkspaceSnapshots

DEFAULT_SECONDS = 600
BRIEF_SECONDS = {"Notification": 30, "SessionEnd": 5}
"""A process that is about to exit waits for these."""


class HookRunner:
    """The hooks port of one session. A bare agent's has neither `places` nor `snapshots`, and only functions."""

    def __init__(
        self,
        functions: Functions,
        environment: Callable[[Config], Environment],
        secrets: Secrets,
        places: "Places | None" = None,
        snapshots: "WorkspaceSnapshots | None" = None,
    ) -> None:
        self._functions, self._environment, self._secrets = functions, environment, secrets
        self._places, self._snapshots, self._config = places, snapshots, Config()
        self._session: dict[str, str] = {}

    def for_subagent(self, environment: Callable[[Config], Environment]) -> "HookRunner":
        """Returns the port of a subagent, which hooks take for a part of this session."""
        runner = HookRunner(self._functions, environment, self._secrets, self._places, self._snapshots)
        runner._session = self._session
        return runner

    def configure(self, config: Config, run: str, store: Store) -> None:
        """Takes the settings with their secrets, which the log's lack."""
        self._config = config
        if self._places:
            self._places.pin(config)
        if config.hooks and not self._session:
            transcript = str(store.path(run)) if isinstance(store, FileStore) else ""
            self._session = {"session_id": run, "transcript_path": transcript}

    def prelude(self, environment: Environment) -> str:
        """Returns the shell text that goes before each of the run's commands in that environment."""
        return self._places.prelude(environment) if self._places else ""

    async def run_hooks(self, call: ev.HooksCalled, state: State, history: History) -> HookAnswer:
        """Runs the hooks of a call, and merges their answers. A failure is in the answer, not raised."""
        from runtime.adapters.hooks import formatting

        state = replace(state, setup=replace(state.setup, config=replace(state.config, hooks=self._config.hooks)))
        jobs, item, environment = matching(state, call), state.action(call.action), self._environment(state.config)
        written = item.outcome.files if item and item.outcome and item.writes else {}
        results = [HookAnswer()] * len(jobs)

        async def work(place: int, hook: Hook, uses: Sequence[ToolUse | None]) -> None:
            each = [await self._answer(hook, call, use, state, history) for use in uses or [None]]
            results[place] = rulings.for_all_parts(each, item, state)

        before = await formatting.contents(environment, written)
        async with self._bracketed(call, item), anyio.create_task_group() as group:
            for place, job in enumerate(jobs):
                group.start_soon(work, place, *job)
        answer = rulings.worded(answers.merged(results), call, state)
        if not before:
            return answer
        after = await formatting.contents(environment, written)
        changed = await anyio.to_thread.run_sync(
            formatting.changes, written, before, after, state.setup, self._secrets.mask
        )
        context = "\n\n".join(filter(None, [changed.context, answer.context]))
        return replace(answer, context=context, files=changed.files)

    async def _answer(
        self, hook: Hook, call: ev.HooksCalled, use: ToolUse | None, state: State, history: History
    ) -> HookAnswer:
        """Runs one hook on one input."""
        event, given = call.event, msgspec.json.encode(self._session | payload(call, use, state, history)).decode()
        seconds = hook.timeout or BRIEF_SECONDS.get(event, DEFAULT_SECONDS)
        try:
            with anyio.move_on_after(seconds):
                if self._places and hook.type == "command":
                    answer = await self._command(self._places, hook, call, given, state)
                else:
                    answer = answers.from_value(event, await self._functions.call(hook, given))
                return rulings.about_use(answer, hook, use, state.setup.workspace) if use else answer
            raise HookFailed(f"took over {seconds:g} s, and was stopped.")
        except HookFailed as error:
            return _after_failure(hook, event, error)

    async def _command(
        self, places: "Places", hook: Hook, call: ev.HooksCalled, given: str, state: State
    ) -> HookAnswer:
        """Runs a command. It allows nothing if the model may have written it, nor a program's tool if a file set it."""
        environment, item = self._environment(state.config), state.action(call.action)
        answer = answers.from_exit(call.event, await places.run(hook, call.event, given, self._config, environment))
        tool = state.setup.tool(item.action.tool) if item else None
        powerless = places.confines(hook, call.event, environment) or (hook.origin and tool and tool.program)
        return replace(answer, decision="") if powerless and answer.decision == "allow" else answer

    @asynccontextmanager
    async def _bracketed(self, call: ev.HooksCalled, item: OpenAction | None) -> AsyncIterator[None]:
        """Counts what the hooks write as the run's own, if they follow a write or end its work."""
        follows_work = call.event in AFTER_WORK and (item is None or item.writes)
        if not (follows_work and self._snapshots and self._snapshots.enabled):
            yield
            return
        key, writer = (self, "hooks", call.seq), OpenAction(0, Action("hooks", {}))
        try:
            await self._snapshots.begin(key, writer, ())
            yield
        finally:
            await self._snapshots.end(key, writer, None)


def _after_failure(hook: Hook, event: str, error: HookFailed) -> HookAnswer:
    """Returns the answer that stands for a failure. A guard that never got to look lets nothing by unasked."""
    said = clip(f"The {event} hook `{clip(hook.command, 100)}` {error}", answers.MAX_NOTICE_CHARS)
    if event in GUARDS and hook.on_failure == "block":
        return HookAnswer("deny", said, notices=(said,))
    if isinstance(error, HookNotRun) and event in ("PreToolUse", "UserPromptSubmit"):
        return HookAnswer("ask" if event == "PreToolUse" else "deny", said)
    return HookAnswer(notices=(said,))
