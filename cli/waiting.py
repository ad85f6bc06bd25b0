"""A spinner on the terminal for slow work. It leaves no trace."""

import os
import stat
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
TICK_SECONDS = 0.08
ERASE, NO_WRAP, WRAP = "\r\x1b[K", "\x1b[?7l", "\x1b[?7h"

_pending: list[str] = []
_spinners: list[tuple[threading.Thread, threading.Event]] = []
_skippable: list[tuple[str, Callable[[], None]]] = []


def spinner(doing: str) -> str:
    """Returns the spinner's current frame, with what the user is waiting for."""
    for words, _ in _skippable[-1:]:
        doing = f"{words} Ctrl-C skips it."
    return f"{SPINNER[int(time.monotonic() / TICK_SECONDS) % len(SPINNER)]} {doing}"


@contextmanager
def skippable(words: str, give_up: Callable[[], None]) -> Iterator[None]:
    """Marks a part of the work that Ctrl-C can skip. Meanwhile the spinner names it."""
    _skippable.append(part := (" ".join(filter(str.isprintable, words.split())), give_up))
    try:
        yield
    finally:
        _skippable.remove(part)


def skip() -> bool:
    """Skips the latest skippable part, and returns whether there was one."""
    for _, give_up in _skippable[-1:]:
        give_up()
    return bool(_skippable)


@asynccontextmanager
async def waiting(doing: str) -> AsyncIterator[None]:
    """Shows a spinner during a block or, as a decorator, a function.

    It appears after one tick, and goes when the work ends or prints something. A thread draws it, since reading a log
    does not yield.
    """
    _pending.append(doing)
    _show()
    try:
        yield
    finally:
        _pending.remove(doing)
        _show()


def _show() -> None:
    """Starts the spinner of the innermost work."""
    dismiss()
    if _pending and _owns_terminal():
        over = threading.Event()
        thread = threading.Thread(target=_draw, args=(_pending[-1], over), daemon=True)
        thread.start()
        _spinners.append((thread, over))


def dismiss() -> None:
    """Erases the spinner, so that something else can be printed."""
    while _spinners:
        thread, over = _spinners.pop()
        over.set()
        thread.join()


def _owns_terminal() -> bool:
    """Whether the process is in a terminal's foreground, and stdout is no pipe, which may lead to a pager."""
    with suppress(OSError):
        in_front = os.tcgetpgrp(sys.stderr.fileno()) == os.getpgrp()
        piped = stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
        return in_front and not piped and os.environ.get("TERM") != "dumb"
    return False


def _draw(doing: str, over: threading.Event) -> None:
    drawn = 0
    with suppress(OSError):
        while not over.wait(TICK_SECONDS):
            drawn = os.write(sys.stderr.fileno(), f"{ERASE}{NO_WRAP}{spinner(doing)}{WRAP}".encode())
        if drawn:
            os.write(sys.stderr.fileno(), ERASE.encode())
