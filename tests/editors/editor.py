"""An editor: the SDK's client, and the agent at the other end."""

import asyncio
import json
import logging
import os
import socket
from contextlib import asynccontextmanager, closing, redirect_stderr

import acp
import anyio
import typer
from acp import schema

from runtime.app.archive import Archive
from runtime.cli.acp.server import serve_streams
from runtime.cli.options import Settings
from runtime.cli.parser import build
from tests.program import RUNTIME
from tests.waiting import until

COMMAND = typer.main.get_command(build(["acp"])).commands["acp"]


def text(words):
    return schema.TextContentBlock(text=words)


class Editor:
    def __init__(self, workspace):
        self.workspace, self.log = workspace, workspace.parent / "stderr"
        self.expects_traceback = False
        self.wire = []
        """Each message of the agent's, in order."""
        self.answers = []
        """For each request for permission: an option's id, None to cancel, or an error. With none left, it waits."""

    def observe(self, event):
        if event.direction == "incoming":
            self.wire.append(event.message)

    async def session_update(self, **_):
        pass

    async def request_permission(self, **_):
        await until(lambda: self.answers)
        if isinstance(answer := self.answers.pop(0), Exception):
            raise answer
        outcome = schema.AllowedOutcome(option_id=answer) if answer else schema.DeniedOutcome()
        return schema.RequestPermissionResponse(outcome=outcome)

    async def new(self, cwd=None, servers=()):
        self.id = (await self.agent.new_session(cwd=str(cwd or self.workspace), mcp_servers=list(servers))).session_id
        return self.id

    async def load(self, run, servers=()):
        self.id = run
        return await self.agent.load_session(cwd=str(self.workspace), session_id=run, mcp_servers=list(servers))

    async def say(self, *blocks, session=None):
        prompt = [text(block) if isinstance(block, str) else block for block in blocks]
        return (await self.agent.prompt(session_id=session or self.id, prompt=prompt)).stop_reason

    def begin(self, *blocks, session=None):
        return asyncio.ensure_future(self.say(*blocks, session=session))

    def params(self, method):
        return [message["params"] for message in self.wire if message.get("method") == method]

    def updates(self, *kinds, session=None):
        updates = [each["update"] for each in self.params("session/update") if session in (None, each["sessionId"])]
        return [update for update in updates if update["sessionUpdate"] in kinds]

    def said(self, kind="agent_message_chunk", session=None):
        return "".join(update["content"].get("text", "") for update in self.updates(kind, session=session))

    def asked(self):
        return self.params("session/request_permission")

    def calls(self):
        """Each tool call as the editor now shows it."""
        calls = {}
        for update in self.updates("tool_call", "tool_call_update"):
            assert (update["toolCallId"] in calls) == (update["sessionUpdate"] == "tool_call_update")
            calls[update["toolCallId"]] = calls.get(update["toolCallId"], {}) | update
        return list(calls.values())

    def stderr(self):
        return self.log.read_text()


@asynccontextmanager
async def spawned(workspace, *flags):
    """The real program. It starts in another folder than the workspace, as it may under an editor."""
    editor = Editor(workspace)
    with editor.log.open("w") as log:
        async with acp.spawn_agent_process(
            editor, *RUNTIME, "acp", *flags, cwd=workspace.parent, env=os.environ,
            observers=[editor.observe], transport_kwargs={"stderr": log.fileno(), "shutdown_timeout": 60},
        ) as (editor.agent, editor.process):  # fmt: skip
            await editor.agent.initialize(protocol_version=1)
            yield editor
    assert editor.expects_traceback or "Traceback" not in editor.stderr(), editor.stderr()
    assert editor.process.returncode in (0, -9), editor.stderr()


@asynccontextmanager
async def opened(workspace, *flags):
    """The same server on a socket, in a thread. A process would spend a second importing the SDK."""
    editor, (ours, theirs) = Editor(workspace), socket.socketpair()
    layers = Settings(**COMMAND.make_context("acp", list(flags)).params).layers()

    async def serve():
        reader, writer = await asyncio.open_connection(sock=theirs)
        with closing(writer):
            await serve_streams(layers, reader, writer, anyio.sleep_forever)

    with editor.log.open("w", buffering=1) as log, redirect_stderr(log):
        logging.root.addHandler(handler := logging.StreamHandler(log))
        serving = asyncio.get_running_loop().run_in_executor(None, anyio.run, serve)
        reader, writer = await asyncio.open_connection(sock=ours)
        editor.agent = acp.connect_to_agent(editor, writer, reader, observers=[editor.observe])
        try:
            await editor.agent.initialize(protocol_version=1)
            yield editor
        finally:
            await editor.agent.close()
            writer.close()
            await serving
            logging.root.removeHandler(handler)
    assert editor.expects_traceback or "Traceback" not in editor.stderr(), editor.stderr()


async def statuses():
    return {run.id: run.status async for run in Archive().summaries()}


def logged(home, run, type=None):
    events = map(json.loads, (home / "runs" / run / "events.jsonl").read_bytes().splitlines())
    return [event for event in events if type in (None, event["type"])]
