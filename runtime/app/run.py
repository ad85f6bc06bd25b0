"""An open run, as a program or a terminal holds it."""

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from runtime.adapters.environments.protocol import Environment
from runtime.app.archive import Archive
from runtime.app.config.load import Spec
from runtime.core.history import History
from runtime.core.state import State
from runtime.engine.loop import Engine, Listener
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.config import Config
from runtime.schemas.messages import Delta

if TYPE_CHECKING:
    from runtime.adapters.mcp.server import Server


class Run:
    """It holds no state of its own: it posts inputs, and shows what is folded from the log."""

    def __init__(
        self,
        engine: Engine,
        archive: Archive,
        notices: list[str],
        configure: Callable[[Sequence[Spec]], Awaitable[None]],
        servers: Mapping[str, "Server"],
        environment: Callable[[Config], Environment],
    ) -> None:
        self.archive, self.servers = archive, servers
        self.notices = notices
        """What the person should know about the settings, such as that a dollar limit cannot hold."""
        self._engine, self._configure, self._environment = engine, configure, environment

    @property
    def id(self) -> str:
        return self.state.run

    @property
    def state(self) -> State:
        return self._engine.run.state

    @property
    def history(self) -> History:
        return self._engine.run.history

    @property
    def environment(self) -> Environment:
        """Where its actions run now."""
        return self._environment(self.state.config)

    @property
    def result(self) -> str | None:
        """The model's final answer, once the run is done."""
        return self.state.finish.answer if self.state.finish and self.state.status == "done" else None

    def post(self, *inputs: ev.Input) -> None:
        """Inputs that are posted together are all logged before anything is decided."""
        self._engine.post(*inputs)

    def send(self, text: str) -> None:
        """A task, or steering while the model works. It rejects an action that waits for approval."""
        self.post(ev.UserMessage(text))

    def approve(self, always: bool = False) -> None:
        """Says yes to the open question. `always` keeps the rules that its verdict offers, for this run."""
        item = self.state.action(self._question().action)
        self.answer(True, grants=item.verdict.grants if always and item and item.verdict else ())

    def reject(self, why: str = "") -> None:
        self.answer(False, why)

    def answer(self, allow: bool, text: str = "", grants: tuple[str, ...] = ()) -> None:
        action = self._question().action
        self.post(ev.UserAnswered(allow, (action,) if action else (), text, grants))

    def interrupt(self) -> None:
        self.post(ev.Interrupted())

    async def configure(self, *specs: Spec) -> None:
        """Changes settings in mid-run, as `-c` would. On `InputError`, nothing has changed."""
        await self._configure(specs)

    async def rest(self) -> State:
        """Waits until the run has stopped, or has a question."""
        return await self._engine.rest()

    def listen(self, listener: Listener) -> None:
        """It hears all that follows. Add it before the first `await`, and it misses nothing."""
        self._engine.listeners.append(listener)

    async def events(self) -> AsyncIterator[ev.Event]:
        """Each event from now on, once it is durable, until the run rests with no answer on its way."""
        queue: deque[ev.Event] = deque()

        def listener(news: ev.Event | Delta, _: State) -> None:
            if not isinstance(news, Delta):
                queue.append(news)

        self.listen(listener)
        try:
            while queue or not self._engine.resting:
                if queue:
                    yield queue.popleft()
                else:
                    await self._engine.turn()
        finally:
            self._engine.listeners.remove(listener)

    def _question(self) -> ev.UserAsked:
        if self.state.question is None:
            raise InputError(f"Run {self.id} has no open question.")
        return self.state.question
