"""One MCP server: its connections, the calls of its tools, and their results."""

import base64
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import TYPE_CHECKING, Any

import anyio
import msgspec
from anyio.abc import TaskGroup

from runtime import __version__
from runtime.adapters import folders
from runtime.adapters.environments.protocol import Sink
from runtime.adapters.mcp import stdio
from runtime.adapters.mcp.link import Diagnostics
from runtime.adapters.mcp.listing import ToolCatalog
from runtime.adapters.mcp.startup import startup_progress
from runtime.adapters.secrets import servers
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.tools.commands import live
from runtime.adapters.tools.context import Context
from runtime.adapters.tools.images import BadImage, store_image
from runtime.adapters.tools.toolbox import MAX_IMAGES
from runtime.engine.ports import Blobs
from runtime.errors import Failure, ToolError, first_of
from runtime.schemas.actions import Outcome
from runtime.schemas.config import McpConfig
from runtime.schemas.messages import Image
from runtime.view.wording import line, visible

MAY_HAVE_RUN = "The call may have had some of its effects."


if TYPE_CHECKING:
    from mcp.types import CallToolResult
if TYPE_CHECKING:
    from mcp import Client
    from mcp.client import Transport

MAX_LISTED = 2000
MAX_PAGES = 500


class Connection:
    """One connection to a server. It has its own task, so that whatever goes wrong in the SDK ends nothing else."""

    def __init__(self, name: str, config: McpConfig, cwd: str, secrets: Secrets) -> None:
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
        if type(error).__name__ == "ValidationError":
            return "its answer is not valid MCP."
        return self.trace.problem or f"{words or 'no reason was given'} ({type(error).__name__})."

    async def _connect(self, mode: str) -> None:
        seconds = self._config.start_timeout
        async with self._transport() as transport:
            from mcp import Client
            from mcp.types import Implementation

            us = Implementation(name="runtime", version=__version__)
            client = Client(
                transport, mode=mode, client_info=us, validate_tool_results=False, middleware=[self._filter_tools]
            )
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


class Server:
    """A configured server, across its connections. One that has ended is started again by the next call."""

    def __init__(self, name: str, config: McpConfig, cwd: str, secrets: Secrets, group: TaskGroup) -> None:
        self.name, self.config, self.cwd = name, config, cwd
        self._secrets, self._group, self._retired = secrets, group, False
        self.listing: ToolCatalog | None = None
        """What it first listed. A change in mid-run would void the prompt cache and signed reasoning."""
        self.connection = self._start()

    @property
    def trouble(self) -> str:
        """Why it is down, with the head and tail of its stderr."""
        stderr = self.connection.trace.stderr
        quoted = "".join(f"\n  {visible(line)}" for line in stderr.splitlines())
        return self.connection.problem + (f" It wrote:{quoted}" if stderr else "")

    async def wait_started(self) -> None:
        """Waits until it is up, or has failed."""
        if self.listing is None:
            if not self.connection.started.is_set():
                await self._with_progress(self.connection.started.wait)
            self.listing = self.connection.listing if self.connection.client else None

    async def restart(self) -> None:
        """Reconnects, and takes the tools that the server lists now."""
        await self.connection.close()
        await self._with_progress(self._ensure_connected)
        if self.connection.client:
            self.listing = self.connection.listing

    async def call(self, context: Context, arguments: dict[str, Any]) -> Outcome:
        """Calls a tool, reconnecting first if need be, and returns its outcome."""
        connection, tool = await self._ensure_connected(), context.item.action.tool
        if (client := connection.client) is None:
            raise ToolError(f"Nothing was done. The MCP server {self.name} did not start: {self.trouble}")
        if (listed := connection.listing.tools.get(tool)) is None:
            raise ToolError(f"Nothing was done. The MCP server {self.name} no longer has this tool.")
        seconds = self.config.timeout
        outcome = Outcome(error=f"The MCP server gave no answer in {seconds:g} s. {MAY_HAVE_RUN}", ended="timeout")
        async with live(context) as screen:
            with anyio.move_on_after(seconds):
                try:
                    given = listed.parameters.restored(arguments)
                    result = await client.call_tool(listed.name, given, progress_callback=self._reporter(screen))
                except Exception as error:
                    outcome = Outcome(error=await self._failed(connection, error))
                else:  # the work is done, so what came of it must be told
                    with anyio.CancelScope(shield=True):
                        outcome = await outcome_of(result, context.archive.blobs)
        return outcome

    async def retire(self) -> None:
        """Stops the server for good, though a running subagent may still hold its tools."""
        self._retired = True
        await self.connection.close()

    async def _with_progress(self, start: Callable[[], Awaitable[object]]) -> None:
        words = f"Waiting for the MCP server {self.name}, for {self.config.start_timeout:g} s at most."
        with startup_progress.get()(words, lambda: self.connection.give_up()):
            await start()

    def _start(self) -> Connection:
        connection = Connection(self.name, self.config, self.cwd, self._secrets)
        self._group.start_soon(connection.serve)
        return connection

    async def _ensure_connected(self) -> Connection:
        if (old := self.connection).started.is_set() and (old.client is None or old.trace.ended.is_set()):
            await old.close()
            if self.connection is old and not self._retired:  # subagents call at the same time
                self.connection = self._start()
        await (connection := self.connection).started.wait()
        return connection

    async def _failed(self, connection: Connection, error: Exception) -> str:
        from mcp.shared.exceptions import ConnectionClosedError, MCPError

        if isinstance(error, ConnectionClosedError) or connection.trace.problem or connection.client is None:
            await connection.close(connection.trace.problem)
            return f"The MCP server {self.name} was lost: {self.trouble}\n{MAY_HAVE_RUN} The next call reconnects."
        if isinstance(error, MCPError):
            return f"The MCP server answered with an error: {error}"
        return f"The MCP server's result cannot be read: {connection.explain(error)} {MAY_HAVE_RUN}"

    def _reporter(self, screen: Sink) -> Any:
        async def report(done: float, total: float | None, message: str | None) -> None:
            text = f"{done:g}{f'/{total:g}' if total else ''} {message or ''}".strip()
            screen(self._secrets.mask(f"{text}\n".encode()))

        return report


async def outcome_of(result: "CallToolResult", blobs: Blobs) -> Outcome:
    """Converts a tool's result to an `Outcome`, and stores its images."""
    images: list[Image] = []

    async def keep(data: str) -> str:
        if len(images) == MAX_IMAGES:
            return f"[An image is left out: only the first {MAX_IMAGES} are shown.]"
        try:
            images.append(await store_image(blobs, base64.b64decode(data)))
        except (BadImage, ValueError) as error:
            return f"[An image is left out: it is {error if isinstance(error, BadImage) else 'not base64'}.]"
        return f"[Image {len(images)}]"

    async def shown(block: dict[str, Any]) -> str:
        match block:
            case {"type": "text", "text": str(text)}:
                return text
            case {"type": "image", "data": data}:
                return await keep(data)
            case {"resource": {"uri": uri, "text": text}}:
                return f"[Resource {uri}]\n{text}"
            case {"resource": {"uri": uri, "blob": data, "mime_type": str(kind)}} if kind.startswith("image/"):
                return f"[Resource {uri}]\n{await keep(data)}"
            case {"resource": {"uri": uri, "mime_type": kind}}:
                return f"[Resource {uri} is left out: it is {kind or 'binary'}.]"
            case {"type": "resource_link", "uri": uri, "name": name, "description": description}:
                return f"[Link to {name}: {uri}] {description or ''}".strip()
        return f"[Content of type {block['type']} is left out.]"

    texts = [await shown(block.model_dump()) for block in result.content]
    if result.structured_content is not None and not _repeats(result.structured_content, texts):
        texts.append(msgspec.json.encode(result.structured_content).decode())
    error = "The tool reported an error." if result.is_error else ""
    return Outcome("\n".join(texts), error=error, images=tuple(images))


def _repeats(structured: object, texts: list[str]) -> bool:
    """Returns whether the texts repeat the structured content: whole, or without an object that only wraps it."""
    values = [structured]
    if isinstance(structured, dict) and len(structured) == 1:
        values += structured.values()
    parsed: list[object] = list(texts)
    for at, text in enumerate(texts):
        with suppress(msgspec.DecodeError, RecursionError):
            parsed[at] = msgspec.json.decode(text)
    return any(value in (texts, parsed) or value in texts or value in parsed for value in values)
