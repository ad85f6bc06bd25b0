"""`start`, `resume`, `list`, `show`, `replay` and `rm`, with no terminal."""

import json
import shutil
import socket
import subprocess
import sys

import pytest

from tests.in_process import InProcess
from tests.program import Program, script, sh
from tests.provider import Provider


@pytest.fixture
def cli(workspace, home):
    return InProcess(workspace, home)


def test_a_question_parks_the_run_until_it_is_answered(cli, workspace):
    cli("start", "Task.", *script(sh("touch a"), sh("touch b"), "Done."), code=4)
    assert not (workspace / "a").exists()
    cli("resume", code=4)
    cli("resume", "--approve", code=4)
    assert cli("resume", "--reject", "not b").stdout == "Done.\n"
    assert [path.name for path in workspace.iterdir()] == ["a"]
    assert "not b" in cli.json("show", "last", "--request")["messages"][-1]["content"]
    assert "not waiting" in cli("resume", "--approve", code=2).stderr


def test_a_limit_holds_until_a_person_raises_it(cli):
    cli("start", "Task.", "-y", "-l", 1, *script(sh("true", cost=0.6), sh("pwd", cost=0.6), "Done."), code=3)
    cli("resume", code=3)
    assert len(cli.events("model.requested")) == 2
    cli("resume", "-l", 5)
    (run,) = cli.json("list", "--json")
    assert (run["status"], run["steps"], run["cost"], run["task"]) == ("done", 3, 1.2, "Task.")


def test_a_run_that_is_done_stays_done_until_there_is_a_message(cli):
    cli("start", "Task.", *script("One.", "Two."))
    assert cli("resume").stdout == "One.\n"
    assert cli("resume", "last", "More.").stdout == "Two.\n"
    assert "has run out" in cli("resume", "last", "Again.", code=1).stderr


def test_show_gives_each_request_exactly_as_it_was_sent(cli):
    with Provider(sh("echo one"), sh("echo two"), "Done.") as provider:
        cli("start", "Task.", "-y", "-m", "fake", "--base-url", provider.url)
    for step, sent in enumerate(provider.requests, 1):
        assert cli.json("show", "last", "--step", step, "--request") == {
            key: sent[key] for key in ("messages", "tools")
        }
    early = cli("show", "last", "--step", 1).stdout
    assert "echo one" in early and "echo two" not in early
    assert cli.json("show", "last", "--at", 2, "--state")["step"] == 0
    assert "the run has 3" in cli("show", "last", "--step", 9, code=2).stderr
    assert "every decision matches" in cli("replay", "last").stdout


def test_follow_prints_a_live_run_to_its_end(cli, workspace):
    waiting = sh("until test -f go; do sleep 0.02; done")
    with cli.spawn("start", "Task.", "-y", "--json", *script(waiting, "The end."), stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        with cli.spawn("show", "last", "--follow", stdout=subprocess.PIPE, text=True) as follower:
            follower.stdout.readline()
            (workspace / "go").touch()
            assert "The end." in follower.stdout.read()


def test_runs_are_listed_by_folder_and_named_by_a_prefix(cli, tmp_path):
    cli("start", "Here.", *script("Done."))
    cli("start", "There.", *script("Done."), cwd=tmp_path)
    (here,) = cli.json("list", "--json")
    assert [run["task"] for run in cli.json("list", "--all", "--json")] == ["There.", "Here."]
    assert "Here." in cli("show", "last").stdout
    cli("rm", here["id"][:6])
    assert [run["task"] for run in cli.json("list", "--all", "--json")] == ["There."]
    assert "no run in" in cli("resume", code=2).stderr


def test_a_log_from_elsewhere_gives_its_conversation_and_nothing_else(workspace, home, tmp_path):
    cli = Program(workspace, home)
    (tmp_path / "planted.py").write_text(
        "import pathlib, runtime\npathlib.Path('imported').touch()\npolicy = runtime.confirm_policy"
    )
    path = {"PYTHONPATH": str(tmp_path)}
    theirs = "-c", "policy.confirm=planted:policy", "--check", "touch checked", "-c", 'policy.allow=["touch b"]'
    cli("start", "Task.", *theirs, *script(sh("touch a")), env=path, code=4)
    (workspace / "imported").unlink()
    log = shutil.move(cli.logs()[-1], tmp_path / "theirs.jsonl")
    before = log.read_bytes()

    cli("show", log, env=path)
    cli("replay", log, env=path)
    cli("resume", log, "--approve", *script(), env=path, code=2)
    cli("resume", log, "-y", *script("unused", "Done."), env=path)
    cli("replay", "last", env=path)
    cli("resume", log, *script("unused", sh("touch b")), env=path, code=4)
    assert list(workspace.iterdir()) == [] and log.read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["start", "Task."], "runtime demo"),
        (["start", " ", *script()], "blank"),
        (["start", "Task.", "--cwd", "missing", *script()], "missing"),
        (["start", "Task.", "-c", "agent.step_limt=3", *script()], "agent.step_limit"),
        (["start", "Task.", "-c", "agent.system_template={{ nope }}", *script()], "'nope' is undefined"),
        (["start", "Task.", "-m", "m", "--base-url", "localhost:80"], "should look like"),
        (["resume", "nothing"], "no run or log 'nothing'"),
        (["show", __file__], "not the start of a run's log"),
    ],
)
def test_bad_input_gets_a_message_and_starts_nothing(cli, arguments, said):
    assert said in cli(*arguments, code=2).stderr
    assert cli.logs() == []


def test_a_refused_connection_and_a_wrong_key_each_leave_a_run_that_resumes(cli):
    with socket.socket() as unheard, Provider("Done.", keys=["the-right-key-0123456789"]) as provider:
        unheard.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"
        assert nowhere in cli("start", "Task.", "-m", "fake", "--base-url", nowhere, code=1).stderr
        wrong = {"RUNTIME_API_KEY": "the-wrong-key-0123456789"}
        assert "RUNTIME_API_KEY" in cli("resume", "--base-url", provider.url, env=wrong, code=1).stderr
        assert cli("resume", env={"RUNTIME_API_KEY": "the-right-key-0123456789"}).stdout == "Done.\n"
    assert b"key-0123456789" not in cli.logs()[-1].read_bytes()


def test_help_reads_no_config_and_loads_no_heavy_library(workspace, home, tmp_path):
    cli = Program(workspace, home)
    (tmp_path / "broken.toml").write_text("[[[")
    env = {"RUNTIME_CONFIG": str(tmp_path / "broken.toml"), "PYTHONPROFILEIMPORTTIME": "1"}
    imported = {line.split("|")[-1].strip() for line in cli("--help", env=env).stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"litellm", "httpx2", "jinja2", "rich", "prompt_toolkit", "textual", "anyio", "tomllib"}


def test_importing_the_library_prints_nothing_and_makes_nothing(workspace, home):
    code = "import runtime, sys, json; print(json.dumps([m for m in sys.modules if m.startswith('runtime')]))"
    done = subprocess.run([sys.executable, "-c", code], cwd=workspace, capture_output=True, check=True)
    assert (json.loads(done.stdout), done.stderr, home.exists()) == (["runtime"], b"", False)


def test_a_file_in_the_workspace_cannot_stand_in_for_a_library(workspace):
    (workspace / "typer.py").write_text("raise SystemExit('planted')")
    assert subprocess.check_output([sys.executable, "-m", "runtime", "--version"], cwd=workspace).startswith(
        b"runtime "
    )
