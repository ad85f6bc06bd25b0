"""The worker processes of a local cluster. One that dies is reported and replaced."""

import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from runtime.app.cluster.local import end

LONGEST_PAUSE_SECONDS = 60.0


@dataclass
class _Slot:
    process: subprocess.Popen[bytes] | None = None
    since: float = 0.0
    """When its process started, or when the next is due."""
    pause: float = 0.0


class WorkerPool:
    """Keeps a number of workers running. It waits longer and longer to replace one that keeps dying."""

    def __init__(self, size: int, environ: Mapping[str, str], notify: Callable[[str], None]) -> None:
        self._slots, self._environ, self._notify = [_Slot() for _ in range(size)], environ, notify

    def poll(self) -> None:
        """Notices the workers that have died, and starts those that are due."""
        now = time.monotonic()
        for slot in self._slots:
            if slot.process and (code := slot.process.poll()) is not None:
                if now - slot.since > LONGEST_PAUSE_SECONDS:
                    slot.pause = 0.0
                how = f"exited with code {code}" if code >= 0 else f"died ({signal.strsignal(-code)})"
                when = f"in {slot.pause:g} s" if slot.pause else "now"
                self._notify(f"The worker with process id {slot.process.pid} has {how}. Another starts {when}.")
                slot.process, slot.since = None, now + slot.pause
                slot.pause = min(slot.pause * 2 or 1, LONGEST_PAUSE_SECONDS)
            if slot.process is None and slot.since <= now:
                argv = [sys.executable, "-P", "-m", "runtime", "worker"]
                slot.process, slot.since = subprocess.Popen(argv, env=self._environ, start_new_session=True), now

    def close(self) -> None:
        """Stops the workers."""
        for slot in self._slots:
            if slot.process:
                end(slot.process)
