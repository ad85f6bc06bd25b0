"""The inspector's application, and its screen for one run: the cursor, and everything that moves it or acts on it."""

import gc
from functools import partial
from typing import ClassVar, Self

import anyio
from textual import work
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Horizontal, Vertical
from textual.screen import Screen

from runtime.app.archive import Archive
from runtime.app.export.sharing import child_recording
from runtime.app.travel.fork import fork
from runtime.app.travel.index import LogIndex, Mark
from runtime.cli.inspector import panes
from runtime.cli.inspector.lines import Line, Tone, block
from runtime.cli.inspector.widgets import Chart, HelpDialog, InputDialog, Pager, Seek, StatusBar, Timeline
from runtime.errors import Failure
from runtime.view import captions
from runtime.view.wording import line, visible

FOLLOW_SECONDS = 0.2

RENDERERS = {
    "Transcript": panes.transcript, "Event": panes.event, "Request": panes.request, "State": panes.state,
    "Verdict": panes.verdict,
}  # fmt: skip
PANES = *RENDERERS, "Diff"
PANE_FOR: dict[Mark, str] = {"error": "Transcript", "approval": "Verdict", "file change": "Diff"}
STATUS_TONES: dict[str, Tone] = {"done": "good", "live": "good", "failed": "bad", "crashed": "bad"}
HINTS = {"↑↓": "row", "←→": "step", "r": "events", "tab": "pane", "/": "search", "f": "fork"}
SIDE_BY_SIDE_COLUMNS = 110


class RunScreen(Screen[None]):
    """The screen for one run: its timeline, its charts and the chosen pane."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "move(1)", "next and previous row"),
        Binding("up,k", "move(-1)", "next and previous row"),
        Binding("right,l", "jump('step', 1)", "end of the next and previous step"),
        Binding("left,h", "jump('step', -1)", "end of the next and previous step"),
        Binding("home,g", "edge(-1)", "first event"),
        Binding("end,G", "edge(1)", "last event, and follow a live run"),
        Binding("r", "raw", "every event, or only steps and actions"),
        Binding("colon", "go", "go to a step, or with @ to an event"),
        Binding("e", "jump('error', 1)", "next and previous error"),
        Binding("E", "jump('error', -1)", "next and previous error"),
        Binding("a", "jump('approval', 1)", "next and previous approval"),
        Binding("A", "jump('approval', -1)", "next and previous approval"),
        Binding("c", "jump('file change', 1)", "next and previous file change"),
        Binding("C", "jump('file change', -1)", "next and previous file change"),
        Binding("slash", "search", "search"),
        Binding("n", "again(1)", "next and previous match"),
        Binding("N", "again(-1)", "next and previous match"),
        Binding("tab", "cycle(1)", "next and previous pane; or 1 to 6"),
        Binding("shift+tab", "cycle(-1)", "next and previous pane; or 1 to 6"),
        *(Binding(str(number), f"pane('{name}')") for number, name in enumerate(PANES, 1)),
        Binding("space,pagedown", "page(1)", "scroll the pane"),
        Binding("b,pageup", "page(-1)", "scroll the pane"),
        Binding("f", "fork", "fork from here"),
        Binding("enter", "child", "open the subagent's run"),
        Binding("escape", "back", "back to the parent's run"),
        Binding("t", "app.toggle_dark", "light or dark"),
        Binding("question_mark", "help", "these keys"),
        Binding("q,ctrl+c", "app.quit", "quit"),
    ]

    def __init__(self, archive: Archive, index: LogIndex, cursor: int, forks: list[str], child: bool = False) -> None:
        super().__init__()
        self.index, self.cursor, self.pane = index, cursor, PANES[0]
        self._archive, self._forks, self._is_child, self._live = archive, forks, child, False
        self._top, self._tabs, self._hints = StatusBar("top"), StatusBar("tabs", self.action_pane), StatusBar("hints")
        self._timeline, self._pager = Timeline(index), Pager()
        self._charts = Chart(index, "cost"), Chart(index, "context")
        self._diff: tuple[int, str] | None = None

    def compose(self) -> ComposeResult:
        """Yields the screen's widgets."""
        yield self._top
        yield Horizontal(*self._charts, id="charts")
        yield Container(self._timeline, Vertical(self._tabs, self._pager, id="pane"), id="body")
        yield self._hints

    async def on_mount(self) -> None:
        """Draws the screen, and starts following a run that can still grow."""
        self.app.theme_changed_signal.subscribe(self, lambda _: self.call_after_refresh(self._pager.redraw))
        if self.index.can_grow:
            self._live = await self._archive.store.has_writer(self.index.recording.name)
            self._follow()
        self._show_hints()
        self.seek(self.cursor)

    def on_key(self) -> None:
        """Puts the hints back in place of any message."""
        self._show_hints()

    def seek(self, seq: int) -> None:
        """Moves the cursor to an event, or to the nearest one, and redraws."""
        self.cursor = min(max(seq, 1), len(self.index.events))
        self._show_frame()
        self._show_pane()

    def on_seek(self, message: Seek) -> None:
        """Moves the cursor to where a widget was clicked or scrolled."""
        self.seek(message.seq)

    # Moving

    def action_move(self, rows: int) -> None:
        """Moves the cursor by a number of the timeline's rows."""
        self.seek(self._timeline.moved(rows))

    def action_raw(self) -> None:
        """Switches the timeline between steps and actions, and every event."""
        self._timeline.raw = not self._timeline.raw
        self._show_frame()

    def action_edge(self, direction: int) -> None:
        """Moves to the first event (-1) or the last (1)."""
        self.seek(len(self.index.events) * direction)

    def action_jump(self, mark: Mark, direction: int) -> None:
        """Moves to the next or previous mark, and shows the pane that suits it."""
        if seq := self.index.next(mark, self.cursor, direction):
            self.pane = PANE_FOR.get(mark, self.pane)
            self.seek(seq)
        elif mark == "step":
            self.action_edge(direction)
        else:
            self._say(f"There is no {'later' if direction > 0 else 'earlier'} {mark}.")

    def action_go(self) -> None:
        """Asks for a step or an event, and moves there."""

        def go(text: str | None) -> None:
            number = (text := (text or "").strip()).removeprefix("@")
            valid = range(len(self.index.steps) + 1) if number == text else range(1, len(self.index.events) + 1)
            if number.isdecimal() and int(number) in valid:
                self.seek(self.index.end_of(int(number)) if number == text else int(number))
            elif text:
                self._say(
                    f"Give a step up to {len(self.index.steps)}, or @ and an event up to {len(self.index.events)}."
                )

        self.app.push_screen(InputDialog("A step, such as 3, or an event, such as @40", max_length=12), go)

    def action_search(self) -> None:
        """Asks for a text, and moves to its next match."""

        def search(text: str | None) -> None:
            if text is not None:
                self._pager.highlight = text
                self._pager.redraw()
            if text:
                self.action_again(1)

        self.app.push_screen(InputDialog("Search every event"), search)

    def action_again(self, direction: int) -> None:
        """Moves to the next or previous match of the last search."""
        if not (text := self._pager.highlight):
            self.action_search()
        elif seq := self.index.search(text, self.cursor, direction):
            self.seek(seq)
            self._pager.scroll_to_highlight()
        else:
            self._say(f"No event holds {text!r}.")

    # Panes

    def action_pane(self, name: str) -> None:
        """Shows a pane."""
        self.pane = name
        self.seek(self.cursor)

    def action_cycle(self, direction: int) -> None:
        """Shows the next or previous pane."""
        self.action_pane(PANES[(PANES.index(self.pane) + direction) % len(PANES)])

    def action_page(self, direction: int) -> None:
        """Scrolls the pane by a page."""
        self._pager.scroll_by(direction * max(self._pager.size.height - 2, 1))

    def action_help(self) -> None:
        """Shows the key bindings."""
        self.app.push_screen(HelpDialog([key for key in self.BINDINGS if isinstance(key, Binding) and key.description]))

    # Other runs

    async def action_fork(self) -> None:
        """Forks the run at the cursor."""
        try:
            self._forks.append(await fork(self._archive, self.index.recording, self.cursor))
        except Failure as error:
            return self._say(str(error), "bad")
        return self._say(f"Forked at event {self.cursor}. To go on: runtime resume {self._forks[-1]}", "good")

    async def action_child(self) -> None:
        """Opens the run of the subagent at the cursor."""
        if not (child := next((item.child for item in self.index.actions(self.cursor) if item.child), "")):
            return self._say("There is no subagent here.")
        if await child_recording(child, self._archive) is None:
            return self._say(f"The log of subagent {child} is missing.")
        index = await LogIndex.open(self._archive, child)
        return await self.app.push_screen(RunScreen(self._archive, index, len(index.events), self._forks, child=True))

    def action_back(self) -> None:
        """Returns from a subagent's run to its parent's."""
        if self._is_child:
            self.dismiss()

    @work
    async def _follow(self) -> None:
        """Polls a live run for new events. A cursor on the last event stays on the last event."""
        while True:
            await anyio.sleep(FOLLOW_SECONDS)
            was_live, length = self._live, len(self.index.events)
            try:
                self._live = await self._archive.store.has_writer(self.index.recording.name)
                grown = await self.index.catch_up()
            except Failure as error:
                return self._say(str(error), "bad")
            if grown and self.cursor == length:
                self.action_edge(1)
            elif grown or was_live != self._live:
                self._show_frame()
                self._pager.redraw()

    # Drawing

    def _show_frame(self) -> None:
        index, state, step = self.index, self.index.transcript.state, self.index.step(self.cursor)
        status = "crashed" if index.can_grow and not state.status else captions.status(index.transcript)
        if self._live:
            status = "live"
        self._top.show(
            [(line(f"subagent {state.run}", 49) if self._is_child else line(state.run, 40), "strong"),
             (f" {status} ", STATUS_TONES.get(status, "warn")), (f" {line(state.title, 300)}", "plain")],
            [("  step ", "faint"), (f"{step:,}", "strong"), (f"/{len(index.steps):,}  event ", "faint"),
             (f"{self.cursor:,}", "strong"), (f"/{len(index.events):,}", "faint")],
        )  # fmt: skip
        self._tabs.show([(f" {name} ", "chosen" if name == self.pane else "faint") for name in PANES])
        self._timeline.show(self.cursor)
        for chart in self._charts:
            chart.show(step)

    def _show_hints(self) -> None:
        self._hints.show(_hints(HINTS), _hints({"?": "keys"} | ({"esc": "back"} if self._is_child else {"q": "quit"})))

    def _show_pane(self) -> None:
        self.workers.cancel_group(self, "diff")
        if self.pane != "Diff":
            return self._pager.show(partial(RENDERERS[self.pane], self.index, self.cursor))
        step = self.index.step_of_diff(self.cursor)
        if step not in self.index.wrote:
            return self._pager.show(partial(panes.diff, self.index, step, ""))
        if self._diff and self._diff[0] == step:
            return self._pager.show(partial(panes.diff, self.index, *self._diff))
        self._show_diff(step)
        return self._pager.show(partial(block, "Comparing the snapshots…", "faint"))

    @work(group="diff")
    async def _show_diff(self, step: int) -> None:
        try:
            self._diff = step, await self.index.diff(self._archive, step)
        except Failure as error:
            return self._pager.show(partial(panes.diff, self.index, step, "", str(error)))
        return self._pager.show(partial(panes.diff, self.index, *self._diff))

    def _say(self, text: str, tone: Tone = "warn") -> None:
        """Shows a message in place of the hints, until the next key."""
        self._hints.show([(visible(" ".join(text.split())), tone)])


def _hints(keys: dict[str, str]) -> Line:
    spans: Line = []
    for key, what in keys.items():
        spans += (key, "accent"), (f" {what}  ", "faint")
    return spans


class Inspector(App[None]):
    """The inspector's application, which opens on one run."""

    CSS_PATH = "style.tcss"
    TITLE = "runtime inspect"
    ENABLE_COMMAND_PALETTE = False
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (SIDE_BY_SIDE_COLUMNS, "-wide")]

    def __init__(self, archive: Archive, index: LogIndex, cursor: int) -> None:
        super().__init__()
        self.forks: list[str] = []
        """The runs that were forked from here."""
        self._first = RunScreen(archive, index, cursor, self.forks)

    @classmethod
    async def open(cls, name: str, step: int | None = None, at: int | None = None) -> Self:
        """Reads a run, and returns an inspector whose cursor is at a step, an event or the end."""
        archive = Archive()
        gc.disable()  # a long log is a million objects that all stay, and the collector would walk them again and again
        try:
            index = await LogIndex.open(archive, name, at)
        finally:
            gc.freeze()
            gc.enable()
        return cls(archive, index, len(index.recording.until(step, at)))

    def get_default_screen(self) -> RunScreen:
        """Returns the screen of the run that was opened."""
        return self._first
