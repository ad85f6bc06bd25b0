"""The screen: finished rows go to the normal scrollback, and below them a live area, the prompt and a status line."""

import io
import os
import sys
import termios
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple

import anyio
from prompt_toolkit import PromptSession
from prompt_toolkit.application import Application, in_terminal
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.data_structures import Size
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.input.typeahead import clear_typeahead
from prompt_toolkit.key_binding import KeyBindingsBase
from prompt_toolkit.layout import (
    AnyContainer,
    BufferControl,
    CompletionsMenu,
    ConditionalContainer,
    Dimension,
    FormattedTextControl,
    HSplit,
    Layout,
    VSplit,
    Window,
)
from prompt_toolkit.layout.processors import AfterInput, ConditionalProcessor
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar
from rich.text import Text

from runtime.cli.terminal.paint import ansi
from runtime.cli.text import write
from runtime.cli.waiting import TICK_SECONDS, skippable
from runtime.errors import InputError
from runtime.view.wording import line

FRAME_SECONDS = 0.03
MENU_ROWS = 8
NOT_RUNNABLE = 126, 127
"""A shell's exit codes for a program that it cannot start."""
PROMPT_ROWS = 4
"""The gap, one line of input, the status line, and one to spare."""
BEGIN_UPDATE, END_UPDATE, NO_PASTE = "\x1b[?2026h", "\x1b[?2026l", "\x1b[?2004l"
STYLE = Style.from_dict({
    "completion-menu": "bg:default fg:default",
    "completion-menu.completion.current": "bg:default fg:ansicyan bold reverse",
    "completion-menu.meta.completion": "bg:default fg:default dim",
    "completion-menu.meta.completion.current": "bg:default fg:default nodim",
    "scrollbar.background": "bg:default",
    "scrollbar.button": "bg:ansibrightblack",
})  # fmt: skip


class Frame(NamedTuple):
    """What is drawn below the scrollback: the live area, the prompt and the status line."""

    live: list[Text]
    prompt: str = "> "
    placeholder: str = ""
    status: Text = Text()
    moving: bool = False
    """It changes with time alone."""


class _Sink(io.StringIO):
    """Buffers output, so that a frame is one write and does not flicker. It survives a closed terminal."""

    held = False

    def flush(self) -> None:
        if not self.held:
            write(sys.stdout, self.take())

    def take(self) -> str:
        text, self.held = self.getvalue(), False
        self.seek(0)
        self.truncate()
        return text

    def fileno(self) -> int:
        return sys.stdout.fileno()


def _ignoring_ctrl_c() -> AbstractContextManager[None]:
    """Ignores Ctrl-C, which reaches this process too while a pager or an editor has the terminal."""
    return skippable("", lambda: None)


class TerminalScreen:
    """The prompt_toolkit application, which draws a `Frame` below the scrollback."""

    def __init__(self, buffer: Buffer, keys: KeyBindingsBase, compose: Callable[[], Frame]) -> None:
        self._compose, self._frame = compose, Frame([])
        self._rows: list[str] = []
        self._sink = _Sink()
        self._size = Vt100_Output.from_pty(sys.stdout).get_size
        self.app: Application[None] = Application(
            self._layout(buffer), STYLE, key_bindings=keys, erase_when_done=True, min_redraw_interval=FRAME_SECONDS,
            before_render=self._before, after_render=self._after,
            color_depth=ColorDepth.from_env() or ColorDepth.DEPTH_4_BIT,
            output=Vt100_Output(self._sink, self._size, enable_bell=False, enable_cpr=False),
        )  # fmt: skip
        self.app.ttimeoutlen, self.app.timeoutlen = 0.05, 0.3

    @property
    def size(self) -> Size:
        """The room for the live area.

        The last column stays empty, since terminals disagree about what filling it does.
        """
        rows, columns = self._size()
        return Size(rows - PROMPT_ROWS, columns - 1)

    def print(self, rows: list[Text]) -> None:
        """Adds rows to the scrollback."""
        self._rows += map(ansi, rows)
        if self.app.is_running:
            self.app.invalidate()
        else:
            self._send_rows()

    async def run(self) -> None:
        """Takes keys until the terminal closes, or it is cancelled."""
        async with anyio.create_task_group() as group:
            group.start_soon(self._tick)
            with anyio.CancelScope(shield=True), suppress(EOFError):  # it must get to restore the terminal
                await self.app.run_async(set_exception_handler=False, handle_sigint=False)
            self._send_rows()
            group.cancel_scope.cancel()

    async def ask(self, question: str) -> str:
        """Reads one line, between two runs. What was typed before the question is dropped."""
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
        clear_typeahead(self.app.input)
        session = PromptSession[str](question, output=self.app.output, interrupt_exception=EOFError)
        with suppress(EOFError):
            return await session.prompt_async(set_exception_handler=False, handle_sigint=False)
        return ""

    async def edit(self, text: str) -> str:
        """Gives the terminal to the user's editor, and returns the text as they saved it."""
        draft = Buffer(tempfile_suffix=".md")
        draft.text = text
        with _ignoring_ctrl_c():
            await draft.open_in_editor()
        return draft.text

    async def page(self, rows: list[Text]) -> None:
        """Gives the terminal to the user's pager. It gets rendered rows, so it cannot be sent a control code."""
        pager, text = os.environ.get("PAGER") or "less", "".join(f"{ansi(row)}\n" for row in rows)
        env = os.environ | {"LESS": f"{os.environ.get('LESS', '')} -R -+F"}
        async with in_terminal():
            with _ignoring_ctrl_c():
                process = await anyio.open_process(pager, stdout=None, stderr=None, env=env)
                async with process:
                    assert process.stdin
                    with suppress(anyio.BrokenResourceError, OSError):  # it was left before the end
                        await process.stdin.send(text.encode())
        if process.returncode in NOT_RUNNABLE:
            raise InputError(f"The pager `{pager}` cannot be run. Name another in PAGER.")

    async def _tick(self) -> None:
        try:
            while True:
                await anyio.sleep(TICK_SECONDS)
                if self._frame.moving:
                    self.app.invalidate()
        finally:
            if self.app.is_running and not self.app.is_done:
                self.app.exit()

    def _before(self, _: object) -> None:
        self._sink.held = True
        self._sink.write(BEGIN_UPDATE)
        self._frame = self._compose()
        if self._rows:
            self.app.renderer.erase()
            self._send_rows()

    def _after(self, _: object) -> None:
        frame = self._sink.take()
        # Erasing turns bracketed paste off for a moment, in which a paste would be taken for keys.
        write(sys.stdout, (frame if self.app.is_done else frame.replace(NO_PASTE, "")) + END_UPDATE)

    def _send_rows(self) -> None:
        self._sink.write("".join(f"{row}\r\n" for row in self._rows))
        self._sink.flush()
        self._rows.clear()

    def _layout(self, buffer: Buffer) -> Layout:
        def live() -> ANSI:
            room = self.size.rows - min(buffer.document.line_count - 1, self._input_rows())
            if buffer.complete_state:
                room -= MENU_ROWS
            return ANSI("".join(f"{ansi(row)}\n" for row in self._frame.live[-max(room, 1) :]))

        search = SearchToolbar(backward_search_prompt="Search the history: ", ignore_case=True)
        placeholder = AfterInput(lambda: line(self._frame.placeholder, self.size.columns - 2), "dim")
        entry = Window(
            BufferControl(
                buffer, [ConditionalProcessor(placeholder, Condition(lambda: not buffer.text) & has_focus(buffer))],
                search_buffer_control=search.control, preview_search=True,
            ),
            height=lambda: Dimension(min=1, max=self._input_rows()), wrap_lines=True, dont_extend_height=True,
        )  # fmt: skip
        prompt = Window(
            FormattedTextControl(lambda: self._frame.prompt, "bold ansicyan"), width=2, dont_extend_height=True
        )
        status = Window(FormattedTextControl(lambda: ANSI(ansi(self._frame.status))), height=1)
        parts: list[AnyContainer] = [
            Window(FormattedTextControl(live), dont_extend_height=True),
            VSplit([prompt, entry]),
            search,
            CompletionsMenu(MENU_ROWS),
            ConditionalContainer(status, Condition(lambda: not buffer.complete_state)),
        ]
        return Layout(HSplit(parts), entry)

    def _input_rows(self) -> int:
        return max(self.size.rows // 2, 1)
