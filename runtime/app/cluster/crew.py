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
class _Post:
    process: subprocess.Popen[bytes] | None = None
    since: float = 0.0
    """When its process started, or when the next is due."""
    pause: float = 0.0


class Crew:
    """Keeps a number of workers running. It waits longer and longer to replace one that keeps dying."""

    def __init__(self, size: int, environ: Mapping[str, str], notify: Callable[[str], None]) -> None:
        self._posts, self._environ, self._notify = [_Post() for _ in range(size)], environ, notify

    def tend(self) -> None:
        """Notices the workers that have died, and starts those that are due."""
        now = time.monotonic()
        for post in self._posts:
            if post.process and (code := post.process.poll()) is not None:
                if now - post.since > LONGEST_PAUSE_SECONDS:
                    post.pause = 0.0
                how = f"exited with code {code}" if code >= 0 else f"died ({signal.strsignal(-code)})"
                when = f"in {post.pause:g} s" if post.pause else "now"
                self._notify(f"The worker with process id {post.process.pid} has {how}. Another starts {when}.")
                post.process, post.since = None, now + post.pause
                post.pause = min(post.pause * 2 or 1, LONGEST_PAUSE_SECONDS)
            if post.process is None and post.since <= now:
                argv = [sys.executable, "-P", "-m", "runtime", "worker"]
                post.process, post.since = subprocess.Popen(argv, env=self._environ, start_new_session=True), now

    def close(self) -> None:
        """Stops the workers."""
        for post in self._posts:
            if post.process:
                end(post.process)
