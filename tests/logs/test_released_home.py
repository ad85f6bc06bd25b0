"""A whole `RUNTIME_HOME` that the first release wrote still opens, resumes and rewinds. `write_home.py` made it."""

import fcntl
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.in_process import InProcess
from tests.logs.write_home import ROOT
from tests.program import script, sh


@pytest.fixture
def cli(monkeypatch):
    with open(f"{ROOT}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # the path is fixed, so the tests take turns
        shutil.rmtree(ROOT, ignore_errors=True)
        ROOT.mkdir()
        subprocess.run(["tar", "-xzof", Path(__file__).with_name("home-1.tar.gz"), "-C", ROOT], check=True)
        monkeypatch.setenv("RUNTIME_HOME", str(ROOT / "home"))
        monkeypatch.setenv("RUNTIME_CONFIG", str(ROOT / "config/config.toml"))
        yield InProcess(ROOT / "edited", ROOT / "home")
        shutil.rmtree(ROOT)


def files(folder):
    return {path.name: path.read_text() for path in (ROOT / folder).iterdir()}


def test_every_run_is_listed_replays_and_exports(cli):
    runs = {Path(run["cwd"]).name: run for run in cli.json("list", "--all", "--json") if run["role"] == "main"}
    assert {folder: (run["status"], run["steps"], run["cost"]) for folder, run in runs.items()} == {
        "edited": ("interrupted", 4, 0.75), "forked": ("interrupted", 1, 0.25), "parked": ("waiting", 1, 0.25),
        "parent": ("done", 2, 0.25), "asked": ("waiting", 1, 0.25), "mini": ("limit", 1, 0.25),
    }  # fmt: skip
    logs = sorted((ROOT / "home/runs").iterdir())
    assert len(logs) == 9  # with two subagents' and a batch's
    for log in logs:
        assert "every decision matches" in cli("replay", log.name).stdout
        assert log.name in cli("export", log.name, "--format", "markdown").stdout
    assert "  | $ touch c\n" in cli("show", runs["parent"]["id"]).stdout


def test_its_rewind_is_undone_and_it_rewinds_further_and_resumes(cli):
    assert files("edited") == {"a.txt": "two\n"}
    cli("rewind", "last", "--undo", "--yes")
    assert files("edited") == {"a.txt": "two\n", "b.txt": "three\n"}
    assert "+three" in cli("diff", "last").stdout
    cli("rewind", "last", "--step", "1", "--yes")
    assert files("edited") == {"a.txt": "one\n"}
    assert cli("resume", "last", "More.").stdout == "Again.\n"


def test_its_fork_goes_on_in_its_own_folder(cli):
    assert cli("resume", cwd=ROOT / "forked").stdout == "Edited.\n"
    assert files("forked") == {"a.txt": "two\n", "b.txt": "three\n"} and files("edited") == {"a.txt": "two\n"}


@pytest.mark.parametrize(("folder", "made", "answer"), [("parked", "approved", "Approved."), ("asked", "d", "Asked.")])
def test_a_parked_approval_is_given_and_a_subagents_too(cli, folder, made, answer):
    assert cli("resume", "--approve", cwd=ROOT / folder).stdout == f"{answer}\n"
    assert files(folder) == {made: ""}


def test_a_run_of_the_mini_preset_finds_its_tool(cli):
    assert cli("resume", "--step-limit", "5", cwd=ROOT / "mini").stdout == "Submitted.\n"


def test_config_trust_keys_and_a_batch_folder_still_hold(cli):
    settings = cli("config", "show", cwd=ROOT / "trusted").stdout
    assert all(value in settings for value in ("77", "touch *", "local/small", "LOCAL_API_KEY"))
    batch = "batch", "tasks.jsonl", "-o", "out", "-y"
    assert 'is now "local/small"' in cli(*batch, cwd=ROOT / "trusted", code=2).stderr
    again = cli(*batch, "-m", "deterministic", *script(sh("touch f", cost=0.25), "Batched."), cwd=ROOT / "trusted")
    assert "Skipping 1 task: done already" in again.stderr
