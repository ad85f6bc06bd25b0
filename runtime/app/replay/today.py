"""Today's agent, placed in the world of a recording: its workspace, platform and prices.

What a release of the runtime supplies, the default prompts and the built-in tools, stays as it was recorded. So an
upgrade fails no test, and each change of the user's own does.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import msgspec
from msgspec.structs import replace

from runtime.adapters.hooks.functions import Functions
from runtime.adapters.mcp.names import prefix
from runtime.adapters.secrets.settings import masked_settings
from runtime.adapters.tools.answer import answer_tool
from runtime.adapters.tools.tool import Tool
from runtime.adapters.tools.toolbox import gather
from runtime.app.archive import Archive
from runtime.app.config.layers import ADDITIVE, Layer, leaves, merged, nested
from runtime.app.config.load import Loaded
from runtime.app.policies import named_settings, policies_of, with_policy_names
from runtime.app.replay.project import Checkout
from runtime.app.setups import platform, with_output_schema
from runtime.app.subagents.delegate import Subagents
from runtime.app.wiring import Program
from runtime.core import patch, prompts
from runtime.core.policies import Policies
from runtime.core.policies.program import LOOSENING
from runtime.errors import InputError, ToolError
from runtime.schemas.actions import ANSWER_TOOL, Action, Outcome, ToolSpec
from runtime.schemas.config import POLICY_VERSION, Config, ModelInfo, Setup


class ResolvedAgent(NamedTuple):
    """What a run needs of an agent."""

    setup: Setup
    policies: Policies
    tools: dict[str, Tool]
    """Those whose code is here."""
    config: Config
    """The settings with their secrets."""
    checkout: Checkout | None = None
    hooks: Functions | None = None

    def skill_result(self, action: Action) -> Outcome | None:
        """Returns today's result of an action that loads one of the project's skills. That only reads a prompt."""
        return self.checkout.skill_result(action, self.config.tools.output_limit) if self.checkout else None


@dataclass(frozen=True)
class Today:
    """The agent that a recording is to drive."""

    settings: Callable[[Setup], Loaded]
    """Gives today's settings for a run that began with this setup."""
    program: Program | None = None
    """Without one, the tools of the recorded program stand, with no code, and its policies are imported."""
    given: Sequence[Layer] = ()
    """The settings that the program names."""
    upgraded: bool = False
    """The runtime's own prompts and tools are today's too."""
    folders: Sequence[Path] = ()
    """Where the recorded project may be today, the nearest first."""

    def resolve(self, first: Setup, now: Setup | None = None) -> ResolvedAgent:
        """Returns the agent for a run that began with `first`, and whose user has since changed that to `now`."""
        now, loaded, checkout = now or first, self.settings(first), Checkout.among(self.folders, first)
        sources = loaded.sources(now.sources)
        if checkout:
            now, sources = checkout.applied_to(now), {key: checkout.as_recorded(each) for key, each in sources.items()}
        config = loaded.config if self.upgraded else _with_recorded_defaults(loaded, first)
        name = config.model.model_name or config.model.model_class
        if self.program:
            name = name or first.config.model.model_name  # it leaves the model to each user
            named = {*named_settings(self.given, self.program.policies, None), *set(now.named) - set(first.named)}
        else:
            named = {*now.named, *set(LOOSENING) - set(first.sources)}
        config = _with_changes(replace(config, model=replace(config.model, model_name=name)), first.config, now.config)
        if self.program:
            config = self.program.hooks.added_to(with_policy_names(config, self.program.policies))
        placed = replace(config, environment=replace(config.environment, cwd=now.config.environment.cwd))
        agent = self.resolve_under(placed, replace(now, sources=sources, named=tuple(sorted(named))))
        return agent._replace(config=config, checkout=checkout)

    def resolve_under(self, config: Config, recorded: Setup) -> ResolvedAgent:
        """Returns the agent under exactly these settings."""
        program = self.program or Program(bare=recorded.bare, instructions=recorded.instructions)
        schema, shape = config.agent.output_schema, program.shape_under(config, False)
        config = with_output_schema(config, shape)
        own = [*program.tools, *map(_stand_in, self._absent(config, recorded))]
        tools = {tool.spec.name: tool for tool in own} if program.bare else _gather(config, own, recorded)
        specs = {name: tool.spec for name, tool in tools.items()}
        if not (program.bare or recorded.bare):
            specs = _with_built_ins(specs, recorded, self.upgraded)
        if shape:
            answer = answer_tool(shape)
            specs[ANSWER_TOOL] = answer.spec
            if program.shape or schema != recorded.config.agent.output_schema or self.upgraded:
                tools[ANSWER_TOOL] = answer
        setup = replace(
            recorded,
            config=msgspec.convert(masked_settings(patch.tree(config)), Config),
            tools=tuple(specs.values()),
            models=_models(config, recorded),
            instructions=program.instructions if program.bare or recorded.bare else recorded.instructions,
            bare=program.bare,
            platform=platform() | recorded.platform,  # an import has none
            policy_version=POLICY_VERSION if self.upgraded else recorded.policy_version,
        )
        if problem := prompts.problem(setup, recorded):
            raise InputError(problem)
        here = {name: tool for name, tool in tools.items() if tool.call is not _absent}
        hooks = program.hooks if self.program else None
        return ResolvedAgent(setup, policies_of(config, program.policies), here, config, hooks=hooks)

    def _absent(self, config: Config, recorded: Setup) -> list[ToolSpec]:
        """Returns the recorded tools that the agent still has, though their code is not here to ask."""
        served = [spec for spec in recorded.tools if spec.name.startswith(_servers(config))]
        return served if self.program else served + programs_tools(recorded, config)


def _servers(config: Config) -> tuple[str, ...]:
    """Returns the prefixes of the MCP servers' tools."""
    return tuple(prefix(name) for name, server in config.mcp.items() if server.enabled)


def programs_tools(recorded: Setup, config: Config) -> list[ToolSpec]:
    """Returns the recorded tools that a program passed in, and that no setting names, then or now."""
    paths = *recorded.config.tools.custom, *config.tools.custom
    named, servers = {path.replace(":", ".").rpartition(".")[2] for path in paths}, _servers(recorded.config)
    return [
        spec for spec in recorded.tools if spec.external and not (spec.name in named or spec.name.startswith(servers))
    ]


def _with_recorded_defaults(loaded: Loaded, first: Setup) -> Config:
    """Returns the settings with the recorded value of each default that the user has set neither then nor now."""
    defaults = dict(leaves(merged([layer for layer in loaded.layers if layer.source == "default"])))
    recorded, tree = dict(leaves(patch.tree(first.config))), patch.tree(loaded.config)
    own = first.sources.keys() | loaded.sources({}).keys()
    for key in (defaults.keys() & recorded.keys()) - own:
        tree = patch.merge(tree, nested(key, recorded[key]))
    for name in tree["agents"].keys() - first.config.agents.keys():  # a subagent that a later release has added
        if not any(key.startswith(f"agents.{name}.") for key in own):
            del tree["agents"][name]
    return msgspec.convert(tree, Config)


def _with_changes(config: Config, first: Config, now: Config) -> Config:
    """Returns the settings with what the user changed in mid-run, which is an input like any other."""
    if first == now:
        return config
    changed = patch.difference(patch.tree(first), patch.tree(now))
    for _, key in ADDITIVE:
        if key in changed.get("policy", {}):
            before, after = getattr(first.policy, key), getattr(now.policy, key)
            kept = [rule for rule in getattr(config.policy, key) if rule in after or rule not in before]
            changed["policy"][key] = kept + [rule for rule in after if rule not in before]
    return msgspec.convert(patch.merge(patch.tree(config), changed), Config)


def _gather(config: Config, own: Sequence[Tool | Callable[..., Any]], recorded: Setup) -> dict[str, Tool]:
    bash = recorded.tool("bash")
    for_sandbox = bool(bash and "outside" in bash.parameters.get("properties", ()))
    delegate = [_stand_in(tool.spec) for tool in Subagents(Archive(), _absent).tools(config)]
    return gather(config, [*own, *delegate], for_sandbox)


def _with_built_ins(specs: dict[str, ToolSpec], recorded: Setup, upgraded: bool) -> dict[str, ToolSpec]:
    """Returns the tools with each built-in one as it was recorded, unless the user's settings have changed it."""
    if upgraded:  # skills are files of the recorded workspace
        return {spec.name: spec for spec in recorded.tools if spec.name == "skill"} | specs
    plain = replace(recorded.config, tools=replace(recorded.config.tools, custom=()))
    tools = _gather(plain, [_stand_in(spec) for spec in recorded.tools if spec.external], recorded)
    then = {name: tool.spec for name, tool in tools.items()}
    chosen = {}
    for name in dict.fromkeys([*(spec.name for spec in recorded.tools), *specs]):
        spec = specs.get(name)
        if spec == then.get(name) and not (spec and spec.external):
            spec = recorded.tool(name)
        if spec and name != ANSWER_TOOL:
            chosen[name] = spec
    return chosen


def _models(config: Config, recorded: Setup) -> dict[str, ModelInfo]:
    """Returns the recorded prices and windows, but for a window that the settings state."""
    model = config.model
    stated = {"context_window": model.context_window} if model.context_window else {}
    names = model.model_name, *model.alternatives, *model.fallbacks
    return {name: replace(recorded.model(name), **stated) for name in names}


def _stand_in(spec: ToolSpec) -> Tool:
    return Tool(spec, _absent)


def _absent(*_: object) -> NoReturn:
    raise ToolError("This tool's code is not here.")
