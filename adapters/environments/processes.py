"""Runs programs on this machine, each under a monitor from `supervisor`, and cleans up if the runtime dies."""

import marshal
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import IO, Any, ClassVar, NamedTuple

import anyio

from runtime.adapters.environments.protocol import Sink

SCRIPTS = os.path.join(os.path.dirname(os.path.realpath(__file__)), "scripts")
PYTHON = os.path.realpath(sys.executable), "-I", "-S"
"""For scripts that need only the standard library. It reads nothing of a virtual environment."""
CHUNK_BYTES = 1 << 16
PIPE_BYTES = 1 << 20
KILL_WAIT_SECONDS = 2
SPARE_MONITORS = 4
EXIT_WAIT_SECONDS = 60
BASH = "bash", "-c"
LONGEST_ARGUMENT_BYTES = 100_000
"""Linux refuses an argument of 128 KiB."""


class MonitorLost(OSError):
    """A command's monitor process died before it reported an exit code."""


class ProcessResult(NamedTuple):
    """The exit code, stdout and stderr of a program that has ended."""

    code: int
    output: bytes
    errors: str


class Supervisor:
    """A supervisor process. It holds nothing of any run, so one serves all that are not in a sandbox."""

    _lock = threading.Lock()
    _shared: ClassVar["Supervisor | None"] = None

    def __init__(self, argv: Sequence[str], output: int | None = None, pass_fds: Sequence[int] = ()) -> None:
        """Starts the process. Its own errors go to `output`, or else to a temporary file that `lost` quotes."""
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        output = self._errors.fileno() if output is None else output
        self._requests, theirs = socket.socketpair()
        self._requests.setblocking(False)
        self._spare: list[socket.socket] = []
        with theirs:
            self.process = subprocess.Popen(
                argv, stdin=theirs.fileno(), stdout=output, stderr=output, pass_fds=pass_fds, cwd="/",
                env=python_environ(), start_new_session=True,
            )  # fmt: skip

    @classmethod
    def shared(cls) -> "Supervisor":
        """Returns the supervisor for all programs outside a sandbox, and starts it if it is not running."""
        with cls._lock:
            if cls._shared and cls._shared.process.poll() is not None:
                cls._shared.close()
                cls._shared = None
            if cls._shared is None:
                cls._shared = cls([*PYTHON, f"{SCRIPTS}/supervisor.py"])
            return cls._shared

    async def connect(self) -> socket.socket:
        """Returns a socket to an idle monitor."""
        with suppress(IndexError):
            while _closed(channel := self._spare.pop()):
                channel.close()
            return channel
        channel, far = socket.socketpair()
        channel.setblocking(False)
        with far, ExitStack() as unless_sent:
            unless_sent.enter_context(channel)
            while True:
                try:
                    socket.send_fds(self._requests, [b"."], [far.fileno()])
                except BlockingIOError:
                    await anyio.sleep(0.005)  # many runs share this socket, and only one task can wait on it
                except ConnectionError:
                    raise self.lost() from None
                else:
                    unless_sent.pop_all()
                    return channel

    def lost(self) -> MonitorLost:
        """Returns the error for a command whose monitor is gone, with the last line of any traceback."""
        if crash := os.pread(self._errors.fileno(), CHUNK_BYTES, 0).decode(errors="replace").strip():
            self._errors.seek(0)
            self._errors.truncate()
            return MonitorLost(f"The process supervisor failed on {PYTHON[0]}: {crash.splitlines()[-1]}")
        return MonitorLost("The command's supervisor was killed, and the command with it.")

    def release(self, channel: socket.socket) -> None:
        """Keeps an idle monitor for the next command, or lets it exit if there are enough."""
        if len(self._spare) < SPARE_MONITORS:
            self._spare.append(channel)
        else:
            channel.close()

    def close(self) -> None:
        """Makes the supervisor exit, and its idle monitors with it."""
        for end in self._requests, *self._spare:
            end.close()


class Process:
    """A running program, with all its descendants."""

    def __init__(self, supervisor: Supervisor, channel: socket.socket, output: int) -> None:
        self._supervisor, self.channel, self.output = supervisor, channel, output
        self.has_descendants = True

    async def wait(self, sink: Sink, enough: Callable[[], bool] = lambda: False) -> int | None:
        """Passes the output to `sink` until the program exits, and returns its exit code as a shell gives it.

        It does not wait for others that hold the output open. It returns None if `enough` came first.
        """

        async def pump() -> None:
            while not enough():
                await anyio.wait_readable(self.output)
                with suppress(BlockingIOError):
                    if not (chunk := os.read(self.output, CHUNK_BYTES)):
                        return
                    sink(chunk)
            group.cancel_scope.cancel()

        async with anyio.create_task_group() as group:
            group.start_soon(pump)
            await anyio.wait_readable(self.channel)
            group.cancel_scope.cancel()
        if enough():
            return None
        self.drain(sink)
        report = ""
        with suppress(ConnectionError):
            report = self.channel.recv(4096).decode(errors="replace")
        if report.startswith("!"):
            raise OSError(f"The command could not be started: {report[1:]}")
        if not report:
            raise self._supervisor.lost()
        self.has_descendants = report.endswith("+")
        return int(report.rstrip("+"))

    def drain(self, sink: Sink) -> None:
        """Passes on what is in the pipe now, and no more, since a background process may write for ever."""
        with suppress(BlockingIOError):
            if chunk := os.read(self.output, PIPE_BYTES):
                sink(chunk)

    async def kill(self) -> None:
        """Has the monitor kill the program and its descendants, and waits briefly for that."""
        with anyio.move_on_after(KILL_WAIT_SECONDS, shield=True), suppress(OSError):
            self.channel.shutdown(socket.SHUT_WR)
            while not _closed(self.channel):
                await anyio.wait_readable(self.channel)


class Processes:
    """One environment's programs. What they leave in the background lives until `close`."""

    def __init__(self, env: dict[str, str], supervisor: Supervisor | None = None) -> None:
        self._env, self._supervisor = env, supervisor
        self._encoded = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
        self._programs: dict[str, str] = {}
        self._running = 0
        self._background: list[Process] = []
        if supervisor is None:
            Supervisor.shared()  # so that it is ready by the first command

    @property
    def idle(self) -> bool:
        """Whether nothing is running, not even in the background."""
        return not (self.lingering or self._running)

    @property
    def lingering(self) -> bool:
        """Whether something that a program left in the background is still running."""
        self._forget_ended()
        return bool(self._background)

    async def run(
        self, argv: Sequence[str], sink: Sink, cwd: str = "/", given: bytes = b"", errors: int | None = None
    ) -> int:
        """Runs a program with `given` as its stdin, and returns its exit code.

        Cancelling kills it, with all that it started.
        """
        with _stdin_file(given) as stdin:
            async with self.start(argv, sink, stdin.fileno(), cwd, errors, reuse=True) as process:
                return await process.wait(sink) or 0

    async def capture(self, argv: Sequence[str], given: bytes = b"", sink: Sink | None = None) -> ProcessResult:
        """Runs a program, and returns its exit code and output. With a `sink`, stdout goes there instead."""
        chunks: list[bytes] = []
        with tempfile.TemporaryFile() as errors:
            code = await self.run(argv, sink or chunks.append, given=given, errors=errors.fileno())
            errors.seek(0)
            return ProcessResult(code, b"".join(chunks), errors.read(CHUNK_BYTES).decode(errors="replace").strip())

    @asynccontextmanager
    async def start(
        self,
        argv: Sequence[str],
        sink: Sink,
        stdin: int,
        cwd: str = "/",
        errors: int | None = None,
        reuse: bool = False,
    ) -> AsyncIterator[Process]:
        """Starts a program, and yields it.

        An error in the block kills it, and `sink` gets its last output. Otherwise it may live on, with its output
        discarded. With `reuse`, its monitor stays on for another program, if this one ends in the block and leaves
        nothing running.
        """
        program, arguments = self._which(argv[0]), list(map(os.fsencode, argv))
        request = marshal.dumps((os.fsencode(program), arguments, os.fsencode(cwd), self._encoded, reuse))
        supervisor = self._supervisor or Supervisor.shared()
        channel = await supervisor.connect()
        output, inlet = os.pipe()
        os.set_blocking(output, False)
        process = Process(supervisor, channel, output)
        self._running += 1
        try:
            try:
                streams = output, stdin, inlet, inlet if errors is None else errors
                sent = socket.send_fds(channel, [message := len(request).to_bytes(4) + request], streams)
            except ConnectionError:
                raise supervisor.lost() from None
            finally:
                os.close(inlet)
            await feed(channel.fileno(), message[sent:])
            yield process
        except BaseException:
            process.has_descendants = reuse = False
            await process.kill()
            process.drain(sink)
            raise
        finally:
            self._running -= 1
            os.close(output)
            if process.has_descendants:
                self._detach(process)
            elif reuse:
                supervisor.release(channel)
            else:
                channel.close()

    async def close(self) -> None:
        """Kills all that was left in the background."""
        background, self._background = self._background, []
        for process in background:  # all at once, so that their times of grace overlap
            with suppress(OSError):
                process.channel.shutdown(socket.SHUT_WR)
        for process in background:
            await process.kill()
            process.channel.close()

    def _which(self, name: str) -> str:
        if os.path.isabs(name):
            return name
        if name not in self._programs:
            if not (found := shutil.which(name, path=self._env.get("PATH")) or shutil.which(name)):
                raise FileNotFoundError(f"{name} is not installed.")
            self._programs[name] = os.path.abspath(found)
        return self._programs[name]

    def _detach(self, process: Process) -> None:
        """Leaves a program in the background, and has its monitor discard its output from now on."""
        with suppress(OSError):
            process.channel.send(b".")
        self._background.append(process)
        self._forget_ended()

    def _forget_ended(self) -> None:
        for process in [process for process in self._background if _closed(process.channel)]:
            self._background.remove(process)
            process.channel.close()


async def feed(descriptor: int, content: bytes) -> None:
    """Writes to a pipe or socket that does not block. If the reader has gone, its exit will say why."""
    unsent = memoryview(content)
    with suppress(ConnectionError):
        while unsent and (unsent := unsent[os.write(descriptor, unsent) :]):
            await anyio.wait_writable(descriptor)


def python_environ() -> dict[str, str]:
    """Returns the variables that `PYTHON` may need to start."""
    return {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}


def _closed(channel: socket.socket) -> bool:
    """Returns whether a monitor has closed its socket, which it does on exit, with no descendant left."""
    try:
        while channel.recv(4096):
            pass
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def _stdin_file(content: bytes) -> IO[Any]:
    if not content:
        return open(os.devnull, "rb", buffering=0)
    file = tempfile.TemporaryFile()  # noqa: SIM115
    file.write(content)
    file.seek(0)
    return file


class ExitCleanup:
    """A command that runs when the runtime releases a resource, or dies holding it.

    A shell waits for its stdin to close, and then runs `argv`. It holds `keep_open` until that is done.
    """

    def __init__(self, argv: Sequence[str], env: dict[str, str], keep_open: int = subprocess.DEVNULL) -> None:
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", 'trap "" HUP TERM; read -r _; "$@" >/dev/null; :', "runtime-cleanup", *argv], cwd="/",
            stdin=subprocess.PIPE, stdout=keep_open, stderr=subprocess.DEVNULL, env=env, start_new_session=True,
        )  # fmt: skip
        self.stdin = self._process.stdin
        """The cleanup also waits for any process that was given this pipe as its stdin."""

    async def run(self) -> None:
        """Runs the cleanup now, and waits for it."""
        if self.stdin:
            self.stdin.close()
        await wait_for_exit(self._process)


async def wait_for_exit(process: subprocess.Popen[bytes]) -> None:
    """Waits a bounded time for a process to exit, even if the caller is cancelled."""
    with anyio.move_on_after(EXIT_WAIT_SECONDS, shield=True):
        while process.poll() is None:
            await anyio.sleep(0.002)


def invocation(command: str, interpreter: Sequence[str] = BASH) -> tuple[list[str], bytes]:
    """Returns the arguments and the stdin that run a command.

    A long one goes through stdin, which it then finds empty.
    """
    if "\0" in command:
        raise OSError("The command holds a NUL character, which a shell cannot take. To print one: printf '\\0'")
    if len(encoded := os.fsencode(command)) > LONGEST_ARGUMENT_BYTES:
        return [*interpreter, 'eval "$(cat)" </dev/null'], encoded
    return [*interpreter, command], b""
