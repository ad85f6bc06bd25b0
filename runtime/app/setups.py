"""Builds a run's `Setup` from its settings, checks it, and compares it with the previous one."""

import os
import shutil

import msgspec
from msgspec.structs import replace

from runtime.adapters.secrets.settings import masked_settings
from runtime.adapters.tools.shapes import Shape
from runtime.app.config.trust import lapsed
from runtime.core import patch, prompts
from runtime.core.policies import Case
from runtime.core.policies.rules import glob_match, matches_tool, words_of
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.actions import Action, Facts
from runtime.schemas.config import POLICY_VERSION, Config, InventoryItem, Setup

READ_AGAIN = "skill", "command"
NO_MODEL = """\
No model is set. Name one in any of these ways:
  runtime start -m anthropic/claude-sonnet-5-6               a provider, with its key (ANTHROPIC_API_KEY) set
  runtime start -m NAME --base-url http://127.0.0.1:8080/v1  a local server
  runtime config setup                                       saves your choice
Or take the tour, which needs no key: runtime demo"""


class NoModel(InputError):
    """The settings name no model."""


def require_model(config: Config) -> Config:
    """Returns the settings with a name for their model, or raises `NoModel`. A model class stands in for a name."""
    if not (config.model.model_name or config.model.model_class or config.agent.mode == "human"):
        raise NoModel(NO_MODEL)
    return replace(config, model=replace(config.model, model_name=config.model.model_name or config.model.model_class))


def with_output_schema(config: Config, shape: Shape | None) -> Config:
    """Returns the settings with the answer's schema in them, or raises `InputError` if no model could give one."""
    if shape is None:
        return config
    if config.model.dialect == "text" or config.agent.submit_marker:
        raise InputError("A typed answer is a tool call, so it needs the `tools` dialect and no agent.submit_marker.")
    return replace(config, agent=replace(config.agent, output_schema=msgspec.json.encode(shape.schema).decode()))


def loggable_setup(draft: Setup, old: Setup | None, environ: dict[str, str]) -> Setup:
    """Returns the setup to log: without secrets, and with its templates checked.

    A run keeps the platform and the instructions that it began with.
    """
    setup = replace(
        draft,
        config=msgspec.convert(masked_settings(patch.tree(draft.config)), Config),
        platform=(old.platform if old else platform()) | prompts.forwarded(draft.config, environ),
        instructions=(old or draft).instructions,
        policy_version=POLICY_VERSION,
        inventory=_inventory(draft, old) if old else draft.inventory,
    )
    _require_permitted_check(draft)
    if problem := prompts.problem(setup, old):
        raise InputError(problem)
    return setup


def changes(old: Setup, new: Setup) -> ev.Changes:
    """Returns the merge patch that turns one setup into the other."""
    return patch.difference(patch.tree(old), patch.tree(new))


def price_warnings(setup: Setup, old: Setup | None) -> list[str]:
    """Returns a warning for each new model whose price is unknown, so that only steps and time limit its use."""
    agent = setup.config.agent
    if not agent.cost_limit or agent.token_limit or setup.config.model.model_class == "deterministic":
        return []
    return [
        f"The price of {name} is unknown, so the ${agent.cost_limit:g} limit cannot hold."
        " model.input_price and model.output_price set one, and --token-limit needs none."
        for name, info in setup.models.items()
        if name and None in (info.input_price, info.output_price) and not (old and name in old.models)
    ]


def lost_tools(setup: Setup, old: Setup | None) -> list[str]:
    """Returns a warning if the run had tools of a program's that it now lacks."""
    lost = [tool.name for tool in (old.tools if old else ()) if tool.program and not setup.tool(tool.name)]
    return [f"The run goes on without the tools that its program gave it: {', '.join(lost)}."] if lost else []


def useless_rules(setup: Setup, old: Setup | None) -> list[str]:
    """Raises `InputError` for a new rule that can match nothing, and returns a warning for each that the run had."""
    warnings = []
    for key in "allow", "ask", "deny":
        for rule in getattr(setup.config.policy, key):
            if why := _why_useless(rule, setup):
                warnings.append(f"policy.{key}: {rule!r} can match nothing. {why}")
                if not (old and rule in getattr(old.config.policy, key)):
                    raise InputError(warnings[-1])
    return warnings


def _why_useless(rule: str, setup: Setup) -> str:
    name, *patterns = words_of(rule)
    if any(matches_tool(rule, tool) for tool in setup.tools):
        return ""
    tools = [tool for tool in setup.tools if glob_match(tool.name, name)]
    if setup.bare and not tools and "__" not in name:  # an MCP server may be down
        return f"The tools are: {', '.join(tool.name for tool in setup.tools) or 'none'}."
    if not (patterns and tools and all(tool.external and not tool.paths for tool in tools)):
        return ""
    if not setup.bare and (("*" in name and "__" not in name) or shutil.which(name)):  # it can match a command
        return ""
    return f"A rule sees a tool's name and paths, and no other argument. Write {name!r}, or use a confirm policy."


def _inventory(draft: Setup, old: Setup) -> tuple[InventoryItem, ...]:
    """Returns the items of a run that goes on. Only skills and commands are read again."""
    gone = set(lapsed(old.sources).values())
    kept = [item for item in old.inventory if item.kind not in READ_AGAIN]
    for at, item in enumerate(kept):
        if item.source in gone:
            kept[at] = replace(item, problem=f"{item.source} is no longer trusted.")
    return *kept, *(item for item in draft.inventory if item.kind in READ_AGAIN)


def _require_permitted_check(setup: Setup) -> None:
    """Raises `InputError` for a check that a deny rule matches, since no finish could ever pass it."""
    if (check := setup.config.agent.check) and setup.config.policy.deny:
        from runtime.core.policies.shell.lines import denial_of

        if denial := denial_of(check, Case(Action("bash", {"command": check}), Facts(), setup)):
            raise InputError(f"The check cannot run: {denial.reason}. Change the check, or the rule.")


def platform() -> dict[str, str]:
    """Returns what templates are told of this machine."""
    return dict(zip(("system", "node", "release", "version", "machine"), os.uname(), strict=True)) | {"processor": ""}
