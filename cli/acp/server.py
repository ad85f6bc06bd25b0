"""The ACP server, on stdin and stdout. A session is a run, and has its id."""

import asyncio
import functools
import os
from asyncio import StreamReader, StreamWriter
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar, cast

import acp
import anyio
from acp import RequestError, schema
from anyio.abc import TaskGroup

from runtime import __version__
from runtime.adapters.tasks import first
from runtime.app.archive import Archive, new_id
from runtime.app.config.layers import Layer
from runtime.cli.acp.drafts import Drafts
from runtime.cli.acp.pickers import SETTINGS, Pickers
from runtime.cli.acp.prompts import Block
from runtime.cli.acp.session import AcpSession
from runtime.cli.acp.settings import McpServer, SessionSettings
from runtime.cli.acp.streams import MAX_MESSAGE_BYTES, open_streams
from runtime.cli.acp.updates import TITLE_CHARS, Outbox
from runtime.cli.options import Settings
from runtime.cli.signals import stop_signals
from runtime.cli.slash.settings import models_of
from runtime.core.fold import state_of
from runtime.core.state import State
from runtime.errors import Failure, InputError
from runtime.view.captions import when
from runtime.view.wording import line

P = ParamSpec("P")
T = TypeVar("T")
PAGE_RUNS = 50
INVALID_PARAMS, INTERNAL_ERROR, NOT_FOUND = -32602, -32603, -32002
CAPABILITIES = schema.AgentCapabilities(
    load_session=True,
    prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
    mcp_capabilities=schema.McpCapabilities(http=True),
    session_capabilities=schema.SessionCapabilities(
        list=schema.SessionListCapabilities(),
        resume=schema.SessionResumeCapabilities(),
        close=schema.SessionCloseCapabilities(),
    ),
)
CLOSE_SECONDS = 10
"""How long the runs get to close. Then their commands are killed, and their logs are left as after a crash."""


def protocol_errors(method: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Turns a method's `Failure` into a protocol error, whose message editors show."""

    @functools.wraps(method)
    async def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return await method(*arguments, **keywords)
        except Failure as error:
            raise RequestError(
                INVALID_PARAMS if isinstance(error, InputError) else INTERNAL_ERROR, str(error)
            ) from None

    return call


class AcpServer:
    """Implements the protocol's methods for one editor."""

    def __init__(self, flags: Sequence[Layer], group: TaskGroup) -> None:
        self._flags, self._group, self._archive = flags, group, Archive()
        self._sessions: dict[str, AcpSession] = {}

    def on_connect(self, editor: acp.Client) -> None:
        """Keeps the connection to the editor."""
        self._editor = editor

    async def initialize(self, **_: Any) -> schema.InitializeResponse:
        """Returns the protocol version and the agent's capabilities."""
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_capabilities=CAPABILITIES,
            auth_methods=[],
            agent_info=schema.Implementation(name="runtime", version=__version__),
        )

    @protocol_errors
    async def new_session(
        self, cwd: str, mcp_servers: Sequence[McpServer] | None = None, **_: Any
    ) -> schema.NewSessionResponse:
        """Creates a session. Its run is not written until the first prompt."""
        settings = SessionSettings(self._flags, cwd, mcp_servers or ())
        session = await self._add(new_id(), settings)
        session.keep_draft()
        # An editor drops updates for a session whose id it has yet to receive. The SDK answers when this task is done.
        await anyio.lowlevel.checkpoint()
        if task := asyncio.current_task():
            task.add_done_callback(lambda _: session.offer_commands())
        pickers = session.pickers
        return schema.NewSessionResponse(session_id=session.id, modes=pickers.modes(), config_options=pickers.options())

    @protocol_errors
    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[McpServer] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        """Attaches to a stored run, and replays its conversation to the editor."""
        pickers = await self._attach(session_id, cwd, mcp_servers or (), replay=True)
        return schema.LoadSessionResponse(modes=pickers.modes(), config_options=pickers.options())

    @protocol_errors
    async def resume_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[McpServer] | None = None, **_: Any
    ) -> schema.ResumeSessionResponse:
        """Attaches to a stored run whose conversation the editor already has."""
        pickers = await self._attach(session_id, cwd, mcp_servers or (), replay=False)
        return schema.ResumeSessionResponse(modes=pickers.modes(), config_options=pickers.options())

    @protocol_errors
    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        """Returns a page of runs, the latest first.

        A cursor is the time and the id of the last run given, so it holds when runs are added or deleted.
        """
        folder = cwd and os.path.realpath(cwd)
        runs = {
            f"{when(run.time):%Y-%m-%dT%H:%M:%S.%fZ} {run.id}": run
            async for run in self._archive.summaries()
            if run.role == "main" and run.cwd and folder in (None, run.cwd) and (run.task or run.steps)
        }
        keys = sorted((key for key in runs if not cursor or key < cursor), reverse=True)
        page = [
            schema.SessionInfo(
                session_id=runs[key].id, cwd=cwd or runs[key].cwd, title=line(runs[key].task, TITLE_CHARS),
                updated_at=key.split()[0],
            )
            for key in keys[:PAGE_RUNS]
        ]  # fmt: skip
        return schema.ListSessionsResponse(sessions=page, next_cursor=keys[PAGE_RUNS - 1] if keys[PAGE_RUNS:] else None)

    @protocol_errors
    async def prompt(self, session_id: str, prompt: Sequence[Block], **_: Any) -> schema.PromptResponse:
        """Runs one turn, and returns why it stopped."""
        return schema.PromptResponse(stop_reason=await self._find(session_id).prompt(prompt))

    async def cancel(self, session_id: str, **_: Any) -> None:
        """Cancels a session's turn, and the prompts that wait behind it."""
        if session := self._sessions.get(session_id):
            session.cancel()

    @protocol_errors
    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> schema.SetSessionModeResponse:
        """Changes a session's permission mode."""
        await self._find(session_id).pick("mode", mode_id)
        return schema.SetSessionModeResponse()

    @protocol_errors
    async def set_config_option(
        self, session_id: str, config_id: str, value: str | bool, **_: Any
    ) -> schema.SetSessionConfigOptionResponse:
        """Changes a session's mode or model."""
        session = self._find(session_id)
        await session.pick(config_id, str(value))
        return schema.SetSessionConfigOptionResponse(config_options=session.pickers.options())

    async def close_session(self, session_id: str, **_: Any) -> schema.CloseSessionResponse:
        """Closes a session and its run."""
        session = self._find(session_id)
        del self._sessions[session_id]
        await session.close()
        return schema.CloseSessionResponse()

    async def close_all(self) -> None:
        """Closes every session."""
        async with anyio.create_task_group() as group:
            for session in self._sessions.values():
                group.start_soon(session.close)

    async def _attach(self, run: str, cwd: str, servers: Sequence[McpServer], replay: bool) -> Pickers:
        """Creates the session for a stored run or a draft, and returns its pickers.

        It only reads the log, so it works on a run that another process has open, and starts no work.
        """
        settings = SessionSettings(self._flags, cwd, servers)
        if run in self._sessions:
            await self.close_session(run)
        if await self._archive.store.has(run):
            events = await self._archive.store.read(run)
            session = await self._add(run, settings, state_of(events))
            await session.catch_up_with(events, replay)
        elif (picked := Drafts(self._archive.home).get(run)) is not None:
            for picker in picked.keys() & SETTINGS:
                settings.choose(picker, picked[picker])
            session = await self._add(run, settings)
        else:
            raise RequestError(NOT_FOUND, f"There is no run {run!r}. `runtime list --all` shows the runs.")
        session.offer_commands()
        await session.outbox.flush()
        return session.pickers

    async def _add(self, run: str, settings: SessionSettings, logged: State | None = None) -> AcpSession:
        config = settings.config(logged)
        pickers = Pickers(config.agent.mode, config.model.model_name, await models_of(config))
        outbox = Outbox(self._editor, run, self._group)
        session = self._sessions[run] = AcpSession(run, settings, pickers, outbox, self._archive, self._group)
        return session

    def _find(self, run: str) -> AcpSession:
        if run not in self._sessions:
            raise RequestError(NOT_FOUND, f"There is no session {run!r}. Start one, or load it first.")
        return self._sessions[run]


async def serve(settings: Settings) -> None:
    """Serves an editor on stdin and stdout, until it disconnects or a signal arrives."""
    reader, writer = await open_streams()
    with anyio.open_signal_receiver(*stop_signals()) as signals:
        await serve_streams(settings.layers(), reader, writer, signals.__anext__)
    if reader.overflowed:
        raise InputError(f"A message on stdin is over {MAX_MESSAGE_BYTES:,} bytes, so the connection was closed.")


async def serve_streams(
    flags: Sequence[Layer], reader: StreamReader, writer: StreamWriter, stopped: Callable[[], Awaitable[object]]
) -> None:
    """Serves an editor until it closes either stream or `stopped` returns, and then closes every run."""

    async def output_closed() -> None:
        with suppress(OSError):
            await writer.wait_closed()

    async with anyio.create_task_group() as group:
        server = AcpServer(flags, group)
        # The SDK's protocol lists every method, and answers for those that are missing.
        await first(lambda: acp.run_agent(cast(acp.Agent, server), writer, reader), stopped, output_closed)
        with anyio.move_on_after(CLOSE_SECONDS):
            await server.close_all()
        group.cancel_scope.cancel()
