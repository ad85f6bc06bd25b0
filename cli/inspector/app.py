"""The Textual application."""

import gc
from typing import Self

from textual.app import App

from runtime.app.archive import Archive
from runtime.cli.inspector.screen import RunScreen
from runtime.cli.inspector.tape import Tape

SIDE_BY_SIDE_COLUMNS = 110


class Inspector(App[None]):
    CSS_PATH = "style.tcss"
    TITLE = "runtime inspect"
    ENABLE_COMMAND_PALETTE = False
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (SIDE_BY_SIDE_COLUMNS, "-wide")]

    def __init__(self, archive: Archive, tape: Tape, cursor: int) -> None:
        super().__init__()
        self.forks: list[str] = []
        """The runs that were forked from here."""
        self._first = RunScreen(archive, tape, cursor, self.forks)

    @classmethod
    async def open(cls, name: str, step: int | None = None, at: int | None = None) -> Self:
        archive = Archive()
        gc.disable()  # a long log is a million objects that all stay, and the collector would walk them again and again
        try:
            tape = await Tape.open(archive, name, at)
        finally:
            gc.freeze()
            gc.enable()
        return cls(archive, tape, len(tape.recording.until(step, at)))

    def get_default_screen(self) -> RunScreen:
        return self._first
