"""One bubblewrap process, with a supervisor as the first process inside it."""

import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from runtime.adapters.environments.cleanup import ended
from runtime.adapters.environments.mounts import Mounts
from runtime.adapters.environments.processes import PYTHON, Processes, Supervisor
from runtime.adapters.environments.quarantine import sweep

ISOLATION = "--unshare-all", "--unshare-user", "--die-with-parent", "--new-session", "--as-pid-1", "--cap-drop", "ALL"
SCRIPTS = "/run/runtime-scripts"
FILES = f"{SCRIPTS}/files.py"
INSTALL = "Install it (apt install bubblewrap, or dnf install bubblewrap)"


class Sandbox:
    """It leaves notes in the private folder, from which `sweep` can finish if the runtime dies."""

    def __init__(self, argv: list[str], env: dict[str, str], mounts: Mounts, private: str) -> None:
        self.mounts, self.ending = mounts, ""
        self.refused: dict[str, str] = {}
        self._private, self._busy = private, False
        Path(private, "watched").write_text(json.dumps(mounts.watched))
        with open(f"{private}/output", "wb") as output, open(f"{private}/info", "wb") as info:
            fcntl.flock(output, fcntl.LOCK_SH)
            supervisor = ["--info-fd", str(info.fileno()), "--chdir", "/", *PYTHON, f"{SCRIPTS}/supervisor.py", FILES]
            self._supervisor = Supervisor([*argv, *supervisor], output.fileno(), [info.fileno()])
        self.processes = Processes(env, self._supervisor)

    @property
    def alive(self) -> bool:
        return self._supervisor.process.poll() is None

    def mark(self, busy: bool) -> None:
        """What appears in the workspace while nothing runs in here is the user's, and is not swept."""
        if busy != self._busy:
            flag = Path(self._private, "busy")
            flag.touch() if busy else flag.unlink(missing_ok=True)
            self._busy = busy

    def newcomer(self) -> str:
        """A repository or a socket that the mounts do not allow for."""
        return self.mounts.new_mark(self._busy) or next(iter(self.mounts.new_sockets()), "")

    def complaint(self) -> str:
        return Path(self._private, "output").read_text(errors="replace").strip()

    async def stop(self) -> None:
        """The death of its first process kills all the others, and bubblewrap ends only after the last."""
        await self.processes.close()
        if self.alive:
            try:
                first = json.loads(Path(self._private, "info").read_bytes())["child-pid"]
            except (OSError, ValueError):
                first = self._supervisor.process.pid
            with suppress(ProcessLookupError):
                os.kill(first, signal.SIGKILL)
        await ended(self._supervisor.process)
        self._supervisor.close()
        if self._busy:
            self.refused = sweep(self.mounts.watched)
            self.mark(busy=False)


def launcher(executable: str) -> tuple[str, ...]:
    """The start of its command line. If no sandbox works here, an `OSError` says why, and what to do."""
    return _tried(executable, os.environ.get("PATH"))


@cache
def _tried(executable: str, path: str | None) -> tuple[str, ...]:
    """A failure is not cached, so that installing it helps at once."""
    if sys.platform != "linux":
        raise OSError("The sandbox needs bubblewrap, which runs only on Linux.")
    if not (found := shutil.which(executable, path=path)):
        raise OSError(f"The sandbox needs bubblewrap, and {executable} was not found. {INSTALL}.")
    for more in ["--disable-userns"], []:  # it came with version 0.8
        argv = os.path.abspath(found), *ISOLATION, *more
        trial = [*argv, "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "/bin/sh", "-c", "echo works"]
        done = subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, text=True, env={})
        if done.stdout == "works\n":
            return argv
    raise OSError(
        f"bubblewrap cannot make a sandbox here: {done.stderr.strip() or 'it gave no reason'}."
        f" It needs unprivileged user namespaces. {INSTALL} from your distribution, whose package permits them."
    )
