"""`/mcp`: how the run's MCP servers are doing."""

from runtime.adapters.mcp.names import prefix
from runtime.adapters.mcp.server import Server
from runtime.cli.chat import Chat, Choices
from runtime.cli.slash import command
from runtime.cli.text import columns
from runtime.errors import InputError
from runtime.schemas.config import Setup
from runtime.view.wording import line


async def _choices(chat: Chat) -> Choices:
    names = chat.servers
    return dict.fromkeys(names, "its tools and stderr") | {f"restart {name}": "start it again" for name in names}


@command("/mcp", usage="[[restart] NAME]", choices=_choices)
async def mcp(chat: Chat, argument: str) -> str:
    """Show the MCP servers, or restart one."""
    if (output := await chat.at_owner(f"/mcp {argument}")) is not None:
        return output
    servers, setup = chat.servers, chat.run.state.setup
    if not setup.config.mcp:
        return 'There is no MCP server. To add one: runtime config set mcp.NAME.command "PROGRAM"'
    if not argument:
        rows = [(name, *summary(servers.get(name), setup)) for name in sorted(setup.config.mcp)]
        return columns([("SERVER", "STATE", "TOOLS", ""), *rows])
    if argument in servers:
        return _details(servers[argument], setup)
    verb, _, name = argument.partition(" ")
    if verb != "restart" or (server := servers.get(name.strip())) is None:
        raise InputError(f"Type /mcp NAME or /mcp restart NAME. The servers are: {', '.join(servers) or 'all off'}.")
    await server.restart()
    if server.connection.client is None:
        raise InputError(f"The MCP server {server.name} did not start: {server.trouble}")
    await chat.run.configure()  # so that the log has what it lists now
    return f"{server.name} is running."


def summary(server: Server | None, setup: Setup) -> tuple[str, str, str]:
    """Returns a server's state, how many of its tools are offered, and a remark."""
    if server is None:
        return "off", "-", ""
    connection = server.connection
    offered = sum(tool.name.startswith(prefix(server.name)) for tool in setup.offered)
    listing = server.listing
    tools = f"{offered} of {len(listing.tools) + len(listing.unusable)}" if listing else str(offered)
    if connection.client is None:
        return "down" if connection.problem else "starting", tools, connection.problem
    info = connection.client.server_info
    about = f"{line(f'{info.name} {info.version}', 60)}, " if info else ""
    return "running", tools, f"{about}protocol {connection.client.protocol_version}"


def _details(server: Server, setup: Setup) -> str:
    offered = {tool.name for tool in setup.offered}
    state, _, about = summary(server, setup)
    parts = [f"{server.name} is {state}: {about}"]
    if listing := server.listing:
        rows = [
            (alias, line(each.name, 40), "offered" if alias in offered else "not offered")
            for alias, each in listing.tools.items()
        ]
        rows += [("-", line(name, 40), why) for name, why in listing.unusable]
        parts.append(columns([("TOOL", "ON THE SERVER", "STATE"), *rows]))
    if stderr := server.connection.trace.stderr:
        parts.append(f"It wrote:\n{stderr}")
    return "\n\n".join(parts)
