"""Joins the terminal to a run that another process has open."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress

from runtime.adapters.tasks import first
from runtime.app.agent import Agent
from runtime.app.attach.client import Disconnected, NotLive, SocketClient, connect
from runtime.app.client import Follower
from runtime.app.config.layers import Layer
from runtime.app.run import Run
from runtime.cli.chat import Chat, Frontend, Guest, Opening
from runtime.core.state import State
from runtime.schemas import events as ev
from runtime.schemas import updates as up

RECENT_STEPS = 5


class Attachment(Guest):
    """A terminal's connection to a run."""

    client: SocketClient

    def __init__(self, client: SocketClient, after: int | None) -> None:
        """What is shown begins after that event; or else with the last few steps."""
        self._after = after
        self.client, self.archive, self.servers = client, client.archive, {}

    async def join(self, follower: Follower, frontend: Frontend, layers: Sequence[Layer]) -> Chat:
        """Returns the chat."""
        state, after = self.client.state, self._after
        if after is None:
            after = _before_recent_steps(await self.archive.store.read(state.run, state.seq), state)
        return AttachedChat(self, follower, frontend, layers, after)


class AttachedChat(Chat):
    """The user's side of a run that another process has open. Leaving it leaves the run as it is."""

    run: SocketClient
    attached = True

    def __init__(
        self, attachment: Attachment, follower: Follower, frontend: Frontend, layers: Sequence[Layer], after: int
    ) -> None:
        super().__init__(attachment, follower, frontend, layers)
        self._after = after
        self._unseen: int | None = None

    async def serve(self) -> None:
        """Runs the front end, until the user leaves or the run's process does."""

        async def converse() -> None:
            self.follower.follow(self.run, self._after)
            await self.frontend.serve(self)

        with closing(self.run):
            with self.scope:
                await first(converse, self._greet_and_wait)
            await self.run.acknowledged()
            self.leaves_it_live = self.run.connected
        for event in self.run.unlogged:
            if text := getattr(event, "text", "") or getattr(event, "command", ""):
                self.frontend.warn(f"This did not reach the run: {text}")

    async def _greet_and_wait(self) -> None:
        state = self.run.state
        await self.frontend.show(up.Configured("resumed", state.run, state.setup, seq=self._after + 1, time=state.time))
        await self.run.disconnected()
        await self.follower.until(lambda: True)
        what = "has closed it" if self.run.state.status else "died"
        self.frontend.warn(f"The run's process {what}. To carry on: runtime resume {self.run.id}")

    def detach(self) -> None:
        """Leaves, which is all that it takes."""
        self.leave()

    async def at_owner(self, line: str) -> str | None:
        """Runs a slash command in the run's process."""
        return await self.run.command(line)

    @asynccontextmanager
    async def released(self) -> AsyncIterator[None]:
        """Has the run's process close it for the length of a block."""
        async with AsyncExitStack() as stack:
            with suppress(NotLive, Disconnected):
                client = await stack.enter_async_context(connect(self.run.id, self.archive))
                await stack.enter_async_context(client.borrowed())
            yield
            self._unseen = len(await self.archive.store.read(self.run.id))

    def reopened(self) -> Opening:
        """Returns a context manager that attaches again, and shows what others have done since it was released."""
        return attached(self.run.id, self.agent(), self._unseen)


@asynccontextmanager
async def attached(run: str, agent: Agent, after: int | None = None) -> AsyncIterator[Run | Guest]:
    """Attaches to a run. If it is not live, it is opened here, paused."""
    async with AsyncExitStack() as stack:
        opened: Run | Guest
        try:
            client = await stack.enter_async_context(connect(run))
            await client.hold()
            opened = Attachment(client, after)
        except (NotLive, Disconnected):
            opened = await stack.enter_async_context(agent.resume(run, attended=True, paused=True))
            logging.getLogger(__name__).warning(
                "The run was not live, so it is now open here. /detach leaves it working."
            )
        yield opened


def _before_recent_steps(events: Sequence[ev.Event], state: State) -> int:
    """Returns the event before the turn's last few steps, and before any open step or question."""
    starts: list[int] = []
    for event in reversed(events):
        is_enough = len(starts) >= RECENT_STEPS or type(event) in (ev.RunStopped, ev.Rewound)
        if is_enough and (starts or not state.in_step):
            break
        if type(event) is ev.ModelRequested:
            starts.append(event.seq)
    return min([*starts, state.question.seq if state.question else state.seq + 1]) - 1
