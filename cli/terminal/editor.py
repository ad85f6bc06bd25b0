"""The line editor, and the rule that keys meant for a draft never answer a question."""

import os
import select
import sys
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial

import msgspec
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.history import History
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from runtime.adapters import folders
from runtime.cli.slash import END_OF_MESSAGE, is_command
from runtime.errors import Failure

LONGEST_KEPT, BYTES_LOADED = 10_000, 1_000_000


PAUSE_SECONDS, DRAFT_PAUSE_SECONDS = 0.3, 1.0
"""How long the keys must rest before a question takes them: after any key, and in the middle of a draft."""
MODIFIED_ENTER = "\x1b[27;"
"""How xterm's form of Shift-Enter and Ctrl-Enter starts. prompt_toolkit reads those as Enter."""
CSI_U_NEWLINES = *(f"[13;{modifiers}u" for modifiers in range(2, 9)), "[106;5u"
"""What follows the escape in the CSI-u form of Enter with any modifier, and of Ctrl-J."""


class InputHistory(History):
    """The prompt's history file. It is a convenience, so errors in reading or writing it are ignored."""

    def __init__(self, mask: Callable[[str], str]) -> None:
        super().__init__()
        self._mask, self._path = mask, folders.home() / "history.jsonl"

    def load_history_strings(self) -> Iterable[str]:
        """Yields the latest entries, newest first."""
        lines = []
        with suppress(OSError), open(self._path, "rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - BYTES_LOADED, 0))
            lines = file.readlines()
        for line in reversed(lines):
            with suppress(ValueError, msgspec.DecodeError):
                yield msgspec.json.decode(line, type=str)

    def store_string(self, string: str) -> None:
        """Appends an entry with its secrets masked, unless it is very long."""
        if len(string) <= LONGEST_KEPT:
            with suppress(OSError, Failure), open(self._path, "ab", opener=partial(os.open, mode=0o600)) as file:
                file.write(msgspec.json.encode(self._mask(string)) + b"\n")


class LineEditor:
    """The prompt's buffer and its key bindings."""

    def __init__(self, submit: Callable[[str, int], None], history: History) -> None:
        """Takes `submit`, which gets each line with the `seq` of the question that was on screen for it, or 0."""
        self.buffer = Buffer(history=history, complete_while_typing=True)
        self.keys = KeyBindings()
        self.multiline = False
        self.question = 0
        self._away = False
        self._submit = submit
        self._draft = self._suggested = ""
        self._resting_at = 0.0

        bind, here = self.keys.add, has_focus(self.buffer)
        bind("enter", filter=here)(self._enter)
        bind("escape", "enter", filter=here)(lambda _: self.send() if self.multiline else self.buffer.newline(False))
        bind("c-d", filter=Condition(lambda: self.multiline and bool(self.buffer.text)))(lambda _: self.send())
        bind("/", filter=here & Condition(lambda: self.buffer.text == self._suggested))(self._begin_command)
        for keys in ("c-j",), *(("escape", *rest) for rest in CSI_U_NEWLINES):
            bind(*keys, filter=here)(lambda _: self.buffer.newline(copy_margin=False))
        bind("c-z")(lambda event: event.app.suspend_to_background())

    @property
    def has_unread(self) -> bool:
        """Whether keys have been typed that have yet to be read."""
        return bool(select.select([sys.stdin], [], [], 0)[0])

    def pressed(self) -> None:
        """Records a key press, which delays the next question."""
        drafting = self.buffer.text and not self.question
        self._resting_at = time.monotonic() + (DRAFT_PAUSE_SECONDS if drafting else PAUSE_SECONDS)

    def switch_to(self, question: int) -> None:
        """Switches the prompt to a question, or with 0 back to the draft.

        A question gets an empty line, and only once typing has paused.
        """
        if self.question and self.question != question:
            self.question = 0
            self.put(self._draft + self.buffer.text)
        if question and not (self.question or self._away or self.has_unread) and time.monotonic() >= self._resting_at:
            self.question, self._draft = question, self.buffer.text
            self.buffer.reset()

    def put(self, text: str) -> None:
        """Replaces the prompt's text."""
        if text != self.buffer.text:
            self.buffer.document = Document(text)

    def suggest(self, text: str) -> None:
        """Fills the prompt, unless the user has typed something."""
        if not self.buffer.text:
            self._suggested = "" if is_command(text) else text
            self.put(text)

    async def rewrite(self, edit: Callable[[str], Awaitable[str]]) -> None:
        """Passes the text through the user's own editor. Meanwhile no question takes the line."""
        self._away = True
        try:
            self.put((await edit(self.buffer.text)).removesuffix("\n"))
        finally:
            self._away = False
            self.pressed()

    def clear(self) -> None:
        """Empties the prompt, and leaves multiline mode."""
        self.multiline, self._suggested = False, ""
        self.buffer.reset()

    def _begin_command(self, _: KeyPressEvent) -> None:
        """Types `/`, replacing an untouched suggestion, or `/redo` after `/undo` would go to the model."""
        self._suggested = ""
        self.put("")
        self.buffer.insert_text("/")

    def _enter(self, event: KeyPressEvent) -> None:
        buffer, document = self.buffer, self.buffer.document
        if buffer.complete_state and buffer.complete_state.current_completion and not is_command(buffer.text):
            buffer.complete_state = None
        elif self.multiline and document.on_last_line and document.current_line == END_OF_MESSAGE:
            self.put(buffer.text.removesuffix(END_OF_MESSAGE))
            self.send()
        elif self.multiline or event.data.startswith(MODIFIED_ENTER):
            buffer.newline(copy_margin=False)
        elif document.char_before_cursor == "\\" and document.cursor_position:
            buffer.delete_before_cursor()
            buffer.newline(copy_margin=False)
        else:
            self.send()

    def send(self) -> None:
        """Submits the line."""
        text = self.buffer.text
        if text.strip() and (not self.question or " " in text):
            self.buffer.append_to_history()
        self.clear()
        self._submit(text, self.question)
