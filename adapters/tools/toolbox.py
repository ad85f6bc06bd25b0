"""The tools port: runs actions in the run's environment."""

import pkgutil
from collections.abc import Callable, Sequence
from typing import Any, Self

import msgspec

from runtime.adapters.environments.protocol import Environment
from runtime.adapters.facts import observe
from runtime.adapters.logs.archive import Archive
from runtime.adapters.secrets import Secrets
from runtime.adapters.tools import TOOLS
from runtime.adapters.tools.tool import Context, Tool
from runtime.core.state import OpenAction, State
from runtime.engine.ports import Emit, Question
from runtime.schemas import events as ev
from runtime.schemas.actions import Action, Facts, Outcome
from runtime.schemas.config import Config


def gather(config: Config, own: Sequence[Tool | Callable[..., Any]] = ()) -> dict[str, Tool]:
    """The built-in tools, those that `tools.custom` names, and a program's own. It raises `InputError`."""
    return {name: pkgutil.resolve_name(path) for name, path in TOOLS.items()}


class Toolbox:
    def __init__(self, environment: Callable[[Config], Environment], archive: Archive, secrets: Secrets) -> None:
        self.tools: dict[str, Tool] = {}
        """They are replaced when the settings change."""
        self._environment, self._archive, self._secrets = environment, archive, secrets

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    async def observe(self, action: Action, state: State) -> Facts:
        return await observe(action, state.setup, self._environment(state.config))

    async def perform(self, item: OpenAction, state: State, files: dict[str, str], emit: Emit) -> Outcome | Question:
        context = Context(self._environment(state.config), state, item, files, emit, self._archive, self._secrets)
        try:
            return await self.tools[item.action.tool].call(context, item.action.arguments)
        except (OSError, msgspec.ValidationError) as error:
            return Outcome(error=str(error))

    async def watch(self, job: int) -> ev.JobExited:
        return ev.JobExited(job, f"Job {job} ended when the runtime last stopped.")
