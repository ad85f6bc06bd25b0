"""One run on the screen: the cursor, and everything that moves it or acts on it."""

from functools import partial
from typing import ClassVar

import anyio
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Horizontal, Vertical
from textual.screen import Screen

from runtime.app.archive import Archive
from runtime.app.export.sharing import child_recording
from runtime.app.travel.fork import fork
from runtime.cli.inspector import panes
from runtime.cli.inspector.dialogs import Help, Prompt
from runtime.cli.inspector.lines import Line, Tone, block
from runtime.cli.inspector.tape import Mark, Tape
from runtime.cli.inspector.widgets import Bar, Chart, Pager, Seek, Timeline
from runtime.errors import Failure
from runtime.view import captions
from runtime.view.wording import line, visible

FOLLOW_SECONDS = 0.2

PANES = "Story", "Event", "Request", "State", "Verdict", "Diff"
PANE_FOR: dict[Mark, str] = {"error": "Story", "approval": "Verdict", "file change": "Diff"}
STATUS_TONES: dict[str, Tone] = {"done": "good", "live": "good", "failed": "bad", "crashed": "bad"}
HINTS = {"↑↓": "event", "←→": "step", "tab": "pane", "/": "search", "e a c": "jump", "f": "fork"}


class RunScreen(Screen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "move(1)", "next and previous event"),
        Binding("up,k", "move(-1)", "next and previous event"),
        Binding("right,l", "jump('step', 1)", "end of the next and previous step"),
        Binding("left,h", "jump('step', -1)", "end of the next and previous step"),
        Binding("home,g", "edge(-1)", "first event"),
        Binding("end,G", "edge(1)", "last event, and follow a live run"),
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

    def __init__(self, archive: Archive, tape: Tape, cursor: int, forks: list[str], child: bool = False) -> None:
        super().__init__()
        self.tape, self.cursor, self.pane = tape, cursor, PANES[0]
        self._archive, self._forks, self._is_child, self._live = archive, forks, child, False
        self._top, self._tabs, self._hints = Bar("top"), Bar("tabs", self._tab_clicked), Bar("hints")
        self._timeline, self._pager = Timeline(tape), Pager()
        self._charts = Chart(tape, "cost"), Chart(tape, "context")
        self._diff: tuple[int, str] | None = None

    def compose(self) -> ComposeResult:
        yield self._top
        yield Horizontal(*self._charts, id="charts")
        yield Container(self._timeline, Vertical(self._tabs, self._pager, id="pane"), id="body")
        yield self._hints

    async def on_mount(self) -> None:
        self.app.theme_changed_signal.subscribe(self, lambda _: self.call_after_refresh(self._pager.redraw))
        if self.tape.can_grow:
            self._live = await self._archive.store.has_writer(self.tape.recording.name)
            self._follow()
        self._show_hints()
        self.seek(self.cursor)

    def on_key(self) -> None:
        self._show_hints()

    def seek(self, seq: int) -> None:
        self.cursor = min(max(seq, 1), len(self.tape.events))
        self._show_frame()
        self._show_pane()

    def on_seek(self, message: Seek) -> None:
        self.seek(message.seq)

    # Moving

    def action_move(self, events: int) -> None:
        self.seek(self.cursor + events)

    def action_edge(self, way: int) -> None:
        self.seek(len(self.tape.events) * way)

    def action_jump(self, mark: Mark, way: int) -> None:
        if seq := self.tape.next(mark, self.cursor, way):
            self.pane = PANE_FOR.get(mark, self.pane)
            self.seek(seq)
        elif mark == "step":
            self.action_edge(way)
        else:
            self._say(f"There is no {'later' if way > 0 else 'earlier'} {mark}.")

    def action_go(self) -> None:
        def go(text: str | None) -> None:
            number = (text := (text or "").strip()).removeprefix("@")
            valid = range(len(self.tape.steps) + 1) if number == text else range(1, len(self.tape.events) + 1)
            if number.isdecimal() and int(number) in valid:
                self.seek(self.tape.end_of(int(number)) if number == text else int(number))
            elif text:
                self._say(f"Give a step up to {len(self.tape.steps)}, or @ and an event up to {len(self.tape.events)}.")

        self.app.push_screen(Prompt("A step, such as 3, or an event, such as @40", max_length=12), go)

    def action_search(self) -> None:
        def search(text: str | None) -> None:
            if text is not None:
                self._pager.highlight = text
                self.action_again(1) if text else self._pager.redraw()

        self.app.push_screen(Prompt("Search every event"), search)

    def action_again(self, way: int) -> None:
        if not (text := self._pager.highlight):
            self.action_search()
        elif seq := self.tape.search(text, self.cursor, way):
            self.seek(seq)
            self._pager.scroll_to_highlight()
        else:
            self._say(f"No event holds {text!r}.")

    # Panes

    def action_pane(self, name: str) -> None:
        self.pane = name
        self.seek(self.cursor)

    def action_cycle(self, way: int) -> None:
        self.action_pane(PANES[(PANES.index(self.pane) + way) % len(PANES)])

    def action_page(self, way: int) -> None:
        self._pager.scroll_by(way * max(self._pager.size.height - 2, 1))

    def action_help(self) -> None:
        self.app.push_screen(Help([key for key in self.BINDINGS if isinstance(key, Binding) and key.description]))

    # Other runs

    async def action_fork(self) -> None:
        try:
            self._forks.append(await fork(self._archive, self.tape.recording, self.cursor))
        except Failure as error:
            return self._say(str(error), "bad")
        return self._say(f"Forked at event {self.cursor}. To go on: runtime resume {self._forks[-1]}", "good")

    async def action_child(self) -> None:
        if not (child := next((act.child for act in self.tape.acts(self.cursor) if act.child), "")):
            return self._say("There is no subagent here.")
        if await child_recording(child, self._archive) is None:
            return self._say(f"The log of subagent {child} is missing.")
        tape = await Tape.open(self._archive, child)
        return await self.app.push_screen(RunScreen(self._archive, tape, len(tape.events), self._forks, child=True))

    def action_back(self) -> None:
        if self._is_child:
            self.dismiss()

    @work
    async def _follow(self) -> None:
        """A cursor on the last event stays on the last event."""
        while True:
            await anyio.sleep(FOLLOW_SECONDS)
            was_live, length = self._live, len(self.tape.events)
            try:
                self._live = await self._archive.store.has_writer(self.tape.recording.name)
                grown = await self.tape.catch_up()
            except Failure as error:
                return self._say(str(error), "bad")
            if grown and self.cursor == length:
                self.action_edge(1)
            elif grown or was_live != self._live:
                self._show_frame()
                self._pager.redraw()

    # Drawing

    def _show_frame(self) -> None:
        tape, state, step = self.tape, self.tape.transcript.state, self.tape.step(self.cursor)
        status = (
            "live"
            if self._live
            else "crashed"
            if tape.can_grow and not state.status
            else captions.status(tape.transcript)
        )
        self._top.show(
            [("subagent " * self._is_child + line(state.run, 40), "strong"),
             (f" {status} ", STATUS_TONES.get(status, "warn")), (f" {line(state.title, 300)}", "plain")],
            [("  step ", "faint"), (f"{step:,}", "strong"), (f"/{len(tape.steps):,}  event ", "faint"),
             (f"{self.cursor:,}", "strong"), (f"/{len(tape.events):,}", "faint")],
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
            return self._pager.show(partial(getattr(panes, self.pane.lower()), self.tape, self.cursor))
        step = self.tape.step_of_diff(self.cursor)
        if step not in self.tape.wrote:
            return self._pager.show(partial(panes.diff, self.tape, step, ""))
        if self._diff and self._diff[0] == step:
            return self._pager.show(partial(panes.diff, self.tape, *self._diff))
        self._show_diff(step)
        return self._pager.show(partial(block, "Comparing the snapshots…", "faint"))

    @work(group="diff")
    async def _show_diff(self, step: int) -> None:
        try:
            self._diff = step, await self.tape.diff(self._archive, step)
        except Failure as error:
            return self._pager.show(partial(panes.diff, self.tape, step, "", str(error)))
        return self._pager.show(partial(panes.diff, self.tape, *self._diff))

    def _tab_clicked(self, label: str) -> None:
        self.action_pane(label.strip())

    def _say(self, text: str, tone: Tone = "warn") -> None:
        """In place of the hints, until the next key."""
        self._hints.show([(visible(" ".join(text.split())), tone)])


def _hints(keys: dict[str, str]) -> Line:
    spans: Line = []
    for key, what in keys.items():
        spans += (key, "accent"), (f" {what}  ", "faint")
    return spans
