"""The one place that wires a run: its settings, log, models, tools and policies, and its workspace if it has one."""

import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, Self

import anyio
from msgspec.structs import replace

from runtime.adapters.logs.codec import sanitized
from runtime.adapters.logs.disk_full import RetryingLog
from runtime.adapters.mcp.servers import Servers
from runtime.adapters.models.router import Router, describe
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.tools.answer import answer_tool
from runtime.adapters.tools.tool import Tool
from runtime.adapters.tools.toolbox import Toolbox
from runtime.app.archive import Archive
from runtime.app.config.check import flattened
from runtime.app.config.layers import Layer
from runtime.app.config.load import Loaded, Spec, explicit, resolve
from runtime.app.policies import named_settings, policies_of, with_policy_names
from runtime.app.run import LocalClient, Run
from runtime.app.sessions.bare import NoWorkspace
from runtime.app.setups import changes, lost_tools, price_warnings, require_model, useless_rules, with_output_schema
from runtime.app.wiring import Wiring
from runtime.core import patch
from runtime.core.fold import Fold
from runtime.engine.loop import Engine
from runtime.engine.ports import Log, Models, Ports
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.actions import ANSWER_TOOL
from runtime.schemas.config import Setup

if TYPE_CHECKING:
    from runtime.app.sessions.workspace import Workspace
    from runtime.app.subagents.delegate import Opener


class Session:
    """The resources of one open run."""

    def __init__(self, wiring: Wiring, subagent: Callable[[list[Layer], Wiring], "Opener"]) -> None:
        self.archive, self._wiring, self._program = Archive(wiring.services), wiring, wiring.program
        self._secrets = wiring.parent.secrets if wiring.parent else Secrets(empty=True)  # `prepare` fills it
        self._notes: list[ev.Input] = []
        self._notices: list[str] = []
        self._servers = Servers(self._secrets, self._notices)
        self._stack, self._resources = AsyncExitStack(), AsyncExitStack()
        bare = self._program.bare
        self._workspace = NoWorkspace(self._program, self._secrets) if bare else self._new_workspace(subagent)
        self._router = Router(self._secrets, self.archive.blobs)
        self._toolbox = Toolbox(
            {}, self._workspace.environment, self.archive, self._secrets, wiring.services.facts, wiring.deps,
            self._workspace.hooks.prelude,
        )  # fmt: skip
        self._engine: Engine | None = None
        self._policy_errors: list[Exception] = []
        self._configuring = anyio.Lock(fast_acquire=True)

    async def __aenter__(self) -> Self:
        self.defer(self._router.close)
        await self._stack.enter_async_context(self._servers)
        return self

    async def __aexit__(self, *raised: Any) -> bool:
        if self._engine:
            self._engine.close()
        try:
            handled = bool(await self._stack.__aexit__(*raised))
        except BaseExceptionGroup as group:  # a task group wraps even a single error
            error: BaseException = group
            while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
                error = error.exceptions[0]
            raise error from error.__cause__
        finally:
            with anyio.CancelScope(shield=True):
                await self._resources.aclose()
        if self._policy_errors and raised[0] is None:  # only now, when the log holds what came of it
            raise self._policy_errors[0]
        return handled

    def defer(self, close: Callable[[], Awaitable[None]]) -> None:
        """Registers a clean-up, which is called once the engine has stopped, even if the run is cancelled."""
        self._resources.push_async_callback(close)

    def sanitize(self, event: ev.Event) -> ev.Event:
        """Returns the event as it may be stored, with this session's secrets masked."""
        return sanitized(event, self._secrets.mask)

    async def prepare(
        self, run: str, loaded: Loaded, given: Sequence[Layer], old: Setup | None = None, resumed: bool = False
    ) -> Setup:
        """Checks the settings, and makes the ports follow them. If it raises, the ports are as they were.

        `given` are those of the layers that the program or the user named.
        """
        program, parent = self._program, self._wiring.parent
        config = require_model(with_policy_names(loaded.config, program.policies))
        config = program.hooks.added_to(config)
        shape = self._program.shape_under(config, self._wiring.parent is not None)
        config = with_output_schema(config, shape)
        self._secrets.learn(config, workspace=not program.bare)
        policies = replace(policies_of(config, program.policies), report=self._on_policy_error)
        draft = Setup(
            config, models=describe(config, self._secrets), sources=loaded.sources(old.sources if old else {}),
            inventory=loaded.inventory, program=program.name or (old.program if old else ""),
            named=parent.named() if parent else named_settings(given, program.policies, old),
        )  # fmt: skip
        setup, tools = await self._workspace.equip(run, draft, old, resumed)
        if shape:
            if ANSWER_TOOL in tools:
                raise InputError(f"The tool {ANSWER_TOOL} takes the typed answer. Give yours another name.")
            tools[ANSWER_TOOL] = answer_tool(shape)
            setup = replace(setup, tools=(*setup.tools, tools[ANSWER_TOOL].spec))
        served: Sequence[Tool] = await self._servers.tools(config, setup, old)
        setup = replace(setup, tools=(*setup.tools, *(tool.spec for tool in served)))
        warnings = [] if parent else useless_rules(setup, old)

        # Nothing can fail from here on.
        self._config, self._setup, self._policies = config, setup, policies
        self._served = [*(parent.served if parent else ()), *served]
        self._router.configure(config)
        self._toolbox.configure(tools | {tool.spec.name: tool for tool in served})
        self._workspace.configure(config, setup, self._served)
        self._workspace.hooks.configure(config, run, self.archive.store)
        self._notices += loaded.notices + price_warnings(setup, old) + lost_tools(setup, old) + warnings
        if old and old.workspace != setup.workspace:
            self._notes.append(ev.Noted(f"The workspace is now {setup.workspace}, not {old.workspace}."))
        return setup

    async def serve(self, log: Log, run: Fold, *inputs: ev.Input, unpublished: Sequence[ev.Event] = ()) -> Run:
        """Starts the engine. It takes its first turn at the caller's next `await`."""
        self._notices += filter(None, [log.repaired])
        tools = self._workspace.around(await self._stack.enter_async_context(self._toolbox))
        retrying = RetryingLog(log, waits=lambda: run.state.attended and not engine.told_to_stop)
        models: Models = self._router
        for wrap in self._wiring.services.middleware:
            models = wrap(models)
        ports = Ports(
            retrying, models, tools, self._workspace.snapshots, self._workspace.hooks, _clock(), self.sanitize
        )
        engine = self._engine = Engine(run, ports, self._policies)
        self._workspace.attach(engine, self._config)
        engine.listeners.append(self._toolbox.follow)

        def post(*inputs: ev.Input) -> None:
            engine.policies = self._policies
            engine.post(*inputs[:1], *self._notes, *inputs[1:])
            self._notes.clear()

        async def configure(specs: Sequence[Spec]) -> None:
            async with self._configuring:  # each change is a patch over the last
                old, live, given = self._setup, Layer("log", flattened(patch.tree(self._config))), explicit(specs)
                new = await self.prepare(run.state.run, resolve([live, *given]), given, old)
                post(ev.ConfigChanged(changes(old, new)))
            await self._workspace.configured()

        def end_plan_mode() -> None:
            """Goes from plan to confirm mode at once. They share an environment and tools, so nothing is prepared."""
            change = {"config": {"agent": {"mode": "confirm"}}}
            self._config = replace(self._config, agent=replace(self._config.agent, mode="confirm"))
            self._setup = patch.patched(self._setup, change)
            self._workspace.configure(self._config, self._setup, self._served)
            post(ev.ConfigChanged(change))

        post(*inputs)
        (await self._stack.enter_async_context(anyio.create_task_group())).start_soon(engine.serve, unpublished)
        published = run.state.seq - len(unpublished)
        client = LocalClient(
            engine, self.archive, published, self._notices, configure, self._workspace.environment, self._secrets.mask
        )
        self._resources.callback(client.close)
        return Run(
            client, engine, self.archive, self._notices, self._servers.named, end_plan_mode, self._wiring.deps,
            self._program,
        )  # fmt: skip

    def _on_policy_error(self, error: Exception) -> None:
        """Keeps an error for the session's end. An attended run may stay open for long, so there it is logged too."""
        self._policy_errors.append(error)
        if self._engine and self._engine.run.state.attended:
            logging.getLogger("runtime.policies").error("A policy raised an error.", exc_info=error)

    def _new_workspace(self, subagent: Callable[[list[Layer], Wiring], "Opener"]) -> "Workspace":
        from runtime.app.sessions.workspace import Workspace

        return Workspace(
            self._wiring, self.archive, self._secrets, self._resources, self._notices, self._notes, subagent
        )


def _clock() -> Callable[[], float]:
    """Returns a clock of the time of day, which within a session never jumps."""
    offset = time.time() - time.monotonic()
    return lambda: round(offset + time.monotonic(), 3)
