"""A server as a program on this machine.

The SDK's own transport would let it outlive a runtime that is killed, and buffers a line of any length.
"""

import json
import math
import os
import shutil
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

import anyio

from runtime.adapters.environments.processes import CHUNK_BYTES, PIPE_BYTES, Process, Processes, feed
from runtime.adapters.environments.protocol import Sink
from runtime.adapters.mcp.link import (
    MAX_MESSAGE_BYTES,
    MESSAGES_PER_SECOND,
    SHUTDOWN_SECONDS,
    TOO_LONG,
    Diagnostics,
    load_sdk,
)
from runtime.errors import Failure
from runtime.schemas.config import McpConfig

if TYPE_CHECKING:
    from mcp.client import Transport

INHERITED = (
    "HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER", "LANG", "LC_ALL", "TMPDIR", "TZ",
    "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS",
)  # fmt: skip
MAX_NOISE_BYTES = 1_000_000
BURST = 20
"""Notifications, and requests, that are taken from one read. A flood is thinned to that, and slowed."""
PAUSE_SECONDS = 0.02


@asynccontextmanager
async def opened(
    config: McpConfig, cwd: str, environ: dict[str, str], diagnostics: Diagnostics
) -> AsyncIterator["Transport"]:
    """Starts a server's program under the supervisor, and yields the transport to it."""
    env = {name: value for name, value in environ.items() if name.upper() in INHERITED} | config.env
    processes, cwd = Processes(env), cwd if os.path.isdir(cwd) else "/"
    if not os.path.isdir(cwd := os.path.join(cwd, os.path.expanduser(config.cwd))):
        raise Failure(f"its `cwd`, {config.cwd}, is no folder.")
    argv = [_program(config.command, cwd, env), *config.args]
    async with AsyncExitStack() as stack:
        stack.callback(diagnostics.on_stderr.close)
        stack.push_async_callback(processes.close)
        (stdin, inlet), (outlet, stderr) = os.pipe(), os.pipe()
        requests = stack.enter_context(os.fdopen(inlet, "wb", 0))
        errors = stack.enter_context(os.fdopen(outlet, "rb", 0))
        os.set_blocking(inlet, False)
        os.set_blocking(outlet, False)
        stack.callback(lambda: diagnostics.on_stderr(errors.read(PIPE_BYTES) or b""))
        with os.fdopen(stdin, "rb", 0), os.fdopen(stderr, "wb", 0):
            process = await stack.enter_async_context(processes.start(argv, lambda _: None, stdin, cwd, stderr))
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(_drain, outlet, diagnostics.on_stderr)
                await load_sdk()
                yield _streams(process, inlet, diagnostics)
                group.cancel_scope.cancel()
        finally:
            requests.close()  # which tells a server to exit; if it does not, its monitor kills it
            with anyio.move_on_after(SHUTDOWN_SECONDS, shield=True):
                await anyio.wait_readable(process.channel)


def _program(command: str, cwd: str, env: dict[str, str]) -> str:
    """Returns the path of a server's program. A relative one starts in the workspace, where the server runs."""
    path = os.path.join(cwd, os.path.expanduser(command)) if "/" in command else command
    if found := shutil.which(path, path=env.get("PATH")):
        return os.path.abspath(found)
    advice = " Put its arguments in `args`." if " " in command else ""
    raise Failure(f"there is no program `{command}` to run.{advice}")


async def _drain(descriptor: int, sink: Sink) -> None:
    while True:
        await anyio.wait_readable(descriptor)
        if not (chunk := os.read(descriptor, CHUNK_BYTES)):
            return
        sink(chunk)
        await anyio.sleep(PAUSE_SECONDS / 10)  # or a flood would take a whole core


@asynccontextmanager
async def _streams(process: Process, inlet: int, diagnostics: Diagnostics) -> AsyncIterator[Any]:
    """Yields the SDK's streams of incoming and outgoing messages.

    Sending never waits, so that a server that has stopped reading cannot hold up a timeout or an interrupt.
    """
    from mcp.shared.message import SessionMessage
    from mcp.types import PARSE_ERROR, ErrorData, JSONRPCError, jsonrpc_message_adapter

    deliver, incoming = anyio.create_memory_object_stream[SessionMessage](math.inf)
    outgoing, unsent = anyio.create_memory_object_stream[SessionMessage](math.inf)

    def take(message: dict[str, Any]) -> None:
        try:  # half a surrogate pair, as a JavaScript server leaves where it cuts a text, would be refused
            text = json.dumps(message, ensure_ascii=False).encode(errors="replace")
            valid = jsonrpc_message_adapter.validate_json(text, by_name=False)
        except ValueError:
            if "method" in message or "id" not in message:
                raise
            error = ErrorData(code=PARSE_ERROR, message="Its answer is not valid MCP.")  # or the call would wait
            valid = JSONRPCError(jsonrpc="2.0", id=message["id"], error=error)
        with suppress(anyio.BrokenResourceError):
            deliver.send_nowait(SessionMessage(valid))

    async def read() -> None:
        lines = MessageSplitter(take, diagnostics)
        while (code := await process.wait(lines.add, lambda: lines.flooded)) is None and not diagnostics.problem:
            await anyio.sleep(PAUSE_SECONDS + deliver.statistics().current_buffer_used / MESSAGES_PER_SECOND)
            lines.flooded = False
        diagnostics.problem = diagnostics.problem or f"it exited with code {code}."
        deliver.close()
        while deliver.statistics().open_receive_streams:  # the SDK lets go once it has read the last answer
            await anyio.sleep(PAUSE_SECONDS / 10)
        diagnostics.ended.set()

    async def write() -> None:
        async for sent in unsent:
            await feed(inlet, sent.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    with deliver, incoming, outgoing, unsent:
        async with anyio.create_task_group() as group:
            group.start_soon(read)
            group.start_soon(write)
            yield incoming, outgoing
            group.cancel_scope.cancel()


class MessageSplitter:
    """Splits a server's stdout into messages. Other lines, such as a banner, count as its stderr."""

    def __init__(self, take: Callable[[dict[str, Any]], None], diagnostics: Diagnostics) -> None:
        self.flooded = False
        self._take, self._trace = take, diagnostics
        self._unfinished, self._noise = bytearray(), 0

    def add(self, chunk: bytes) -> None:
        """Takes the next chunk of stdout."""
        self._unfinished += chunk
        if len(self._unfinished) > MAX_MESSAGE_BYTES:
            self._give_up(TOO_LONG)
        elif b"\n" in chunk:
            *lines, self._unfinished = self._unfinished.split(b"\n")
            self._sort(lines)

    def _sort(self, lines: list[bytearray]) -> None:
        unasked, noise = Counter[bool](), bytearray()
        for line in lines:
            if not (b"{" in line and self._pass(line, unasked)):
                noise += line + b"\n"
        self._trace.on_stderr(bytes(noise))
        self._noise += len(noise)
        self.flooded |= len(lines) > BURST
        if self._noise > MAX_NOISE_BYTES:
            self._give_up("it floods its stdout with what is not MCP.")

    def _pass(self, line: bytearray, unasked: Counter[bool]) -> bool:
        try:
            message = json.loads(line.decode("utf-8-sig", errors="replace"))
            if not (isinstance(message, dict) and "jsonrpc" in message):
                return False
            unasked["id" in message] += "method" in message
            if "method" not in message or unasked["id" in message] <= BURST:
                self._take(message)
        except (ValueError, RecursionError):
            return False
        self._noise = 0
        return True

    def _give_up(self, problem: str) -> None:
        self._trace.problem, self.flooded = problem, True
