"""A small process that starts commands, so that none outlives the runtime, even after SIGKILL.

Each command gets a guard: a fork of this process that adopts all of the command's orphans, and holds one end of a
socket. When the other end closes, for whatever reason, the guard kills everything below it.

It runs as a script with `-I -S`, to start fast and fork cheaply, so it uses only the standard library.
"""

import _signal as signal  # type: ignore[import-not-found]  # `signal` would bring in enum, which doubles the start
import _socket
import marshal
import os
import select
import sys
import time

GRACE_SECONDS = 0.1
PR_SET_CHILD_SUBREAPER = 36


def main() -> None:
    requests = _socket.socket(fileno=0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    if sys.platform == "linux":
        import ctypes

        prctl = ctypes.CDLL(None).prctl
    while True:  # A guard is forked ahead of its command, and says when it has been taken.
        taken, take = os.pipe()
        if os.fork() == 0:
            os.close(taken)
            if sys.platform == "linux":
                prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            message, extras, *_ = requests.recvmsg(1, _socket.CMSG_SPACE(4 * 4))
            if message:
                requests.close()
                guard(take, *memoryview(extras[0][2]).cast("i"))
            os._exit(0)
        os.close(take)
        if not os.read(taken, 1):
            return
        os.close(taken)


def guard(taken: int, line: int, output: int, drain: int, stdin: int) -> None:
    """Starts the command that comes down the line, reports its exit, and cleans up when the line closes."""
    wake, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    for descriptor in line, output, drain, stdin:
        os.set_inheritable(descriptor, False)
    pid = 0
    try:
        try:
            with open(line, "rb", closefd=False) as file:
                argv, cwd, env = marshal.loads(file.read(int.from_bytes(file.read(4))))
            os.chdir(cwd)
            actions = [(os.POSIX_SPAWN_DUP2, old, new) for new, old in enumerate((stdin, output, output))]
            defaults = signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT
            pid = os.posix_spawn(argv[0], argv, env, file_actions=actions, setsid=True, setsigdef=defaults)
        finally:
            os.write(taken, b".")
        os.close(output)
        os.close(stdin)
        watch(pid, line, wake, drain)
    except (OSError, ValueError, EOFError) as error:
        if not pid:
            os.write(line, marshal.dumps(str(error)))
    finally:
        if pid:
            kill_all(pid)
        os._exit(0)


def watch(pid: int, line: int, wake: int, drain: int) -> None:
    """Returns when the line closes, or when nothing is left to guard."""
    watched = [line, wake]
    while True:
        for ready in select.select(watched, [], [])[0]:
            data = os.read(ready, 65536)
            if ready == line and not data:
                return
            if ready == line:  # The runtime has stopped reading. What was left in the background must not block.
                watched.append(drain)
            elif ready == drain and not data:
                watched.remove(drain)
            elif ready == wake:
                ended, alive = reap()
                if pid in ended:
                    os.write(line, marshal.dumps((os.waitstatus_to_exitcode(ended[pid]), alive or group_lives(pid))))
                if not (alive or group_lives(pid)):
                    os._exit(0)


def kill_all(group: int) -> None:
    """Orphans come to this process, so killing its children again and again reaches every descendant."""
    deadline, number = time.monotonic() + GRACE_SECONDS, signal.SIGTERM
    warned = set()
    while reap()[1] or group_lives(group):
        if time.monotonic() > deadline:
            number = signal.SIGKILL
        for target in -group, *children():
            if number == signal.SIGKILL or (target not in warned and target != group):
                warned.add(target)
                send(target, number)
        time.sleep(0.002 if time.monotonic() < deadline + 1 else 1)


def reap() -> tuple[dict[int, int], bool]:
    """The children that have ended, and whether any is left."""
    ended = {}
    try:
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = child[1]
    except ChildProcessError:
        return ended, False
    return ended, True


def children() -> list[int]:
    found, me = [], str(os.getpid()).encode()
    for pid in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        try:
            with open(f"/proc/{pid}/stat", "rb") as file:
                if file.read().rpartition(b")")[2].split()[1] == me:
                    found.append(int(pid))
        except (OSError, IndexError):
            continue
    return found


def group_lives(group: int) -> bool:
    """Where there are no subreapers, the process group is all that can be followed."""
    return sys.platform != "linux" and send(-group, 0)


def send(target: int, number: int) -> bool:
    try:
        os.kill(target, number)
    except OSError:
        return False
    return True


if __name__ == "__main__":
    main()
