"""`runtime mcp`: logs in to an MCP server with OAuth, and out again."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from runtime.cli.options import Configs, Cwd, Settings, blocking
from runtime.cli.text import out
from runtime.errors import Failure, InputError

if TYPE_CHECKING:
    from runtime.adapters.mcp.login import Account

Name = Annotated[str, typer.Argument(metavar="NAME", help="The server, as your settings or .mcp.json name it.")]
Scopes = Annotated[list[str] | None, typer.Option("--scope", metavar="SCOPE", help="Also ask for this. Repeatable.")]

command = typer.Typer(help="Log in to an MCP server, or out.", no_args_is_help=True)


@command.command()
@blocking
async def login(name: Name, scope: Scopes = None, config: Configs = None, cwd: Cwd = None) -> None:
    """Authorize this program in your browser, and keep the tokens."""
    with _account(name, Settings(config=config, cwd=cwd), "log in to") as account:
        await account.log_in(scope or [])
    out(f"You are logged in to {name}. A run that is open takes its tools after: /mcp restart {name}")


@command.command()
@blocking
async def logout(name: Name, config: Configs = None, cwd: Cwd = None) -> None:
    """Delete a server's tokens, and ask its issuer to revoke them."""
    with _account(name, Settings(config=config, cwd=cwd), "log out of") as account:
        out(await account.log_out())


@contextmanager
def _account(name: str, settings: Settings, verb: str) -> Iterator["Account"]:
    from runtime.adapters.mcp.login import Account
    from runtime.adapters.secrets.keys import Secrets
    from runtime.app.config.load import load

    loaded = load(settings.layers())
    servers = {known: server for known, server in loaded.config.mcp.items() if server.url}
    if name not in servers:
        known = f"Those that have one are: {', '.join(servers)}." if servers else ""
        untrusted = [notice for notice in loaded.notices if "mcp" in notice]
        raise InputError("\n".join([f"There is no MCP server {name} with a `url`. {known}".strip(), *untrusted]))
    try:
        yield Account(name, servers[name], loaded.config.environment.cwd, Secrets(loaded.config))
    except Failure as error:
        raise Failure(f"Cannot {verb} {name}: {error}") from None
