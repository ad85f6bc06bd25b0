"""The Unix socket beside a run's log. Whoever connects can approve anything, so only the run's owner may."""

import os
import socket
import struct
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

NAME = "socket"
MAX_PATH_BYTES = 103
"""A socket's address holds 108 bytes on Linux and 104 on macOS, with the final zero."""


@contextmanager
def listening(log: Path) -> Iterator[socket.socket]:
    """Listens beside a log. The caller holds its lock, so a socket that is already there is a dead process's."""
    path = log.with_name(NAME)
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        with _address(path) as address:
            listener.bind(address)
        try:
            path.chmod(0o600)  # nobody can connect before `listen`
            listener.listen()
            listener.setblocking(False)
            yield listener
        finally:
            path.unlink(missing_ok=True)


def connect(log: Path) -> socket.socket:
    """Connects to the process that holds a log. Raises `OSError` if none listens."""
    with ExitStack() as unless_connected, _address(log.with_name(NAME)) as address:
        made = unless_connected.enter_context(socket.socket(socket.AF_UNIX))
        made.setblocking(False)
        made.connect(address)
        unless_connected.pop_all()
        return made


def is_owner(peer: socket.socket) -> bool:
    """Returns whether a peer is this user, and outside any sandbox or container that this process is not in.

    The file's mode keeps other users out, and the sandbox hides the file. This holds even for a container that has
    the data folder mounted.
    """
    if sys.platform != "linux":
        return True
    pid, uid, _ = struct.unpack("iII", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    try:
        return uid == os.geteuid() and _pid_namespace_depth(pid) == _pid_namespace_depth("self")
    except OSError:
        return False


def _pid_namespace_depth(pid: int | str) -> int:
    with open(f"/proc/{pid}/status", "rb") as status:
        return sum(len(line.split()) for line in status if line.startswith(b"NSpid:"))


@contextmanager
def _address(path: Path) -> Iterator[str]:
    """Yields a name for the socket that fits an address: its own, or one through a link in a private folder."""
    if len(os.fsencode(path)) <= MAX_PATH_BYTES:
        yield str(path)
        return
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # TMPDIR may be long too
        os.symlink(path.parent.absolute(), f"{folder}/run")
        yield f"{folder}/run/{path.name}"
