"""A sign, on a terminal, that slow work is under way. It leaves no trace."""

import os
import stat
import sys
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
TICK_SECONDS = 0.1
ERASE = "\r\x1b[K"

_signs: list[tuple[threading.Thread, threading.Event]] = []


def spinner() -> str:
    return SPINNER[int(time.monotonic() / TICK_SECONDS) % len(SPINNER)]


@asynccontextmanager
async def waiting(doing: str) -> AsyncIterator[None]:
    """Also a decorator. The sign comes after one tick, and goes when the work ends or has something to say.

    It is drawn by a thread, since reading a log does not yield.
    """
    dismiss()
    if _has_the_screen():
        over = threading.Event()
        thread = threading.Thread(target=_draw, args=(doing, over), daemon=True)
        thread.start()
        _signs.append((thread, over))
    try:
        yield
    finally:
        dismiss()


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
            drawn = os.write(sys.stderr.fileno(), f"{ERASE}{spinner()} {doing}".encode())
        if drawn:
            os.write(sys.stderr.fileno(), ERASE.encode())
