"""What the environments share whose files and processes are reached only through a shell of their own."""

import errno
import os
import posixpath
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence

import msgspec

from runtime.adapters.environments import files, posix
from runtime.adapters.environments.local import require_folder, require_still_there
from runtime.adapters.environments.processes import Result
from runtime.adapters.environments.protocol import Sink, Site
from runtime.errors import InputError

WHOLE = b"runtime:whole"
KNOWN_ERRORS = (
    errno.ENOENT, errno.EISDIR, errno.ENXIO, errno.ENOTDIR, errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOSPC,
    errno.ELOOP, errno.ENAMETOOLONG,
)  # fmt: skip


class RemoteOptions(msgspec.Struct, frozen=True):
    workdir: str = ""
    """A workspace inside the image. Without one, this machine's is mounted at its own path."""
    interpreter: tuple[str, ...] = ()
    """The command follows it as one argument. The default is `bash -c`, or `sh -c` where there is no bash."""


class Ending:
    """Passes a command's output on, up to the mark that gives its exit code."""

    def __init__(self, tag: str, sink: Sink) -> None:
        self._mark, self._sink, self._held = b"\0" + tag.encode(), sink, b""
        self.code: int | None = None

    def feed(self, chunk: bytes) -> None:
        if self.code is not None:
            return
        data = self._held + chunk
        if (at := data.find(self._mark)) < 0:
            at = data.rfind(b"\0")
            at = at if at >= 0 and self._mark.startswith(data[at:]) else len(data)
        self._held = data[at:]
        if at:
            self._sink(data[:at])
        if len(digits := self._held[len(self._mark) :][:3]) == 3:
            self.code = int(digits)

    def reached(self) -> bool:
        return self.code is not None


class Remote(ABC):
    def __init__(self, site: Site, options: RemoteOptions) -> None:
        if options.workdir and not posixpath.isabs(options.workdir):
            raise InputError(f"environment.workdir must be an absolute path, such as /testbed, not {options.workdir}.")
        self.workspace = options.workdir or site.config.environment.cwd
        self.shares_files = not options.workdir
        self._site, self._interpreter = site, options.interpreter

    @abstractmethod
    async def _capture(self, argv: Sequence[str], given: bytes = b"") -> Result:
        """Runs a short program over there."""

    async def read(self, path: str, limit: int, offset: int = 0) -> bytes:
        return await self._script(posix.READ, path, *(str(min(number, sys.maxsize // 2)) for number in (limit, offset)))

    async def write(self, path: str, content: bytes) -> None:
        await self._script(posix.WRITE, path, str(len(content)), os.urandom(6).hex(), given=content)

    async def resolve(self, paths: Sequence[str]) -> list[str]:
        return os.fsdecode(await self._script(posix.RESOLVE, *paths)).split("\0")[:-1] if paths else []

    async def _script(self, script: str, *arguments: str, given: bytes = b"") -> bytes:
        """A stream that was cut must not pass for a shorter file, so the output has to end with a mark."""
        marked = f"({script}\n) && printf {WHOLE.decode()}"
        done = await self._capture(["sh", "-c", marked, "sh", *map(files.checked, arguments)], given)
        if not done.code and done.output.endswith(WHOLE):
            return done.output.removesuffix(WHOLE)
        failures = (files.failure(number, arguments[0] if arguments else "") for number in KNOWN_ERRORS)
        known = (failure for failure in failures if done.errors.lower().endswith(str(failure.strerror).lower()))
        raise next(known, OSError(done.errors or f"The environment gave no whole answer (exit code {done.code})."))

    def _require_image(self) -> str:
        settings = self._site.config.environment
        if not settings.image or settings.image.startswith("-"):
            raise InputError(f"The {settings.environment_class} environment needs an image: -c environment.image=NAME")
        if self.shares_files:
            require_folder(self.workspace)
        return settings.image

    def _mount(self) -> list[str]:
        """The option's value is a line of CSV."""
        path = self.workspace.replace('"', '""')
        return ["--mount", f'type=bind,"source={path}","destination={path}"'] if self.shares_files else []

    async def _enter(self) -> None:
        try:
            self.workspace = os.fsdecode(await self._script(posix.ENTER, self.workspace))
        except OSError as error:
            raise InputError(f"Cannot use {self.workspace} as the workspace in the environment: {error}") from None

    def _launch(self, command: str, tag: str, first: str = "") -> str:
        """A script that runs `first`, then the command, and ends its output with the mark."""
        if self.shares_files:
            require_still_there(self.workspace)
        script = posix.launch(command, tag, self.workspace, self._site.variables, self._interpreter)
        return posix.reported(first + script, tag, self.workspace)

    def _exit_code(self, code: int) -> int:
        if code == posix.NO_WORKSPACE:
            raise FileNotFoundError(f"The workspace {self.workspace} no longer exists, so no command can run.")
        return code

    def _lost(self) -> str:
        kept = "The workspace is as it was, but all else" if self.shares_files else "Everything"
        return (
            f"This run's container was not found, so a new one was made from the image. {kept} that earlier commands"
            f" did in it is gone: installed packages, and files{' outside the workspace' * self.shares_files}."
        )
