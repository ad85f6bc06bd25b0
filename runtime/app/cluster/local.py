"""A cluster's two servers on this machine's loopback, with their data in one folder."""

import glob
import os
import pwd
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from runtime.adapters import disk
from runtime.adapters.secrets.keys import Secrets
from runtime.errors import Failure, InputError

HOST = "127.0.0.1"
START_SECONDS, STOP_SECONDS = 90, 30
INSTALL = {
    "temporal": "Install Temporal's CLI: conda-forge's temporalio-cli, or Homebrew's temporal.",
    "postgres": "Install PostgreSQL: Debian's postgresql, or Homebrew's.",
}


def program(name: str) -> str:
    """Returns the path of a server's program, or raises `InputError`. Debian keeps PostgreSQL's off the PATH."""
    debian = sorted(glob.glob(f"/usr/lib/postgresql/*/bin/{name}"), reverse=True)
    if not (found := shutil.which(name) or next(iter(debian), None)):
        raise InputError(f"Cannot find {name}. {INSTALL[name]}")
    return os.path.realpath(found)


class LocalCluster:
    """A context manager that runs PostgreSQL and Temporal's development server."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.settings = self.folder / "env"
        """The variables that lead to it, for a shell. They stay the same from one start to the next."""
        self.environ: dict[str, str] = {}
        self.servers: dict[str, subprocess.Popen[bytes]] = {}
        self._bin, self._temporal = Path(program("postgres")).parent, program("temporal")
        self._data = self.folder / "postgres"

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.push(self)
            try:
                if not self.settings.exists():
                    self._create()
                words = shlex.split(disk.read_text(self.settings))
                self.environ = dict(word.split("=", 1) for word in words if "=" in word)
                self.start_postgres()
                self._start_temporal()
            except OSError as error:
                raise InputError(f"Cannot use {self.folder}: {error.strerror}. Name another with --dir.") from None
            stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        for name in list(self.servers):
            self.stop(name)

    def start_postgres(self) -> None:
        """Starts PostgreSQL, and waits until it accepts connections."""
        port = str(urlsplit(self.environ["RUNTIME_CLUSTER"]).port)
        server = [str(self._bin / "postgres"), "-D", str(self._data), "-h", HOST, "-p", port, "-k", ""]
        probe = [str(self._bin / "pg_isready"), "-q", "-h", HOST, "-p", port, "-U", "runtime", "-d", "postgres"]
        self._start("postgres", server, int(port), lambda: subprocess.run(probe).returncode == 0, **_as_owner())

    def stop(self, name: str, how: signal.Signals = signal.SIGINT) -> None:
        """Stops one server with the signal `how`."""
        end(self.servers.pop(name), how)

    def _start_temporal(self) -> None:
        address = self.environ["TEMPORAL_ADDRESS"]
        port = address.rpartition(":")[2]
        server = [self._temporal, "server", "start-dev", "--headless", "--ip", HOST, "--port", port]
        probe = [self._temporal, "workflow", "count", "--address", address]
        self._start(
            "temporal", [*server, "--db-filename", str(self.folder / "temporal.db"), "--log-level", "error"], int(port),
            lambda: subprocess.run(probe, capture_output=True, env=_environ()).returncode == 0,
        )  # fmt: skip

    def _start(self, name: str, argv: list[str], port: int, ready: Callable[[], bool], **how: Any) -> None:
        try:
            socket.create_server((HOST, port)).close()
        except OSError:
            raise InputError(f"Port {port} is taken. If the cluster is up already: . {self.settings}") from None
        log, deadline = self.folder / f"{name}.log", time.monotonic() + START_SECONDS
        with log.open("ab") as output:
            server = self.servers[name] = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd="/", env=_environ(),
                start_new_session=True, **how,
            )  # fmt: skip
        while not ready():
            if server.poll() is not None or time.monotonic() > deadline:
                raise Failure(f"{name} did not start: {log.read_text(errors='replace')[-500:].strip()}")
            time.sleep(0.1)

    def _create(self) -> None:
        """Creates the database and the settings file. That is written last, so it implies that the rest is there."""
        if self.folder.exists() and any(self.folder.iterdir()):
            raise InputError(f"{self.folder} is neither empty nor a cluster's. Name a new folder with --dir.")
        password, owner = secrets.token_hex(16), _as_owner()
        self._data.mkdir(parents=True)
        self.folder.chmod(0o711 if owner else 0o700)
        secret = self.folder / "password"
        try:
            disk.write_private(secret, password.encode())
            for path in (self._data, secret) if owner else ():
                os.chown(path, owner["user"], owner["group"])
            options = ["-U", "runtime", "-A", "scram-sha-256", f"--pwfile={secret}", "-E", "UTF8", "--no-locale"]
            argv = [str(self._bin / "initdb"), "-D", str(self._data), *options]
            done = subprocess.run(argv, capture_output=True, text=True, cwd="/", env=_environ(), **owner)
            if done.returncode:
                advice = " PostgreSQL will not run as root: name a --dir that other users can reach." if owner else ""
                raise Failure(f"Cannot make a database: {done.stderr.strip()}{advice}")
        except BaseException:
            shutil.rmtree(self._data)
            raise
        finally:
            secret.unlink(missing_ok=True)
        with socket.create_server((HOST, 0)) as first, socket.create_server((HOST, 0)) as second:
            postgres, temporal = (f"{HOST}:{listener.getsockname()[1]}" for listener in (first, second))
        lines = f"RUNTIME_CLUSTER=postgresql://runtime:{password}@{postgres}/postgres", f"TEMPORAL_ADDRESS={temporal}"
        disk.write_private(self.settings, "".join(f"export {line}\n" for line in lines).encode())


def end(process: subprocess.Popen[bytes], how: signal.Signals = signal.SIGINT) -> None:
    """Signals a process and waits for it, and kills it if it has not exited in time."""
    process.send_signal(how)
    with suppress(subprocess.TimeoutExpired):
        process.wait(STOP_SECONDS)
    process.kill()
    process.wait()


def _as_owner() -> dict[str, Any]:
    """Returns the `Popen` arguments that drop root, which PostgreSQL refuses to run as."""
    if os.geteuid():
        return {}
    try:
        user = pwd.getpwnam("postgres")
    except KeyError:
        user = pwd.getpwnam("nobody")
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


def _environ() -> dict[str, str]:
    """Returns the servers' environment, with no setting that leads to another server, and no version check."""
    own = {name: value for name, value in Secrets().child_environ().items() if not name.startswith(("PG", "TEMPORAL_"))}
    return own | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
