"""Whoever waits while a server starts. A program sets one for all the runs that it opens."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar

StartupProgress = Callable[[str, Callable[[], None]], AbstractContextManager[object]]
"""It is entered for the length of the wait, with words for it and a function that gives the server up."""

startup_progress: ContextVar[StartupProgress] = ContextVar(
    "startup_progress", default=lambda words, give_up: nullcontext()
)


def reporting_to(tell: Callable[[str], object]) -> StartupProgress:
    """For where nobody can give a server up."""
    return lambda words, _: nullcontext(tell(words))
