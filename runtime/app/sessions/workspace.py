"""The coding agent's part of a session: its environment, built-in tools, instructions, subagents and snapshots."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, nullcontext

from msgspec.structs import replace

from runtime.adapters.environments.pool import EnvironmentPool
from runtime.adapters.environments.protocol import Environment, Site
from runtime.adapters.facts.surroundings import surveying
from runtime.adapters.hooks.places import Places
from runtime.adapters.hooks.runner import HookRunner
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.snapshots.brackets import BracketedTools
from runtime.adapters.snapshots.port import WorkspaceSnapshots
from runtime.adapters.tools.tool import Tool
from runtime.adapters.tools.toolbox import gather
from runtime.app.archive import Archive
from runtime.app.config.layers import Layer
from runtime.app.project import Instructions, read_instructions
from runtime.app.project.subfolders import Subfolders
from runtime.app.setups import loggable_setup
from runtime.app.subagents.delegate import Opener, Subagents, check_subagents
from runtime.app.wiring import Parent, Wiring
from runtime.engine.loop import Engine
from runtime.engine.ports import Tools
from runtime.schemas import events as ev
from runtime.schemas.config import Config, Setup, Surroundings

FORKED_INSIDE = (
    "This run was forked into a new container. The workspace's files are as they were at this point. Its .git, ignored"
    " files and all outside it, such as installed packages, are as the image has them."
)


class Workspace:
    """The resources with which one session works on files."""

    def __init__(
        self,
        wiring: Wiring,
        archive: Archive,
        secrets: Secrets,
        closing: AsyncExitStack,
        notices: list[str],
        notes: list[ev.Input],
        subagent: Callable[[list[Layer], Wiring], Opener],
    ) -> None:
        """What the user should know is added to `notices`, and what the model should to `notes`."""
        self._wiring, self._archive, self._secrets, self._closing = wiring, archive, secrets, closing
        self._notices, self._notes, self._subagent = notices, notes, subagent
        parent = wiring.parent
        borrowed = parent.environment if parent else None
        self._environments = EnvironmentPool(closing, borrowed, wiring.services.environment_hooks)
        self.snapshots = WorkspaceSnapshots(archive.home, archive.store, self.environment)
        self._recorder = parent.snapshots if parent else self.snapshots
        """A subagent's writes are bracketed in the log of the run that it works for."""
        if parent:
            self.hooks = parent.hooks.for_subagent(self.environment)
        else:
            closing.push_async_callback((places := Places(secrets)).close)
            self.hooks = HookRunner(wiring.program.hooks, self.environment, secrets, places, self.snapshots)
        self._subagents = Subagents(archive, self._open_subagent)
        self._instructions: Instructions | None = None
        self._engine: Engine | None = None

    def environment(self, config: Config) -> Environment:
        """Returns the open environment for these settings."""
        return self._environments.of(config)

    async def equip(self, run: str, draft: Setup, old: Setup | None, resumed: bool) -> tuple[Setup, dict[str, Tool]]:
        """Opens the environment, and returns the setup to log with all tools but those of MCP servers."""
        config = draft.config
        environment = await self._enter(run, config, resumed)
        with self._surveying(config, environment, old) as surroundings:
            tools, told = self._gather(config, environment, self._expects_sandbox(config, old))
            specs = tuple(tool.spec for tool in tools.values())
            draft = replace(draft, tools=specs, workspace=environment.workspace, instructions=told.text)
            draft = replace(draft, inventory=(*draft.inventory, *told.inventory))
            setup = loggable_setup(draft, old, self._secrets.child_environ())
            return replace(setup, surroundings=await surroundings()), tools

    def configure(self, config: Config, setup: Setup, served: Sequence[Tool]) -> None:
        """Takes the settings that now hold, and the tools of the MCP servers, for the subagents."""
        self._setup, self._served = setup, served
        self._subagents.configure(config)

    async def configured(self) -> None:
        """Passes a change of settings on to the subagents that are running."""
        await self._subagents.follow()

    def around(self, tools: Tools) -> Tools:
        """Returns the tools port, with snapshots around each write."""
        return BracketedTools(tools, self._recorder)

    def attach(self, engine: Engine, config: Config) -> None:
        """Takes the engine, before its first turn."""
        self._engine = engine
        self._closing.push_async_callback(self.snapshots.close)
        self._notices += self.snapshots.attach(engine, config)
        if self.environment(config).shares_files:
            engine.listeners.append(Subfolders(engine))

    def _open_subagent(self, layers: list[Layer], environment: Environment) -> Opener:
        parent = Parent(environment, self._secrets, self._recorder, self.hooks, self._served, self._named_for_subagents)
        return self._subagent(layers, self._wiring._replace(parent=parent))

    def _named_for_subagents(self) -> tuple[str, ...]:
        """A subagent gets its parent's "always" answers as a setting, which holds unless a file has added to it."""
        named = self._setup.named
        return named if self._setup.config.policy.grants else (*named, "policy.grants")

    def _gather(
        self, config: Config, environment: Environment, for_sandbox: bool
    ) -> tuple[dict[str, Tool], Instructions]:
        """Returns all tools but those of MCP servers, and the instructions. Their files are read once."""
        if self._instructions is None:
            workspace = config.environment.cwd if environment.shares_files else None
            self._instructions = read_instructions(workspace, config.policy)
            self._notices += self._instructions.notices
        inherited = self._wiring.parent.served if self._wiring.parent else ()
        own = [*self._wiring.program.tools, *inherited, *self._instructions.tools, *self._subagents.tools(config)]
        tools = gather(config, own, for_sandbox)
        check_subagents(config, list(tools.values()))
        return tools, self._instructions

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
        site = Site(run, config, self._secrets.child_environ(config.environment.forward_env), self._archive.home)
        lost, environment = await self._environments.open(site, resumed), self._environments.of(config)
        if resumed and not (environment.shares_files or self._wiring.parent):
            from runtime.app.travel.containers import fill_fork

            if await fill_fork(self._archive, run, environment, config):
                lost = FORKED_INSIDE
        if lost:
            self._notes.append(ev.Noted(lost))
        return environment
