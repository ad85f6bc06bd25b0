"""Runs of the real engine against the fake provider."""

import json
import socket
from contextlib import asynccontextmanager

from runtime import Agent
from runtime.schemas import events as ev
from runtime.schemas.messages import Delta
from tests.provider import Raw

DIRECT = {"model_name": "fake"}
MESSAGES = {"model_class": "messages", "model_name": "claude-sonnet-5-5"}
RESPONSES = {"model_class": "responses", "model_name": "gpt-5.4"}
CHAT = {"model_class": "litellm", "model_name": "openai/fake"}
LITELLM_MESSAGES = {"model_class": "litellm", "model_name": "anthropic/claude-sonnet-5-5"}
LITELLM_RESPONSES = {"model_class": "litellm", "model_name": "openai/responses/gpt-5.4"}
GEMINI = {"model_class": "litellm", "model_name": "gemini/gemini-pro-latest"}
ROUTES = {
    "direct": DIRECT, "messages": MESSAGES, "responses": RESPONSES,
    "litellm chat": CHAT, "litellm messages": LITELLM_MESSAGES,
}  # fmt: skip


class Runs:
    """It keeps what the last run logged and streamed."""

    def __init__(self, workspace):
        self.base = {
            "agent": {"mode": "yolo", "system_template": "Be brief.", "cost_limit": 0},
            "model": {"max_retry_wait": 0.01},
            "environment": {"cwd": str(workspace)},
            "snapshots": {"enabled": False},
        }

    @asynccontextmanager
    async def open(self, *settings, task="Go.", resume=False):
        agent = Agent(self.base, *settings)
        self.events, self.deltas = [], []
        async with agent.resume(self.run.id) if resume else agent.start(task) as run:
            self.run = run
            run.listen(lambda news, _: (self.deltas if isinstance(news, Delta) else self.events).append(news))
            await run.rest()
            yield run

    async def __call__(self, *settings, **how):
        async with self.open(*settings, **how) as run:
            return run.state

    async def say(self, text):
        self.run.send(text)
        return await self.run.rest()

    def logged(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def replies(self):
        return [event.reply for event in self.logged(ev.ModelResponded)]

    @property
    def failures(self):
        return [event.kind for event in self.logged(ev.ModelFailed)]


def stream(*deltas, finish="stop", **last):
    """A Chat Completions stream of exactly these deltas."""
    envelope = {"id": "1", "created": 1, "model": "fake"}
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}], **last})
    return Raw("".join(f"data: {json.dumps(envelope | chunk)}\n\n" for chunk in chunks).encode())


def events(*items):
    """A stream of exactly these events."""
    return Raw("".join(f"data: {json.dumps(item)}\n\n" for item in items).encode())


def closed_port():
    """A socket that holds a port without listening on it, and its URL."""
    held = socket.socket()
    held.bind(("127.0.0.1", 0))
    return held, f"http://127.0.0.1:{held.getsockname()[1]}/v1"
