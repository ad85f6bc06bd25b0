"""Changes several files in any environment, all or none. Each step is undone if a later one fails."""

import os
import posixpath
import shlex
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

import anyio

from runtime.adapters.environments.protocol import Environment, run_own
from runtime.errors import ToolError

Contents = Mapping[str, bytes | None]
"""What each real path holds, or None where there is no file."""


class Transaction:
    """One set of changes. Files are removed last, so that a crash may leave a file too many, but never loses one."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._undo: list[tuple[str, Callable[[], Awaitable[None]]]] = []

    async def commit(self, before: Contents, after: Contents, origins: Mapping[str, str]) -> None:
        """Makes the files as they are in `after`, or raises `ToolError`. A moved file has its origin's mode."""
        changed = [path for path in after if after[path] != before[path]]
        with anyio.CancelScope(shield=True):  # once it has begun, the outcome must say what became of it
            try:
                held = dict(before)
                for path in changed:
                    if before[path] is None:
                        await self._prepare(path, origins.get(path))
                        held[path] = before[origins[path]] if path in origins else None
                for path in changed:
                    if (content := after[path]) is not None and content != held[path]:
                        await self._write(path, content, before[path])
                aside = [await self._set_aside(path) for path in changed if after[path] is None]
            except OSError as error:
                why = f"{error.strerror}: {error.filename}" if error.strerror else str(error)
                raise ToolError(f"{why}. {await self._roll_back()}") from None
            if aside:
                await self._run("rm", "-f", "--", *aside)

    async def _prepare(self, path: str, origin: str | None) -> None:
        """Makes a new file's folders, and copies its origin there."""
        missing, folder = [], posixpath.dirname(path)
        while await self._is_missing(folder):
            missing.append(folder)
            folder = posixpath.dirname(folder)
        for folder in reversed(missing):
            await self._run("mkdir", "--", folder)
            self._undo.append((folder, partial(self._run, "rmdir", "--", folder)))
        if origin:
            self._undo.append((path, partial(self._run, "rm", "-f", "--", path)))
            await self._run("cp", "-p", "--", origin, path)

    async def _is_missing(self, path: str) -> bool:
        try:
            await self._environment.read(path, 1)
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        return False

    async def _write(self, path: str, content: bytes, old: bytes | None) -> None:
        await self._environment.write(path, content)
        undo = (
            partial(self._run, "rm", "-f", "--", path) if old is None else partial(self._environment.write, path, old)
        )
        self._undo.append((path, undo))

    async def _set_aside(self, path: str) -> str:
        aside = posixpath.join(posixpath.dirname(path), f".runtime-{os.urandom(6).hex()}")
        await self._run("mv", "--", path, aside)
        self._undo.append((path, partial(self._run, "mv", "--", aside, path)))
        return aside

    async def _roll_back(self) -> str:
        stuck = []
        for path, undo in reversed(self._undo):
            try:
                await undo()
            except OSError:
                stuck.append(path)
        return f"These could not be put back, so check them: {', '.join(stuck)}" if stuck else "No file was changed."

    async def _run(self, *words: str) -> None:
        output = bytearray()
        if await run_own(self._environment, shlex.join(words), output.extend, writing=True):
            raise OSError(output.decode(errors="replace").strip() or f"{words[0]} failed")
