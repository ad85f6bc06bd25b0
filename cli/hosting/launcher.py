"""Lets a run leave its shell in mid-action.

A shell waits for the process that it started, and a process cannot hand its commands, threads and sandbox to another.
So the program forks before it begins. The child does all the work. The parent, or launcher, passes signals on,
and ends as the child ends, or when the child lets it go.
"""

import fcntl
import functools
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from runtime.cli.options import blocking

KEYBOARD = signal.SIGINT, signal.SIGQUIT
PASSED_ON = *KEYBOARD, signal.SIGTERM, signal.SIGHUP
RELEASE = signal.SIGUSR2
AWAITED = {*PASSED_ON, RELEASE, signal.SIGCHLD}

_parent: list[tuple[int, int]] = []
"""The launcher and the pipe from it, while there is one."""


def detachable(command: Callable[..., Any]) -> Callable[..., Any]:
    """Runs an async command behind a launcher if it has a terminal or `--detach`. An event loop cannot be forked."""

    @functools.wraps(command)
    def run(**flags: Any) -> None:
        if flags.get("detach") or (sys.stdin.isatty() and sys.stdout.isatty()):
            _fork()
        blocking(command)(**flags)

    return run


def release(errors: Path) -> None:
    """Leaves the terminal and its session, and has the launcher exit with 0. From now on stderr goes to a file."""
    parent, lifeline = _parent.pop()
    fcntl.fcntl(lifeline, fcntl.F_SETFL, 0)
    os.close(lifeline)
    os.setsid()
    for stream in sys.stdout, sys.stderr:
        stream.flush()
    with open(os.devnull, "r+b") as null, open(errors, "wb", opener=functools.partial(os.open, mode=0o600)) as file:
        for number, source in enumerate([null, null, file]):
            os.dup2(source.fileno(), number)
    if os.getppid() == parent:
        os.kill(parent, RELEASE)


def _fork() -> None:
    lifeline, held = os.pipe()
    parent, mask = os.getpid(), signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, the child's exit code is lost
    if child := os.fork():
        _wait_for(child)
    os.close(held)
    _parent.append((parent, lifeline))
    _die_with(parent, lifeline)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _die_with(parent: int, lifeline: int) -> None:
    """Makes `kill -9` of the launcher that of the program: the kernel signals the end of a pipe that it holds."""

    def die(*_: object) -> None:
        os.kill(os.getpid(), signal.SIGKILL)

    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    else:
        signal.signal(signal.SIGIO, die)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if os.getppid() != parent:
        die()


def _wait_for(child: int) -> NoReturn:
    """Passes signals on to the child, and exits as that does, or with 0 once it has detached."""
    signal.signal(signal.SIGCHLD, lambda *_: None)  # macOS discards a signal that has no handler
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        number, from_keyboard = _next_signal()
        if number == RELEASE:
            os._exit(0)
        if number in PASSED_ON and not from_keyboard:  # the terminal has sent that to both
            os.kill(child, number)
    if RELEASE in signal.sigpending():
        os._exit(0)
    if (code := os.waitstatus_to_exitcode(ended[1])) < 0:
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
        os.kill(os.getpid(), -code)
    os._exit(code)


def _next_signal() -> tuple[int, bool]:
    """Waits for a signal, and returns it with whether a key sent it. Only Linux tells."""
    if sys.platform == "linux":
        received = signal.sigwaitinfo(AWAITED)
        return received.si_signo, received.si_signo in KEYBOARD and received.si_code > 0
    number = signal.sigwait(AWAITED)
    return number, number in KEYBOARD
