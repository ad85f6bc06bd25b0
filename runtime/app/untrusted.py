"""Bounds the time and memory of work on an untrusted log, whose templates and patterns may be made to run for ever."""

import os
import pickle
import resource
import signal
import traceback
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from runtime.errors import InputError
from runtime.schemas import events as ev

TIME_LIMIT_SECONDS = 5.0
SECONDS_PER_EVENT = 0.002
"""The processor time that an untrusted log gets is the sum of these."""
T = TypeVar("T")
SPARE_BYTES = 1 << 30


def bounded(work: Callable[[], T], events: Sequence[ev.Event], trusted: bool) -> T:
    """Returns the result of `work` on a log, under time and memory limits unless the log is `trusted`.

    An untrusted log's templates and patterns can be made to run for ever or to fill the memory. No check inside the
    process can stop a regex or one huge comparison, so the work is done in a fork that the kernel ends.
    """
    if trusted:
        return work()
    seconds = TIME_LIMIT_SECONDS + SECONDS_PER_EVENT * len(events)
    source, sink = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # it waits on no other thread
        child = os.fork()
    if not child:
        try:
            os.close(source)
            _limit(seconds)
            with open(sink, "wb") as pipe:
                pipe.write(pickle.dumps(_attempt(work)))
        finally:
            os._exit(0)
    os.close(sink)
    try:
        with open(source, "rb") as pipe:
            sent = pipe.read()
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    try:
        outcome: T | Exception = pickle.loads(sent)
    except (EOFError, pickle.UnpicklingError):
        raise InputError(
            f"The log's own templates or patterns take over {seconds:.0f} s, or too much memory, so it is refused. "
            "`runtime show` reads it without them."
        ) from None
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _limit(seconds: float) -> None:
    for number in signal.SIGPROF, signal.SIGINT:
        signal.signal(number, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    with suppress(OSError), open("/proc/self/statm") as sizes:  # only Linux has it, and only Linux holds the limit
        most = int(sizes.read().split()[0]) * resource.getpagesize() + SPARE_BYTES
        with suppress(ValueError):  # it is lower already
            resource.setrlimit(resource.RLIMIT_AS, (most, most))


def _attempt(work: Callable[[], T]) -> T | Exception:
    try:
        return work()
    except MemoryError:
        raise
    except Exception as error:
        error.add_note(traceback.format_exc())  # pickling drops the traceback
        return error
