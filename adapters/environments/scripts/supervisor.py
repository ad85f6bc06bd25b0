"""A small process that starts commands, so that none outlives the runtime, even after SIGKILL.

Each command gets a monitor: a fork of this process that adopts all of the command's orphans, and holds one end of a
socket. When the other end closes, for whatever reason, the monitor kills everything below it. A monitor whose
command has left nothing behind can take another, which saves a fork.

It runs as a script with `-I -S`, to start fast and fork cheaply, so it uses only the standard library. Its arguments
are Python files to load ahead: a request to run one of them calls its `main` in a fork, and saves a Python start.
"""

import _socket
import marshal
import os
import select
import signal
import subprocess
import sys
import time

GRACE_SECONDS = 0.08
PR_SET_DUMPABLE, PR_SET_NAME, PR_SET_CHILD_SUBREAPER = 4, 15, 36
IGNORED = signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM
"""A `pkill -f python` that is meant for a server leaves the monitors alone. They get a handler that does
nothing, since `exec` resets a handler and would pass SIG_IGN on to the command."""
LOADED = {os.fsencode(path): type(sys)(path) for path in sys.argv[1:]}

if sys.platform == "linux":
    import ctypes

    prctl = ctypes.CDLL(None).prctl
else:

    def prctl(*_: object) -> None:
        """Does nothing, since only Linux has `prctl`."""


def main() -> None:
    """Preloads the scripts, and keeps one idle monitor forked until the runtime closes its socket."""
    for path, module in LOADED.items():
        with open(path, "rb") as file:
            exec(file.read(), vars(module))
    for number in IGNORED:
        signal.signal(number, lambda *_: None)
    signal.signal(signal.SIGCHLD, kill_orphans)
    for setting, value in (PR_SET_DUMPABLE, 0), (PR_SET_NAME, b"runtime-supervisor"), (PR_SET_CHILD_SUBREAPER, 1):
        prctl(setting, value, 0, 0, 0)
    requests, status = _socket.socket(fileno=0), b""
    while status != b"end":  # A monitor is forked ahead of its command, and says when it has been taken.
        taken, take = os.pipe()
        if os.fork() == 0:
            try:
                os.close(taken)
                monitor(requests, take)
            except Exception:
                sys.excepthook(*sys.exc_info())
            finally:
                os._exit(0)
        os.close(take)
        status = os.read(taken, 3)
        os.close(taken)


def kill_orphans(*_: object) -> None:
    """Handles SIGCHLD: kills the command of a monitor that was killed, which has fallen to this process.

    Monitors share our session, and commands do not.
    """
    if any(reap()[0].values()):
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while strays := [pid for pid, session in children().items() if session != os.getsid(0)]:
            for pid in strays:
                send(pid, signal.SIGKILL)
            time.sleep(0.002)
            reap()
        signal.signal(signal.SIGCHLD, kill_orphans)


def monitor(requests: _socket.socket, take: int) -> None:
    """Starts each command that arrives on its socket, reports its exit, and cleans up when the socket closes."""
    prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    wake, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    if not (given := receive(requests, 1)[1]):
        os.write(take, b"end")
        return
    requests.close()
    os.close(take)
    channel = _socket.socket(fileno=given[0])
    while (request := receive(channel, 4))[1]:
        size, (drain, *streams) = request
        try:
            program, argv, cwd, env, reuse = marshal.loads(channel.recv(int.from_bytes(size), _socket.MSG_WAITALL))
            os.chdir(cwd)
            pid = call(program, argv, streams) if program in LOADED else spawn(program, argv, env, streams)
        except (OSError, ValueError) as error:
            channel.send(f"!{error}".encode(errors="replace"))
            return
        try:
            os.chdir("/")
            for descriptor in streams:
                os.close(descriptor)
            if not (watch(pid, channel.fileno(), wake, drain) and reuse):
                return
        finally:
            kill_all(pid)
        os.close(drain)


def receive(source: _socket.socket, size: int) -> tuple[bytes, list[int]]:
    """Returns `size` bytes from a socket, and the descriptors that came with them."""
    message, extras, *_ = source.recvmsg(size, _socket.CMSG_SPACE(4 * 4))
    descriptors = list(memoryview(extras[0][2]).cast("i")) if extras else []
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return message, descriptors


def spawn(program: bytes, argv: list[bytes], env: dict[bytes, bytes], streams: list[int]) -> int:
    """Starts a program in a new session. `os.posix_spawn` cannot, in builds for an old libc such as conda-forge's."""
    stdin, stdout, stderr = streams
    process = subprocess.Popen(
        argv, executable=program, env=env, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True
    )
    process.returncode = 0  # `reap` collects the real one, so Popen must not
    return process.pid


def call(program: bytes, argv: list[bytes], streams: list[int]) -> int:
    """Runs a preloaded script's `main` in a fork, and returns the fork's pid."""
    if pid := os.fork():
        return pid
    code = 255
    try:
        os.setsid()
        for new, old in enumerate(streams):
            os.dup2(old, new)
        os.closerange(3, 64)
        code = LOADED[program].main(*map(os.fsdecode, argv[1:]))
    finally:
        os._exit(code)


def watch(pid: int, channel: int, wake: int, drain: int) -> bool:
    """Reports the exit code, with a `+` if the command left something running.

    It returns when nothing is left or the socket closes, and says whether the command left nothing.
    """
    watched = [channel, wake]
    while True:
        if not (readable := select.select(watched, [], [], None if sys.platform == "linux" else 1)[0]):
            signal.raise_signal(signal.SIGCHLD)  # nothing else would tell of the end of a group of orphans
        for ready in readable:
            data = os.read(ready, 65536)
            if ready == channel and not data:
                return False
            if ready == channel:  # The runtime has stopped reading. What was left in the background must not block.
                watched.append(drain)
            elif ready == drain and not data:
                watched.remove(drain)
            elif ready == wake:
                ended, alive = reap()
                alive = alive or group_lives(pid)
                if pid in ended:
                    code = os.waitstatus_to_exitcode(ended[pid])
                    report = b"%d" % (code if code >= 0 else 128 - code)
                    os.write(channel, report + b"+" if alive else report)
                if not alive:
                    return pid in ended


def kill_all(group: int) -> None:
    """Sends SIGTERM to every descendant, and SIGKILL after the grace period.

    Orphans come to this process, so killing its children again and again reaches every descendant.
    """
    deadline = time.monotonic() + GRACE_SECONDS
    warned: set[int] = set()
    while reap()[1] or group_lives(group):
        late = time.monotonic() - deadline
        found = children()
        # A session's number is not given to another process while it has a member, so no stranger is hit.
        targets = {-session for session in found.values() if session != os.getsid(0)}
        targets |= {-group} if group_lives(group) else set()
        if late > 0:
            for target in *targets, *found:
                send(target, signal.SIGKILL)
        else:  # One warning each, since many programs take a second one as leave to skip their clean-up.
            for target in targets - warned:
                send(target, signal.SIGTERM)
            warned |= targets
        time.sleep(0.002 if late < 1 else 1)


def reap() -> tuple[dict[int, int], bool]:
    """Collects the children that have ended, and returns their statuses and whether any child is left."""
    ended = {}
    try:
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = child[1]
    except ChildProcessError:
        return ended, False
    return ended, True


def children() -> dict[int, int]:
    """Returns the session id of each child, by its pid."""
    found = {}
    for pid in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        try:
            with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
                _, parent, _, session, _ = file.read(1024).rpartition(b")")[2].split(maxsplit=4)
        except (OSError, ValueError):
            continue
        if int(parent) == os.getpid():
            found[int(pid)] = int(session)
    return found


def group_lives(group: int) -> bool:
    """Returns whether a process group has a member, on systems with no subreaper, where only that can be followed."""
    return sys.platform != "linux" and send(-group, 0)


def send(target: int, number: int) -> bool:
    """Sends a signal, and returns whether it was delivered."""
    try:
        os.kill(target, number)
    except OSError:
        return False
    return True


if __name__ == "__main__":
    main()
