"""The one place that wires a run: its settings, log, models, environment, tools and policies."""

import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from typing import Any, NamedTuple, Self

import anyio
from msgspec.structs import replace

from runtime.adapters.environments.pool import EnvironmentPool
from runtime.adapters.environments.protocol import Environment, Site
from runtime.adapters.logs.disk_full import PatientLog
from runtime.adapters.mcp.servers import Servers
from runtime.adapters.models.router import Router, describe
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.snapshots.port import WorkspaceSnapshots
from runtime.adapters.tools.tool import Tool
from runtime.adapters.tools.toolbox import Toolbox, gather
from runtime.app.archive import Archive
from runtime.app.config.check import flattened
from runtime.app.config.layers import Layer
from runtime.app.config.load import Loaded, Spec, explicit, settle
from runtime.app.instructions import Instructions, read_instructions
from runtime.app.policies import naming, policies_of
from runtime.app.run import Run
from runtime.app.setups import changes, for_the_log, require_model, unpriced
from runtime.app.subagents.delegate import Opener, Subagents, check_subagents
from runtime.core import patch
from runtime.core.fold import Fold
from runtime.core.policies import Policies
from runtime.engine.loop import Engine
from runtime.engine.ports import Log, Models, Ports
from runtime.schemas import events as ev
from runtime.schemas.config import Config, Setup


class Kit(NamedTuple):
    """What a program gives its runs, beside settings."""

    tools: Sequence[Tool | Callable[..., Any]]
    policies: Policies
    archive: Callable[[Callable[[bytes], bytes]], Archive]
    """It is given the function that masks secrets."""
    models: Callable[[Models], Models] = lambda models: models
    """It may put something between a run and its models, such as a budget that many runs share."""
    borrowed: Environment | None = None
    """A subagent works in its parent's environment."""
    entered: Callable[[Environment], Awaitable[None]] | None = None
    """It is given each environment once that is open, before anything runs there."""
    secrets: Secrets | None = None
    """A subagent masks all that its parent does."""


class Session:
    """The resources of one open run."""

    def __init__(self, kit: Kit, opener: Callable[[list[Layer], Kit], Opener]) -> None:
        self._kit, self._secrets = kit, kit.secrets or Secrets()
        self.archive = kit.archive(self._secrets.mask)
        self._subagents = Subagents(
            self.archive,
            lambda layers, place: opener(
                layers, kit._replace(tools=self._added, borrowed=place, secrets=self._secrets)
            ),
        )
        self._added: list[Tool | Callable[..., Any]] = []
        self._instructions: Instructions | None = None
        self._notes: list[ev.Input] = []
        self._notices: list[str] = []
        self._servers = Servers(self._secrets, self._notices)
        self._stack, self._resources = AsyncExitStack(), AsyncExitStack()
        self._places = EnvironmentPool(self._resources, kit.borrowed, kit.entered)
        self._router = Router(self._secrets, self.archive.blobs)
        self._toolbox = Toolbox(self._places.of, self.archive, self._secrets)
        self._engine: Engine | None = None
        self._configuring = anyio.Lock(fast_acquire=True)

    async def __aenter__(self) -> Self:
        self.defer(self._router.close)
        await self._stack.enter_async_context(self._servers)
        return self

    async def __aexit__(self, *raised: Any) -> bool:
        if self._engine:
            self._engine.close()
        try:
            return bool(await self._stack.__aexit__(*raised))
        except BaseExceptionGroup as group:  # a task group wraps even a single error
            error: BaseException = group
            while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
                error = error.exceptions[0]
            raise error from error.__cause__
        finally:
            with anyio.CancelScope(shield=True):
                await self._resources.aclose()

    def defer(self, close: Callable[[], Awaitable[None]]) -> None:
        """It is called once the engine has stopped, even if the run is cancelled."""
        self._resources.push_async_callback(close)

    async def prepare(self, run: str, loaded: Loaded, old: Setup | None = None, resumed: bool = False) -> Setup:
        """Checks the settings, and makes the ports follow them. If it raises, the ports are as they were."""
        config = require_model(naming(loaded.config, self._kit.policies))
        self._secrets.learn(config)
        models, policies = describe(config, self._secrets), policies_of(config, self._kit.policies)
        environment = await self._enter(run, config, resumed)
        if not environment.shares_files:
            config = replace(config, snapshots=replace(config.snapshots, enabled=False))

        tools, told = self._gather(config, environment)
        draft = Setup(config, tuple(tool.spec for tool in tools.values()), models, environment.workspace, {}, told)
        setup = for_the_log(draft, old, self._secrets.child_environ())
        served = await self._servers.tools(config, setup, old)
        setup = replace(setup, tools=(*setup.tools, *(tool.spec for tool in served)))

        # Nothing can fail from here on.
        self._config, self._setup, self._policies = config, setup, policies
        self._router.configure(config)
        self._toolbox.tools = tools | {tool.spec.name: tool for tool in served}
        self._added, self._subagents.config = [*self._kit.tools, *served], config
        self._notices += loaded.notices + unpriced(setup, old)
        if old and old.workspace != setup.workspace:
            self._notes.append(ev.Noted(f"The workspace is now {setup.workspace}, not {old.workspace}."))
        return setup

    async def serve(self, log: Log, run: Fold, *inputs: ev.Input, unheard: Sequence[ev.Event] = ()) -> Run:
        """Starts the engine. It takes its first turn at the caller's next `await`."""
        self._notices += filter(None, [log.repaired])
        snapshots = WorkspaceSnapshots(self.archive.home)
        self.defer(snapshots.close)
        tools = await self._stack.enter_async_context(self._toolbox)
        patient = PatientLog(log, waits=lambda: run.state.attended and not engine.told_to_stop)
        ports = Ports(patient, self._kit.models(self._router), tools, snapshots, _clock())
        engine = self._engine = Engine(run, ports, self._policies)

        def post(*inputs: ev.Input) -> None:
            engine.policies, notes, self._notes = self._policies, self._notes, []
            engine.post(*inputs[:1], *notes, *inputs[1:])

        async def configure(specs: Sequence[Spec]) -> None:
            async with self._configuring:  # each change is a patch over the last
                old, live = self._setup, Layer("log", flattened(patch.tree(self._config)))
                new = await self.prepare(run.state.run, settle([live, *explicit(specs)]), old)
                post(ev.ConfigChanged(changes(old, new)))
            await self._subagents.follow()

        post(*inputs)
        (await self._stack.enter_async_context(anyio.create_task_group())).start_soon(engine.serve, unheard)
        return Run(engine, self.archive, self._notices, configure, self._servers.named, self._places.of)

    def _gather(self, config: Config, environment: Environment) -> tuple[dict[str, Tool], str]:
        """All tools but those of MCP servers, and the instructions. Their files are read once."""
        if self._instructions is None:
            self._instructions = read_instructions(config.environment.cwd if environment.shares_files else None)
            self._notices += self._instructions.notices
        tools = gather(config, [*self._kit.tools, *self._instructions.tools, *self._subagents.tools(config)])
        check_subagents(config, list(tools.values()))
        return tools, self._instructions.text

    async def _enter(self, run: str, config: Config, resumed: bool) -> Environment:
        site = Site(run, config, self._secrets.child_environ(config.environment.forward_env), self.archive.home)
        if lost := await self._places.open(site, resumed):
            self._notes.append(ev.Noted(lost))
        return self._places.of(config)


def _clock() -> Callable[[], float]:
    """The time of day, which within a session never jumps."""
    offset = time.time() - time.monotonic()
    return lambda: round(offset + time.monotonic(), 3)
