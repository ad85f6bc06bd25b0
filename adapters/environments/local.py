"""The local environment: this machine, as the user."""

import os
from collections.abc import Sequence

import anyio

from runtime.adapters.environments.processes import Processes, invocation
from runtime.adapters.environments.protocol import Sink, Site
from runtime.adapters.environments.scripts import files
from runtime.errors import InputError


class Local:
    """The environment that runs commands on this machine, with no isolation."""

    shares_files = True

    def __init__(self, site: Site) -> None:
        self.workspace = site.config.environment.cwd
        self._env = site.environ | {"PWD": self.workspace} | site.variables

    @property
    def lingering(self) -> bool:
        """Whether something that a command left in the background is still running."""
        return self._processes.lingering

    async def open(self, resumed: bool) -> str:
        """Checks the workspace, and starts the supervisor."""
        require_folder(self.workspace)
        self._processes = Processes(self._env)
        return ""

    async def close(self) -> None:
        """Kills what commands left running."""
        await self._processes.close()

    async def run(self, command: str, sink: Sink, outside: bool = False) -> int:
        """Runs a command in bash, and returns its exit code."""
        argv, given = invocation(command)
        require_still_there(self.workspace)
        return await self._processes.run(argv, sink, self.workspace, given)

    async def read(self, path: str, limit: int, offset: int = 0) -> bytes:
        """Returns at most `limit` bytes of a regular file."""
        return files.read(path, limit, offset)

    async def write(self, path: str, content: bytes) -> None:
        """Writes a file atomically."""
        require_still_there(self.workspace)  # or the write would make an empty one, and work would go on in that
        await anyio.to_thread.run_sync(files.write, path, content)

    async def resolve(self, paths: Sequence[str]) -> list[str]:
        """Returns the real paths."""
        return list(map(files.resolve, paths))


def require_folder(workspace: str) -> None:
    """Raises `InputError` unless the workspace is a folder."""
    if not os.path.isdir(workspace):
        raise InputError(f"The workspace {workspace} is not a folder. Name one with --cwd.")


def require_still_there(workspace: str) -> None:
    """Raises `FileNotFoundError` if the workspace has gone in mid-run."""
    if not os.path.isdir(workspace):
        raise FileNotFoundError(
            f"The workspace {workspace} no longer exists, so nothing can be done there until it is back."
        )
