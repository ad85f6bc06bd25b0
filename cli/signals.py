"""The signals that ask the program to stop."""

import signal

GRACE_SECONDS = 3
"""How long a run that is already closing gets after one more signal. Then its log is left as after a crash."""
HANGUP_SECONDS = 0.1
"""The wait after SIGHUP. `kill -9` of a launcher that leads its session sends one just before this process dies."""


def stop_signals() -> list[signal.Signals]:
    """Returns the signals to stop on. Under `nohup`, SIGHUP is not one of them."""
    hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    return [signal.SIGINT, signal.SIGTERM, *hangup]
