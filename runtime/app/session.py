"""The one place that wires a run: its settings, log, models, environment, tools and policies."""

import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, nullcontext
from typing import Any, NamedTuple, Self

import anyio
from msgspec.structs import replace

from runtime.adapters.environments.pool import EnvironmentPool
from runtime.adapters.environments.protocol import Environment, Site
from runtime.adapters.facts.surroundings import surveying
from runtime.adapters.logs.codec import sanitized
from runtime.adapters.logs.disk_full import RetryingLog
from runtime.adapters.mcp.servers import Servers
from runtime.adapters.models.router import Router, describe
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.snapshots.brackets import BracketedTools
from runtime.adapters.snapshots.port import WorkspaceSnapshots
from runtime.adapters.tools.tool import Tool
from runtime.adapters.tools.toolbox import Toolbox, gather
from runtime.app.archive import Archive
from runtime.app.config.check import flattened
from runtime.app.config.layers import Layer
from runtime.app.config.load import Loaded, Spec, explicit, resolve
from runtime.app.instructions import Instructions, read_instructions
from runtime.app.policies import policies_of, with_policy_names
from runtime.app.run import LocalClient, Run
from runtime.app.services import Services
from runtime.app.setups import changes, loggable_setup, price_warnings, require_model
from runtime.app.subagents.delegate import Opener, Subagents, check_subagents
from runtime.core import patch
from runtime.core.fold import Fold
from runtime.core.policies import Policies
from runtime.engine.loop import Engine
from runtime.engine.ports import Log, Models, Ports
from runtime.schemas import events as ev
from runtime.schemas.config import Config, Setup, Surroundings

FORKED_INSIDE = (
    "This run was forked into a new container. The workspace's files are as they were at this point. Its .git, ignored"
    " files and all outside it, such as installed packages, are as the image has them."
)


class Parent(NamedTuple):
    """What a subagent shares with the run that it works for."""

    environment: Environment
    secrets: Secrets
    snapshots: WorkspaceSnapshots


class Wiring(NamedTuple):
    """All that a program gives its runs, beside settings."""

    services: Services
    tools: Sequence[Tool | Callable[..., Any]]
    policies: Policies
    parent: Parent | None = None


class Session:
    """The resources of one open run."""

    def __init__(self, wiring: Wiring, subagent: Callable[[list[Layer], Wiring], Opener]) -> None:
        services, parent = wiring.services, wiring.parent
        self.archive = Archive(services)
        self._wiring, self._subagent = wiring, subagent
        self._secrets = parent.secrets if parent else Secrets()
        self._subagents = Subagents(self.archive, self._open_subagent)
        self._served: Sequence[Tool] = ()
        self._instructions: Instructions | None = None
        self._notes: list[ev.Input] = []
        self._notices: list[str] = []
        self._servers = Servers(self._secrets, self._notices)
        self._stack, self._resources = AsyncExitStack(), AsyncExitStack()
        borrowed = parent.environment if parent else None
        self._environments = EnvironmentPool(self._resources, borrowed, services.environment_hooks)
        self._router = Router(self._secrets, self.archive.blobs)
        self._toolbox = Toolbox({}, self._environments.of, self.archive, self._secrets, services.facts)
        self._snapshots = WorkspaceSnapshots(self.archive.home, self.archive.store, self._environments.of)
        self._recorder = parent.snapshots if parent else self._snapshots
        """A subagent's writes are bracketed in the log of the run that it works for."""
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
        """Registers a clean-up, which is called once the engine has stopped, even if the run is cancelled."""
        self._resources.push_async_callback(close)

    def sanitize(self, event: ev.Event) -> ev.Event:
        """Returns the event as it may be stored, with this session's secrets masked."""
        return sanitized(event, self._secrets.mask)

    async def prepare(self, run: str, loaded: Loaded, old: Setup | None = None, resumed: bool = False) -> Setup:
        """Checks the settings, and makes the ports follow them. If it raises, the ports are as they were."""
        config = require_model(with_policy_names(loaded.config, self._wiring.policies))
        self._secrets.learn(config)
        models, policies = describe(config, self._secrets), policies_of(config, self._wiring.policies)
        environment = await self._enter(run, config, resumed)

        with self._surveying(config, environment, old) as surroundings:
            tools, told = self._gather(config, environment, self._expects_sandbox(config, old))
            draft = Setup(config, tuple(tool.spec for tool in tools.values()), models, environment.workspace, {}, told)
            draft = replace(draft, sources=loaded.sources(old.sources if old else {}), inventory=loaded.inventory)
            setup = loggable_setup(draft, old, self._secrets.child_environ())
            setup = replace(setup, surroundings=await surroundings())
        served = await self._servers.tools(config, setup, old)
        setup = replace(setup, tools=(*setup.tools, *(tool.spec for tool in served)))

        # Nothing can fail from here on.
        self._config, self._setup, self._policies, self._served = config, setup, policies, served
        self._router.configure(config)
        self._toolbox.configure(tools | {tool.spec.name: tool for tool in served})
        self._subagents.configure(config)
        self._notices += loaded.notices + price_warnings(setup, old)
        if old and old.workspace != setup.workspace:
            self._notes.append(ev.Noted(f"The workspace is now {setup.workspace}, not {old.workspace}."))
        return setup

    async def serve(self, log: Log, run: Fold, *inputs: ev.Input, unpublished: Sequence[ev.Event] = ()) -> Run:
        """Starts the engine. It takes its first turn at the caller's next `await`."""
        self._notices += filter(None, [log.repaired])
        self.defer(self._snapshots.close)
        tools = BracketedTools(await self._stack.enter_async_context(self._toolbox), self._recorder)
        retrying = RetryingLog(log, waits=lambda: run.state.attended and not engine.told_to_stop)
        models: Models = self._router
        for wrap in self._wiring.services.middleware:
            models = wrap(models)
        ports = Ports(retrying, models, tools, self._snapshots, _clock(), self.sanitize)
        engine = self._engine = Engine(run, ports, self._policies)
        self._notices += self._snapshots.attach(engine, self._config)
        engine.listeners.append(self._toolbox.follow)

        def post(*inputs: ev.Input) -> None:
            engine.policies, notes, self._notes = self._policies, self._notes, []
            engine.post(*inputs[:1], *notes, *inputs[1:])

        async def configure(specs: Sequence[Spec]) -> None:
            async with self._configuring:  # each change is a patch over the last
                old, live = self._setup, Layer("log", flattened(patch.tree(self._config)))
                new = await self.prepare(run.state.run, resolve([live, *explicit(specs)]), old)
                post(ev.ConfigChanged(changes(old, new)))
            await self._subagents.follow()

        def end_plan_mode() -> None:
            """Goes from plan to confirm mode at once. They share an environment and tools, so nothing is prepared."""
            change = {"config": {"agent": {"mode": "confirm"}}}
            self._config = replace(self._config, agent=replace(self._config.agent, mode="confirm"))
            self._setup = patch.patched(self._setup, change)
            self._subagents.configure(self._config)
            post(ev.ConfigChanged(change))

        post(*inputs)
        (await self._stack.enter_async_context(anyio.create_task_group())).start_soon(engine.serve, unpublished)
        published = run.state.seq - len(unpublished)
        client = LocalClient(
            engine, self.archive, published, self._notices, configure, self._environments.of, self._secrets.mask
        )
        self._resources.callback(client.close)
        return Run(client, engine, self.archive, self._notices, self._servers.named, end_plan_mode)

    def _open_subagent(self, layers: list[Layer], environment: Environment) -> Opener:
        tools = [*self._wiring.tools, *self._served]
        parent = Parent(environment, self._secrets, self._recorder)
        return self._subagent(layers, self._wiring._replace(tools=tools, parent=parent))

    def _gather(self, config: Config, environment: Environment, for_sandbox: bool) -> tuple[dict[str, Tool], str]:
        """Returns all tools but those of MCP servers, and the instructions. Their files are read once."""
        if self._instructions is None:
            workspace = config.environment.cwd if environment.shares_files else None
            self._instructions = read_instructions(workspace, config.policy)
            self._notices += self._instructions.notices
        own = [*self._wiring.tools, *self._instructions.tools, *self._subagents.tools(config)]
        tools = gather(config, own, for_sandbox)
        check_subagents(config, list(tools.values()))
        return tools, self._instructions.text

    def _expects_sandbox(self, config: Config, old: Setup | None) -> bool:
        """Whether `bash` keeps the sandbox's arguments: it had them, or the run starts with a plan."""
        if config.environment.environment_class != "local":
            return False
        if old and (bash := old.tool("bash")) and "outside" in bash.parameters.get("properties", ()):
            return True
        unsent = old is None or (self._engine is not None and self._engine.run.history.opening_mode is None)
        return unsent and config.agent.mode == "plan"

    def _surveying(
        self, config: Config, environment: Environment, old: Setup | None
    ) -> AbstractContextManager[Callable[[], Awaitable[Surroundings]]]:
        """Begins the look at the workspace. A run keeps what it first found, so its prompt stays the same."""

        async def known() -> Surroundings:
            return old.surroundings if old else Surroundings()

        if old or "surroundings" not in config.agent.system_template + config.agent.instance_template:
            return nullcontext(known)
        on_host = environment.shares_files and not self._wiring.parent
        return surveying(environment, config, self._secrets.child_environ() if on_host else None)

    async def _enter(self, run: str, config: Config, resumed: bool) -> Environment:
        site = Site(run, config, self._secrets.child_environ(config.environment.forward_env), self.archive.home)
        lost, environment = await self._environments.open(site, resumed), self._environments.of(config)
        if resumed and not (environment.shares_files or self._wiring.parent):
            from runtime.app.travel.inside import fill_fork

            if await fill_fork(self.archive, run, environment, config):
                lost = FORKED_INSIDE
        if lost:
            self._notes.append(ev.Noted(lost))
        return environment


def _clock() -> Callable[[], float]:
    """Returns a clock of the time of day, which within a session never jumps."""
    offset = time.time() - time.monotonic()
    return lambda: round(offset + time.monotonic(), 3)
