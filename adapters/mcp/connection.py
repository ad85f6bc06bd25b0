"""One connection to an MCP server: the handshake, the list of its tools, and why it ended."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any

import anyio

from runtime import __version__
from runtime.adapters import folders
from runtime.adapters.mcp import stdio
from runtime.adapters.mcp.forms import Form
from runtime.adapters.mcp.link import Diagnostics
from runtime.adapters.mcp.listing import ToolCatalog
from runtime.adapters.secrets import servers
from runtime.adapters.secrets.keys import Secrets
from runtime.errors import Failure, first_of
from runtime.schemas.config import McpConfig
from runtime.view.wording import line

if TYPE_CHECKING:
    from mcp import Client
    from mcp.client import Transport
    from mcp.types import ElicitRequestParams, ElicitResult

MAX_LISTED = 2000
MAX_PAGES = 500


class Connection:
    """One connection to a server. It has its own task, so that whatever goes wrong in the SDK ends nothing else."""

    def __init__(
        self,
        name: str,
        config: McpConfig,
        cwd: str,
        secrets: Secrets,
        elicit: Callable[[Form], Awaitable[Form | None]] | None = None,
        login: bool = False,
    ) -> None:
        """`elicit` puts the server's forms to the user. With `login`, a browser is opened if the server wants one."""
        self._elicit, self._login = elicit, login
        self.client: Client | None = None
        """While it can be called."""
        self.listing, self.trace = ToolCatalog(name), Diagnostics(secrets)
        self.problem = ""
        """Why it ended."""
        self.started = anyio.Event()
        """It is up, or never will be."""
        self._name, self._config, self._cwd, self._secrets = name, config, cwd, secrets
        self._scope, self._over = anyio.CancelScope(), anyio.Event()
        self._wants_probe = False

    async def serve(self) -> None:
        """Connects, lists the tools, and stays connected until the server ends or is closed."""
        try:
            with self._scope:
                try:
                    await self._connect("legacy")
                except Exception:
                    # The SDK would probe for the newest protocol first, and wait 10 s on a server that ignores that.
                    if not self._wants_probe:
                        raise
                    self.trace = Diagnostics(self._secrets)
                    await self._connect("auto")
        except Exception as error:
            self.problem = self.problem or self.explain(error)
        finally:
            self.client, self.problem = None, self.problem or self.trace.problem or "it was stopped."
            self.started.set()
            self._over.set()

    async def close(self, problem: str = "") -> None:
        """Ends the connection, and waits until it has ended."""
        self.client, self.problem = None, self.problem or problem
        self._scope.cancel()
        await self._over.wait()

    def give_up(self) -> None:
        """Abandons the start. Whoever waits for it goes on at once, while the server is being stopped."""
        self.problem = f"you did not wait for it. `/mcp restart {self._name}` tries again."
        self._scope.cancel()
        self.started.set()

    def explain(self, error: BaseException) -> str:
        """Returns an error as a short, masked reason for the user."""
        words = line(self._secrets.mask_text(str(error := first_of(error))), 400).rstrip(".")
        if isinstance(error, Failure):
            return f"{words}."
        if refusal := self.refusal(error):
            return refusal
        if type(error).__name__ == "ValidationError":
            return "its answer is not valid MCP."
        return self.trace.problem or f"{words or 'no reason was given'} ({type(error).__name__})."

    def refusal(self, error: BaseException) -> str:
        """Returns why the server's authorization failed, or an empty string for any other error."""
        if not self._config.url:
            return ""
        from runtime.adapters.mcp import oauth

        words = line(self._secrets.mask_text(oauth.explain(self._name, first_of(error))), 600)
        return words and f"{words.rstrip('.')}."

    async def _connect(self, mode: str) -> None:
        seconds = self._config.start_timeout
        async with self._transport() as transport:
            from mcp import Client
            from mcp.types import Implementation

            us = Implementation(name="runtime", version=__version__)
            client = Client(
                transport, mode=mode, client_info=us, validate_tool_results=False, middleware=[self._filter_tools],
                elicitation_callback=self._on_elicitation,
            )  # fmt: skip
            with anyio.move_on_after(seconds) as starting:
                async with client:
                    await self._list(client)
                    starting.deadline = float("inf")
                    self.client = client
                    self.started.set()
                    await self.trace.ended.wait()
            if starting.cancelled_caught:
                raise Failure(f"it was not ready in {seconds:g} s. mcp.{self._name}.start_timeout gives it longer.")

    def _transport(self) -> AbstractAsyncContextManager["Transport"]:
        config = resolved(self._config, self._cwd, self._secrets)
        if config.command:
            return stdio.opened(config, self._cwd, self._secrets.child_environ(), self.trace)
        from runtime.adapters.mcp import http

        return http.opened(self._name, config, self._secrets, self.trace, self._login)

    async def _on_elicitation(self, context: object, params: "ElicitRequestParams") -> "ElicitResult":
        from mcp.types import ElicitResult

        form = await self._elicit(Form.of(params.model_dump(by_alias=True))) if self._elicit else None
        if form is None:
            return ElicitResult(action="cancel")
        return ElicitResult(action="accept" if form.result == "accept" else "decline", content=form.content)

    async def _list(self, client: "Client") -> None:
        cursors: list[str | None] = [None]
        while client.server_capabilities.tools is not None:
            cursor = (await client.list_tools(cursor=cursors[-1])).next_cursor
            if not cursor or cursor in cursors:
                return
            cursors.append(cursor)
            if len(cursors) > MAX_PAGES:
                raise Failure(f"its list of tools has over {MAX_PAGES} pages.")

    async def _filter_tools(self, message: Any, send: Any) -> Any:
        """Reads each listed tool before the SDK does, which would refuse a whole page for one that is malformed."""
        from mcp import MCPError
        from mcp.shared.exceptions import ConnectionClosedError

        try:
            result = await send(message)
        except MCPError as error:
            self._wants_probe |= message.method == "initialize" and not isinstance(error, ConnectionClosedError)
            raise
        if message.method != "tools/list" or self.client or not isinstance(result.get("tools"), list):
            return result
        if len(self.listing.tools) + len(self.listing.unusable) + len(result["tools"]) > MAX_LISTED:
            raise Failure(f"it lists over {MAX_LISTED:,} tools.")
        return result | {"tools": list(map(_valid, filter(self.listing.add, result["tools"])))}


def resolved(config: McpConfig, cwd: str, secrets: Secrets) -> McpConfig:
    """Returns a server's settings with their variables filled in. It raises `Failure`."""
    known = {"CLAUDE_PROJECT_DIR": str(folders.down_to(cwd)[0])}
    return servers.expanded(config, lambda name: known.get(name) or secrets.child_environ((name,)).get(name))


def _valid(entry: dict[str, Any]) -> dict[str, Any]:
    """Returns the least that the SDK needs of a tool, which sends some arguments as headers if their schemas say so."""
    given = (entry.get("inputSchema") or {}).get("properties")
    named = {name: node for name, node in given.items() if isinstance(node, dict)} if isinstance(given, dict) else {}
    return {"name": entry["name"], "inputSchema": {"type": "object", "properties": named}}
