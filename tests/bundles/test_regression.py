"""A bundle is a regression test with live tools, on a machine that has never seen its files."""

import shutil
import subprocess
import sys

import anyio
import pytest

from runtime import Agent
from runtime.testing.regression import RecordedRun
from tests.program import call
from tests.travel.ground import look, play, put, runtime, settings

STEPS = "$ cat a; cat local", call("write_file", path="b", content="2"), '$ cat a b > "c$ENDING"', "done"


@pytest.fixture
def bundle(workspace, tmp_path, home):
    put(workspace, {"a": "1\n", ".gitignore": "local\n", "local": ""})
    (tmp_path / "project").mkdir()
    put(tmp_path / "project", {"local": ""})
    runtime("export", play(workspace, *STEPS), "-o", tmp_path / "project/a.run.zip")
    shutil.rmtree(home)
    put(workspace, {"a": "unrelated", "local": "unrelated"})
    return tmp_path / "project/a.run.zip"


def test_pytest_collects_it_and_runs_its_tools_on_its_own_files(bundle, workspace, home):
    before = look(workspace)
    command = sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest", "-o", "runtime_tools=live"
    done = subprocess.run(command, cwd=bundle.parent, capture_output=True, text=True)
    assert "1 passed" in done.stdout and "did not run live" not in done.stdout, done.stdout
    assert look(workspace) == before and not (home / "runs").exists() and not (home / "snapshots").exists()


def test_it_fails_when_a_command_leaves_other_files_and_is_never_recorded_over(bundle, monkeypatch):
    content, test = bundle.read_bytes(), RecordedRun(bundle, bundle.parent, bundle.parent, None, "live", None)
    monkeypatch.setenv("ENDING", ".txt")
    said = test.check(record=True)
    assert "c.txt" in said and "$(runtime import a.run.zip)" in said and bundle.read_bytes() == content


def test_an_agent_replays_it(bundle):
    agent = Agent(settings(bundle.parent, *STEPS))
    replayed = anyio.run(lambda: agent.replay(bundle, tools="live"))
    assert replayed.files_compared and not replayed.differences and not replayed.skipped
