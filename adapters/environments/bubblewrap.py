"""The sandbox: this machine's programs, with no network, and writes only in the workspace and a private /tmp.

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

from runtime.adapters.environments import files
from runtime.adapters.environments.cleanup import ExitCleanup
from runtime.adapters.environments.local import Local, require_folder, require_still_there
from runtime.adapters.environments.mounts import Mounts
from runtime.adapters.environments.processes import HERE, PYTHON, GuardLost, python_environ
from runtime.adapters.environments.protocol import Sink, Site
from runtime.adapters.environments.sandbox import FILES, SCRIPTS, Sandbox, launcher
from runtime.adapters.environments.shell import invocation
from runtime.errors import InputError

TEMPORARY = {
    "TMPDIR": "/tmp", "TMP": "/tmp", "TEMP": "/tmp", "GOCACHE": "/tmp/.cache/go", "UV_CACHE_DIR": "/tmp/.cache/uv",
    "npm_config_cache": "/tmp/.cache/npm",
}  # fmt: skip
"""These tools fail if their cache is read-only."""

log = logging.getLogger(__name__)


class Bubblewrap:
    class Options(msgspec.Struct, frozen=True):
        executable: str = "bwrap"
        wrapper_args: tuple[str, ...] = ()
        """They follow our own, so they can loosen the sandbox: `--share-net`, or `--bind DIR DIR`."""

    can_leave = True

    def __init__(self, site: Site, source: str | os.PathLike[str] = "", read_only: Sequence[str] = ()) -> None:
        """`source` is a scratch folder to show in the workspace's place, and `read_only` the real paths it borrows."""
        self.workspace = site.config.environment.cwd
        self._site, self._host = site, Local(site)
        self._options = msgspec.convert(site.config.environment.options, self.Options)
        self._source, self._read_only = os.path.realpath(source) if source else "", read_only
        self.shares_files = not self._source
        self._sandbox: Sandbox | None = None
        self._lock = anyio.Lock(fast_acquire=True)
        self._news = ""

    async def open(self, resumed: bool) -> str:
        await self._host.open(resumed)
        require_folder(self._source or self.workspace)
        if Path.home().resolve().is_relative_to(self._source or self.workspace):
            raise InputError(
                f"A sandbox around {self.workspace} would leave your whole home folder writable."
                " Name a project's folder with --cwd."
            )
        self._site.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._private = os.path.realpath(tempfile.mkdtemp(prefix="runtime-sandbox-"))
        self._will = ExitCleanup([*PYTHON, f"{HERE}/quarantine.py", self._private], python_environ())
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
        with anyio.CancelScope(shield=True):
            await self._host.close()
            await self._stop("the run stopped")
            if self._news:  # no command is left to say it, and what was moved may be the person's
                log.warning(self._news.strip())
            await self._will.execute()

    async def run(self, command: str, sink: Sink, outside: bool = False) -> int:
        if outside:
            await self._check()
        code = await (self._host.run(command, sink) if outside else self._run(command, sink, writing=True))
        if self._news:
            sink(os.fsencode(f"\n[{self._news.strip()}]\n"))
            self._news = ""
        return code

    async def run_quietly(self, command: str, sink: Sink) -> int:
        """The runtime's own scripts only read."""
        return await self._run(command, sink, writing=False)

    async def _run(self, command: str, sink: Sink, writing: bool) -> int:
        argv, given = invocation(command)
        async with self._entered(writing) as sandbox:
            code = await sandbox.processes.run(argv, sink, self.workspace, given)
        return code or int(bool(sandbox.refused))

    async def read(self, path: str, limit: int, offset: int = 0) -> bytes:
        return await self._call("read", files.checked(path), str(limit), str(offset))

    async def write(self, path: str, content: bytes) -> None:
        await self._call("write", files.checked(path), content=content)

    async def resolve(self, paths: Sequence[str]) -> list[str]:
        found = await self._call("resolve", *map(files.checked, paths)) if paths else b""
        return os.fsdecode(found).split("\0")[:-1]

    async def _call(self, operation: str, path: str, *more: str, content: bytes = b"") -> bytes:
        chunks: list[bytes] = []
        async with self._entered(writing=operation == "write") as sandbox:
            news = self._news
            code = await sandbox.processes.run([FILES, operation, path, *more], chunks.append, given=content)
        if operation == "write" and (sandbox.refused or code == errno.EROFS):
            self._news = news
            raise OSError(errno.EROFS, "The sandbox does not let this be written", path)
        if code:
            raise files.failure(code, path)
        return b"".join(chunks)

    @asynccontextmanager
    async def _entered(self, writing: bool) -> AsyncIterator[Sandbox]:
        require_still_there(self._source or self.workspace)
        await self._check(thorough=writing)
        async with self._lock:
            sandbox = self._sandbox = self._sandbox or await self._start()
        if writing:
            sandbox.mark(busy=True)
        try:
            yield sandbox
        except GuardLost:
            with anyio.CancelScope(shield=True):
                await self._check(lost=sandbox)
            raise OSError(f"The command was stopped with the sandbox, because {sandbox.ending}.") from None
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
                raise OSError(f"The sandbox did not start: {sandbox.complaint() or error}") from None
            raise
        return sandbox

    async def _check(self, thorough: bool = True, lost: Sandbox | None = None) -> None:
        """Stops the sandbox if its mounts no longer hold. The next command starts one that fits."""
        async with self._lock:
            if not (sandbox := self._sandbox):
                return
            idle = sandbox.processes.idle
            if path := sandbox.mounts.changed() or (thorough and sandbox.newcomer()):
                await self._stop(f"{path} changed", tell=not idle)
            elif sandbox is lost or not sandbox.alive:
                await self._stop("one of the sandbox's own processes was killed", tell=sandbox is not lost)
            elif idle and thorough:
                sandbox.mark(busy=False)

    async def _stop(self, why: str, tell: bool = False) -> None:
        sandbox, self._sandbox = self._sandbox, None
        if sandbox is None:
            return
        sandbox.ending = why
        await sandbox.stop()
        for path, kept in sandbox.refused.items():
            self._news += f" The sandbox does not let {path} be written, so that was undone."
            self._news += f" What was written is in {kept}." if kept else ""
        if tell:
            self._news += f" The sandbox was restarted because {why}, which ended what ran in the background."


def problem(executable: str = "bwrap") -> str:
    """Nothing if a sandbox works here. Otherwise why not, and what to do."""
    try:
        launcher(executable)
    except OSError as error:
        return str(error)
    return ""
