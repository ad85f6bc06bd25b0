"""Commands that change the run's mode, model and tools."""

import re
from typing import Any

from runtime.app.config.layers import Layer
from runtime.cli.chat import Chat, Choices, just_interrupted
from runtime.cli.images import with_images
from runtime.cli.slash import command
from runtime.cli.text import columns
from runtime.core.state import State
from runtime.errors import InputError
from runtime.schemas.actions import ToolSpec
from runtime.schemas.config import Config

MODES = {
    "plan": "only reads, until you approve a plan",
    "confirm": "asks for all but reads and what the rules allow",
    "edits": "as confirm, but edits in the workspace go ahead",
    "auto": "works in the sandbox, and asks only to leave it",
    "yolo": "never asks; deny rules still hold",
    "human": "what you type runs, and the model sees it later",
}


async def _set(chat: Chat, table: str, **values: Any) -> None:
    await chat.run.configure(Layer("the prompt", {table: values}))


async def _modes(_: Chat) -> Choices:
    return MODES


@command("/mode", usage="[MODE]", choices=_modes)
async def mode(chat: Chat, name: str) -> str | None:
    """Show or change how much is asked."""
    before, name = chat.run.state, name.lower()
    if not name:
        chat.frontend.notify(f"The mode is {before.config.agent.mode}.")
        await chat.frontend.pick("/mode", MODES)
        return None
    if name == before.config.agent.mode:
        return f"Already in {name} mode."
    await _set(chat, "agent", mode=name)
    if before.config.agent.mode == "human" or just_interrupted(before):
        chat.continue_run()
    return f"Now in {name} mode: {MODES[name]}."


@command("/plan", usage="[TASK]")
async def plan(chat: Chat, task: str) -> str:
    """Turn plan mode on or off, or plan a task."""
    config = chat.run.state.config
    before, message = config.agent.mode, await with_images(task, config.environment.cwd)
    name = chat.mode_before_plan if before == "plan" and not task else "plan"
    if name != before:
        await _set(chat, "agent", mode=name)
    if before != "plan":
        chat.mode_before_plan = before
    if task:
        chat.run.post(message)
    return f"Now in {name} mode: {MODES[name]}."


@command("/u")
async def human(chat: Chat, _: str) -> str | None:
    """Human mode: you type the commands."""
    return await mode(chat, "human")


@command("/c")
async def confirm(chat: Chat, _: str) -> str | None:
    """Confirm mode: the model asks first."""
    return await mode(chat, "confirm")


@command("/y")
async def yolo(chat: Chat, _: str) -> str | None:
    """Yolo mode: the model never asks."""
    return await mode(chat, "yolo")


async def _models(chat: Chat) -> Choices:
    return dict.fromkeys(chat.run.state.setup.models, "in this run") | await models_of(chat.run.state.config)


async def models_of(config: Config) -> Choices:
    """Returns the models that the settings name, and those that the model's server lists."""
    aliases = {
        f"{name}/{alias}": real
        for name, provider in config.providers.items()
        for alias, real in provider.models.items()
    }
    named = dict.fromkeys((*config.model.alternatives, *config.model.fallbacks), "in the settings")
    served = dict.fromkeys((await _served(config, config.model.model_name))[1], "on the server")
    return named | served | aliases


async def _served(config: Config, name: str) -> tuple[str, list[str]]:
    """Returns a model's name with any alias resolved, and the names of the models that its server lists."""
    from runtime.adapters.models import servers
    from runtime.adapters.models.route import route
    from runtime.adapters.secrets.keys import Secrets

    try:
        found = route(config, name, Secrets(config))
    except InputError:  # these are the logged settings, in which a password in the URL is masked
        return name, []
    names = await servers.model_names(found.server, next(iter(found.keys), None)) if found.server else []
    prefix = f"{found.provider}/" if found.provider else ""
    return prefix + found.served_name, [prefix + each for each in names]


@command("/model", usage="[NAME]", choices=_models)
async def model(chat: Chat, name: str) -> str:
    """Show or change the model."""
    from runtime.adapters.models.servers import is_missing, listing

    config = chat.run.state.config
    real, served = await _served(config, name or config.model.model_name)
    if not name:
        said = f"The model is {config.model.model_name or 'not set'}. To change it: /model NAME"
        return f"{said}\n{listing(served)}" if served else said
    if is_missing(real, served):
        raise InputError(f"The server does not list {real}. {listing(served, real)}")
    await _set(chat, "model", model_name=name)
    return f"The model is now {name}."


@command("/tools")
async def tools(chat: Chat, _: str) -> str:
    """List each tool's state, kind and grants."""
    setup = chat.run.state.setup
    rows = [
        (tool.name, "enabled" if tool in setup.accepted else "disabled", tool.kind, _granted(chat.run.state, tool))
        for tool in setup.tools
    ]
    return columns([("TOOL", "STATE", "KIND", "GRANTS"), *rows])


def _granted(state: State, tool: ToolSpec) -> str:
    """Lists a tool's grants. A rule that starts with no tool's name belongs to `bash`."""
    rules = dict.fromkeys((*state.config.policy.grants, *state.grants))
    owners = {
        rule: state.setup.tool(re.sub(r"^exactly[^:]*: ", "", rule).partition(" ")[0]) or state.setup.tool("bash")
        for rule in rules
    }
    return ", ".join(rule for rule, owner in owners.items() if owner == tool) or "-"


async def _switches(chat: Chat) -> Choices:
    setup = chat.run.state.setup
    return {f"{'disable' if tool in setup.accepted else 'enable'} {tool.name}": tool.kind for tool in setup.tools}


@command("/tool", usage="enable|disable NAME", choices=_switches)
async def tool(chat: Chat, argument: str) -> str:
    """Offer the model a tool, or take it away."""
    setup, (verb, _, name) = chat.run.state.setup, " ".join(argument.split()).partition(" ")
    if verb not in ("enable", "disable") or setup.tool(name) is None:
        names = ", ".join(tool.name for tool in setup.tools)
        raise InputError(f"Type /tool enable NAME or /tool disable NAME. The tools are: {names}.")
    only, disabled = setup.config.tools.only, [other for other in setup.config.tools.disabled if other != name]
    if verb == "disable":
        await _set(chat, "tools", disabled=[*disabled, name])
    else:
        await _set(chat, "tools", disabled=disabled, only=list(dict.fromkeys(only and (*only, name))))
    return f"{name} is {verb}d."
