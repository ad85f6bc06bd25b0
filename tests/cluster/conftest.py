"""Real servers on loopback, started once; an empty database for each test."""

import json
import os
import signal
import tempfile
from pathlib import Path

import anyio
import pytest

from benchmarks.cluster import Fleet
from runtime.adapters.postgres.database import Database, require_extra
from runtime.app.cluster.local import LocalCluster, program
from runtime.errors import InputError
from tests.batch.conftest import cli, image, repo, rootfs  # noqa: F401
from tests.batch.test_repositories import in_podman, published  # noqa: F401
from tests.program import script


@pytest.fixture(scope="session")
def public_folder():
    """Under root, PostgreSQL runs as another user, who cannot reach pytest's folders."""
    try:
        require_extra(), program("postgres"), program("temporal")
    except InputError as error:
        if os.environ.get("RUNTIME_TEST_CLUSTER"):
            raise
        pytest.skip(str(error))
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o711)
        yield Path(folder)


@pytest.fixture(scope="session")
def servers(public_folder):
    with LocalCluster(public_folder / "servers") as cluster:
        for statement in "alter system set fsync = off", "select pg_reload_conf()":  # only processes crash here
            anyio.run(Database(cluster.environ["RUNTIME_CLUSTER"]), statement)
        yield cluster
        cluster.stop("temporal", signal.SIGKILL)
        cluster.stop("postgres", signal.SIGQUIT)


@pytest.fixture
def url(servers):
    anyio.run(Database(servers.environ["RUNTIME_CLUSTER"]), "drop schema if exists runtime cascade")
    return servers.environ["RUNTIME_CLUSTER"]


@pytest.fixture
def fleet(servers, url, tmp_path, monkeypatch):
    """The test's own process, and its `cli`, are one more machine."""
    environ = dict(servers.environ)
    for name in [name for name in os.environ if name.startswith(("TEMPORAL_", "PG"))]:
        monkeypatch.delenv(name)
    for name, value in environ.items():
        monkeypatch.setenv(name, value)
    with Fleet(tmp_path.resolve(), environ) as fleet:
        yield fleet


@pytest.fixture
def batch(workspace):
    """The arguments of a batch of these tasks."""

    def arguments(outputs, *flags, tasks=({},)):
        lines = (json.dumps({"id": f"t{n}", "task": "A secret plan.", **task}) for n, task in enumerate(tasks))
        (workspace / "tasks.jsonl").write_text("\n".join(lines))
        return "batch", "tasks.jsonl", "-o", "out", "--cluster", *script(*outputs), *flags

    return arguments
