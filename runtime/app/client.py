"""`RunClient`: the one interface between a front end and a run, wherever that run is."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable

import anyio
from msgspec.structs import replace

from runtime.adapters.copies import checkout_of
from runtime.adapters.tasks import Background, Signal
from runtime.app.config.layers import Layer
from runtime.app.config.load import Spec
from runtime.core.history import History
from runtime.core.state import State
from runtime.engine.ports import Store
from runtime.errors import InputError, StaleAnswer
from runtime.schemas import events as ev
from runtime.schemas.messages import Delta
from runtime.schemas.updates import Choice, Configured, Logged, Notice, Preview, Question, Update
from runtime.view.questions import RAISABLE, inputs_for, question_of
from runtime.view.updates import Updater, catch_up

Inbox = deque[tuple[ev.Event | Delta, State]]
Signed = ev.UserAnswered | ev.UserMessage


class RunClient(ABC):
    """Reads a run's updates, and gives it inputs. `state` and `history` are folds of its log, to be read only."""

    def __init__(self, store: Store, state: State, published: int, notices: list[str]) -> None:
        """`state` is the run as it is stored. The events up to `published` are older than this client."""
        self._store, self._durable, self._published, self._notices = store, state, published, notices
        self._opened, self._answered = published, 0
        self._inboxes: list[Inbox] = []
        self._changed, self._closed = Signal(), False
        self.streamed: list[Delta] = []
        """The open reply so far, for a reader that comes in the middle of it."""

    @property
    def id(self) -> str:
        """The run's id."""
        return self.state.run

    @property
    @abstractmethod
    def state(self) -> State:
        """The run now, which may be ahead of the updates that have been read."""

    @property
    @abstractmethod
    def history(self) -> History:
        """The conversation as the model would be sent it now."""

    @abstractmethod
    def post(self, *inputs: ev.Input) -> None:
        """Gives the run inputs. Those that are posted together are all logged before anything is decided."""

    @abstractmethod
    async def configure(self, *specs: Spec) -> None:
        """Changes settings in mid-run, as `-c` would. On `InputError`, nothing has changed."""

    @abstractmethod
    async def rest(self) -> State:
        """Waits until the run has stopped, or has a question."""

    def updates(self, after: int | None = None) -> AsyncIterator[Update]:
        """Yields the updates after event `after`, or else from this call on, until the run is closed."""
        inbox = Inbox((delta, self._durable) for delta in self.streamed if after is not None)
        self._inboxes.append(inbox)  # now, and not at the first read, so that no delta is missed
        return self._updates(inbox, self._durable, self._published if after is None else after)

    async def wait_for_snapshot(self) -> None:
        """Waits until the stored log has the files of the last step that ended. In a large workspace it lags."""
        while (due := self._durable.snapshot_due) and due.cause == "step" and not self._closed:
            await self._changed.wait()

    async def question(self) -> Question | None:
        """Returns the open question, with all its choices and its preview."""
        asked = question_of(self.state)
        return asked and replace(self._with_offers(asked), preview=await self._preview(asked))

    async def answer(self, question: Question, choice: Choice, by: str = "", key: str = "") -> None:
        """Answers a question with one of its choices. `by` says who did, and is logged, as is the idempotency `key`.

        It raises `StaleAnswer` if that question is no longer open.
        """
        current = self.open_question(question.seq)
        if replace(choice, text="", limit=0.0, remember=False) not in self._with_offers(current).choices:
            raise InputError(f"The question does not offer the choice {choice.kind!r} in this form.")
        if choice.kind == "raise":
            return await self.configure({"agent": {RAISABLE[current.limit]: choice.limit}})
        if current.kind == "plan" and choice.kind in ("allow", "edits", "auto"):
            if self.state.config.agent.mode == "plan":
                await self._switch("confirm" if choice.kind == "allow" else choice.kind, choice.remember)
        elif choice.kind in ("edits", "auto"):
            return await self._switch(choice.kind, choice.remember)
        if choice.kind == "project":
            from runtime.app.config.edit import save_grants

            save_grants(checkout_of(self.state.config.environment.cwd), choice.grants)
        return self.post_answer(current, *(replace(each, key=key) for each in inputs_for(current, choice)), by=by)

    def open_question(self, seq: int) -> Question:
        """Returns the question of this `seq`, or raises `StaleAnswer` if it is closed or its answer is on the way."""
        current = question_of(self.state)
        if current is None or current.seq != seq or seq == self._answered:
            raise StaleAnswer(f"Question {seq} of run {self.state.run} is no longer open.")
        return current

    def post_answer(self, question: Question, *inputs: ev.Input, by: str = "") -> None:
        """Posts the inputs that answer a question. From now on, a second answer about its action is stale."""
        self.post(*(replace(each, by=by) if isinstance(each, Signed) else each for each in inputs))
        if question.action:
            self._answered = question.seq

    def close(self) -> None:
        """Ends each `updates`, once it has yielded all that was published."""
        self._closed = True
        self._changed.notify()

    async def _switch(self, mode: str, remember: bool) -> None:
        from runtime.app.config.edit import put

        if remember:  # first, so that the question stays open if it cannot be saved
            put({("projects", checkout_of(self.state.config.environment.cwd), "agent", "mode"): mode})
        await self.configure(Layer("the prompt", {"agent": {"mode": mode}}))

    def _with_offers(self, question: Question) -> Question:
        """Returns the question with the choices that depend on where the run is."""
        return question

    def _publish(self, news: ev.Event | Delta, state: State) -> None:
        """Passes a durable event, with the state after it, or a delta on to the readers."""
        if isinstance(news, Delta):
            if news.kind != "output":
                self.streamed.append(news)
        else:
            if self.streamed and (state.request is None or state.response):
                self.streamed = []
            self._published = news.seq
            if news.seq <= self._durable.seq:  # readers get it from the store
                return
            self._durable = state
        for inbox in self._inboxes:
            inbox.append((news, state))
        self._changed.notify()

    async def _preview(self, question: Question) -> Preview | None:
        """Returns what the question's subject would change, if this client can reach the files."""
        return None

    async def _updates(self, inbox: Inbox, start: State, after: int) -> AsyncIterator[Update]:
        notified = 0
        try:
            async for update in self._fold(inbox, start, after):
                if type(update) is Question and self.state.question and self.state.question.seq == update.seq:
                    full = await self.question()
                    if full and full.seq == update.seq:
                        update = replace(update, choices=full.choices, preview=full.preview)
                yield update
                if type(update) is Configured and update.seq > self._opened:
                    new, notified = self._notices[notified:], len(self._notices)
                    for text in new:
                        yield Notice("settings", line=text, seq=update.seq, time=update.time)
        finally:
            self._inboxes = [other for other in self._inboxes if other is not inbox]

    async def _fold(self, inbox: Inbox, start: State, after: int) -> AsyncIterator[Update]:
        if after < start.seq:
            for update in catch_up(await self._store.read(start.run, start.seq), after):
                yield update
        updater = Updater(start)
        while inbox or not self._closed:
            if not inbox:
                await self._changed.wait()
                continue
            news, state = inbox.popleft()
            if isinstance(news, Delta):
                updates = updater.stream(news)
            else:
                updates = [*updater.feed(news, state), Logged(news, seq=news.seq, time=news.time)]
            for update in updates if state.seq > after or isinstance(news, Delta) else ():
                yield update


class Follower(Background):
    """The loop that every front end shares: a task that passes a client's updates to `show`.

    Enter it before the run is opened, so that it also shows what closing the run logs.
    """

    def __init__(self, show: Callable[[Update], Awaitable[None]]) -> None:
        self._show, self._shown, self._seen = show, Signal(), 0
        self._question: Question | None = None
        self._done: anyio.Event | None = None

    def follow(self, client: RunClient, after: int | None = None) -> None:
        """Starts showing the client's updates."""
        self._client, self._done = client, anyio.Event()
        self._seen = client.state.seq if after is None else min(after, client.state.seq)
        self._group.start_soon(self._run, client.updates(after), self._done)

    @property
    def question(self) -> Question | None:
        """The open question, once it has been shown."""
        asked = self._client.state.question
        return self._question if asked and self._question and asked.seq == self._question.seq else None

    async def until(self, holds: Callable[[], object]) -> None:
        """Waits until all that the run has logged is shown, and a condition holds."""
        while self._seen < self._client.state.seq or not holds():
            await self._shown.wait()

    async def rest(self) -> State:
        """Waits until the run has stopped or asks, and all of that is shown."""
        await self._client.rest()
        await self.until(lambda: True)
        return self._client.state

    async def __aexit__(self, *raised: object) -> None:
        try:
            if self._done and raised[0] is None:
                await self._done.wait()
        finally:
            await super().__aexit__()

    async def _run(self, updates: AsyncIterator[Update], done: anyio.Event) -> None:
        async for update in updates:
            if type(update) is Question:
                self._question = update
            await self._show(update)
            if type(update) is Logged:
                self._seen = update.seq
                self._shown.notify()
        done.set()
