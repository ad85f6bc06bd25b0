"""A configured server, through however many connections. One that has ended is started again by the next call."""

import base64
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import anyio
import msgspec
from anyio.abc import TaskGroup

from runtime.adapters.environments.protocol import Sink
from runtime.adapters.mcp.connection import Connection
from runtime.adapters.mcp.listing import Listing
from runtime.adapters.mcp.startup import startup_progress
from runtime.adapters.secrets.keys import Secrets
from runtime.adapters.tools.commands import live
from runtime.adapters.tools.context import Context
from runtime.adapters.tools.images import BadImage, store_image
from runtime.adapters.tools.toolbox import MAX_IMAGES
from runtime.engine.ports import Blobs
from runtime.errors import ToolError
from runtime.schemas.actions import Outcome
from runtime.schemas.config import McpConfig
from runtime.schemas.messages import Image
from runtime.view.wording import visible

MAY_HAVE_RUN = "The call may have had some of its effects."


if TYPE_CHECKING:
    from mcp.types import CallToolResult


class Server:
    def __init__(self, name: str, config: McpConfig, cwd: str, secrets: Secrets, group: TaskGroup) -> None:
        self.name, self.config, self.cwd = name, config, cwd
        self._secrets, self._group, self._retired = secrets, group, False
        self.listing: Listing | None = None
        """What it first listed. A change in mid-run would void the prompt cache and signed reasoning."""
        self.connection = self._start()

    @property
    def trouble(self) -> str:
        """Why it is down, with the ends of its stderr."""
        stderr = self.connection.trace.stderr
        quoted = "".join(f"\n  {visible(line)}" for line in stderr.splitlines())
        return self.connection.problem + (f" It wrote:{quoted}" if stderr else "")

    async def settle(self) -> None:
        """Waits until it is up, or has failed."""
        if self.listing is None:
            if not self.connection.settled.is_set():
                await self._watched(self.connection.settled.wait)
            self.listing = self.connection.listing if self.connection.client else None

    async def restart(self) -> None:
        await self.connection.close()
        await self._watched(self._revived)
        if self.connection.client:
            self.listing = self.connection.listing

    async def call(self, context: Context, arguments: dict[str, Any]) -> Outcome:
        connection, tool = await self._revived(), context.item.action.tool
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
        """For good, though a subagent at work may still hold its tools."""
        self._retired = True
        await self.connection.close()

    async def _watched(self, start: Callable[[], Awaitable[object]]) -> None:
        words = f"Waiting for the MCP server {self.name}, for {self.config.start_timeout:g} s at most."
        with startup_progress.get()(words, lambda: self.connection.give_up()):
            await start()

    def _start(self) -> Connection:
        connection = Connection(self.name, self.config, self.cwd, self._secrets)
        self._group.start_soon(connection.hold)
        return connection

    async def _revived(self) -> Connection:
        if (old := self.connection).settled.is_set() and (old.client is None or old.trace.ended.is_set()):
            await old.close()
            if self.connection is old and not self._retired:  # subagents call at the same time
                self.connection = self._start()
        await (connection := self.connection).settled.wait()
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
    return Outcome("\n".join(texts), error="The tool reported an error." * result.is_error, images=tuple(images))


def _repeats(structured: object, texts: list[str]) -> bool:
    """Most servers give the same as text: whole, or without an object that only wraps it."""
    values = [structured]
    if isinstance(structured, dict) and len(structured) == 1:
        values += structured.values()
    parsed: list[object] = list(texts)
    for at, text in enumerate(texts):
        with suppress(msgspec.DecodeError, RecursionError):
            parsed[at] = msgspec.json.decode(text)
    return any(value in (texts, parsed) or value in texts or value in parsed for value in values)
