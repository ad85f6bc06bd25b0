"""Runs programs on this machine, each under a guard from `keeper`."""

import marshal
import os
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import ClassVar

import anyio

from runtime.adapters.environments.protocol import Sink

CHUNK_BYTES = 1 << 16
PIPE_BYTES = 1 << 20
KILL_WAIT_SECONDS = 2


class Keeper:
    """The one keeper of this process. It holds nothing of any run."""

    _lock = threading.Lock()
    _live: ClassVar[tuple[subprocess.Popen[bytes], socket.socket] | None] = None

    @classmethod
    def line(cls) -> socket.socket:
        with cls._lock:
            if cls._live is None or cls._live[0].poll() is not None:
                ours, theirs = socket.socketpair()
                ours.setblocking(False)
                script = os.path.join(os.path.dirname(__file__), "keeper.py")
                with theirs:
                    process = subprocess.Popen(
                        [sys.executable, "-I", "-S", script], stdin=theirs.fileno(), stdout=subprocess.DEVNULL,
                        stderr=subprocess.DEVNULL, cwd="/", env={}, start_new_session=True,
                    )  # fmt: skip
                cls._live = process, ours
            return cls._live[1]


class Processes:
    """One environment's programs. What they leave in the background lives until `close`."""

    def __init__(self) -> None:
        self._lingering: list[socket.socket] = []
        Keeper.line()

    async def run(
        self, argv: Sequence[str], cwd: str, env: dict[str, str], sink: Sink, stdin: int | None = None
    ) -> int:
        """Its exit code, as a shell gives it. It ends with the program, whoever else still holds its output open."""
        program = shutil.which(argv[0], path=env.get("PATH")) or shutil.which(argv[0])
        if program is None:
            raise FileNotFoundError(f"{argv[0]} is not installed")
        line, output = await _start([program, *argv[1:]], cwd, env, stdin)
        alive = False
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(_pump, output, sink)
                await anyio.wait_readable(line)
                group.cancel_scope.cancel()
            report = marshal.loads(line.recv(4096) or marshal.dumps("its guard process died"))
            if isinstance(report, str):
                raise OSError(report)
            code, alive = report
            return int(code if code >= 0 else 128 - code)
        except anyio.get_cancelled_exc_class():
            await _kill(line)
            raise
        finally:
            _drain(output, sink)
            os.close(output)
            if alive:
                self._linger(line)
            else:
                line.close()

    async def close(self) -> None:
        lines, self._lingering = self._lingering, []
        for line in lines:
            await _kill(line)
            line.close()

    def _linger(self, line: socket.socket) -> None:
        for old in tuple(self._lingering):
            with suppress(BlockingIOError):
                with suppress(ConnectionError):
                    old.recv(1)  # it returns only once the guard has gone
                self._lingering.remove(old)
                old.close()
        with suppress(OSError):
            line.send(b".")
        self._lingering.append(line)


async def _start(argv: list[str], cwd: str, env: dict[str, str], stdin: int | None) -> tuple[socket.socket, int]:
    """The line to the guard, and the program's output."""
    encoded = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
    request = marshal.dumps((list(map(os.fsencode, argv)), os.fsencode(cwd), encoded))
    unsent = memoryview(len(request).to_bytes(4) + request)
    with ExitStack() as theirs, ExitStack() as on_failure:
        line, far = socket.socketpair()
        theirs.enter_context(far)
        on_failure.enter_context(line)
        output, inlet = os.pipe()
        theirs.callback(os.close, inlet)
        on_failure.callback(os.close, output)
        if stdin is None:
            stdin = theirs.enter_context(open(os.devnull, "rb")).fileno()
        line.setblocking(False)
        os.set_blocking(output, False)
        while True:
            with suppress(BlockingIOError):
                socket.send_fds(Keeper.line(), [b"."], [far.fileno(), inlet, output, stdin])
                break
            await anyio.sleep(0.005)  # many runs share the keeper's socket, and only one task can wait on it
        theirs.close()
        while unsent := unsent[line.send(unsent) :]:
            await anyio.wait_writable(line)
        on_failure.pop_all()
    return line, output


async def _pump(output: int, sink: Sink) -> None:
    while True:
        await anyio.wait_readable(output)
        with suppress(BlockingIOError):
            if not (chunk := os.read(output, CHUNK_BYTES)):
                return
            sink(chunk)


def _drain(output: int, sink: Sink) -> None:
    """What is in the pipe now, and no more: something in the background may write for ever."""
    with suppress(BlockingIOError):
        sink(os.read(output, PIPE_BYTES))


async def _kill(line: socket.socket) -> None:
    """Closing the line kills everything under the guard, and the guard closes its end when that is done."""
    with anyio.move_on_after(KILL_WAIT_SECONDS, shield=True), suppress(OSError):
        line.shutdown(socket.SHUT_WR)
        while True:
            await anyio.wait_readable(line)
            if not line.recv(4096):
                return
