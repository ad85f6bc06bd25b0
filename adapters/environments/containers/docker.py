"""A Docker or Podman container: stopped when the runtime ends, started again on resume, and removed with its run."""

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Annotated, ClassVar

import anyio
import msgspec

from runtime.adapters import disk
from runtime.adapters.environments.containers import records
from runtime.adapters.environments.containers.remote import ExitCodeParser, Remote, RemoteOptions, kill_script, new_tag
from runtime.adapters.environments.processes import (
    EXIT_WAIT_SECONDS,
    KILL_WAIT_SECONDS,
    ExitCleanup,
    Processes,
    ProcessResult,
    feed,
)
from runtime.adapters.environments.protocol import Sink, Site
from runtime.errors import InputError
from runtime.schemas.config import Seconds

CLEANUP_SCRIPT = """
record=$1 name=$2; shift 2
"$@" stop -t 0 "$name"
[ -s "$record" ] || { "$@" rm --force --volumes "$name"; rm "$record"; rmdir "${record%/*}"; }
"""
"""A container in which nothing was done has an empty record, and is not worth keeping."""
WATCHER = """
me=$(exec sh -c 'echo $PPID')
({{ read -r _ <&3 || {{ {stop} }}; }} 2>/dev/null &)
exec 3<&-
"""
"""Killing the client would leave a command running. So this kills it if stdin closes before a line has come."""


class Docker(Remote):
    """The environment that runs commands in a Docker container, or a Podman one if there is no Docker."""

    class Options(RemoteOptions, frozen=True):
        """The settings of this environment."""

        executable: str = ""
        """The engine's program. If empty, it is looked for on `PATH`."""
        global_args: tuple[str, ...] = ()
        """Arguments before every subcommand."""
        run_args: tuple[str, ...] = ()
        """Arguments for `run`, such as `["--network", "none"]`."""
        container_timeout: Annotated[str, msgspec.Meta(pattern=r"^(\d+(\.\d+)?[smhd]?)?$")] = ""
        """How long the container may run at a stretch, such as `2h`. The next command fails, and starts it again."""
        pull_timeout: Seconds = 600.0
        """Seconds for the image to arrive and start."""

    engines: ClassVar[tuple[str, ...]] = "docker", "podman"
    _held: ClassVar[set[Path]] = set()
    """A change of settings opens a second environment on the same container, which stays the first one's to stop."""

    def __init__(self, site: Site) -> None:
        self._options = options = msgspec.convert(site.config.environment.options, self.Options)
        super().__init__(site, options)
        place = records.place(site, self.workspace, self.shares_files, options.run_args, options.container_timeout)
        self._name, self._record = place.name, place.with_suffix(records.RECORD)
        self._cleanup: ExitCleanup | None = None
        self.lingering = False
        """When the last command ended, something was still running that may write to the mounted workspace."""

    async def open(self, resumed: bool) -> str:
        """Starts the run's container, and creates it first if there is none."""
        image = self._require_image()
        self._processes = Processes(self._site.environ)
        self._engine = [records.engine(self._options.executable, self.engines), *self._options.global_args]
        try:
            if self._record not in self._held:
                await self._acquire()
            if existed := not (await self._engine_call("container", "inspect", self._name)).code:
                self._mark_used()
                await self._require_start("start", self._name)
            else:
                await self._create(image)
            await self._enter()
        except BaseException:
            await self.close()
            raise
        return self._lost_notice() if resumed and not existed else ""

    async def close(self) -> None:
        """Stops the container, and removes it if it was never used."""
        if cleanup := self._cleanup:
            self._cleanup = None
            self._held.discard(self._record)
            await cleanup.run()
        await self._processes.close()

    async def run(self, command: str, sink: Sink, outside: bool = False) -> int:
        """Runs a command in the container, and restarts the container if it has stopped."""
        parser = ExitCodeParser(tag := new_tag(), sink)
        launch = self._launch(command, tag, WATCHER.format(stop=kill_script(tag, "$me")))
        # `cat` keeps the client there for as long as something in the background may write.
        why = await self._exec(os.fsencode(f"exec 3<&0; {{ {launch} }} | cat"), parser)
        if parser.code is not None:
            self.lingering = parser.lingering and self.shares_files
            return self._exit_code(parser.code)
        back = not (await self._engine_call("start", self._name)).code
        state = "It is running now, with its files." if back else "It cannot be started. A resume makes a new one."
        raise OSError(f"The container stopped or lost the command, which may have run in part. {state} {why}".strip())

    async def _exec(self, script: bytes, parser: ExitCodeParser) -> str:
        """Runs a script in the container, and returns the client's stderr.

        The script goes through stdin, which then stays open for the watcher.
        """
        argv = [*self._engine, "exec", "-i", self._name, "sh", "-c", f'eval "$(head -c {len(script)})"']
        stdin, stdin_writer = _pipe()
        with stdin, stdin_writer, tempfile.TemporaryFile() as errors:
            async with self._processes.start(argv, parser.feed, stdin.fileno(), errors=errors.fileno()) as client:
                stdin.close()
                await feed(stdin_writer.fileno(), script)
                try:
                    await client.wait(parser.feed, parser.reached)
                except anyio.get_cancelled_exc_class():
                    stdin_writer.close()
                    with anyio.move_on_after(KILL_WAIT_SECONDS, shield=True), suppress(OSError):
                        await client.wait(parser.feed)
                    raise
                with suppress(OSError):
                    stdin_writer.write(b"\n")
            errors.seek(0)
            return errors.read().decode(errors="replace").strip()

    async def _capture(self, argv: Sequence[str], given: bytes = b"") -> ProcessResult:
        """Runs a short program in the container, and retries if that had stopped, as after `container_timeout`."""
        flags = ["-i"] if given else []
        argv = [*self._engine, "exec", *flags, self._name, *argv]
        done = await self._processes.capture(argv, given)
        if done.code and "running" in done.errors and not (await self._engine_call("start", self._name)).code:
            return await self._processes.capture(argv, given)
        return done

    async def _acquire(self) -> None:
        """Locks the container's record, and registers the exit cleanup.

        The cleanup of a runtime that was just killed may still be stopping the container, and holds the lock until
        then.
        """
        with anyio.move_on_after(EXIT_WAIT_SECONDS):
            while not self._cleanup:
                self._record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with suppress(FileNotFoundError), open(self._record, "ab") as record:
                    if disk.try_lock(record) and os.fstat(record.fileno()).st_nlink:
                        argv = ["sh", "-c", CLEANUP_SCRIPT, "sh", str(self._record), self._name, *self._engine]
                        self._cleanup = ExitCleanup(argv, self._site.environ, record.fileno())
                        return self._held.add(self._record)
                await anyio.sleep(0.02)
        raise InputError(f"The container {self._name} is in use by another process. Try again when that has ended.")

    def _mark_used(self) -> None:
        if not self._record.stat().st_size:
            self._record.write_text(json.dumps(self._engine))

    async def _create(self, image: str) -> None:
        options, time = self._options, self._options.container_timeout
        # A shell that waits also reaps the orphans that fall to it.
        stay = f"sleep {time} & wait" if time else "while :; do sleep 9999 & wait $!; done"
        label = f"runtime.run={self._site.run}"
        arguments = ["--detach", "--name", self._name, "--label", label, "--entrypoint", "sh", *self._mount()]
        with anyio.move_on_after(options.pull_timeout):
            return await self._require_start("run", *arguments, *options.run_args, image, "-c", stay)
        raise InputError(f"{image} did not start in {options.pull_timeout:g} s. Pull it first, or raise pull_timeout.")

    async def _engine_call(self, *arguments: str) -> ProcessResult:
        """Runs a subcommand of the engine.

        It is not supervised, since our monitor would take Podman's own monitor of the container for a stray child, and
        kill it.
        """
        stdin = self._cleanup.stdin if self._cleanup else subprocess.DEVNULL
        done = await anyio.run_process(
            [*self._engine, *arguments],
            stdin=stdin,
            env=self._site.environ,
            cwd="/",
            check=False,
            start_new_session=True,
        )
        return ProcessResult(done.returncode, done.stdout, done.stderr.decode(errors="replace").strip())

    async def _require_start(self, *arguments: str) -> None:
        if (done := await self._engine_call(*arguments)).code:
            engine, image = os.path.basename(self._engine[0]), self._site.config.environment.image
            raise InputError(f"{engine} could not start a container from {image}: {done.errors[-2000:]}")


class Podman(Docker):
    """The same environment, always with Podman."""

    engines = ("podman",)


def _pipe() -> tuple[IO[bytes], IO[bytes]]:
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    return open(reader, "rb", buffering=0), open(writer, "wb", buffering=0)
