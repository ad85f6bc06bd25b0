"""The bubblewrap sandbox: this machine's programs, no network, and writes only in the workspace and a private /tmp.

One bubblewrap serves all of a run's commands, with a supervisor as its first process. So a command costs what a local
one does, and can reach the server that an earlier one started. File operations run in there too.
"""

import errno
import fcntl
import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cache
from pathlib import Path

import anyio
import msgspec

from runtime.adapters.environments import files
from runtime.adapters.environments.local import Local, require_folder, require_still_there
from runtime.adapters.environments.mounts import Mounts
from runtime.adapters.environments.processes import (
    HERE,
    PYTHON,
    ExitCleanup,
    MonitorLost,
    Processes,
    Supervisor,
    invocation,
    python_environ,
    wait_for_exit,
)
from runtime.adapters.environments.protocol import Sink, Site
from runtime.adapters.environments.quarantine import quarantine
from runtime.errors import InputError

TEMPORARY = {
    "TMPDIR": "/tmp", "TMP": "/tmp", "TEMP": "/tmp", "GOCACHE": "/tmp/.cache/go", "UV_CACHE_DIR": "/tmp/.cache/uv",
    "npm_config_cache": "/tmp/.cache/npm",
}  # fmt: skip
"""These tools fail if their cache is read-only."""

log = logging.getLogger(__name__)
ISOLATION = "--unshare-all", "--unshare-user", "--die-with-parent", "--new-session", "--as-pid-1", "--cap-drop", "ALL"
SCRIPTS = "/run/runtime-scripts"
FILES = f"{SCRIPTS}/files.py"
INSTALL = "Install it (apt install bubblewrap, or dnf install bubblewrap)"


class Sandbox:
    """One bubblewrap process, with a supervisor as the first process inside it.

    It keeps its state in the private folder, so that the exit cleanup can still quarantine files if the runtime dies.
    """

    def __init__(self, argv: list[str], env: dict[str, str], mounts: Mounts, private: str) -> None:
        self.mounts, self.stop_reason = mounts, ""
        self.refused: dict[str, str] = {}
        self._private, self._busy = private, False
        Path(private, "watched").write_text(json.dumps(mounts.baseline))
        with open(f"{private}/output", "wb") as output, open(f"{private}/info", "wb") as info:
            fcntl.flock(output, fcntl.LOCK_SH)
            supervisor = ["--info-fd", str(info.fileno()), "--chdir", "/", *PYTHON, f"{SCRIPTS}/supervisor.py", FILES]
            self._supervisor = Supervisor([*argv, *supervisor], output.fileno(), [info.fileno()])
        self.processes = Processes(env, self._supervisor)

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
        """Returns a new repository or socket that the mounts do not cover, or an empty string."""
        return self.mounts.new_marker(self._busy) or next(iter(self.mounts.new_sockets()), "")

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
        trial = [*argv, "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "/bin/sh", "-c", "echo works"]
        done = subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, text=True, env={})
        if done.stdout == "works\n":
            return argv
    raise OSError(
        f"bubblewrap cannot make a sandbox here: {done.stderr.strip() or 'it gave no reason'}."
        f" It needs unprivileged user namespaces. {INSTALL} from your distribution, whose package permits them."
    )


class Bubblewrap:
    """The environment that runs commands and file operations in a sandbox."""

    class Options(msgspec.Struct, frozen=True):
        """The settings of this environment."""

        executable: str = "bwrap"
        wrapper_args: tuple[str, ...] = ()
        """They follow our own, so they can loosen the sandbox: `--share-net`, or `--bind DIR DIR`."""

    can_leave = True

    def __init__(self, site: Site, source: str | os.PathLike[str] = "", read_only: Sequence[str] = ()) -> None:
        """Prepares the environment, and starts nothing.

        `source` is a scratch folder to show in the workspace's place, and `read_only` the real paths it borrows.
        """
        self.workspace = site.config.environment.cwd
        self._site, self._host = site, Local(site)
        self._options = msgspec.convert(site.config.environment.options, self.Options)
        self._source, self._read_only = os.path.realpath(source) if source else "", read_only
        self.shares_files = not self._source
        self._sandbox: Sandbox | None = None
        self._lock = anyio.Lock(fast_acquire=True)
        self._notices = ""

    async def open(self, resumed: bool) -> str:
        """Starts the sandbox, or raises `InputError`."""
        await self._host.open(resumed)
        require_folder(self._source or self.workspace)
        if Path.home().resolve().is_relative_to(self._source or self.workspace):
            raise InputError(
                f"A sandbox around {self.workspace} would leave your whole home folder writable."
                " Name a project's folder with --cwd."
            )
        self._site.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._private = os.path.realpath(tempfile.mkdtemp(prefix="runtime-sandbox-"))
        self._cleanup = ExitCleanup([*PYTHON, f"{HERE}/quarantine.py", self._private], python_environ())
        try:
            os.mkdir(f"{self._private}/tmp")
            await self.resolve(["/"])
        except BaseException as error:
            await self.close()
            if isinstance(error, OSError):
                raise InputError(str(error)) from None
            raise
        return ""

    async def close(self) -> None:
        """Stops the sandbox, and deletes its private folder."""
        with anyio.CancelScope(shield=True):
            await self._host.close()
            await self._stop("the run stopped")
            if self._notices:  # no command is left to say it, and what was moved may be the person's
                log.warning(self._notices.strip())
            await self._cleanup.run()

    async def run(self, command: str, sink: Sink, outside: bool = False) -> int:
        """Runs a command in the sandbox, or on the host with `outside`, and adds any notices to its output."""
        if outside:
            await self._check()
        code = await (self._host.run(command, sink) if outside else self._run(command, sink, writing=True))
        if self._notices:
            sink(os.fsencode(f"\n[{self._notices.strip()}]\n"))
            self._notices = ""
        return code

    async def run_quietly(self, command: str, sink: Sink) -> int:
        """Runs one of the runtime's own scripts.

        They only read, so the checks for writes and the notices are skipped.
        """
        return await self._run(command, sink, writing=False)

    async def _run(self, command: str, sink: Sink, writing: bool) -> int:
        argv, given = invocation(command)
        async with self._entered(writing) as sandbox:
            code = await sandbox.processes.run(argv, sink, self.workspace, given)
        return code or int(bool(sandbox.refused))

    async def read(self, path: str, limit: int, offset: int = 0) -> bytes:
        """Reads a file as the sandbox sees it."""
        return await self._call("read", files.checked(path), str(limit), str(offset))

    async def write(self, path: str, content: bytes) -> None:
        """Writes a file from inside the sandbox."""
        await self._call("write", files.checked(path), content=content)

    async def resolve(self, paths: Sequence[str]) -> list[str]:
        """Returns the real paths, as the sandbox sees them."""
        found = await self._call("resolve", *map(files.checked, paths)) if paths else b""
        return os.fsdecode(found).split("\0")[:-1]

    async def _call(self, operation: str, path: str, *more: str, content: bytes = b"") -> bytes:
        """Runs an operation of `files.py` in the sandbox, and returns its output."""
        chunks: list[bytes] = []
        async with self._entered(writing=operation == "write") as sandbox:
            notices = self._notices
            code = await sandbox.processes.run([FILES, operation, path, *more], chunks.append, given=content)
        if operation == "write" and (sandbox.refused or code == errno.EROFS):
            self._notices = notices
            raise OSError(errno.EROFS, "The sandbox does not let this be written", path)
        if code:
            raise files.failure(code, path)
        return b"".join(chunks)

    @asynccontextmanager
    async def _entered(self, writing: bool) -> AsyncIterator[Sandbox]:
        """Yields a sandbox whose mounts are up to date, and checks it again after a write."""
        require_still_there(self._source or self.workspace)
        await self._check(thorough=writing)
        async with self._lock:
            sandbox = self._sandbox = self._sandbox or await self._start()
        if writing:
            sandbox.set_busy(busy=True)
        try:
            yield sandbox
        except MonitorLost:
            with anyio.CancelScope(shield=True):
                await self._check(lost=sandbox)
            raise OSError(f"The command was stopped with the sandbox, because {sandbox.stop_reason}.") from None
        finally:
            if writing:
                with anyio.CancelScope(shield=True):
                    await self._check()

    async def _start(self) -> Sandbox:
        site, options = self._site, self._options
        bubblewrap = launcher(options.executable)
        mounts = await anyio.to_thread.run_sync(Mounts, site, self._private, self._source, self._read_only)
        argv = [*bubblewrap, *mounts.arguments(), "--ro-bind", HERE, SCRIPTS, *options.wrapper_args]
        env = site.environ | TEMPORARY | {"PWD": self.workspace} | site.variables
        sandbox = Sandbox(argv, env, mounts, self._private)
        try:
            await sandbox.processes.run([FILES, "resolve"], lambda _: None)
        except BaseException as error:
            await sandbox.stop()
            if isinstance(error, OSError):
                raise OSError(f"The sandbox did not start: {sandbox.startup_error() or error}") from None
            raise
        return sandbox

    async def _check(self, thorough: bool = True, lost: Sandbox | None = None) -> None:
        """Stops the sandbox if its mounts no longer hold. The next command starts one that fits."""
        async with self._lock:
            if not (sandbox := self._sandbox):
                return
            idle = sandbox.processes.idle
            if path := sandbox.mounts.changed() or (thorough and sandbox.unprotected_path()):
                await self._stop(f"{path} changed", notify=not idle)
            elif sandbox is lost or not sandbox.alive:
                await self._stop("one of the sandbox's own processes was killed", notify=sandbox is not lost)
            elif idle and thorough:
                sandbox.set_busy(busy=False)

    async def _stop(self, why: str, notify: bool = False) -> None:
        sandbox, self._sandbox = self._sandbox, None
        if sandbox is None:
            return
        sandbox.stop_reason = why
        await sandbox.stop()
        for path, kept in sandbox.refused.items():
            self._notices += f" The sandbox does not let {path} be written, so that was undone."
            if kept:
                self._notices += f" What was written is in {kept}."
        if notify:
            self._notices += f" The sandbox was restarted because {why}, which ended what ran in the background."


def problem(executable: str = "bwrap") -> str:
    """Returns why no sandbox works here and what to do, or an empty string if one does."""
    try:
        launcher(executable)
    except OSError as error:
        return str(error)
    return ""
