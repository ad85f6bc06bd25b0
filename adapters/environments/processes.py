"""Runs programs on this machine, each under a guard from `supervisor`."""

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

HERE = os.path.dirname(os.path.realpath(__file__))
PYTHON = os.path.realpath(sys.executable), "-I", "-S"
"""For scripts that need only the standard library. It reads nothing of a virtual environment."""
CHUNK_BYTES = 1 << 16
PIPE_BYTES = 1 << 20
KILL_WAIT_SECONDS = 2
SPARE_GUARDS = 4


class GuardLost(OSError):
    pass


class Result(NamedTuple):
    code: int
    output: bytes
    errors: str


class Supervisor:
    """A supervisor process. It holds nothing of any run, so one serves all that are not in a sandbox."""

    _lock = threading.Lock()
    _shared: ClassVar["Supervisor | None"] = None

    def __init__(self, argv: Sequence[str], output: int | None = None, pass_fds: Sequence[int] = ()) -> None:
        """Starts it. Its own errors go to `output`, or else to a temporary file that `lost` quotes."""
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
        with cls._lock:
            if cls._shared and cls._shared.process.poll() is not None:
                cls._shared.close()
                cls._shared = None
            if cls._shared is None:
                cls._shared = cls([*PYTHON, f"{HERE}/supervisor.py"])
            return cls._shared

    async def line(self) -> socket.socket:
        """The line to a guard that has no command."""
        with suppress(IndexError):
            while _closed(line := self._spare.pop()):
                line.close()
            return line
        line, far = socket.socketpair()
        line.setblocking(False)
        with far, ExitStack() as unless_sent:
            unless_sent.enter_context(line)
            while True:
                try:
                    socket.send_fds(self._requests, [b"."], [far.fileno()])
                except BlockingIOError:
                    await anyio.sleep(0.005)  # many runs share this socket, and only one task can wait on it
                except ConnectionError:
                    raise self.lost() from None
                else:
                    unless_sent.pop_all()
                    return line

    def lost(self) -> GuardLost:
        """The error for a command whose guard is gone, with the last line of the traceback if it crashed."""
        if crash := os.pread(self._errors.fileno(), CHUNK_BYTES, 0).decode(errors="replace").strip():
            self._errors.seek(0)
            self._errors.truncate()
            return GuardLost(f"The process supervisor failed on {PYTHON[0]}: {crash.splitlines()[-1]}")
        return GuardLost("The command's supervisor was killed, and the command with it.")

    def take_back(self, line: socket.socket) -> None:
        if len(self._spare) < SPARE_GUARDS:
            self._spare.append(line)
        else:
            line.close()

    def close(self) -> None:
        """It exits, and its spare guards with it."""
        for end in self._requests, *self._spare:
            end.close()


class Process:
    """A program, with all that it starts."""

    def __init__(self, supervisor: Supervisor, line: socket.socket, output: int) -> None:
        self._supervisor, self.line, self.output = supervisor, line, output
        self.left_something = True

    async def wait(self, sink: Sink, enough: Callable[[], bool] = lambda: False) -> int | None:
        """Its exit code, as a shell gives it, whoever else still holds its output open. None if `enough` came first."""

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
            await anyio.wait_readable(self.line)
            group.cancel_scope.cancel()
        if enough():
            return None
        self.drain(sink)
        report = ""
        with suppress(ConnectionError):
            report = self.line.recv(4096).decode(errors="replace")
        if report.startswith("!"):
            raise OSError(f"The command could not be started: {report[1:]}")
        if not report:
            raise self._supervisor.lost()
        self.left_something = report.endswith("+")
        return int(report.rstrip("+"))

    def drain(self, sink: Sink) -> None:
        """What is in the pipe now, and no more: something in the background may write for ever."""
        with suppress(BlockingIOError):
            if chunk := os.read(self.output, PIPE_BYTES):
                sink(chunk)

    async def kill(self) -> None:
        with anyio.move_on_after(KILL_WAIT_SECONDS, shield=True), suppress(OSError):
            self.line.shutdown(socket.SHUT_WR)
            while not _closed(self.line):
                await anyio.wait_readable(self.line)


class Processes:
    """One environment's programs. What they leave in the background lives until `close`."""

    def __init__(self, env: dict[str, str], supervisor: Supervisor | None = None) -> None:
        self._env, self._supervisor = env, supervisor
        self._encoded = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
        self._programs: dict[str, str] = {}
        self._running = 0
        self._lingering: list[Process] = []
        if supervisor is None:
            Supervisor.shared()  # so that it is ready by the first command

    @property
    def idle(self) -> bool:
        self._forget_ended()
        return not (self._running or self._lingering)

    async def run(
        self, argv: Sequence[str], sink: Sink, cwd: str = "/", given: bytes = b"", errors: int | None = None
    ) -> int:
        """`given` is its stdin. Cancelling kills it, with all that it started."""
        with _holding(given) as stdin:
            async with self.start(argv, sink, stdin.fileno(), cwd, errors, again=True) as process:
                return await process.wait(sink) or 0

    async def capture(self, argv: Sequence[str], given: bytes = b"", sink: Sink | None = None) -> Result:
        """With a `sink`, the output goes there instead."""
        chunks: list[bytes] = []
        with tempfile.TemporaryFile() as errors:
            code = await self.run(argv, sink or chunks.append, given=given, errors=errors.fileno())
            errors.seek(0)
            return Result(code, b"".join(chunks), errors.read(CHUNK_BYTES).decode(errors="replace").strip())

    @asynccontextmanager
    async def start(
        self,
        argv: Sequence[str],
        sink: Sink,
        stdin: int,
        cwd: str = "/",
        errors: int | None = None,
        again: bool = False,
    ) -> AsyncIterator[Process]:
        """An error in the block kills it, and `sink` gets its last words. Otherwise it may live on, unheard.

        With `again`, its guard stays on for another program, if this one ends in the block and leaves nothing behind.
        """
        program, arguments = self._which(argv[0]), list(map(os.fsencode, argv))
        order = marshal.dumps((os.fsencode(program), arguments, os.fsencode(cwd), self._encoded, again))
        supervisor = self._supervisor or Supervisor.shared()
        line = await supervisor.line()
        output, inlet = os.pipe()
        os.set_blocking(output, False)
        process = Process(supervisor, line, output)
        self._running += 1
        try:
            try:
                streams = output, stdin, inlet, inlet if errors is None else errors
                sent = socket.send_fds(line, [message := len(order).to_bytes(4) + order], streams)
            except ConnectionError:
                raise supervisor.lost() from None
            finally:
                os.close(inlet)
            await feed(line.fileno(), message[sent:])
            yield process
        except BaseException:
            process.left_something = again = False
            await process.kill()
            process.drain(sink)
            raise
        finally:
            self._running -= 1
            os.close(output)
            if process.left_something:
                self._leave(process)
            elif again:
                supervisor.take_back(line)
            else:
                line.close()

    async def close(self) -> None:
        lingering, self._lingering = self._lingering, []
        for process in lingering:  # all at once, so that their times of grace overlap
            with suppress(OSError):
                process.line.shutdown(socket.SHUT_WR)
        for process in lingering:
            await process.kill()
            process.line.close()

    def _which(self, name: str) -> str:
        if os.path.isabs(name):
            return name
        if name not in self._programs:
            if not (found := shutil.which(name, path=self._env.get("PATH")) or shutil.which(name)):
                raise FileNotFoundError(f"{name} is not installed.")
            self._programs[name] = os.path.abspath(found)
        return self._programs[name]

    def _leave(self, process: Process) -> None:
        with suppress(OSError):
            process.line.send(b".")
        self._lingering.append(process)
        self._forget_ended()

    def _forget_ended(self) -> None:
        for process in [process for process in self._lingering if _closed(process.line)]:
            self._lingering.remove(process)
            process.line.close()


async def feed(descriptor: int, content: bytes) -> None:
    """Writes to a pipe or socket that does not block. If the reader has gone, its exit will say why."""
    unsent = memoryview(content)
    with suppress(ConnectionError):
        while unsent and (unsent := unsent[os.write(descriptor, unsent) :]):
            await anyio.wait_writable(descriptor)


def python_environ() -> dict[str, str]:
    """All that `PYTHON` may need to start."""
    return {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}


def _closed(line: socket.socket) -> bool:
    """A guard closes its end when it exits, with nothing left below it."""
    try:
        while line.recv(4096):
            pass
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def _holding(content: bytes) -> IO[Any]:
    if not content:
        return open(os.devnull, "rb", buffering=0)
    file = tempfile.TemporaryFile()  # noqa: SIM115
    file.write(content)
    file.seek(0)
    return file
