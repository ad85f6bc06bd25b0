"""One MCP server across its connections, and the results of its tools."""

import base64
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import anyio
import msgspec
from anyio.abc import TaskGroup

from runtime.adapters.environments.protocol import Sink
from runtime.adapters.mcp.calls import MAY_HAVE_RUN, Calls
from runtime.adapters.mcp.connection import Connection
from runtime.adapters.mcp.listing import ToolCatalog
from runtime.adapters.mcp.startup import startup_progress
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.tools.context import Context
from runtime.adapters.tools.images import BadImage, store_image
from runtime.adapters.tools.toolbox import MAX_IMAGES
from runtime.engine.ports import Blobs, Pause
from runtime.errors import ToolError
from runtime.schemas.actions import Outcome
from runtime.schemas.config import McpConfig
from runtime.schemas.messages import Image
from runtime.view.wording import visible

if TYPE_CHECKING:
    from mcp.types import CallToolResult


class Server:
    """A configured server, across its connections. One that has ended is started again by the next call."""

    def __init__(self, name: str, config: McpConfig, cwd: str, secrets: Secrets, group: TaskGroup) -> None:
        self.name, self.config, self.cwd = name, config, cwd
        self._secrets, self._group, self._retired = secrets, group, False
        self.listing: ToolCatalog | None = None
        """What it first listed. A change in mid-run would void the prompt cache and signed reasoning."""
        self._calls = Calls(name, config.timeout, group.start_soon)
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

    async def call(self, context: Context, arguments: dict[str, Any]) -> Outcome | Pause:
        """Calls a tool, reconnecting first if need be, and returns its outcome or the server's question."""
        if context.item.memo:
            return await self._calls.resume(context)
        connection, tool = await self._ensure_connected(), context.item.action.tool
        if (client := connection.client) is None:
            raise ToolError(f"Nothing was done. The MCP server {self.name} did not start: {self.trouble}")
        if (listed := connection.listing.tools.get(tool)) is None:
            raise ToolError(f"Nothing was done. The MCP server {self.name} no longer has this tool.")

        async def work(screen: Sink) -> Outcome:
            try:
                given = listed.parameters.restored(arguments)
                result = await client.call_tool(listed.name, given, progress_callback=self._reporter(screen))
                with anyio.CancelScope(shield=True):  # the work is done, so what came of it must be told
                    outcome = await outcome_of(result, context.archive.blobs)
            except Exception as error:
                return Outcome(error=await self._failed(connection, error))
            return outcome

        return await self._calls.start(context, work)

    async def retire(self) -> None:
        """Stops the server for good, though a running subagent may still hold its tools."""
        self._retired = True
        await self.connection.close()

    async def _with_progress(self, start: Callable[[], Awaitable[object]]) -> None:
        words = f"Waiting for the MCP server {self.name}, for {self.config.start_timeout:g} s at most."
        with startup_progress.get()(words, lambda: self.connection.give_up()):
            await start()

    def _start(self) -> Connection:
        connection = Connection(self.name, self.config, self.cwd, self._secrets, self._calls.elicit)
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

        if refusal := connection.refusal(error):
            return f"Nothing was done. The MCP server {self.name} refused: {refusal} Only the user can see to that."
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
