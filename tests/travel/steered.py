"""A live run whose model thinks until the test gives it a reply."""

import json
import queue
from concurrent.futures import CancelledError
from contextlib import suppress

import anyio

from runtime import Agent
from runtime.app.services import Services
from runtime.schemas import events as ev
from runtime.schemas.messages import Call, Completion, Reply
from tests.program import wait_for
from tests.travel.ground import settings


class Steered:
    """Each method returns once the model is thinking again, or the session is over."""

    def __init__(self, portal, workspace):
        self.id = self.run = self._session = None
        self._portal, self._requests = portal, queue.Queue()
        config = settings(workspace, agent={"mode": "yolo", "confirm_exit": False})
        self._agent = Agent(config, services=Services(middleware=(lambda _: self,)))

    async def complete(self, request, state, emit):
        send, receive = anyio.create_memory_object_stream(1)
        with send, receive:
            self._requests.put(send)
            return Completion(await receive.receive(), cost=0.0)

    def open(self):
        async def session():
            self._scope, self._over = anyio.CancelScope(), anyio.Event()
            with self._scope:
                async with self._agent.resume(self.id, "Go on.") if self.id else self._agent.start("Go.") as self.run:
                    self.id = self.run.id
                    await self._over.wait()

        self._session = self._portal.start_task_soon(session)
        self.thinks()

    def send(self, *calls):
        """Replies with these (tool, arguments), and does not wait."""
        reply = Reply("", tuple(Call("", name, json.dumps(arguments)) for name, arguments in calls))
        self._portal.call(self._reply.send, reply)

    def thinks(self):
        self._reply = self._requests.get(timeout=60)

    def act(self, *calls):
        self.send(*calls)
        self.thinks()

    def type(self, command):
        """Runs a command of the user's own."""
        number = self.run.state.last_action + 1
        self._portal.call(self.run.post, ev.UserCommand(command))
        wait_for(lambda: self.run.state.last_action == number and not self.run.state.actions)

    def settle(self):
        wait_for(lambda: not self.run.state.snapshot_due)

    def close(self, crash=False):
        if self._session:
            self._portal.call(self._scope.cancel if crash else self._over.set)
            with suppress(CancelledError):
                self._session.result(60)
            self._session = None
