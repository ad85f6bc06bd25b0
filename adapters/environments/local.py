"""This machine, as the user."""

import os
from collections.abc import Sequence

import anyio

from runtime.adapters.environments import files
from runtime.adapters.environments.processes import Processes
from runtime.adapters.environments.protocol import QUIET, Sink, Site
from runtime.errors import InputError


class Local:
    shares_files = True

    def __init__(self, site: Site) -> None:
        self.workspace = site.config.environment.cwd
        self._env = site.environ | QUIET | {"PWD": self.workspace} | site.config.environment.env

    async def open(self, resumed: bool) -> str:
        if not os.path.isdir(self.workspace):
            raise InputError(f"The workspace {self.workspace} is not a folder. Name one with --cwd.")
        self._processes = Processes()
        return ""

    async def close(self) -> None:
        await self._processes.close()

    async def run(self, command: str, sink: Sink, outside: bool = False) -> int:
        return await self._processes.run(["bash", "-c", command], self.workspace, self._env, sink)

    async def read(self, path: str, limit: int, offset: int = 0) -> bytes:
        return files.read(path, limit, offset)

    async def write(self, path: str, content: bytes) -> None:
        await anyio.to_thread.run_sync(files.write, path, content)

    async def resolve(self, paths: Sequence[str]) -> list[str]:
        return list(map(files.resolve, paths))
