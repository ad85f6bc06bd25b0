"""An open run in this process: its `RunClient`, and the `Run` that the library gives to programs."""

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, cast

import msgspec
from msgspec.structs import replace
from typing_extensions import TypeVar

from runtime.adapters.environments.pool import environment_class
from runtime.adapters.environments.protocol import Environment
from runtime.adapters.tools.context import Deps
from runtime.adapters.tools.filesystem.previews import preview
from runtime.app.archive import Archive
from runtime.app.client import RunClient
from runtime.app.config.load import Spec
from runtime.app.wiring import Program
from runtime.core.fold import Fold
from runtime.core.history import History
from runtime.core.past import PastAction
from runtime.core.state import State
from runtime.engine.loop import Engine, Listener
from runtime.errors import InputError
from runtime.schemas import events as ev
from runtime.schemas.config import Config
from runtime.schemas.messages import Delta
from runtime.schemas.updates import Preview, Question
from runtime.view.questions import with_modes

if TYPE_CHECKING:
    from runtime.adapters.mcp.server import Server

Output = TypeVar("Output", default=Any)
Given = TypeVar("Given", bound=ev.Input)


def well_typed(event: Given) -> Given:
    """Returns an input that a program made, or raises `InputError` if no log could hold it."""
    try:
        msgspec.convert(msgspec.to_builtins(event), type(event))
    except (TypeError, msgspec.ValidationError) as error:
        raise InputError(f"An argument has the wrong type: {error}.") from None
    return event


class LocalClient(RunClient):
    """The client of a run whose engine is in this process."""

    def __init__(
        self,
        engine: Engine,
        archive: Archive,
        published: int,
        notices: list[str],
        configure: Callable[[Sequence[Spec]], Awaitable[None]],
        environment: Callable[[Config], Environment],
        mask: Callable[[bytes], bytes],
    ) -> None:
        super().__init__(archive.store, engine.run.state, published, notices)
        self._engine, self._configure, self._environment, self._mask = engine, configure, environment, mask
        engine.listeners.append(self._publish)

    @property
    def state(self) -> State:
        """The engine's state."""
        return self._engine.run.state

    @property
    def history(self) -> History:
        """The engine's history."""
        return self._engine.run.history

    @property
    def environment(self) -> Environment:
        """Where the run's actions run now."""
        return self._environment(self.state.config)

    def post(self, *inputs: ev.Input) -> None:
        """Puts inputs in the engine's inbox."""
        self._engine.post(*inputs)

    async def configure(self, *specs: Spec) -> None:
        """Prepares the new settings, and posts the change."""
        await self._configure(specs)

    async def rest(self) -> State:
        """Waits until the engine has nothing left to do."""
        return await self._engine.rest()

    async def flush(self) -> int:
        """Waits until all that has been posted is on disk, and returns the last durable `seq`."""
        return await self._engine.flush()

    def _with_offers(self, question: Question) -> Question:
        if question.kind != "plan" and not (question.kind == "approval" and self.state.attended):
            return question
        return with_modes(question, self.state, _sandbox_works(self.state.config))

    async def _preview(self, question: Question) -> Preview | None:
        if not (question.subject and self.state.attended):
            return None
        return await preview(question.subject, self.environment, self.state.config.policy, self._mask)


def _sandbox_works(config: Config) -> bool:
    try:
        environment_class(replace(config, agent=replace(config.agent, mode="auto")))
    except InputError:
        return False
    return True


class RunRecord(Generic[Output]):
    """What can be read of a run, open or not."""

    def __init__(self, folded: Fold, program: Program) -> None:
        self._fold, self._program = folded, program

    @property
    def id(self) -> str:
        """The run's id."""
        return self.state.run

    @property
    def state(self) -> State:
        """The run's status, step, spend and open actions."""
        return self._fold.state

    @property
    def history(self) -> History:
        """The conversation as the model would be sent it now."""
        return self._fold.history

    @property
    def past(self) -> Sequence[PastAction]:
        """Every action so far, with what became of it."""
        return self._fold.past

    @property
    def result(self) -> str | None:
        """The model's final answer, once the run is done."""
        return self.state.answer

    @property
    def output(self) -> Output | None:
        """The final answer as the agent's output type, once the run is done. With no such type, it is the text."""
        if (answer := self.result) is None:
            return None
        shape = self._program.shape_under(self.state.config, self.state.role == "subagent")
        try:
            return cast("Output", shape.read(answer.encode()) if shape else answer)
        except ValueError as error:
            raise InputError(f"The answer of run {self.id} does not fit the present output type: {error}.") from None


class Run(RunRecord[Output], Generic[Deps, Output]):
    """An open run, as a program holds it. It has no state of its own: all that it shows is folded from the log."""

    def __init__(
        self,
        client: LocalClient,
        engine: Engine,
        archive: Archive,
        notices: list[str],
        servers: Mapping[str, "Server"],
        end_plan_mode: Callable[[], None],
        deps: Deps,
        program: Program,
    ) -> None:
        super().__init__(engine.run, program)
        self.client, self.archive, self.servers, self._engine = client, archive, servers, engine
        self._end_plan_mode, self.deps = end_plan_mode, deps
        self.notices = notices
        """What the user should know about the settings, such as that a dollar limit cannot hold."""

    @property
    def environment(self) -> Environment:
        """Where its actions run now."""
        return self.client.environment

    def post(self, *inputs: ev.Input) -> None:
        """Gives the run any inputs. Those that are posted together are all logged before anything is decided."""
        self.client.post(*map(well_typed, inputs))

    async def configure(self, *specs: Spec) -> None:
        """Changes settings in mid-run, as `-c` would. On `InputError`, nothing has changed."""
        await self.client.configure(*specs)

    async def rest(self) -> State:
        """Waits until the run has stopped, or has a question."""
        return await self.client.rest()

    def send(self, text: str, *, by: str = "") -> None:
        """Sends a task, or steers a model that is at work. It rejects an action that waits for approval."""
        self.post(ev.UserMessage(text, by=by))

    def approve(self, always: bool = False, *, question: int | None = None, by: str = "") -> None:
        """Says yes, as `answer` does; a plan is then built in confirm mode. `always` keeps the rules it offers."""
        asked = self._question(question)
        offered = asked.choice("always") if always else None
        self._answer(asked, True, "", by, offered.grants if offered else ())

    def reject(self, why: str = "", *, question: int | None = None, by: str = "") -> None:
        """Says no, as `answer` does."""
        self.answer(False, why, question=question, by=by)

    def answer(self, allow: bool, text: str = "", *, question: int | None = None, by: str = "") -> None:
        """Answers the open question. If `question` is given and is not its `seq`, this raises `StaleAnswer`."""
        self._answer(self._question(question), allow, text, by)

    def interrupt(self) -> None:
        """Stops what is running, and skips what has not started."""
        self.post(ev.Interrupted())

    def listen(self, listener: Listener) -> None:
        """Calls a function with each event and delta. Add it before the first `await`, and it misses nothing."""
        self._engine.listeners.append(listener)

    async def events(self) -> AsyncIterator[ev.Event]:
        """Yields each event from now on, once it is durable, until the run rests with no answer on its way."""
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

    def _answer(self, question: Question, allow: bool, text: str, by: str, grants: tuple[str, ...] = ()) -> None:
        actions = (question.action,) if question.action else ()
        answer = well_typed(ev.UserAnswered(allow, actions, text, grants, by=by))
        if allow and question.kind == "plan" and self.state.config.agent.mode == "plan":
            self._end_plan_mode()
        self.client.post_answer(question, answer, by=by)

    def _question(self, seq: int | None) -> Question:
        if seq is not None:
            return self.client.open_question(seq)
        if self.state.question is None:
            raise InputError(f"Run {self.id} has no open question.")
        return self.client.open_question(self.state.question.seq)
