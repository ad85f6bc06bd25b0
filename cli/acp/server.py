"""The protocol's methods. A session is a run, and has its id."""

import asyncio
import functools
import os
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, ParamSpec, TypeVar

import acp
import anyio
from acp import RequestError, schema
from anyio.abc import TaskGroup

from runtime import __version__
from runtime.app.archive import Archive, new_id
from runtime.app.config.layers import Layer
from runtime.cli.acp.prompts import Block
from runtime.cli.acp.session import Session
from runtime.cli.acp.settings import McpServer, SessionSettings
from runtime.cli.acp.updates import TITLE_CHARS, Outbox
from runtime.core.fold import state_of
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


def explained(method: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Editors show an error's message, so that is where the cause goes."""

    @functools.wraps(method)
    async def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return await method(*arguments, **keywords)
        except Failure as error:
            raise RequestError(
                INVALID_PARAMS if isinstance(error, InputError) else INTERNAL_ERROR, str(error)
            ) from None

    return call


class Server:
    def __init__(self, flags: Sequence[Layer], group: TaskGroup) -> None:
        self._flags, self._group, self._archive = flags, group, Archive()
        self._sessions: dict[str, Session] = {}

    def on_connect(self, editor: acp.Client) -> None:
        self._editor = editor

    async def initialize(self, **_: Any) -> schema.InitializeResponse:
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_capabilities=CAPABILITIES,
            auth_methods=[],
            agent_info=schema.Implementation(name="runtime", version=__version__),
        )

    @explained
    async def new_session(
        self, cwd: str, mcp_servers: Sequence[McpServer] | None = None, **_: Any
    ) -> schema.NewSessionResponse:
        settings = SessionSettings(self._flags, cwd, mcp_servers or ())
        mode = settings.mode(None)
        session = self._add(new_id(), settings, mode)
        # An editor drops updates for a session whose id it has yet to hear. The SDK answers when this task is done.
        await anyio.lowlevel.checkpoint()
        if task := asyncio.current_task():
            task.add_done_callback(lambda _: session.offer_commands())
        return schema.NewSessionResponse(session_id=session.id, modes=session.modes())

    @explained
    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[McpServer] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        return schema.LoadSessionResponse(modes=await self._take_up(session_id, cwd, mcp_servers or (), replay=True))

    @explained
    async def resume_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[McpServer] | None = None, **_: Any
    ) -> schema.ResumeSessionResponse:
        return schema.ResumeSessionResponse(modes=await self._take_up(session_id, cwd, mcp_servers or (), replay=False))

    @explained
    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        """A cursor is the time and the id of the last run given, so it holds when runs are added or deleted."""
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

    @explained
    async def prompt(self, session_id: str, prompt: Sequence[Block], **_: Any) -> schema.PromptResponse:
        return schema.PromptResponse(stop_reason=await self._find(session_id).prompt(prompt))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session := self._sessions.get(session_id):
            session.cancel()

    @explained
    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> schema.SetSessionModeResponse:
        await self._find(session_id).set_mode(mode_id)
        return schema.SetSessionModeResponse()

    async def close_session(self, session_id: str, **_: Any) -> schema.CloseSessionResponse:
        session = self._find(session_id)
        del self._sessions[session_id]
        await session.close()
        return schema.CloseSessionResponse()

    async def leave(self) -> None:
        async with anyio.create_task_group() as group:
            for session in self._sessions.values():
                group.start_soon(session.close)

    async def _take_up(self, run: str, cwd: str, servers: Sequence[McpServer], replay: bool) -> schema.SessionModeState:
        """It only reads the log, so it works on a run that is open elsewhere, and sets nothing going."""
        settings = SessionSettings(self._flags, cwd, servers)
        if known := run in self._sessions:
            await self.close_session(run)
        if await self._archive.store.has(run):
            events = await self._archive.store.read(run)
            session = self._add(run, settings, settings.mode(state_of(events)))
            await session.recall(events, replay)
        elif known:  # nothing has been said in it
            session = self._add(run, settings, settings.mode(None))
        else:
            raise RequestError(NOT_FOUND, f"There is no run {run!r}. `runtime list --all` shows the runs.")
        session.offer_commands()
        await session.outbox.flush()
        return session.modes()

    def _add(self, run: str, settings: SessionSettings, mode: str) -> Session:
        outbox = Outbox(self._editor, run, self._group)
        session = self._sessions[run] = Session(run, settings, mode, outbox, self._archive, self._group)
        return session

    def _find(self, run: str) -> Session:
        if run not in self._sessions:
            raise RequestError(NOT_FOUND, f"There is no session {run!r}. Start one, or load it first.")
        return self._sessions[run]
