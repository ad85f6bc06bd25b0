"""Whole batches, as the program runs them."""

import json
import re
import shutil
import signal
import subprocess
import threading
from collections import Counter
from pathlib import Path

import pexpect
import pytest

from runtime.adapters.environments.sandbox import bubblewrap
from tests.program import RUNTIME, call, script, sh, wait_for
from tests.provider import Provider


def position(body):
    """The task that a request is for, and how many replies it has had."""
    return re.search(r"Do (\w)\.", json.dumps(body))[1], sum(each["role"] == "assistant" for each in body["messages"])


def test_tasks_run_at_once_each_in_a_fresh_folder(batch):
    together = threading.Barrier(3, timeout=60)

    def answer(body):
        task, step = position(body)
        together.wait()
        return f"Did {task}." if step else sh(f"ls >{task}.txt")

    batch.write("a", "b", "c")
    with Provider(then=answer) as provider:
        done = batch("-j", 3, "-y", "-m", "fake", "--base-url", provider.url)
    assert "3 tasks: 3 done. 6 steps, cost unknown." in done.stdout
    for id, line in zip("abc", batch.lines(), strict=True):
        assert line.items() >= {"id": id, "status": "done", "steps": 2, "cost": None, "answer": f"Did {id}."}.items()
        assert [path.name for path in Path(line["cwd"]).iterdir()] == [f"{id}.txt"]
    batch.cli("replay", *batch.column("run"))
    batch.cli("show", "last", code=2)


def test_a_bad_line_or_setting_starts_nothing(batch):
    batch.write("a", "b", "a")
    assert "line 3: the id 'a' is already on line 1" in batch(*script("Done."), code=2).stderr
    batch.write("a")
    assert "No model is set" in batch(code=2).stderr
    assert "step_limit" in batch(*script("Done."), "-c", "agent.step_limt=1", code=2).stderr
    assert not batch.folder.exists() and not batch.cli.logs()


def test_one_tasks_failure_stops_no_other_and_is_tried_again(batch, workspace):
    batch.write({"id": "a", "task": "x", "cwd": "later"}, {"id": "b", "task": "x", "repo": "nowhere"}, "c")
    done = batch(*script("Done."), "-j", 1, code=1)
    assert batch.column("status") == ["failed", "failed", "done"]
    assert "is not a folder" in done.stdout and "Cannot clone" in done.stdout
    (workspace / "later").mkdir()
    assert "Skipping 1 task" in batch(*script("Done."), code=1).stderr
    assert batch.column("status") == ["done", "failed", "done"]


def test_a_bug_in_a_policy_fails_its_task_with_the_traceback(batch, workspace, monkeypatch):
    monkeypatch.syspath_prepend(workspace)
    (workspace / "broken_in_batch.py").write_text("def confirm(case):\n    return 1 / 0\n")
    batch.write("a")
    flags = *script(sh("ls"), "Done."), "-c", "policy.confirm=broken_in_batch:confirm"
    assert "ZeroDivisionError" in batch(*flags, code=1).stdout
    assert "broken_in_batch.py" in batch.lines()[0]["reason"]


def test_a_run_that_needs_approval_parks_and_the_batch_takes_up_the_answer(batch):
    batch.write("a", "b")
    flags = *script(sh("touch made"), "Done."), "-j", 1
    done = batch(*flags, code=4)
    first, second = batch.lines()
    assert (first["status"], second["status"], first["reason"]) == ("waiting", "waiting", "$ touch made")
    assert f"runtime resume {first['run']} --approve" in done.stdout
    assert not list(batch.folder.rglob("made"))
    batch.cli("resume", first["run"], "--approve")
    batch(*flags, code=4)
    assert batch.column("status") == ["done", "waiting"]
    assert list(batch.folder.rglob("made")) == [Path(first["cwd"], "made")]


def test_the_hint_for_fewer_approvals_fits_the_mode(batch):
    batch.write("a")
    assert "use --mode auto" in batch(*script(sh("touch made")), code=4).stdout
    if not bubblewrap.problem():
        batch.write("b")
        said = batch(
            *script(call("bash", command="true", outside=True)), "--mode", "auto", "--allow-changes", code=4
        ).stdout
        assert "policy.allow" in said and "--mode auto" not in said


def test_a_tasks_check_decides_and_a_limit_can_be_raised(batch):
    batch.write({"id": "a", "task": "x", "check": "test -f made"})
    flags = *script("Done.", sh("touch made"), "Now."), "-y"
    assert "with a higher --step-limit" in batch(*flags, "--step-limit", 1, code=3).stdout
    [line] = map(json.loads, batch(*flags, "--step-limit", 5, "--json").stdout.splitlines())
    assert batch.lines() == [line] and (line["steps"], line["answer"]) == (3, "Now.")


def test_a_tasks_check_waits_for_approval_like_a_command_of_the_models(batch):
    batch.write({"id": "a", "task": "x", "check": "touch ran"})
    assert "touch ran" in batch(*script("Done."), code=4).stdout
    assert not list(batch.folder.rglob("ran"))
    batch.cli("resume", batch.column("run")[0], "--approve")
    assert list(batch.folder.rglob("ran"))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.slow
def test_the_same_command_resumes_in_mid_run_and_pays_for_no_logged_reply_again(batch, number):
    release = threading.Event()

    def answer(body):
        task, step = position(body)
        if task != "a" and step == 2:
            release.wait(60)
        return "Done." if step == 3 else sh(f"echo {step} >>steps")

    batch.write("a", "b", "c", "d")
    with Provider(then=answer) as provider:
        flags = "-j", 2, "-y", "-m", "fake", "--base-url", provider.url
        process = batch.spawn(*flags)
        wait_for(lambda: {("b", 2), ("c", 2)} <= set(map(position, provider.requests)))
        assert "Another batch is running" in batch(*flags, code=2).stderr
        process.send_signal(number)
        assert process.wait() == (130 if number == signal.SIGINT else -number)
        assert batch.column("status") == ["done"] + ["interrupted"] * 3 * (number == signal.SIGINT)
        with (batch.folder / "results.jsonl").open("a") as file:
            file.write('{"id": "b", "ru')
        release.set()
        batch(*flags)
        asked = Counter(map(position, provider.requests))
    assert asked == Counter([(task, step) for task in "abcd" for step in range(4)] + [("b", 2), ("c", 2)])
    assert [(line["id"], line["status"], line["steps"]) for line in batch.lines()] == [(id, "done", 4) for id in "abcd"]
    assert {Path(cwd, "steps").read_text() for cwd in batch.column("cwd")} == {"0\n1\n2\n"}


def test_lost_results_are_made_again_from_the_logs(batch):
    batch.write("a", "b")
    batch(*script("Done."), "--filter", "b")
    batch(*script("Done."), "--slice", ":1")
    lines = batch.lines()
    assert batch.column("id") == ["a", "b"]
    (batch.folder / "results.jsonl").unlink()
    logs = [log.read_bytes() for log in batch.cli.logs()]
    batch(*script("Done."))
    assert batch.lines() == lines and [log.read_bytes() for log in batch.cli.logs()] == logs


def test_an_edited_task_is_not_taken_for_done(batch):
    batch.write("a", "b")
    batch(*script("Old."))
    batch.write("a", {"id": "b", "task": "Something else."})
    assert "Starting 1 task afresh" in batch(*script("New."), "--allow-changes").stderr
    assert batch.column("answer") == ["Old.", "New."]


def test_somebody_elses_results_are_not_overwritten(batch):
    batch.write("a")
    batch.folder.mkdir()
    (batch.folder / "results.jsonl").write_text("precious\n")
    batch(*script("Done."), code=2)
    assert (batch.folder / "results.jsonl").read_text() == "precious\n"


@pytest.mark.parametrize(("limit", "queues"), [("-n 100", True), ("-S -n 40", False)])
@pytest.mark.slow
def test_few_open_files_fail_nothing_and_commands_keep_the_users_limit(batch, limit, queues):
    batch.write(*(f"t{number}" for number in range(30)))
    argv = [*RUNTIME, *batch.command, "-j", "30", "-y", *script(sh("ulimit -n >limit"), "Done.")]
    done = subprocess.run(["sh", "-c", f'ulimit {limit}; exec "$@"', "sh", *argv], capture_output=True, text=True)
    assert (done.returncode, "the rest queue" in done.stderr) == (0, queues), done
    assert {Path(cwd, "limit").read_text().strip() for cwd in batch.column("cwd")} == {limit.split()[-1]}


@pytest.mark.slow
def test_a_terminal_shows_a_live_table_in_which_outside_text_stays_text(batch, tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    batch.write({"id": "[red]a\u202e", "task": "x"}, "b")
    wait = f": '\x1b]0;x\x07'; until [ -e {tmp_path}/go ]; do sleep 0.05; done"
    argv = [*RUNTIME, *map(str, batch.command), "-j", "1", "-y", *script(sh(wait, cost=0.25), "Done.")]
    child = pexpect.spawn(argv[0], argv[1:], encoding="utf-8", timeout=60, dimensions=(24, 100))
    child.expect(r"\[red\]a\\u202e +1 +\$0\.25 +\$ : '\\x1b\]0;x")
    child.expect(r"1 running, 1 queued · \$0\.25 · 1 call")
    (tmp_path / "go").touch()
    child.expect_exact("[2/2] b: done, 2 steps, $0.25.")
    child.expect_exact("2 tasks: 2 done. 4 steps, $0.50.")
    assert child.wait() == 0


def test_a_task_whose_run_was_deleted_starts_clean_and_loses_no_file(batch):
    batch.write("a")
    flags = *script(sh("echo x >>made"), "Done."), "-y"
    batch(*flags, "--step-limit", 1, code=3)
    shutil.rmtree(batch.cli.logs()[0].parent)
    batch(*flags)
    assert [path.read_text() for path in batch.folder.rglob("made")] == ["x\n", "x\n"]
