"""What a program gives its runs, beside settings."""

import zlib
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, TypeVarTuple, cast

from runtime.adapters.environments.protocol import Environment
from runtime.adapters.hooks.functions import Functions
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.tools.answer import output_shape, schema_shape
from runtime.adapters.tools.checking import CheckingPolicies
from runtime.adapters.tools.shapes import Shape
from runtime.adapters.tools.tool import Tool, as_tool
from runtime.app.services import Services
from runtime.core.policies import Policies
from runtime.errors import InputError
from runtime.schemas.config import Config

if TYPE_CHECKING:
    from runtime.adapters.hooks.runner import HookRunner
    from runtime.adapters.snapshots.port import WorkspaceSnapshots

RECENT_RESULTS = 8
Arguments = TypeVarTuple("Arguments")
T = TypeVar("T")


class Recent:
    """Calls pure functions, and remembers the last few results. Unlike `lru_cache`, it takes unhashable arguments."""

    def __init__(self) -> None:
        self._calls = deque[tuple[object, Any]](maxlen=RECENT_RESULTS)

    def __call__(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Returns what the function makes of these arguments, or made of equal ones."""
        for call, result in tuple(self._calls):  # runs in other threads may add to it
            if call == (function, arguments):
                return cast("T", result)
        self._calls.appendleft(((function, arguments), result := function(*arguments)))
        return result


@dataclass(frozen=True)
class Program:
    """The code that an agent is made of. All its runs share what is derived from it."""

    functions: Sequence[Tool | Callable[..., Any]] = ()
    policies: Policies = field(default_factory=Policies)
    output: Any = None
    """The type of the answer, or its JSON Schema as a dict."""
    given_name: str = ""
    bare: bool = False
    instructions: str = ""
    hooks: Functions = field(default_factory=Functions)
    recent: Recent = field(default_factory=Recent, compare=False, repr=False)
    """Its runs mostly have the same settings, which are then checked and masked once."""

    def __post_init__(self) -> None:
        if not isinstance(self.given_name, str) or is_derived(self.given_name):
            raise InputError(f"An agent's name must be text that does not start with `(`, not {self.given_name!r}.")
        if not isinstance(self.instructions, str):
            raise InputError(f"An agent's instructions must be text, not {self.instructions!r}.")
        own = self.policies
        checking = CheckingPolicies(own.own_confirm, own.own_exit, tools=lambda: self._tools_by_name)
        object.__setattr__(self, "policies", checking)

    @cached_property
    def tools(self) -> list[Tool]:
        """The tools. They are made at the first run, when the names in their annotations have been defined."""
        return [
            each if isinstance(each, Tool) else as_tool(each, external=True, program=True) for each in self.functions
        ]

    @cached_property
    def shape(self) -> Shape | None:
        """The shape of the answer, if it has one."""
        return None if self.output is None else output_shape(self.output)

    def shape_under(self, config: Config, subagent: bool) -> Shape | None:
        """Returns the shape that a run's answer must have. A subagent answers its parent, not the program."""
        if self.shape and not subagent:
            return self.shape
        return schema_shape(config.agent.output_schema) if config.agent.output_schema else None

    @cached_property
    def name(self) -> str:
        """The name that its runs are logged under.

        By default that is its tools' names, in brackets, and then a digest of its instructions if it has any.
        """
        names = ", ".join(sorted(self._tool_names))
        return self.given_name or (f"({names}) {self._digest}".rstrip() if names or self.bare else "")

    def owns(self, name: str) -> bool:
        """Whether the runs that are logged under a name are this agent's.

        A default name changes with a deploy. It stays the agent's through new instructions, or else through more tools
        and a name of its own.
        """
        if name == self.name or not is_derived(name):
            return name == self.name
        listed, _, digest = name[1:].partition(")")
        tools = set(filter(None, listed.split(", ")))
        if tools == self._tool_names and not self.given_name:
            return True
        return tools <= self._tool_names and digest.strip() == self._digest and bool(tools or self._digest)

    @cached_property
    def _tools_by_name(self) -> dict[str, Tool]:
        return {tool.spec.name: tool for tool in self.tools}

    @cached_property
    def _tool_names(self) -> set[str]:
        return {tool.spec.name for tool in self.tools if tool.spec.program}

    @cached_property
    def _digest(self) -> str:
        return self.instructions and f"{zlib.crc32(self.instructions.encode(errors='replace')):08x}"


def is_derived(name: str) -> bool:
    """Whether an agent's name is a default one, which changes with its tools and instructions."""
    return name.startswith("(")


class Parent(NamedTuple):
    """What a subagent shares with the run that it works for."""

    environment: Environment
    secrets: Secrets
    snapshots: "WorkspaceSnapshots"
    hooks: "HookRunner"
    served: Sequence[Tool]
    """The tools of its MCP servers."""
    named: Callable[[], tuple[str, ...]]
    """Returns the subagent's `Setup.named`, which follows its parent's."""


class Wiring(NamedTuple):
    """All that one run is wired to."""

    services: Services
    program: Program
    deps: Any = None
    parent: Parent | None = None
