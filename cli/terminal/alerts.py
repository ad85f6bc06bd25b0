"""Tells a user who looks elsewhere that the run waits or has finished: the window's title, and a bell."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from runtime.core.state import State
from runtime.errors import InputError
from runtime.schemas import updates as up
from runtime.view.wording import line

SAVE_TITLE, RESTORE_TITLE = "\x1b[22;0t", "\x1b[23;0t"
SIGNALS = {"bell": "\a", "desktop": "\x1b]9;runtime: {}\x1b\\", "off": ""}
"""By `RUNTIME_NOTIFY`. A notification starts with a word, since some terminals read a number there as a command."""
WORKING, WAITING = "Working", "Waiting for you"
ENDINGS = {"done": "Done", "failed": "Failed", "limit": "Stopped at a limit"}
TASK_CHARS = 60


class Alerts:
    """Keeps the title up to date, and signals when work gives way to a question or to the end of the turn."""

    def __init__(self, send: Callable[[str], None]) -> None:
        if (kind := os.environ.get("RUNTIME_NOTIFY") or "bell") not in SIGNALS:
            raise InputError(f"RUNTIME_NOTIFY is {kind!r}. It takes one of: {', '.join(SIGNALS)}.")
        self._send, self._signal = send, SIGNALS[kind]
        self._title, self._news = "", False

    @contextmanager
    def own_title(self) -> Iterator[None]:
        """Gives the window its earlier title back afterwards. A terminal that cannot do so is left with none."""
        self._title = ""
        self._send(SAVE_TITLE)
        try:
            yield
        finally:
            self._send(_titled("") + RESTORE_TITLE)

    def see(self, update: up.Update) -> None:
        """Notes a question, or the end of some work, for `show` to signal."""
        if type(update) is up.Question or (type(update) is up.Stop and (update.turn or update.status == "failed")):
            self._news = True

    def show(self, state: State, asking: bool) -> None:
        """Follows the run. `asking` says that it has a question for the user."""
        doing = WAITING if asking else ENDINGS.get(state.status, "") if state.status else WORKING
        about = line(state.title or os.path.basename(state.config.environment.cwd), TASK_CHARS)
        if (title := " · ".join(filter(None, [doing, about, "runtime"]))) != self._title:
            self._title = title
            self._send(_titled(title))
        if self._news and doing != WORKING:
            self._news = False
            if doing:  # or else the user stopped it
                self._send(self._signal.format(f"{doing} · {about}"))


def _titled(title: str) -> str:
    return f"\x1b]2;{title}\x1b\\"
