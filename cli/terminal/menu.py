"""The question that is on screen: its card, and the keys that choose an answer."""

import time
from collections.abc import Callable

from prompt_toolkit.data_structures import Size
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.key_binding import KeyPressEvent
from rich.text import Text

from runtime.cli import questions
from runtime.cli.terminal import asking
from runtime.cli.terminal.editor import LineEditor
from runtime.schemas.updates import Question

ALONE_SECONDS = 0.4
"""A number answers once no key has followed it for so long, since it may begin a sentence: "2 tests still fail"."""


class QuestionMenu:
    """Lets a number or the arrows choose. Letters wait for Enter, or "also add a test" would allow for good."""

    def __init__(self, editor: LineEditor, keep: Callable[[list[Text]], None]) -> None:
        """Takes `keep`, which adds rows to the scrollback."""
        self.asked: Question | None = None
        self.paged = False
        """The user has had the question in the pager."""
        self._editor, self._keep = editor, keep
        self._card: tuple[Size, asking.Card] | None = None
        self._selected, self._kept = 0, False
        self._due: float | None = None

        buffer, bind = editor.buffer, editor.keys.add
        choosing = has_focus(buffer) & Condition(lambda: bool(self._size) and not buffer.text)
        bind("down", filter=choosing)(lambda _: self._select(self._selected % self._size + 1))
        bind("up", filter=choosing)(lambda _: self._select(self._selected - 1 if self._selected > 1 else self._size))
        bind("enter", filter=choosing & Condition(lambda: bool(self._selected)))(self._take)
        for digit in "123456789":
            bind(digit, filter=choosing)(self._number)

    @property
    def counting_down(self) -> bool:
        """Whether a number is about to answer."""
        return self._due is not None

    @property
    def hint(self) -> str:
        """The placeholder for the prompt under the question."""
        how = "A number, ↑↓" if "1" in self._keys else "A letter or ↑↓,"
        return f"{how} and Enter, or type an answer. Ctrl-O opens the pager." if self._size else ""

    @property
    def shows_batch(self) -> bool:
        """Whether the user has been shown all of the later actions."""
        return self.paged or (self._card is not None and self._card[1].shows_batch)

    def switch_to(self, asked: Question | None) -> None:
        """Follows the open question. It counts as on screen only once the editor has given it the keys."""
        self._editor.switch_to(asked.seq if asked else 0)
        asked = asked if self._editor.question else None
        if asked is not self.asked:
            self.asked, self._card, self._selected, self._due = asked, None, 0, None
            self.paged = self._kept = False
        if self._due is not None and time.monotonic() >= self._due and not self._editor.has_unread:
            self._selected, self._due = 0, None
            self._editor.send()
            self._editor.pressed()  # or an impatient second press would answer the next question

    def before_key(self) -> None:
        """Cancels a number's countdown, since a further key makes it part of a typed line."""
        if self._due is not None:
            self._selected, self._due = 0, None

    def rows(self, size: Size) -> list[Text]:
        """Returns the rows for the live area. What does not fit there also goes to the scrollback, whole."""
        if self.asked is None:
            return []
        if self._card is None or self._card[0] != size:
            self._card = size, asking.card(self.asked, size.columns, size.rows - 1)
        card = self._card[1]
        selected = self._selected if self.counting_down or not self._editor.buffer.text else 0
        choices = asking.choices(self.asked, size.columns, card.density, selected)
        if not self._kept and (card.overflow or len(card.rows + choices) > size.rows):
            self._kept = True
            self._keep(card.overflow or card.rows)
        return [Text(), *card.rows, *choices]

    @property
    def _keys(self) -> list[str]:
        return list(questions.menu(self.asked)) if self.asked else []

    @property
    def _size(self) -> int:
        return len(self._keys)

    def _select(self, number: int) -> None:
        self._selected = number

    def _take(self, _: KeyPressEvent) -> None:
        self._editor.put(self._keys[self._selected - 1])
        self._selected = 0
        self._editor.send()

    def _number(self, event: KeyPressEvent) -> None:
        self._editor.buffer.insert_text(event.data)
        if event.data in self._keys:
            self._selected, self._due = int(event.data), time.monotonic() + ALONE_SECONDS
