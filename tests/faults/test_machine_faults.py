"""The machine lets a run down: its disk, its clock, or the folder that it works in."""

import fcntl
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from itertools import repeat

import anyio
import pytest

from runtime import Agent
from tests.program import RUNTIME, call, script, scripted, sh, wait_for

PRIVATE_MOUNTS = ["unshare", "--map-root-user", "--mount"]


@pytest.fixture
def on_a_small_disk(workspace, home):
    """Runs a script whose `RUNTIME_HOME` is a tmpfs of 1 MB, which nothing else can see."""

    def run(lines):
        start = (
            f'mount -t tmpfs -o size=1m none "$RUNTIME_HOME" || exit 77\nruntime() {{ {shlex.join(RUNTIME)} "$@"; }}'
        )
        done = subprocess.run(
            [*PRIVATE_MOUNTS, "sh", "-c", f"{start}\n{lines}"], cwd=workspace, stdin=subprocess.DEVNULL,
            capture_output=True, text=True,
        )  # fmt: skip
        assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
        return done

    home.mkdir()
    if subprocess.run(f"{shlex.join(PRIVATE_MOUNTS)} true", shell=True, capture_output=True).returncode:
        pytest.skip("it needs a mount namespace")
    return run


def test_a_disk_that_fills_stops_the_run_and_it_resumes_once_there_is_room(on_a_small_disk, workspace):
    fill = 'echo one >> ran; head -c 2000000 /dev/zero > "$RUNTIME_HOME/fill"; seq 100000'
    flags = shlex.join(script(sh(fill), sh("echo two >> ran"), "Done."))
    done = on_a_small_disk(f'runtime start Task. -y {flags}; echo $?; cat ran; rm "$RUNTIME_HOME/fill"; runtime resume')
    assert done.stdout.split() == ["1", "one", "Done."]
    assert "No space left on device. Once that is fixed: runtime resume" in done.stderr
    assert (workspace / "ran").read_text().split() == ["one", "two"]


PATIENT = """
import anyio, json, logging, os, sys, runtime

class Person(logging.Handler):
    def emit(self, record):
        print(record.getMessage(), *open("ran").read().split())
        os.remove(os.environ["RUNTIME_HOME"] + "/fill") if sys.argv[1] == "frees" else run.interrupt()

async def main():
    global run
    logging.root.addHandler(Person())
    async with runtime.Agent(json.loads(sys.argv[2])).start("Task.", attended=True) as run:
        await run.rest()
    print(run.result, run.history.messages[2].text.split()[-1])

try:
    anyio.run(main)
except runtime.Failure as error:
    print(error)
"""


@pytest.mark.parametrize(("person", "end"), [("frees", "Done. 4000"), ("interrupts", "runtime resume")])
def test_with_a_person_there_a_full_disk_pauses_the_run_and_loses_no_result(on_a_small_disk, workspace, person, end):
    fill = 'echo one >> ran; head -c 2000000 /dev/zero > "$RUNTIME_HOME/fill"; seq 4000'
    settings = scripted(sh(fill), sh("echo two >> ran"), "Done.", agent={"mode": "yolo", "confirm_exit": False})
    program = shlex.join([sys.executable, "-c", PATIENT, person, json.dumps(settings)])
    paused, ended = on_a_small_disk(program).stdout.splitlines()
    assert paused.startswith("The disk is full") and paused.endswith("leaves. one") and end in ended
    assert (workspace / "ran").read_text().split() == ["one", "two"][: 1 + (person == "frees")]


def test_a_read_only_home_can_be_read_and_says_why_it_cannot_be_written(on_a_small_disk, workspace):
    (workspace / "runtime.toml").touch()
    start = f"runtime start Task. -y -q {shlex.join(script('Done.'))}"
    writers = "".join(f"{command}; echo $?\n" for command in (start, "runtime resume last More.", "runtime trust >&2"))
    done = on_a_small_disk(f'{start}; mount -o remount,ro "$RUNTIME_HOME"\n{writers} runtime replay last >&2')
    assert done.stdout.split() == ["Done.", "1", "1", "1"]
    assert done.stderr.count("Read-only file system") == 3


@pytest.mark.parametrize("jump", [10**6, -(10**6)])
def test_a_clock_that_jumps_costs_the_run_no_time(workspace, monkeypatch, jump):
    def leap(*_):
        monkeypatch.setattr(time, "time", repeat(time.time() + jump).__next__)

    tables = {"agent": {"mode": "yolo", "wall_time_limit_seconds": 1000}, "environment": {"cwd": str(workspace)}}
    agent = Agent(scripted(sh("true"), "One.", sh("true"), "Two.", **tables))

    async def twice():
        async with agent.start("Task.") as run:
            run.listen(leap)
            await run.rest()
        async with agent.resume(run.id) as run:
            run.listen(leap)
            run.send("More.")
            await run.rest()
        return run

    run = anyio.run(twice)
    assert run.result == "Two." and 0 < run.state.elapsed < 1000


def test_a_workspace_that_is_moved_is_not_made_again_and_the_run_can_follow_it(cli, workspace, tmp_path):
    write, moved = call("write_file", path="new", content="text"), tmp_path / "moved"
    cli("start", "Task.", "-y", *script(sh("mv $PWD ../moved"), write, sh("touch stray"), "Gone.", write, "Done."))
    assert not workspace.exists() and not os.listdir(moved)
    assert all("no longer exists" in str(event["outcome"]) for event in cli.events("action.finished")[1:])
    run = cli.logs()[-1].parent.name
    assert "--cwd" in cli("resume", run, "Again.", cwd=moved, code=2).stderr
    cli("resume", run, "Again.", "--cwd", ".", cwd=moved)
    assert os.listdir(moved) == ["new"]


@pytest.mark.parametrize("command", ["list", "resume", "trust"])
def test_a_current_folder_that_was_deleted_is_said(cli, workspace, command):
    with cli.spawn(command, preexec_fn=workspace.rmdir, stderr=subprocess.PIPE, text=True) as process:
        assert "The current folder no longer exists" in process.stderr.read()
    assert process.returncode == 2


def test_of_two_processes_on_one_run_the_second_is_turned_away(cli, workspace):
    waits = sh("echo once >> ran; until test -e go; do sleep 0.05; done")
    with cli.spawn("start", "Task.", "-y", *script(waits, "Done.")) as first:
        try:
            wait_for((workspace / "ran").exists)
            assert f"open in process {first.pid}" in cli("resume", "last", "Other.", code=2).stderr
        finally:
            (workspace / "go").touch()
    assert first.returncode == 0 and len(cli.events("user.message")) == 1
    assert (workspace / "ran").read_text() == "once\n"


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["yolo", "auto"])
def test_a_command_that_ends_while_the_runtime_is_suspended_has_not_timed_out(cli, workspace, mode):
    if mode == "auto" and not shutil.which("bwrap"):
        pytest.skip("it needs bubblewrap")
    line = "touch started; until [ -e go ]; do sleep 0.01; done; touch ended; echo migrated"
    process = cli.spawn("start", "Go.", "--mode", mode, *script(call("bash", command=line, timeout=3), "Done."))
    wait_for((workspace / "started").exists)
    process.send_signal(signal.SIGSTOP)
    (workspace / "go").touch()
    wait_for((workspace / "ended").exists)
    time.sleep(3)
    process.send_signal(signal.SIGCONT)
    assert process.wait() == 0
    assert [event["outcome"] for event in cli.events("action.finished")] == [{"output": "migrated\n", "code": 0}]


def test_a_log_is_synced_past_the_drives_cache_where_the_system_has_a_call_for_that(workspace, monkeypatch):
    synced = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda file, call: synced.append((os.fstat(file), call)))
    run = Agent(scripted("Done.", environment={"cwd": str(workspace)}, snapshots={"enabled": False})).run("Go.")
    log = run.archive.store.path(run.id).stat()
    assert (log.st_ino, log.st_size, 51) in [(file.st_ino, file.st_size, call) for file, call in synced]
