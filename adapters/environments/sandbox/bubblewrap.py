"""The bubblewrap sandbox: this machine's programs, with the home folder hidden and the network behind a proxy.

One bubblewrap serves all of a run's commands, with a supervisor as its first process. So a command costs what a local
one does, and can reach the server that an earlier one started. File operations run in there too.
"""

import errno
import logging
import os
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import msgspec

from runtime.adapters import copies
from runtime.adapters.environments.local import Local, require_folder, require_still_there
from runtime.adapters.environments.processes import (
    PYTHON,
    SCRIPTS,
    ExitCleanup,
    MonitorLost,
    invocation,
    python_environ,
)
from runtime.adapters.environments.protocol import Sink, Site
from runtime.adapters.environments.sandbox import hints
from runtime.adapters.environments.sandbox.gateway import Gateway
from runtime.adapters.environments.sandbox.mounts import Mounts, overlay
from runtime.adapters.environments.sandbox.process import (
    FILES,
    INNER_SCRIPTS,
    MOUNT_VANISHED,
    START_TRIES,
    Sandbox,
    launcher,
    trial,
)
from runtime.adapters.environments.scripts import files
from runtime.errors import InputError

VARIABLES = {"TMPDIR": "/tmp", "TMP": "/tmp", "TEMP": "/tmp", "UV_LINK_MODE": "copy"}
"""uv would warn that it cannot link from its cache, which is another mount."""
REFUSED = "The sandbox does not let this be written"
HINT_BYTES = 8000
"""How much of the end of a command's output is searched for signs of the sandbox."""

log = logging.getLogger(__name__)


class Bubblewrap:
    """The environment that runs commands and file operations in a sandbox."""

    class Options(msgspec.Struct, frozen=True):
        """The settings of this environment."""

        executable: str = "bwrap"
        """The bubblewrap program."""
        wrapper_args: tuple[str, ...] = ()
        """More arguments, which can loosen the sandbox: `["--bind", "/data", "/data"]`, or `["--share-net"]`, which
        also turns the proxy off."""

    can_leave = True
    gateway: Gateway | None = None
    """A scratch copy has none, and so no network. Nor has a sandbox that shares this machine's."""

    def __init__(self, site: Site, source: str | os.PathLike[str] = "", read_only: Sequence[str] = ()) -> None:
        """Prepares the environment, and starts nothing.

        `source` is a scratch folder to show in the workspace's place, and `read_only` the real paths it borrows. An
        attempt's copy is shown at its origin's path, so that every absolute path leads into it.
        """
        cwd = site.config.environment.cwd
        copy = None if source else copies.find(cwd, site.home)
        self._stand_in = copy if copy and copy.mounted_at_origin and copy.folder == cwd else None
        self.workspace = self._stand_in.origin if self._stand_in else cwd
        self._site, self._host = site, Local(site)
        self._options = msgspec.convert(site.config.environment.options, self.Options)
        self._source, self._read_only = os.path.realpath(source) if source else "", read_only
        self.shares_files, self._folder = not self._source, self._source or cwd
        self._sandbox: Sandbox | None = None
        self._lock = anyio.Lock(fast_acquire=True)
        self._notices, self._overlays = "", True
        if not self._source and "--share-net" not in self._options.wrapper_args:
            self.gateway = Gateway(site)

    @property
    def lingering(self) -> bool:
        """Whether something that a command left in the background is still running."""
        return self._host.lingering or bool(self._sandbox and self._sandbox.processes.lingering)

    async def open(self, resumed: bool) -> str:
        """Starts the sandbox, or raises `InputError`."""
        await self._host.open(resumed)
        require_folder(self._folder)
        if Path.home().resolve().is_relative_to(self._folder):
            raise InputError(
                f"A sandbox around {self.workspace} would leave your whole home folder writable."
                " Name a project's folder with --cwd."
            )
        self._site.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._private = os.path.realpath(tempfile.mkdtemp(prefix="runtime-sandbox-"))
        self._cleanup = ExitCleanup([*PYTHON, f"{SCRIPTS}/quarantine.py", self._private], python_environ())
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
            if self.gateway:
                await self.gateway.close()
            await self._stop("the run stopped")
            if self._notices:  # no command is left to say it, and what was moved may be the person's
                log.warning(self._notices.strip())
            await self._cleanup.run()

    async def run(self, command: str, sink: Sink, outside: bool = False) -> int:
        """Runs a command in the sandbox, or on the host with `outside`, and adds any notices to its output."""
        tail, explained = b"", ""

        def watch(data: bytes) -> None:
            nonlocal tail
            tail = (tail + data[-HINT_BYTES:])[-HINT_BYTES:]
            sink(data)

        try:
            if outside and not (self._source or self._stand_in):  # on the host, a copy's path leads to the real files
                await self._check()
                return await self._host.run(command, sink)
            code = await self._run(command, watch)
            if self._sandbox:
                output = tail.decode(errors="replace")
                explained = hints.explain(command, code, output, self.workspace, self._sandbox.mounts.why_hidden)
            return code
        finally:  # a command that timed out may have been retrying a refused connection
            notices, self._notices = self._notices + (self.gateway.take_notices() if self.gateway else ""), ""
            if notices or explained:
                sink(os.fsencode(f"\n[{(notices + explained).strip()}]\n"))

    async def run_quietly(self, command: str, sink: Sink, writing: bool = False) -> int:
        """Runs one of the runtime's own scripts, without the notices. Only one that is `writing` is checked."""
        argv, given = invocation(command)
        async with self._entered(writing) as sandbox:
            notices = self._notices
            code = await sandbox.processes.run(argv, sink, self.workspace, given)
        if writing and sandbox.refused:
            self._notices = notices
            raise OSError(errno.EROFS, REFUSED, ", ".join(sandbox.refused))
        return code or int(bool(sandbox.refused))

    async def _run(self, command: str, sink: Sink) -> int:
        argv, given = invocation(command)
        async with self._entered(writing=True) as sandbox:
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
            raise OSError(errno.EROFS, REFUSED, path)
        if code in (errno.ENOENT, errno.EACCES) and (hint := sandbox.mounts.why_hidden(path)):
            raise PermissionError(errno.EACCES, hint)
        if code:
            raise files.failure(code, path)
        return b"".join(chunks)

    @asynccontextmanager
    async def _entered(self, writing: bool) -> AsyncIterator[Sandbox]:
        """Yields a sandbox whose mounts are up to date, and checks it again after a write."""
        require_still_there(self._folder)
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

    async def _start(self, tries: int = START_TRIES) -> Sandbox:
        site, options = self._site, self._options
        bubblewrap = launcher(options.executable)
        plan = site, self._private, self._source, self._read_only, self._overlays, self._stand_in
        mounts = await anyio.to_thread.run_sync(Mounts, *plan)
        argv = [*bubblewrap, *mounts.arguments(), "--ro-bind", SCRIPTS, INNER_SCRIPTS, *options.wrapper_args]
        sandbox = Sandbox(argv, mounts, self._private)
        try:
            await sandbox.processes.run([FILES, "resolve"], lambda _: None)
            proxy = await self.gateway.attach(sandbox.socket) if self.gateway else {}
        except BaseException as error:
            with anyio.CancelScope(shield=True):
                await sandbox.stop()
            if not isinstance(error, OSError):
                raise
            if tries > 1 and MOUNT_VANISHED.search(sandbox.startup_error()):
                return await self._start(tries - 1)
            if not (self._overlays and mounts.has_overlays and "overlay" in sandbox.startup_error()):
                raise OSError(f"The sandbox did not start: {sandbox.startup_error() or error}") from None
            self._overlays = False  # the caches then start empty
            return await self._start()
        env = site.environ | VARIABLES | {"PWD": self.workspace} | site.variables | mounts.variables | proxy
        env.pop("GIT_CONFIG_GLOBAL", None)  # its settings are in the sandbox's ~/.gitconfig
        sandbox.set_environ(env)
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


def can_overlay(copy: copies.Copy, executable: str = "bwrap") -> bool:
    """Returns whether a copy's overlays can be mounted. That takes bubblewrap 0.11, and file systems that allow it."""
    mounts = [word for name in copy.overlays for word in (*overlay(copy, name), f"{copy.origin}/{name}")]
    return not trial([*launcher(executable), "--ro-bind", "/", "/", *mounts, "/bin/sh", "-c", ":"]).returncode


def problem(executable: str = "bwrap") -> str:
    """Returns why no sandbox works here and what to do, or an empty string if one does."""
    try:
        launcher(executable)
    except OSError as error:
        return str(error)
    return ""
