"""The one place that wires a run: its settings, log, models, environment, tools and policies."""

import os
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from typing import Any, NamedTuple, Self

import anyio
import msgspec
from msgspec.structs import replace

from runtime.adapters import instructions, subagents
from runtime.adapters.concealing import concealed
from runtime.adapters.config.check import flattened
from runtime.adapters.config.layers import Layer
from runtime.adapters.config.load import Loaded, Spec, explicit, settle
from runtime.adapters.environments.protocol import Environment, Site, environment_class
from runtime.adapters.logs.archive import Archive
from runtime.adapters.logs.patience import PatientLog
from runtime.adapters.mcp.servers import Servers
from runtime.adapters.models.router import Router, describe
from runtime.adapters.policies import naming, policies_of
from runtime.adapters.run import Run
from runtime.adapters.secrets import Secrets
from runtime.adapters.snapshots.port import WorkspaceSnapshots
from runtime.adapters.subagents import Opener, Subagents
from runtime.adapters.tools.tool import Tool
from runtime.adapters.tools.toolbox import Toolbox, gather
from runtime.core import patch, prompts
from runtime.core.fold import Fold
from runtime.core.policies import Policies
from runtime.engine.loop import Engine
from runtime.engine.ports import Log, Models, Ports
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.config import Config, EnvironmentConfig, Setup

NO_MODEL = """\
No model is set. Name one in any of these ways:
  runtime start -m anthropic/claude-sonnet-5-5               a provider, with its key (ANTHROPIC_API_KEY) set
  runtime start -m NAME --base-url http://127.0.0.1:8080/v1  a local server
  runtime config setup                                       saves your choice
Or take the tour, which needs no key: runtime demo"""


class NoModel(InputError):
    pass


def require_model(config: Config) -> None:
    if not (config.model.model_name or config.model.model_class or config.agent.mode == "human"):
        raise NoModel(NO_MODEL)


def changes(old: Setup, new: Setup) -> ev.Changes:
    return patch.difference(patch.tree(old), patch.tree(new))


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
            lambda layers, place: opener(layers, kit._replace(tools=self._added, borrowed=place, secrets=self._secrets))
        )
        self._added: list[Tool | Callable[..., Any]] = []
        self._instructions: instructions.Instructions | None = None
        self._notes: list[ev.Input] = []
        self._notices: list[str] = []
        self._servers = Servers(self._secrets, self._notices)
        self._environments: dict[object, tuple[EnvironmentConfig, Environment]] = {}
        self._router = Router(self._secrets, self.archive.blobs)
        self._toolbox = Toolbox(self._opened, self.archive, self._secrets)
        self._stack, self._resources = AsyncExitStack(), AsyncExitStack()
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
        config = naming(loaded.config, self._kit.policies)
        require_model(config)
        if not config.model.model_name:
            config = replace(config, model=replace(config.model, model_name=config.model.model_class))
        self._secrets.learn(config)
        models, policies = describe(config, self._secrets), policies_of(config, self._kit.policies)
        environment = await self._environment(run, config, resumed)
        if not environment.shares_files:
            config = replace(config, snapshots=replace(config.snapshots, enabled=False))
        if self._instructions is None:
            self._instructions = instructions.read(config.environment.cwd if environment.shares_files else None)
            self._notices += self._instructions.notices
        tools = gather(config, [*self._kit.tools, *self._instructions.tools, *self._subagents.tools(config)])
        subagents.check(config, list(tools.values()))
        setup = Setup(
            msgspec.convert(concealed(patch.tree(config)), Config),
            tuple(tool.spec for tool in tools.values()),
            models,
            environment.workspace,
            (old.platform if old else _platform()) | prompts.forwarded(config, self._secrets.child_environ()),
            old.instructions if old else self._instructions.text,
        )
        if problem := prompts.problem(setup, old):
            raise InputError(problem)
        served = await self._servers.tools(config, setup, old)
        tools |= {tool.spec.name: tool for tool in served}
        setup = replace(setup, tools=tuple(tool.spec for tool in tools.values()))

        self._router.configure(config)
        self._setup, self._toolbox.tools = setup, tools
        self._added, self._subagents.config = [*self._kit.tools, *served], config
        self._policies = policies
        self._notices += loaded.notices + _unpriced(setup, old)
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
                old, live = self._setup, Layer("log", flattened(patch.tree(self._subagents.config)))
                new = await self.prepare(run.state.run, settle([live, *explicit(specs)]), old)
                post(ev.ConfigChanged(changes(old, new)))
            await self._subagents.follow()

        post(*inputs)
        (await self._stack.enter_async_context(anyio.create_task_group())).start_soon(engine.serve, unheard)
        return Run(engine, self.archive, self._notices, configure, self._servers.named, self._opened)

    def _opened(self, config: Config) -> Environment:
        """An action runs in the environment of the settings that it was judged under, whatever has changed since."""
        return self._environments[_place(config)][1]

    async def _environment(self, run: str, config: Config, resumed: bool) -> Environment:
        if self._kit.borrowed:
            self._environments[_place(config)] = config.environment, self._kit.borrowed
        kind = environment_class(config)
        settings, environment = self._environments.get(_place(config), (None, None))
        if environment is None or settings != config.environment:
            environment = kind(
                Site(run, config, self._secrets.child_environ(config.environment.forward_env), self.archive.home)
            )
            if lost := await environment.open(resumed):
                self._notes.append(ev.Noted(lost))
            self.defer(environment.close)
            if self._kit.entered:
                await self._kit.entered(environment)
            self._environments[_place(config)] = config.environment, environment
        return environment


def _place(config: Config) -> object:
    return environment_class(config), config.environment.cwd, config.environment.image


def _clock() -> Callable[[], float]:
    """The time of day, which within a session never jumps."""
    offset = time.time() - time.monotonic()
    return lambda: round(offset + time.monotonic(), 3)


def _platform() -> dict[str, str]:
    return dict(zip(("system", "node", "release", "version", "machine"), os.uname(), strict=True)) | {"processor": ""}


def _unpriced(setup: Setup, old: Setup | None) -> list[str]:
    config = setup.config
    if not config.agent.cost_limit or config.agent.token_limit or config.model.model_class == "deterministic":
        return []
    return [
        f"The price of {name} is unknown, so the ${config.agent.cost_limit:g} limit cannot hold."
        " model.input_price and model.output_price set one, and --token-limit needs none."
        for name, info in setup.models.items()
        if name and None in (info.input_price, info.output_price) and not (old and name in old.models)
    ]
