"""One bubblewrap process: finding the flags that work here, starting it, and stopping it."""

import fcntl
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from runtime.adapters.environments.processes import (
    PYTHON,
    Processes,
    Supervisor,
    wait_for_exit,
)
from runtime.adapters.environments.sandbox.mounts import Mounts
from runtime.adapters.environments.scripts.quarantine import quarantine

ISOLATION = "--unshare-all", "--unshare-user", "--die-with-parent", "--new-session", "--as-pid-1", "--cap-drop", "ALL"
INNER_SCRIPTS = "/run/runtime-scripts"
FILES, SOCKETS = f"{INNER_SCRIPTS}/files.py", f"{INNER_SCRIPTS}/sockets.py"
INSTALL = "Install it (apt install bubblewrap, or dnf install bubblewrap)"
MOUNT_VANISHED = re.compile(r"Unable to apply mount flags.*No such file")
"""bubblewrap fails if a mount of the machine's goes while it starts, as when any container ends. It is tried again."""
START_TRIES = 3


class Sandbox:
    """One bubblewrap process, with a supervisor as the first process inside it.

    It keeps its state in the private folder, so that the exit cleanup can still quarantine files if the runtime dies.
    """

    def __init__(self, argv: list[str], mounts: Mounts, private: str) -> None:
        self.mounts, self.stop_reason = mounts, ""
        self.refused: dict[str, str] = {}
        self._private, self._busy = private, False
        Path(private, "watched").write_text(json.dumps(mounts.baseline))
        with open(f"{private}/output", "wb") as output, open(f"{private}/info", "wb") as info:
            fcntl.flock(output, fcntl.LOCK_SH)
            supervisor = [
                "--info-fd",
                str(info.fileno()),
                "--chdir",
                "/",
                *PYTHON,
                f"{INNER_SCRIPTS}/supervisor.py",
                FILES,
                SOCKETS,
            ]
            self._supervisor = Supervisor([*argv, *supervisor], output.fileno(), [info.fileno()])
        self.processes, self._helpers = Processes({}, self._supervisor), Processes({}, self._supervisor)

    def set_environ(self, env: dict[str, str]) -> None:
        """Sets the variables of the commands to come."""
        self.processes = Processes(env, self._supervisor)

    async def socket(self, *arguments: str) -> socket.socket:
        """Returns a socket from the sandbox's network namespace. `sockets.main` says what the arguments mean."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            async with self._helpers.start([SOCKETS, *arguments], _discard, theirs.fileno(), reuse=True) as process:
                code = await process.wait(_discard)
            if code:
                raise OSError(code, os.strerror(code))
            return socket.socket(fileno=socket.recv_fds(ours, 1, 1, socket.MSG_CMSG_CLOEXEC)[1][0])

    @property
    def alive(self) -> bool:
        """Whether bubblewrap is still running."""
        return self._supervisor.process.poll() is None

    def set_busy(self, busy: bool) -> None:
        """Records whether a command may be writing.

        What appears in the workspace while none is, is the user's, and is not quarantined.
        """
        if busy != self._busy:
            flag = Path(self._private, "busy")
            if busy:
                flag.touch()
            else:
                flag.unlink(missing_ok=True)
            self._busy = busy

    def unprotected_path(self) -> str:
        """Returns a new repository, denied file or socket that the mounts do not cover, or an empty string."""
        mounts = self.mounts
        return mounts.new_marker(self._busy) or mounts.new_denied() or next(iter(mounts.new_sockets()), "")

    def startup_error(self) -> str:
        """Returns what bubblewrap and the supervisor have printed."""
        return Path(self._private, "output").read_text(errors="replace").strip()

    async def stop(self) -> None:
        """Kills the sandbox, and quarantines what its commands planted.

        The death of its first process kills all the others, and bubblewrap ends only after the last.
        """
        await self.processes.close()
        if self.alive:
            try:
                first = json.loads(Path(self._private, "info").read_bytes())["child-pid"]
            except (OSError, ValueError):
                first = self._supervisor.process.pid
            with suppress(ProcessLookupError):
                os.kill(first, signal.SIGKILL)
        await wait_for_exit(self._supervisor.process)
        self._supervisor.close()
        if self._busy:
            self.refused = quarantine(self.mounts.baseline)
            self.set_busy(busy=False)


def _discard(output: bytes) -> None:
    pass


def trial(argv: list[str]) -> subprocess.CompletedProcess[str]:
    """Runs a short-lived sandbox, and returns how it went."""
    for _ in range(START_TRIES):
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", env={})
        if not MOUNT_VANISHED.search(done.stderr):
            break
    return done


def launcher(executable: str) -> tuple[str, ...]:
    """Returns the start of bubblewrap's command line.

    If no sandbox works here, an `OSError` says why, and what to do.
    """
    return _probe_launcher(executable, os.environ.get("PATH"))


@cache
def _probe_launcher(executable: str, path: str | None) -> tuple[str, ...]:
    """Finds the isolation flags that work here, by starting a trial sandbox.

    A failure is not cached, so that installing it helps at once.
    """
    if sys.platform != "linux":
        raise OSError("The sandbox needs bubblewrap, which runs only on Linux.")
    if not (found := shutil.which(executable, path=path)):
        raise OSError(f"The sandbox needs bubblewrap, and {executable} was not found. {INSTALL}.")
    for more in ["--disable-userns"], []:  # it came with version 0.8
        argv = os.path.abspath(found), *ISOLATION, *more
        done = trial([*argv, "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "/bin/sh", "-c", "echo works"])
        if done.stdout == "works\n":
            return argv
    raise OSError(
        f"bubblewrap cannot make a sandbox here: {done.stderr.strip() or 'it gave no reason'}."
        f" It needs unprivileged user namespaces. {INSTALL} from your distribution, whose package permits them."
    )
