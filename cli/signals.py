"""The signals that ask the program to stop."""

import signal

GRACE_SECONDS = 3
"""How long a run that is already closing gets after one more signal. Then its log is left as after a crash."""
HANGUP_SECONDS = 0.1
"""If the stand-in leads its session, `kill -9` of it sends a hangup just ahead of the signal that ends this process."""


def stop_signals() -> list[signal.Signals]:
    """Returns the signals to stop on. Under `nohup`, SIGHUP is not one of them."""
    hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    return [signal.SIGINT, signal.SIGTERM, *hangup]
