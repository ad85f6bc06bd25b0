"""Apptainer or Singularity: a writable copy of the image, kept as a folder for as long as its run is."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import anyio
import msgspec

from runtime.adapters.environments.containers import records
from runtime.adapters.environments.containers.remote import ExitCodeParser, Remote, RemoteOptions, new_tag
from runtime.adapters.environments.processes import Processes, ProcessResult
from runtime.adapters.environments.protocol import Sink, Site
from runtime.adapters.environments.scripts.quarantine import remove
from runtime.errors import InputError


class Singularity(Remote):
    """The environment that runs commands in an Apptainer or Singularity container."""

    class Options(RemoteOptions, frozen=True):
        """The settings of this environment."""

        executable: str = ""
        """The engine's program. If empty, it is looked for on `PATH`."""
        global_args: tuple[str, ...] = ("--silent",)
        """Arguments before every subcommand."""
        exec_args: tuple[str, ...] = ("--contain", "--cleanenv")
        """Arguments for `exec`. Add `--fakeroot` to install packages, or `--userns` as root inside a container or
        VM."""
        sandbox_build_retries: Annotated[int, msgspec.Meta(ge=1, le=100)] = 3
        """Attempts to unpack the image, into `RUNTIME_HOME/containers/`."""

    def __init__(self, site: Site) -> None:
        self._options = msgspec.convert(site.config.environment.options, self.Options)
        super().__init__(site, self._options)
        self._root = records.place(site, self.workspace, self.shares_files)
        self._used = self._root.with_suffix(".used")
        self._built = False

    @property
    def lingering(self) -> bool:
        """Whether something that a command left running may write to the mounted workspace."""
        return self.shares_files and self._processes.lingering

    async def open(self, resumed: bool) -> str:
        """Unpacks the image, unless the run already has its copy."""
        image, options = self._require_image(), self._options
        self._processes = Processes(self._site.environ)
        self._engine = [records.engine(options.executable, ["apptainer", "singularity"]), *options.global_args]
        # With the image's own /tmp and home, files there last from one command to the next.
        own = "--writable", "--no-mount", "tmp,home,cwd", "--pwd", "/"
        self._exec = [*self._engine, "exec", *own, *self._mount(), *options.exec_args, str(self._root)]
        try:
            if not self._root.exists():
                await self._build(os.path.abspath(image) if os.path.exists(image) else image)
            await self._enter()
        except BaseException:
            await self.close()
            raise
        return self._lost_notice() if resumed and self._built else ""

    async def close(self) -> None:
        """Kills what is running, and removes a new copy that was never used."""
        await self._processes.close()
        if self._built and not self._used.exists():
            remove(str(self._root))
            with suppress(OSError):
                self._root.parent.rmdir()

    async def run(self, command: str, sink: Sink, outside: bool = False) -> int:
        """Runs a command in the container. Its processes are this machine's, so the supervisor reaches them all."""
        parser = ExitCodeParser(tag := new_tag(), sink)
        script = os.fsencode(self._launch(command, tag))
        argv = [*self._exec, "sh", "-c", 'eval "$(cat)"']
        done = await self._processes.capture(argv, script, parser.feed)
        if parser.code is None:
            raise OSError(f"The container ended early, so the command may have run in part. {done.errors}".strip())
        return self._exit_code(parser.code)

    def _mark_used(self) -> None:
        self._used.touch()

    async def _capture(self, argv: Sequence[str], given: bytes = b"") -> ProcessResult:
        return await self._processes.capture([*self._exec, *argv], given)

    async def _build(self, image: str) -> None:
        """Unpacks the image. The folder is renamed last, so that a build that was cut short is never used."""
        draft, self._built = self._root.with_suffix(".draft"), True
        draft.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            for _ in range(self._options.sandbox_build_retries):
                await anyio.to_thread.run_sync(remove, str(draft))
                done = await self._processes.capture([*self._engine, "build", "--sandbox", str(draft), image])
                if not done.code:
                    break
            else:
                raise InputError(f"Cannot make a container from {image}: {done.errors[-2000:]}")
            if self.shares_files:
                _make_mount_point(draft, self.workspace)
            draft.rename(self._root)
        finally:
            remove(str(draft))


def _make_mount_point(root: Path, path: str) -> None:
    """Makes the workspace's mount point, since a writable container cannot make its own."""
    point = Path(f"{root}{path}")
    if not point.resolve().is_relative_to(root.resolve()):
        raise InputError(f"The image has a link on the way to {path}, so it cannot be mounted. Use another --cwd.")
    point.mkdir(parents=True, exist_ok=True)
