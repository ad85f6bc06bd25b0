"""The settings of each kind of environment. A kind that is not installed is skipped."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import anyio
import pytest

from runtime.adapters.environments.containers import records
from runtime.adapters.environments.sandbox.bubblewrap import problem
from runtime.adapters.network import addresses
from tests.environments.internet import Internet
from tests.environments.places import GIT, OFFLINE, PODMAN, need, podman, shell
from tests.marks import slow
from tests.program import wait_for


@pytest.fixture(scope="session")
def rootfs(tmp_path_factory):
    """The least that an image can have: BusyBox, with no bash."""
    need("busybox")
    if subprocess.run(["ldd", shutil.which("busybox")], capture_output=True).returncode == 0:
        pytest.skip("busybox is not static")
    root = tmp_path_factory.mktemp("rootfs")
    for folder in "bin", "etc", "tmp", "var/tmp", "proc", "dev", "sys", "testbed":
        (root / folder).mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), root / "bin")
    for name in set(subprocess.check_output(["busybox", "--list"], text=True).split()) - {"busybox", "nohup"}:
        (root / "bin" / name).symlink_to("busybox")
    (root / "bin/nohup").write_text('#!/bin/sh\ntrap "" HUP; exec "$@"\n')  # not every build has it
    (root / "bin/nohup").chmod(0o755)
    (root / "etc/passwd").write_text("root:x:0:0::/:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\n")
    (root / "testbed/from-image.txt").write_text("from the image\n")
    return root


@pytest.fixture(scope="session")
def image(rootfs):
    need("podman", "runc")
    name, archive = f"localhost/runtime-test-{os.urandom(4).hex()}", f"{rootfs}.tar"
    subprocess.run(["tar", "-C", rootfs, "-cf", archive, "."], check=True)
    podman("import", archive, name)
    yield name
    podman("rmi", "--force", name)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """SWE-ReX's own."""
    pytest.importorskip("swerex")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    token, log = os.urandom(16).hex(), tmp_path_factory.mktemp("swerex") / "log"
    argv = [sys.executable, "-m", "swerex", "--host", "127.0.0.1", "--port", str(port), "--auth-token", token]
    env = {"PATH": os.defpath, "TMPDIR": str(log.parent)}
    with log.open("w") as file, subprocess.Popen(argv, stdout=file, stderr=file, env=env) as process:
        wait_for(lambda: "running on" in log.read_text())
        yield {"type": "remote", "host": "http://127.0.0.1", "port": port, "auth_token": token}
        process.kill()


@pytest.fixture
def local(workspace):
    return {"environment_class": "local", "cwd": str(workspace)}


@pytest.fixture
def bubblewrap(local):
    if why := problem():
        pytest.skip(why)
    return local | {"environment_class": "bubblewrap"}


@pytest.fixture
def docker(local, image, home):
    yield local | {
        "environment_class": "podman", "image": image, "global_args": PODMAN, "run_args": OFFLINE
    }  # fmt: skip
    for folder in home.glob("containers/*"):
        anyio.run(records.remove_containers, home, folder.name)


@pytest.fixture
def singularity(local, rootfs):
    need("apptainer")
    arguments = ["--userns", "--contain", "--cleanenv"]
    return local | {"environment_class": "singularity", "image": str(rootfs), "exec_args": arguments}


@pytest.fixture
def swerex(local, server):
    return local | {"environment_class": "swerex", "workdir": local["cwd"], "deployment": server}


@pytest.fixture(params=["local", "bubblewrap", *slow("docker", "singularity", "swerex")])
def settings(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def flags():
    return lambda settings: [f"-cenvironment.{key}={json.dumps(value)}" for key, value in settings.items()]


@pytest.fixture
def repository(workspace):
    shell(workspace, f"git init -q && echo one >file && git add . && {GIT} commit -qm one")
    return workspace


@pytest.fixture
def user(monkeypatch):
    """A home folder outside /tmp, so that it is not hidden merely for lying there."""
    with tempfile.TemporaryDirectory(dir=Path.home(), prefix=".runtime-test-") as folder:
        monkeypatch.setenv("HOME", folder)
        for name in list(os.environ):
            if name.upper().startswith(("XDG_", "UV_", "PIP_", "NPM_CONFIG_", "CARGO_", "GIT_", "GO", "PRE_COMMIT")):
                monkeypatch.delenv(name)
        yield Path(folder).resolve()


@pytest.fixture
def internet(monkeypatch):
    """Stands in for all of the network: names resolve by its table, and only its own servers can be connected to."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with Internet() as made:
        monkeypatch.setattr(addresses, "system_resolver", made.resolve)
        monkeypatch.setattr(anyio, "connect_tcp", made.connect)
        yield made
