"""Reports startup progress while a server starts. A program sets one reporter for all the runs that it opens."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar

StartupProgress = Callable[[str, Callable[[], None]], AbstractContextManager[object]]
"""It is entered for the length of the wait, with words for it and a function that gives the server up."""

startup_progress: ContextVar[StartupProgress] = ContextVar(
    "startup_progress", default=lambda words, give_up: nullcontext()
)


def reporting_to(notify: Callable[[str], object]) -> StartupProgress:
    """Returns a reporter that only passes its message to `notify`, for where nobody can cancel the wait."""
    return lambda words, _: nullcontext(notify(words))
