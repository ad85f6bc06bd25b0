"""The inspector's widgets and dialogs.

Each widget draws only the lines in view and asks for no new layout, which keeps moving the cursor quick.
"""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import ClassVar, get_args

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.keys import format_key
from textual.message import Message
from textual.screen import ModalScreen
from textual.strip import Strip
from textual.widget import Widget
from textual.widgets import Input, Static

from runtime.app.travel.index import LogIndex
from runtime.cli.inspector.lines import Line, Lines, Tone
from runtime.cli.inspector.rows import entry_row, event_row
from runtime.schemas.updates import ModelCall
from runtime.view import captions
from runtime.view.wording import dollars

WHEEL_LINES = 3
LINES_SEARCHED = 1000
WIDEST_BAR = 6


class Seek(Message):
    """A request to move the cursor to an event."""

    def __init__(self, seq: int) -> None:
        super().__init__()
        self.seq = seq


class TonedWidget(Widget):
    """A widget that draws lines in tones. The style sheet gives each its colour, so every theme has them."""

    ALLOW_SELECT = False
    COMPONENT_CLASSES: ClassVar[set[str]] = {f"tone-{tone}" for tone in get_args(Tone)}

    def tone(self, tone: Tone) -> Style:
        """Returns the style of a tone."""
        return self.get_component_rich_style(f"tone-{tone}")

    def strip(self, line: Line, over: Style | None = None) -> Strip:
        """Renders a line to the widget's width, with an optional style over it."""
        segments = [Segment(text, self.tone(tone) + over) for text, tone in line if text]
        return Strip(segments).adjust_cell_length(self.size.width, self.tone("plain") + over)


class StatusBar(TonedWidget):
    """A bar of one line, whose left part is cropped to make room for its right part."""

    def __init__(self, id: str, clicked: Callable[[str], None] | None = None) -> None:
        super().__init__(id=id)
        self._left: Line = []
        self._right: Line = []
        self._clicked = clicked

    def show(self, left: Line, right: Line | None = None) -> None:
        """Sets the two parts."""
        if (left, right or []) != (self._left, self._right):
            self._left, self._right = left, right or []
            self.refresh()

    def render_line(self, y: int) -> Strip:
        """Renders the bar."""
        room = max(self.size.width - sum(len(text) for text, _ in self._right), 0)
        return Strip.join([self.strip(self._left).crop(0, room), self.strip(self._right)]).crop(0, self.size.width)

    def on_click(self, event: events.Click) -> None:
        """Reports the span of the left part that was clicked."""
        start = self.gutter.left
        for text, _ in self._left:
            if self._clicked and start <= event.x < start + len(text):
                self._clicked(text.strip())
            start += len(text)


class Timeline(TonedWidget):
    """The list of steps and actions or, if `raw`, of events. It is scrolled to keep the cursor in view."""

    def __init__(self, index: LogIndex) -> None:
        super().__init__()
        self.raw = False
        self._index, self._cursor, self._row, self._top = index, 1, 0, 0

    def show(self, cursor: int) -> None:
        """Moves the cursor, and scrolls if it is near an edge."""
        height, row = self.size.height, self._index.row_of(cursor, self.raw)
        margin = height // 4
        top = min(max(self._top, row + margin - height + 1), row - margin)
        self._cursor, self._row = cursor, row
        self._top = max(min(top, len(self._index.rows(self.raw)) - height), 0)
        self.refresh()

    def moved(self, by: int) -> int:
        """Returns the event so many rows from the cursor. Past the last row, that is the last event."""
        rows, row = self._index.rows(self.raw), max(self._row + by, 0)
        return rows[row] if row < len(rows) else len(self._index.events)

    def render_line(self, y: int) -> Strip:
        """Renders one row."""
        rows, at = self._index.rows(self.raw), self._top + y
        if at >= len(rows):
            return self.strip([])
        line = (event_row if self.raw else entry_row)(self._index, rows[at], self.size.width - 2)
        if at != self._row:
            return self.strip([(" ", "plain"), *line])
        return self.strip([("▌", "accent"), *line], Style(bgcolor=self.tone("chosen").bgcolor))

    def on_resize(self) -> None:
        """Keeps the cursor in view."""
        self.show(self._cursor)

    def on_click(self, event: events.Click) -> None:
        """Moves the cursor to the row that was clicked."""
        self.post_message(Seek(self.moved(self._top + event.y - self.gutter.top - self._row)))

    def on_mouse_scroll_down(self) -> None:
        """Moves the cursor to the next row."""
        self.post_message(Seek(self.moved(1)))

    def on_mouse_scroll_up(self) -> None:
        """Moves the cursor to the previous row."""
        self.post_message(Seek(self.moved(-1)))


class Pager(TonedWidget):
    """Wraps and shows lines, taking no more of them than have been scrolled to."""

    def __init__(self) -> None:
        super().__init__()
        self.highlight = ""
        self._source: Callable[[], Lines] = lambda: iter(())
        self._lines: Lines = iter(())
        self._top = 0
        self._wrapped: list[Strip] = []

    def show(self, source: Callable[[], Lines], top: int = 0) -> None:
        """Shows the lines of a new source, scrolled to `top`."""
        self._source, self._lines, self._wrapped, self._top = source, source(), [], 0
        self.scroll_by(top)

    def redraw(self) -> None:
        """Renders the same source again, at the same position."""
        self.show(self._source, self._top)

    def scroll_by(self, lines: int) -> None:
        """Scrolls by a number of rows, within the content."""
        self._fill(self._top + lines + self.size.height + 1)
        self._top = max(min(self._top + lines, len(self._wrapped) - self.size.height), 0)
        self.refresh()

    def scroll_to_highlight(self) -> None:
        """Scrolls the first match of `highlight` into view."""
        wanted = self.highlight.lower()
        texts = ("".join(text for text, _ in line).lower() for line in islice(self._source(), LINES_SEARCHED))
        if before := next((at for at, text in enumerate(texts) if wanted in text), 0):
            above = sum(len(self._wrap(line)) for line in islice(self._source(), before))
            self.scroll_by(above - self.size.height // 2 - self._top if above >= self.size.height - 1 else 0)

    def render_line(self, y: int) -> Strip:
        """Renders one row. The last says if more follows."""
        at = self._top + y
        if y == self.size.height - 1 and at + 1 < len(self._wrapped):
            return self.strip([("↓ more: space, and b to go back", "faint")])
        if at >= len(self._wrapped):
            return self.strip([])
        return self._wrapped[at].adjust_cell_length(self.size.width, self.tone("plain"))

    def on_resize(self) -> None:
        """Wraps the lines again."""
        self.redraw()

    def on_mouse_scroll_down(self) -> None:
        """Scrolls down."""
        self.scroll_by(WHEEL_LINES)

    def on_mouse_scroll_up(self) -> None:
        """Scrolls up."""
        self.scroll_by(-WHEEL_LINES)

    def _fill(self, length: int) -> None:
        while self.size.width and len(self._wrapped) < length and (line := next(self._lines, None)) is not None:
            self._wrapped += self._wrap(line)

    def _wrap(self, line: Line) -> list[Strip]:
        """Wraps a line to the widget's width.

        A faint first span is a margin: a gutter is repeated on each wrapped line, and a label is not.
        """
        whole = "".join(text for text, _ in line)
        if cell_len(whole) <= self.size.width and "\t" not in whole and not self.highlight:
            return [self.strip(line)]
        has_margin = len(line) > 1 and line[0][1] == "faint" and len(line[0][0]) < self.size.width // 2
        margin, spans = (line[0][0], line[1:]) if has_margin else ("", line)
        text = Text.assemble(*((part, self.tone(tone)) for part, tone in spans), tab_size=4)
        if self.highlight:
            text.highlight_words([self.highlight], self.tone("found"), case_sensitive=False)
        console, strips = self.app.console, []
        for part in text.wrap(console, self.size.width - len(margin), overflow="fold", tab_size=4):
            strips.append(Strip([Segment(margin, self.tone("faint")), *part.render(console)]))
            margin = " " * len(margin) if margin[:1].isalpha() else margin
        return [strip.apply_style(self.tone("plain")) for strip in strips]


class Chart(TonedWidget):
    """A bar chart of cost or context over the steps, in colour up to the cursor and faint after it."""

    def __init__(self, index: LogIndex, id: str) -> None:
        super().__init__(id=id)
        self._index, self._step = index, 0
        self._peaks: list[ModelCall] = []
        self._drawn_for = 0, 0

    def show(self, step: int) -> None:
        """Highlights a step."""
        self._step = step
        self.refresh()

    def render_line(self, y: int) -> Strip:
        """Renders the caption, or one row of the bars."""
        peaks, steps = self._columns(), self._index.steps
        if y == 0:
            now = self._summary(steps[self._step - 1]) if self._step else ""
            most = f"peak {max(map(self._value, peaks)):,}" if peaks and self.id == "context" else ""
            return self.strip([(f"{self.id} ", "faint"), (now, "strong"), (f"  {most}", "faint")])
        top, rows, width = max(map(self._value, peaks), default=0) or 1, self.size.height - 1, self._bar_width()
        here = (self._step * len(peaks) - 1) // len(steps) if steps else 0
        gap = 1 if width > 2 else 0
        parts: dict[Tone, str] = {"accent": "", "warn": "", "faint": ""}
        for at, peak in enumerate(peaks):
            eighths = max(round(self._value(peak) / top * rows * 8), 1) - (rows - y) * 8
            bar = captions.BARS[min(eighths, 8) - 1] if eighths > 0 else " "
            tone: Tone = "accent" if at < here else "faint"
            parts["warn" if at == here else tone] += (bar * (width - gap)).ljust(width)
        return self.strip([(text, tone) for tone, text in parts.items()])

    def on_click(self, event: events.Click) -> None:
        """Moves the cursor to the step that was clicked."""
        peaks, at = self._columns(), (event.x - self.gutter.left) // self._bar_width()
        if 0 <= at < len(peaks):
            self.post_message(Seek(self._index.end_of(peaks[at].step)))

    def _columns(self) -> Sequence[ModelCall]:
        steps = self._index.steps
        if self._drawn_for != (len(steps), self.size.width):
            self._drawn_for = len(steps), self.size.width
            self._peaks = captions.peaks(steps, self.size.width, self._value)
        return self._peaks

    def _bar_width(self) -> int:
        return min(max(self.size.width // max(len(self._peaks), 1), 1), WIDEST_BAR)

    def _value(self, step: ModelCall) -> float:
        return step.spent if self.id == "cost" else step.context

    def _summary(self, step: ModelCall) -> str:
        if self.id == "context":
            return captions.context(step)
        spend = self._index.transcript.state.spend
        return "unknown" if spend.unpriced else f"{dollars(step.spent)} of {dollars(spend.total, spend.estimated)}"


class InputDialog(ModalScreen[str | None]):
    """A dialog that reads one line, and returns None if it is cancelled."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,ctrl+c", "dismiss", priority=True)]

    def __init__(self, placeholder: str, max_length: int = 0) -> None:
        super().__init__()
        self._input = Input(placeholder=placeholder, max_length=max_length, compact=True)

    def compose(self) -> ComposeResult:
        """Yields the input field."""
        yield self._input

    def on_input_submitted(self, event: Input.Submitted) -> None:
        """Closes the dialog with what was typed."""
        self.dismiss(event.value)


class HelpDialog(ModalScreen[None]):
    """A dialog that lists the key bindings."""

    def __init__(self, bindings: Sequence[Binding]) -> None:
        super().__init__()
        self._keys: dict[str, list[str]] = {}
        for binding in bindings:
            self._keys.setdefault(binding.description, []).append(" ".join(map(format_key, binding.key.split(","))))

    def compose(self) -> ComposeResult:
        """Yields the scrolling list."""
        lines = [
            Content.assemble((f"{', '.join(keys):21}", "$text-primary"), what) for what, keys in self._keys.items()
        ]
        yield VerticalScroll(Static(Content("\n").join(lines)))

    def on_key(self, event: events.Key) -> None:
        """Closes the dialog on any key that does not scroll it."""
        if event.key not in ("up", "down", "pageup", "pagedown"):
            event.stop()
            self.dismiss()
