"""The `Context` that a running tool is given, and the check that refuses masked secrets."""

import hashlib
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic

import msgspec
from typing_extensions import TypeVar

from runtime.adapters.environments.protocol import Environment
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.secrets.settings import MASK
from runtime.adapters.tools.entries import HistoryIndex
from runtime.adapters.tools.jobs import Jobs
from runtime.core.past import PastAction, occurrence
from runtime.core.policies.reading import Restriction, restriction
from runtime.core.state import OpenAction, State
from runtime.engine.ports import Emit, Stores
from runtime.errors import ToolError

Deps = TypeVar("Deps", default=Any)


@dataclass(frozen=True)
class Context(Generic[Deps]):
    """What a tool gets if it has a parameter of this type. The model does not see that parameter."""

    environment: Environment
    state: State
    item: OpenAction
    files: dict[str, str]
    """The hash of each file when the model last saw it, by its real path."""
    emit: Emit
    archive: Stores
    secrets: Secrets
    jobs: Jobs
    entries: HistoryIndex
    deps: Deps
    """What the program gave this run as `deps=`. It is never logged."""
    past: Sequence[PastAction]
    """The run's earlier actions, as in `Case.past`."""
    prelude: str = ""
    """Shell text that goes before each command, for the variables that hooks have set."""

    @property
    def idempotency_key(self) -> str:
        """A key for this one action. It is the same after a crash, and when the model retries a call that failed."""
        action = self.item.action
        named = self.state.run, action, occurrence(action, self.state.step, self.past)
        return hashlib.sha256(msgspec.json.encode(named, order="sorted")).hexdigest()[:32]

    def offers(self, tool: str) -> bool:
        """Returns whether the model can call that tool, so that it is worth a mention."""
        setup = self.state.setup
        return setup.config.model.dialect == "tools" and any(spec.name == tool for spec in setup.offered)

    def restriction(self, *paths: str) -> Restriction | None:
        """Returns why a file, under any of these paths, may not simply be shown to the model."""
        return restriction(paths, self.state.setup.workspace, self.state.config.policy)

    async def resolve(self, path: str) -> str:
        """Returns the real path for one that the model gave, if it still leads where it did when it was allowed."""
        if path == "~" or path.startswith("~/"):
            raise ToolError("`~` is not expanded here. Give an absolute path, or one relative to the workspace.")
        (real,) = await self.environment.resolve([posixpath.join(self.environment.workspace, path)])
        if self.item.facts and real not in self.item.facts.paths.get(path, [real]):
            raise ToolError(f"{path} leads somewhere else than when this call was allowed. Try again.")
        return real


def refuse_masks(text: str, but_for: str = "") -> None:
    """Raises `ToolError` if the text holds a `[masked:NAME]`.

    A mask stands for a secret, and would take its place. Those that `but_for` holds are ordinary text.
    """
    for mask in MASK.findall(text):
        if mask not in but_for:
            raise ToolError(
                f"Nothing was done: {mask} stands for a secret that is hidden from you, and would be written as it is. "
                "Leave that text alone (edit around it), or ask the user to fill it in."
            )
