"""A sign, on a terminal, that slow work is under way. It leaves no trace."""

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

_works: list[str] = []
_signs: list[tuple[threading.Thread, threading.Event]] = []
_skippable: list[tuple[str, Callable[[], None]]] = []


def sign(doing: str) -> str:
    """A spinner, and what the person is waiting for."""
    for words, _ in _skippable[-1:]:
        doing = f"{words} Ctrl-C skips it."
    return f"{SPINNER[int(time.monotonic() / TICK_SECONDS) % len(SPINNER)]} {doing}"


@contextmanager
def skippable(words: str, give_up: Callable[[], None]) -> Iterator[None]:
    """A part of the work that the person may do without. Meanwhile the sign names it."""
    _skippable.append(part := (" ".join(filter(str.isprintable, words.split())), give_up))
    try:
        yield
    finally:
        _skippable.remove(part)


def skip() -> bool:
    """Gives up that part, if there is one."""
    for _, give_up in _skippable[-1:]:
        give_up()
    return bool(_skippable)


@asynccontextmanager
async def waiting(doing: str) -> AsyncIterator[None]:
    """Also a decorator. The sign comes after one tick, and goes when the work ends or has something to say.

    It is drawn by a thread, since reading a log does not yield.
    """
    _works.append(doing)
    _show()
    try:
        yield
    finally:
        _works.remove(doing)
        _show()


def _show() -> None:
    """The sign of the innermost work."""
    dismiss()
    if _works and _has_the_screen():
        over = threading.Event()
        thread = threading.Thread(target=_draw, args=(_works[-1], over), daemon=True)
        thread.start()
        _signs.append((thread, over))


def dismiss() -> None:
    while _signs:
        thread, over = _signs.pop()
        over.set()
        thread.join()


def _has_the_screen() -> bool:
    """Not in the background, and not with a pipe for stdout, which may lead to a pager."""
    with suppress(OSError):
        in_front = os.tcgetpgrp(sys.stderr.fileno()) == os.getpgrp()
        piped = stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
        return in_front and not piped and os.environ.get("TERM") != "dumb"
    return False


def _draw(doing: str, over: threading.Event) -> None:
    drawn = 0
    with suppress(OSError):
        while not over.wait(TICK_SECONDS):
            drawn = os.write(sys.stderr.fileno(), f"{ERASE}{NO_WRAP}{sign(doing)}{WRAP}".encode())
        if drawn:
            os.write(sys.stderr.fileno(), ERASE.encode())
