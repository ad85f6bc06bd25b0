"""One life of a server. It has a task of its own, so that whatever goes wrong in the SDK ends nothing else."""

from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any

import anyio

from runtime import __version__
from runtime.adapters.mcp import stdio
from runtime.adapters.mcp.link import Trace
from runtime.adapters.mcp.listing import Listing
from runtime.adapters.secrets import servers
from runtime.adapters.secrets.keys import Secrets
from runtime.errors import Failure, first_of
from runtime.schemas.config import McpConfig
from runtime.view.wording import line

if TYPE_CHECKING:
    from mcp import Client
    from mcp.client import Transport

MAX_LISTED = 2000
MAX_PAGES = 500


class Connection:
    def __init__(self, name: str, config: McpConfig, cwd: str, secrets: Secrets) -> None:
        self.client: Client | None = None
        """While it can be called."""
        self.listing, self.trace = Listing(name), Trace(secrets)
        self.problem = ""
        """Why it ended."""
        self.settled = anyio.Event()
        """It is up, or never will be."""
        self._name, self._config, self._cwd, self._secrets = name, config, cwd, secrets
        self._scope, self._over = anyio.CancelScope(), anyio.Event()
        self._wants_probe = False

    async def hold(self) -> None:
        try:
            with self._scope:
                try:
                    await self._connect("legacy")
                except Exception:
                    # The SDK would probe for the newest protocol first, and wait 10 s on a server that ignores that.
                    if not self._wants_probe:
                        raise
                    self.trace = Trace(self._secrets)
                    await self._connect("auto")
        except Exception as error:
            self.problem = self.problem or self.explain(error)
        finally:
            self.client, self.problem = None, self.problem or self.trace.problem or "it was stopped."
            self.settled.set()
            self._over.set()

    async def close(self, problem: str = "") -> None:
        self.client, self.problem = None, self.problem or problem
        self._scope.cancel()
        await self._over.wait()

    def give_up(self) -> None:
        """Whoever waits for it goes on at once, while it is being stopped."""
        self.problem = f"you did not wait for it. `/mcp restart {self._name}` tries again."
        self._scope.cancel()
        self.settled.set()

    def explain(self, error: BaseException) -> str:
        words = line(self._secrets.mask_text(str(error := first_of(error))), 400).rstrip(".")
        if isinstance(error, Failure):
            return f"{words}."
        if type(error).__name__ == "ValidationError":
            return "its answer is not valid MCP."
        return self.trace.problem or f"{words or 'no reason was given'} ({type(error).__name__})."

    async def _connect(self, mode: str) -> None:
        seconds = self._config.start_timeout
        async with self._transport() as transport:
            from mcp import Client
            from mcp.types import Implementation

            us = Implementation(name="runtime", version=__version__)
            client = Client(transport, mode=mode, client_info=us, validate_tool_results=False, middleware=[self._sift])
            with anyio.move_on_after(seconds) as starting:
                async with client:
                    await self._list(client)
                    starting.deadline = float("inf")
                    self.client = client
                    self.settled.set()
                    await self.trace.ended.wait()
            if starting.cancelled_caught:
                raise Failure(f"it was not ready in {seconds:g} s. mcp.{self._name}.start_timeout gives it longer.")

    def _transport(self) -> AbstractAsyncContextManager["Transport"]:
        config = servers.expanded(self._config, lambda name: self._secrets.child_environ((name,)).get(name))
        if config.command:
            return stdio.opened(config, self._cwd, self._secrets.child_environ(), self.trace)
        from runtime.adapters.mcp import http

        return http.opened(config, self.trace)

    async def _list(self, client: "Client") -> None:
        cursors: list[str | None] = [None]
        while client.server_capabilities.tools is not None:
            cursor = (await client.list_tools(cursor=cursors[-1])).next_cursor
            if not cursor or cursor in cursors:
                return
            cursors.append(cursor)
            if len(cursors) > MAX_PAGES:
                raise Failure(f"its list of tools has over {MAX_PAGES} pages.")

    async def _sift(self, message: Any, send: Any) -> Any:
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


def _valid(entry: dict[str, Any]) -> dict[str, Any]:
    """All that the SDK needs of a tool: it sends some arguments as headers, if their schemas say so."""
    given = (entry.get("inputSchema") or {}).get("properties")
    named = {name: node for name, node in given.items() if isinstance(node, dict)} if isinstance(given, dict) else {}
    return {"name": entry["name"], "inputSchema": {"type": "object", "properties": named}}
