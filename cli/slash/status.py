"""`/status`: what the run has loaded, from where, and what it has not and why."""

from runtime.app.project.subfolders import sent_folders
from runtime.app.setups import price_warnings
from runtime.cli.chat import Chat
from runtime.cli.slash import built_in_names, command, markdown
from runtime.cli.slash.mcp import summary
from runtime.cli.text import columns, from_home
from runtime.core.policies.paths import shown
from runtime.schemas.config import InventoryItem
from runtime.view.wording import line

TITLES = {"settings": "Settings", "instructions": "Instructions"}
ORIGINS = {"user": "yours", "project": "the project's", "": "given to this run"}


@command("/status")
async def status(chat: Chat, _: str) -> str:
    """List what was loaded, and what was not and why."""
    if (output := await chat.at_owner("/status")) is not None:
        return output
    state = chat.run.state
    setup, config = state.setup, state.config
    groups: dict[str, list[tuple[str, str]]] = {title: [] for title in TITLES.values()}
    typed = {str(each.path): names[0] for names, each in markdown.named(config, built_in_names(), afresh=True).items()}
    for item in setup.inventory:
        if item.detail or not item.problem or item.kind == "settings":
            title = TITLES.get(item.kind, f"{item.kind.capitalize()}s")
            groups.setdefault(title, []).append(_row(item, typed, config.environment.cwd))
    groups["Instructions"] += [
        (f"{name}/", "sent when the model worked there") for name in sent_folders(chat.run.history)
    ]
    for name in sorted(config.mcp):
        how, tools, about = summary(chat.servers.get(name), setup)
        source = setup.sources.get(f"mcp.{name}.command") or setup.sources.get(f"mcp.{name}.url", "")
        source = _short(source.removeprefix("trusted "), config.environment.cwd)
        remark = f"{tools} tools" if how == "running" else about
        groups.setdefault("MCP servers", []).append((name, f"{source} ({': '.join(filter(None, [how, remark]))})"))
    groups["Hooks"] = [
        (f"{event} {group.matcher}".strip(), f"{line(hook.command, 100)} ({ORIGINS[hook.origin]})")
        for event, listed in config.hooks.items()
        for group in listed
        for hook in group.hooks
    ]
    problems = [*(item.problem for item in setup.inventory if item.problem), *price_warnings(setup, None)]
    groups["Notices"] = [
        (row.replace(f"{config.environment.cwd}/", ""), "") for text in problems for row in text.splitlines()
    ]
    heading = [
        ("Run", state.run),
        ("Model", config.model.model_name),
        ("Mode", config.agent.mode),
        ("Workspace", from_home(setup.workspace)),
    ]
    parts = (f"{title}\n{columns([('', *row) for row in rows])}" for title, rows in groups.items() if rows)
    return "\n\n".join([columns(heading), *parts])


def _row(item: InventoryItem, typed: dict[str, str], workspace: str) -> tuple[str, str]:
    """Returns an item's name and remarks. `typed` has the name that calls each command, by its file."""
    source, detail = _short(item.source, workspace), item.detail.replace(f"{workspace}/", "")
    if item.kind in TITLES:
        return source, detail or ("see the notices" if item.problem else "")
    name = typed.get(item.source, item.name) if item.kind == "command" else item.name
    return name, f"{source} ({detail})" if detail else source


def _short(source: str, workspace: str) -> str:
    return from_home(shown(source, workspace)) if source else ""
