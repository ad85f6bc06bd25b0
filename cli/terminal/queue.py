"""Messages for after the turn. They are in the run's log, so they outlast a crash and the session."""

from prompt_toolkit.document import Document

from runtime.app.client import RunClient
from runtime.cli import lines, slash
from runtime.cli.terminal.completion import MENTION
from runtime.schemas import events as ev


class MessageQueue:
    """Adds to a run's queue, and takes from it."""

    def __init__(self, run: RunClient) -> None:
        self._run = run
        self.resumed_at = 0
        """The event with which the run was last resumed. Nobody else is left to send what was queued before it."""
        self._typed: set[str] = set()
        self._taken: set[int] = set()
        """The run's state lags behind what is posted, and nothing may be sent twice."""

    @property
    def waiting(self) -> list[ev.MessageQueued]:
        """The queued messages, the oldest first."""
        return [each for each in self._run.state.queue if each.seq not in self._taken]

    @property
    def goes_on(self) -> bool:
        """Whether the next message is for this terminal to send. Of two that share a run, only one may."""
        return any(each.seq < self.resumed_at or each.text in self._typed for each in self.waiting[:1])

    def accepts(self, draft: Document) -> bool:
        """Whether Tab queues a draft: it is a message with nothing to complete, and a turn is under way."""
        state, text = self._run.state, draft.text
        if state.status or (state.question and state.question.kind == "finish"):
            return False
        is_message = bool(text.strip()) and not text.startswith("!") and not slash.is_command(text)
        return is_message and not MENTION.search(draft.text_before_cursor[-1000:])

    def add(self, text: str) -> None:
        """Queues a message, whose secrets have been masked as the log would."""
        self._typed.add(text)
        self._run.post(ev.MessageQueued(text))

    def take_back(self) -> str:
        """Removes the newest message, and returns its text."""
        newest = self.waiting[-1]
        self._taken.add(newest.seq)
        self._run.post(ev.MessageDequeued(newest.seq))
        return newest.text

    async def send_next(self) -> None:
        """Sends the oldest message. It leaves the queue second, so a crash between the two cannot lose it."""
        for oldest in self.waiting[:1]:
            images = await lines.mentioned(oldest.text, self._run.state.config.environment.cwd)
            if oldest in self.waiting:
                self._taken.add(oldest.seq)
                message = ev.UserMessage(oldest.text, images, key=f"queued-{oldest.seq}")  # once, whoever sends it
                self._run.post(message, ev.MessageDequeued(oldest.seq))
