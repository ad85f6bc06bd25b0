import os
import signal
import sys

import pexpect
import pyte
import pytest

from runtime.adapters.logs.files import Reader
from runtime.core.fold import last_request
from tests.in_process import cli  # noqa: F401
from tests.program import RUNTIME, wait_for

HASTY = "import runtime.cli.terminal.editor as e; e.PAUSE_SECONDS = 0; from runtime.cli.app import main; main()"
"""The program, without the pause that a question leaves after the last key."""


class Screen(pyte.Screen):
    """pyte's own screen with a scrollback is several times slower."""

    def __init__(self):
        super().__init__(80, 24)
        self.scrolled = []

    def index(self):
        if self.cursor.y == self.lines - 1:
            self.scrolled.append(self.buffer[0])
        super().index()


class Window:
    """The program in a terminal of 80 by 24, as a person sees it."""

    def __init__(self, argv, cwd, env):
        self.screen = Screen()
        self.raw, self._rows = b"", None
        self._stream = pyte.ByteStream(self.screen)
        self.process = pexpect.spawn(argv[0], argv[1:], cwd=cwd, env=env, dimensions=(24, 80))
        self.process.delaybeforesend = None
        self.process.ptyproc.delayafterclose = self.process.ptyproc.delayafterterminate = 0

    @property
    def rows(self):
        """The scrollback and the screen."""
        self._read()
        if self._rows is None:
            self._rows = ["".join(line[x].data for x in range(80)).rstrip() for line in self._lines()]
        return self._rows

    @property
    def text(self):
        return "\n".join(self.rows).rstrip()

    @property
    def prompt(self):
        """The row that the cursor is on."""
        return self.rows[len(self.screen.scrolled) + self.screen.cursor.y]

    def until(self, condition):
        try:
            return wait_for(lambda: self._read() or condition(), 30)
        except AssertionError:
            raise AssertionError(f"It never happened. The screen:\n{self.text}") from None

    def see(self, text, times=1):
        self.until(lambda: self.text.count(text) >= times)

    def press(self, keys):
        self.process.send(keys)

    def enter(self, line):
        self.press(line + "\r")

    def answer(self, question, line):
        """Waits for a question, and until the line has been taken."""
        self.see(question)
        self.press(line)
        self.until(lambda: self.prompt.endswith(line))
        self.press("\r")

    def colour(self, text):
        self.see(text)
        return next(line[row.index(text)].fg for row, line in zip(self.rows, self._lines(), strict=True) if text in row)

    def code(self):
        self.until(lambda: not self.process.isalive())
        assert "Traceback" not in self.text, self.text
        return self.process.exitstatus

    def _lines(self):
        return [*self.screen.scrolled, *(self.screen.buffer[y] for y in range(self.screen.lines))]

    def _read(self):
        try:
            while True:
                data = self.process.read_nonblocking(1 << 16, timeout=0)
                self.raw, self._rows = self.raw + data, None
                self._stream.feed(data)
        except (pexpect.TIMEOUT, pexpect.EOF, ValueError):
            pass


@pytest.fixture
def terminal(workspace):
    windows = []

    def open_(*arguments, hasty=True, **env):
        argv = [*([sys.executable, "-Pc", HASTY] if hasty else RUNTIME), *map(str, arguments)]
        inherited = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
        windows.append(Window(argv, workspace, inherited | {"TERM": "xterm-256color"} | env))
        return windows[-1]

    yield open_
    for window in windows:
        window.process.kill(signal.SIGKILL)
        window.process.wait()
        window.process.close()


@pytest.fixture
def sent(cli):  # noqa: F811
    """The messages of the last request, as JSON."""
    return lambda: (b"[%b]" % b",".join(last_request(Reader(cli.logs()[-1]).read()).messages)).decode()
