"""Who cannot reach a run's socket."""

import os
import shlex
import subprocess
import sys

import pytest

from runtime.adapters.environments.sandbox.bubblewrap import problem
from tests.attach.runs import logged
from tests.program import script, sh, wait_for

GREETED = """
import socket, sys
try:
    peer = socket.socket(socket.AF_UNIX)
    peer.connect(sys.argv[1])
    print("greeted" if peer.recv(100) else "refused")
except OSError as error:
    print(type(error).__name__)
"""
PYTHON = os.path.realpath(sys.executable)

pytestmark = [pytest.mark.slow, pytest.mark.skipif(bool(problem()), reason="needs bubblewrap")]


def test_the_runs_own_sandbox_does_not_see_it_even_inside_the_workspace(cli, workspace):
    home = workspace / "data"
    probe = f"until [ -s path ]; do sleep 0.05; done; {shlex.join([PYTHON, '-c', GREETED])} $(cat path)"
    run = cli(
        "start", "--detach", "Go.", "--mode", "auto", *script(sh(probe), "Done."), env={"RUNTIME_HOME": str(home)}
    )
    log = home / "runs" / run.stdout.strip() / "events.jsonl"
    assert log.with_name("socket").is_socket()
    (workspace / "path").write_text(os.path.relpath(log.with_name("socket"), workspace))
    [finished] = wait_for(lambda: logged(log, "action.finished"))
    assert finished["outcome"]["output"].strip() == "FileNotFoundError"


def test_a_container_that_has_the_data_folder_mounted_is_refused(cli):
    run = cli("start", "--detach", "Go.", *script(sh("touch a"))).stdout.strip()

    def probe(*wrapper):
        argv = [*wrapper, PYTHON, "-c", GREETED, "socket"]
        return subprocess.run(argv, cwd=cli.home / "runs" / run, capture_output=True, text=True).stdout.strip()

    assert probe() == "greeted"
    assert probe("bwrap", "--bind", "/", "/", "--unshare-pid") == "refused"
