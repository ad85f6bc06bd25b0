"""A bare agent: its settings, which no file adds to, and what its sessions have in place of a workspace."""

from collections.abc import Sequence
from functools import cache
from typing import NoReturn

import msgspec
from msgspec.structs import replace

from runtime.adapters.environments.protocol import Environment, Sink
from runtime.adapters.hooks.runner import HookRunner
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.secrets.settings import unmasked_settings
from runtime.adapters.tools.tool import Tool
from runtime.adapters.tools.toolbox import require_known
from runtime.app.config import sources
from runtime.app.config.check import check_shapes, flattened
from runtime.app.config.layers import Layer, merged
from runtime.app.config.load import Loaded, resolve
from runtime.app.setups import loggable_setup
from runtime.app.wiring import Program
from runtime.core.state import SnapshotDue, State
from runtime.engine.loop import Engine
from runtime.engine.ports import Tools
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.config import Config, Setup
from runtime.schemas.hooks import every_hook

NO_WORKSPACE = "A bare agent has no workspace"


def bare_settings(given: Sequence[Layer], logged: Config | None = None) -> Loaded:
    """Returns `given` over the defaults, or over the settings of the run that is resumed."""
    if logged is None:
        return resolve([_defaults(), *given])
    check_shapes(given)
    recorded = unmasked_settings(flattened(msgspec.to_builtins(logged)), merged(given))
    return resolve([Layer("log", recorded), *given])


@cache
def _defaults() -> Layer:
    agent = {"system_template": "{{ instructions }}", "forgive_slips": True, "confirm_exit": False}
    model = sources.defaults().values["model"]
    return Layer("default", {"agent": agent, "model": model, "snapshots": {"enabled": False}})


class NoEnvironment:
    """The environment of a bare run, in which nothing can be done."""

    workspace, shares_files = "", False

    async def open(self, resumed: bool) -> str:
        """Does nothing."""
        return ""

    async def close(self) -> None:
        """Does nothing."""

    async def run(self, command: str, sink: Sink, outside: bool = False) -> int:
        """Raises `OSError`."""
        self._refuse()

    async def read(self, path: str, limit: int, offset: int = 0) -> bytes:
        """Raises `OSError`."""
        self._refuse()

    async def write(self, path: str, content: bytes) -> None:
        """Raises `OSError`."""
        self._refuse()

    async def resolve(self, paths: Sequence[str]) -> list[str]:
        """Raises `OSError`."""
        self._refuse()

    def _refuse(self) -> NoReturn:
        raise OSError(f"{NO_WORKSPACE}.")


class NoWorkspace:
    """A bare session's stand-in for `Workspace`. It opens nothing."""

    def __init__(self, program: Program, secrets: Secrets) -> None:
        self._program, self.snapshots = program, self
        self.hooks = HookRunner(program.hooks, self.environment, secrets)

    def environment(self, config: Config) -> Environment:
        """Returns an environment that refuses everything."""
        return NoEnvironment()

    async def equip(self, run: str, draft: Setup, old: Setup | None, resumed: bool) -> tuple[Setup, dict[str, Tool]]:
        """Returns the setup to log, and the program's tools."""
        tools = _by_name(self._program.tools)
        require_known(draft.config, tools)
        specs = tuple(tool.spec for tool in tools.values())
        draft = replace(draft, tools=specs, instructions=self._program.instructions, bare=True)
        return self._program.recent(_loggable, draft, old), tools

    def configure(self, config: Config, setup: Setup, served: Sequence[Tool]) -> None:
        """Does nothing, since there are no subagents."""

    async def configured(self) -> None:
        """Does nothing, since there are no subagents."""

    def around(self, tools: Tools) -> Tools:
        """Returns the tools port as it is."""
        return tools

    def attach(self, engine: Engine, config: Config) -> None:
        """Does nothing."""

    async def take(self, due: SnapshotDue, state: State, files: dict[str, str]) -> ev.SnapshotTaken:
        """Reports a snapshot as failed. Only an untrusted log can have one due."""
        return ev.SnapshotTaken(due.step, due.cause, error=f"{NO_WORKSPACE}.")


def _loggable(draft: Setup, old: Setup | None) -> Setup:
    _require_no_workspace(draft.config)
    return loggable_setup(draft, old, {})


def _by_name(given: Sequence[Tool]) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for tool in given:
        name = tool.spec.name
        if name in tools:
            raise InputError(f"There are two tools named {name}. Give one another name.")
        if name == "bash":
            raise InputError("The confirm policy takes a tool named bash for the shell. Give yours another name.")
        if tool.spec.paths:
            raise InputError(f"{NO_WORKSPACE}, so the tool {name} cannot declare `paths`.")
        tools[name] = tool
    return tools


def _require_no_workspace(config: Config) -> None:
    """Raises `InputError` for a setting that would otherwise silently do nothing."""
    agent = config.agent
    needs = {
        "agent.check": agent.check, "agent.submit_marker": agent.submit_marker, "agents": config.agents,
        f"the mode {agent.mode}": agent.mode in ("auto", "human"), "the text dialect": config.model.dialect == "text",
        "environment.environment_class": config.environment.environment_class != "local",
        "snapshots.enabled": config.snapshots.enabled, "tools.custom": config.tools.custom,
        "hooks that are commands": any(hook.type == "command" for hook in every_hook(config.hooks)),
    }  # fmt: skip
    if unusable := [setting for setting, is_set in needs.items() if is_set]:
        raise InputError(f"{NO_WORKSPACE} or built-in tool, so it cannot use {unusable[0]}. Use Agent() for that.")
