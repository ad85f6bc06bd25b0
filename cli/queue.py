"""Messages for after the turn. They are in the run's log, so they outlast a crash and the session."""

from runtime.app.client import RunClient
from runtime.cli.images import with_images
from runtime.schemas import events as ev


class MessageQueue:
    """Adds to a run's queue, and takes from it."""

    def __init__(self, run: RunClient) -> None:
        self._run = run
        self.resumed_at = 0
        """The event with which the run was last resumed. Nobody else is left to send what was queued before it."""
        self._typed: set[str] = set()
        self._taken: set[int] = set()
        """Those that were sent or taken back. The run's state lags behind what is posted."""

    @property
    def waiting(self) -> list[ev.MessageQueued]:
        """The queued messages, the oldest first."""
        return [each for each in self._run.state.queue if each.seq not in self._taken]

    @property
    def owns_next(self) -> bool:
        """Whether the next message is for this terminal to send. Of two that share a run, only one may."""
        return any(each.seq < self.resumed_at or each.text in self._typed for each in self.waiting[:1])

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
            key = f"queued-{oldest.seq}"  # so it is logged once, whoever sends it
            message = await with_images(oldest.text, self._run.state.config.environment.cwd, key)
            if oldest in self.waiting:
                self._taken.add(oldest.seq)
                self._run.post(message, ev.MessageDequeued(oldest.seq))
